package bus

import (
	"context"
	"io"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/action"
	"rankcall/engine/internal/endpoint"
	"rankcall/engine/internal/testcert"
	"rankcall/engine/internal/testnet"
	"rankcall/engine/transport"
)

func TestInit(t *testing.T) {
	table, b := testnet.Table(2), newBus(t, Config{})
	assert.ErrorIs(t, b.Send(t.Context(), 0, &Message{}), action.ErrState)
	assert.ErrorIs(t, b.Barrier(t.Context()), action.ErrState)
	assert.ErrorIs(t, b.IncreaseBarrierCount(1), action.ErrState)
	assert.ErrorIs(t, b.Init(0, table, table[1]), action.ErrArgument)
	assert.ErrorIs(t, b.Init(2, table, ""), action.ErrArgument)

	occupant := join(t, Config{}, 0, table)
	assert.ErrorIs(t, b.Init(0, table, ""), syscall.EADDRINUSE)
	assert.False(t, b.IsInit())
	require.NoError(t, occupant.Close())
	require.NoError(t, b.Init(0, table, ""))
	assert.True(t, b.IsInit())
	assert.ErrorIs(t, b.Init(1, table, ""), action.ErrState)

	_, err := New(Config{Options: transport.Options{MaxBodySize: 1}})
	assert.ErrorIs(t, err, action.ErrArgument)
}

func TestAnExposedPeerNeedsTLSOrLeave(t *testing.T) {
	for _, options := range []transport.Options{{Insecure: true}, {TLS: new(testcert.New(t).Valid())}} {
		table := testnet.Table(2)
		receiver := join(t, Config{Options: options}, 1, table)
		table[1] = testnet.Exposed(table[1])
		assert.ErrorIs(t, newBus(t, Config{}).Init(0, table, ""), endpoint.ErrExposed)
		require.NoError(t, join(t, Config{Options: options}, 0, table).Send(testnet.Context(t), 1, &Message{DstID: 1, Type: Stop}))
		assert.Equal(t, Stop, recv(t, receiver, 1).Type)
	}
}

func TestARankSendsToItself(t *testing.T) {
	for _, table := range [][]string{nil, testnet.Table(1)} {
		b := newBus(t, Config{})
		require.NoError(t, b.Init(0, table, ""))
		require.NoError(t, b.Send(testnet.Context(t), 0, &Message{DstID: 1, ScopeIdx: 5}))
		assert.Equal(t, &Message{DstID: 1, Type: Reset, ScopeIdx: 5}, recv(t, b, 1))
		assert.ErrorIs(t, b.Send(t.Context(), 1, &Message{DstID: 1}), action.ErrArgument)
		assert.NoError(t, b.Barrier(testnet.AtOnce(t)))
	}
}

func TestMessagesArriveOnceAndInOrderThroughCuts(t *testing.T) {
	const messages = 500
	table := testnet.Table(2)
	proxy := testnet.NewProxy(t, table[1],
		testnet.Cut{Up: 1000, Down: testnet.Whole}, testnet.Cut{Up: testnet.Whole, Down: 0, Unnoticed: true},
		testnet.Cut{Up: testnet.Whole, Down: 333}, testnet.Cut{Up: 9999, Down: testnet.Whole, Unnoticed: true})
	defer proxy.Close()
	sender, receiver := join(t, Config{}, 0, []string{table[0], proxy.Address}), join(t, Config{}, 1, table)
	var sends []<-chan error
	for i := range int64(messages) {
		sends = append(sends, startSend(t, sender, 1, &Message{DstID: 1 + i%3%2, ScopeIdx: i}))
	}
	for i, sent := range sends {
		require.NoError(t, testnet.Take(t, sent))
		message, err := receiver.RecvAny(testnet.AtOnce(t))
		require.NoError(t, err)
		require.EqualValues(t, i, message.ScopeIdx)
	}
	assert.False(t, receiver.HasMessages())
	assert.Greater(t, proxy.Connections.Load(), int64(1))
}

func TestInterceptors(t *testing.T) {
	var changes atomic.Int32
	logger, awaitLog := testnet.Log(t)
	sender, receiver := pair(t, Config{Options: transport.Options{Logger: logger}, Changed: func() { changes.Add(1) }})
	err := sender.Send(testnet.Context(t), 1, &Message{DstID: SinkID})
	assert.ErrorIs(t, err, transport.ErrBadRequest)
	assert.Regexp(t, "^rank 1 at .*: bad request: there is no interceptor -2$", err)
	awaitLog("there is no interceptor -2")
	assert.ErrorIs(t, receiver.Dispatch(&Message{DstID: SinkID}), action.ErrArgument)
	assert.ErrorIs(t, receiver.Dispatch(&Message{DstID: 1, Control: true}), action.ErrArgument)
	_, err = receiver.Recv(t.Context(), SinkID)
	assert.ErrorIs(t, err, action.ErrArgument)

	require.NoError(t, receiver.AddInterceptor(SinkID))
	assert.ErrorIs(t, receiver.AddInterceptor(SinkID), action.ErrArgument)
	require.NoError(t, sender.Send(testnet.Context(t), 1, &Message{SrcID: SourceID, DstID: SinkID}))
	assert.True(t, receiver.HasMessages())
	_, err = receiver.Recv(testnet.Briefly(t), 1)
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.EqualValues(t, SourceID, recv(t, receiver, SinkID).SrcID)

	before := changes.Load()
	require.NoError(t, receiver.Dispatch(&Message{DstID: 1}))
	assert.Greater(t, changes.Load(), before)
}

var cramped = Config{Options: transport.Options{MaxBodySize: 4096, QueueSize: 4096}}

