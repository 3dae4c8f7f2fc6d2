package bus

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/action"
	"rankcall/engine/internal/testnet"
	"rankcall/engine/transport"
)

// sendAndCancel cancels a send as soon as it has started, and returns its result.
func sendAndCancel(t *testing.T, b *Bus, message *Message) error {
	ctx, cancel := context.WithCancel(t.Context())
	sent := make(chan error, 1)
	require.NoError(t, b.StartSend(ctx, 1, message, func(err error) { sent <- err }))
	cancel()
	return testnet.Take(t, sent)
}

func TestARetryLoopDeliversOneCopy(t *testing.T) {
	sender, receiver := pair(t, cramped)
	require.NoError(t, sender.Send(testnet.Context(t), 1, carrying(4000)))
	for range 5 {
		require.ErrorIs(t, sender.Send(testnet.Briefly(t), 1, carrying(1)), transport.ErrTimeout)
	}
	recv(t, receiver, 1)
	require.NoError(t, sender.Send(testnet.Context(t), 1, carrying(1)))
	assert.Equal(t, carrying(1), recv(t, receiver, 1))
	assert.False(t, receiver.HasMessages())
}

func TestAWithdrawnMessageMakesWayForTheNext(t *testing.T) {
	sender, receiver := pair(t, cramped)
	require.NoError(t, sender.Send(testnet.Context(t), 1, carrying(2000)))
	ctx, cancel := context.WithCancel(t.Context())
	large := make(chan error, 1)
	require.NoError(t, sender.StartSend(ctx, 1, carrying(3000), func(err error) { large <- err }))
	small := startSend(t, sender, 1, carrying(2))
	cancel()
	assert.ErrorIs(t, testnet.Take(t, large), transport.ErrCancelled)
	require.NoError(t, testnet.Take(t, small))
	for _, size := range []int{2000, 2} {
		assert.Equal(t, carrying(size), recv(t, receiver, 1))
	}
	assert.False(t, receiver.HasMessages())
}

func TestASendThatIsCancelledTooLateSucceeds(t *testing.T) {
	sender, receiver := pair(t, Config{})
	require.NoError(t, sender.Send(testnet.Context(t), 1, &Message{DstID: 2}))
	require.NoError(t, sendAndCancel(t, sender, carrying(1)))
	assert.Equal(t, carrying(1), recv(t, receiver, 1))
}

func TestExactlyTheSendsThatSucceedArriveThroughCuts(t *testing.T) {
	table := testnet.Table(2)
	proxy := testnet.NewProxy(t, table[1],
		testnet.Cut{Up: 3000, Down: testnet.Whole}, testnet.Cut{Up: testnet.Whole, Down: 0, Unnoticed: true},
		testnet.Cut{Up: testnet.Whole, Down: 333}, testnet.Cut{Up: 9999, Down: testnet.Whole, Unnoticed: true})
	defer proxy.Close()
	sender, receiver := join(t, cramped, 0, []string{table[0], proxy.Address}), join(t, cramped, 1, table)
	require.NoError(t, sender.Send(testnet.Context(t), 1, &Message{DstID: 2}))
	var succeeded, arrived []int64
	for i := range int64(100) {
		message := carrying(1500)
		message.ScopeIdx = i
		if err := sendAndCancel(t, sender, message); err == nil {
			succeeded = append(succeeded, i)
		} else {
			require.ErrorIs(t, err, transport.ErrCancelled)
		}
		for i%5 == 4 {
			taken, err := receiver.Recv(testnet.AtOnce(t), 1)
			if err != nil {
				break
			}
			arrived = append(arrived, taken.ScopeIdx)
		}
	}
	assert.Equal(t, succeeded, arrived)
	assert.NotEmpty(t, succeeded)
	assert.Less(t, len(succeeded), 100)
	assert.Greater(t, proxy.Connections.Load(), int64(1))
}

func TestASendThatPaddleLeavesUnansweredIsNoTimeout(t *testing.T) {
	table := testnet.Table(2)
	accept, sender := testnet.Listen(t, table[1]), join(t, Config{}, 0, table)
	ctx, expire := context.WithCancelCause(t.Context())
	sent := make(chan error, 1)
	require.NoError(t, sender.StartSend(ctx, 1, &Message{}, func(err error) { sent <- err }))
	conn := accept()
	conn.Next()
	assert.ErrorIs(t, sendAndCancel(t, sender, &Message{}), transport.ErrCancelled, "this one was never sent")
	expire(context.DeadlineExceeded)
	err := testnet.Take(t, sent)
	assert.ErrorIs(t, err, transport.ErrUnconfirmed)
	assert.ErrorIs(t, err, action.ErrPeer)
	assert.NotErrorIs(t, err, transport.ErrTimeout)
	assert.NotErrorIs(t, err, context.DeadlineExceeded)

	startSend(t, sender, 1, &Message{ScopeIdx: 7})
	meta, body := conn.Next()
	require.Equal(t, messageMethod.Name, meta.Request.GetMethod(), "Paddle is sent no withdrawal")
	message, err := parseMessage(body)
	require.NoError(t, err)
	assert.EqualValues(t, 7, message.ScopeIdx)
}