func TestAFullQueueHoldsUpOnlyItsOwnSenders(t *testing.T) {
	sender, receiver := pair(t, cramped)
	require.NoError(t, sender.Send(testnet.Context(t), 1, carrying(4000)))
	second, third := startSend(t, sender, 1, carrying(1900)), startSend(t, sender, 1, carrying(1901))
	require.NoError(t, sender.Send(testnet.Context(t), 1, &Message{DstID: 2}))
	testnet.All(t, 2, func(rank int) error { return []*Bus{sender, receiver}[rank].Barrier(testnet.Context(t)) })
	assert.Empty(t, second)
	assert.ErrorIs(t, sender.Send(t.Context(), 1, carrying(1000)), transport.ErrOvercrowded)
	assert.ErrorIs(t, receiver.Dispatch(&Message{DstID: 1}), transport.ErrOvercrowded)

	assert.Equal(t, carrying(4000), recv(t, receiver, 1))
	require.NoError(t, testnet.Take(t, second))
	require.NoError(t, sender.Send(testnet.Context(t), 1, &Message{DstID: 2}))
	assert.Empty(t, third)
	assert.Equal(t, carrying(1900), recv(t, receiver, 1))
	require.NoError(t, testnet.Take(t, third))
	assert.Equal(t, carrying(1901), recv(t, receiver, 1))
}

func TestControlMessagesMakeABarrier(t *testing.T) {
	leader, follower := pair(t, Config{})
	assert.ErrorIs(t, leader.IncreaseBarrierCount(0), action.ErrArgument)
	assert.ErrorIs(t, leader.IncreaseBarrierCount(2), action.ErrArgument)
	require.NoError(t, leader.IncreaseBarrierCount(1))
	require.NoError(t, leader.Barrier(testnet.Context(t)))
	require.NoError(t, follower.Send(testnet.Context(t), 0, &Message{SrcID: 1, Control: true}))
	require.NoError(t, leader.Barrier(testnet.Context(t)))
	assert.EqualError(t, leader.Barrier(testnet.AtOnce(t)), "the barrier lacks rank 1: context deadline exceeded")
	assert.False(t, leader.HasMessages() || follower.HasMessages())
}

func TestClosingEndsEverything(t *testing.T) {
	table := testnet.Table(3)
	sender, b := join(t, cramped, 0, table), join(t, cramped, 1, table)
	require.NoError(t, b.Dispatch(carrying(4000)))
	held := startSend(t, sender, 1, carrying(1))
	require.NoError(t, sender.Send(testnet.Context(t), 1, &Message{DstID: 2}))
	recv(t, b, 2)
	waits := []<-chan error{
		startSend(t, b, 2, &Message{}),
		testnet.Go(func() error { return b.Barrier(t.Context()) }),
		testnet.Go(func() error { _, err := b.Recv(t.Context(), 2); return err }),
	}
	require.NoError(t, b.Close())
	assert.ErrorIs(t, testnet.Take(t, held), transport.ErrStopping)
	for _, wait := range waits {
		assert.ErrorIs(t, testnet.Take(t, wait), action.ErrClosed)
	}
	_, err := b.RecvAny(t.Context())
	for _, err := range []error{err, b.Send(t.Context(), 0, &Message{}), b.Dispatch(&Message{}), b.AddInterceptor(3), b.Init(1, table, "")} {
		assert.ErrorIs(t, err, action.ErrClosed)
	}
	assert.ErrorIs(t, sender.Send(testnet.Context(t), 1, &Message{DstID: 1}), transport.ErrBroken)
}

func TestPeersThatComeAndGoLeaveOnlySoMuch(t *testing.T) {
	table := testnet.Table(2)
	receiver := join(t, cramped, 1, table)
	require.NoError(t, receiver.Dispatch(carrying(4000)))
	body, err := carrying(4000).marshal(receiver.settings)
	require.NoError(t, err)
	for range 100 {
		conn := testnet.Dial(t, table[1])
		conn.Send(testnet.Frame(messageRequest(), body.Message))
		require.NoError(t, conn.CloseWrite())
		_, _ = io.ReadAll(conn)
	}
	count := 0
	for ; receiver.HasMessages(); count++ {
		recv(t, receiver, 1)
	}
	assert.Less(t, count, 10)
}

func TestPaddleGetsOneMessageAtATime(t *testing.T) {
	table := testnet.Table(2)
	accept, sender := testnet.Listen(t, table[1]), join(t, Config{}, 0, table)
	var sent []<-chan error
	for scope := range int64(3) {
		sent = append(sent, startSend(t, sender, 1, &Message{ScopeIdx: scope}))
	}
	conn := accept()
	for scope := range int64(3) {
		meta, body := conn.Next()
		message, err := parseMessage(body)
		require.NoError(t, err)
		require.Equal(t, scope, message.ScopeIdx)
		// Each says how many replies had been read when it was sent.
		require.EqualValues(t, scope, meta.GetRepliesRead())
		conn.Send(testnet.Frame(testnet.Success(meta), testnet.Hex("0801")))
		require.NoError(t, testnet.Take(t, sent[scope]))
	}
}

func TestAFullQueueDoesNotHoldUpTheBarrier(t *testing.T) {
	first, second := pair(t, cramped)
	require.NoError(t, first.Dispatch(carrying(4000)))
	for _, size := range []int{1000, 1} {
		for second.StartSend(context.Background(), 0, carrying(size), func(error) {}) == nil {
		}
	}
	for second.StartSend(context.Background(), 0, &Message{DstID: 1}, func(error) {}) == nil {
	}
	testnet.All(t, 2, func(rank int) error { return []*Bus{first, second}[rank].Barrier(testnet.Context(t)) })
}
