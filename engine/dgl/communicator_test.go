package dgl

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/action"
	"rankcall/engine/internal/testnet"
)

func freeAddress(t *testing.T) string {
	r := listen(t, Config{}, 1)
	require.NoError(t, r.Close())
	return r.Address()
}

// As DGL's SendAndRecv.
func TestThreeSendersAndThreeReceiversThatStartLate(t *testing.T) {
	config, text := Config{QueueSize: 512000, MaxThreadCount: 2}, []byte("123456789")
	var addresses []string
	for host := range 3 { // On hosts of their own, no other test can take their ports meanwhile.
		addresses = append(addresses, strings.Replace(freeAddress(t), "127.0.0.1", "127.0.7."+strconv.Itoa(host+1), 1))
	}
	var senders sync.WaitGroup
	defer senders.Wait()
	for range 3 {
		s := newSender(t, config)
		for id, address := range addresses {
			require.NoError(t, s.ConnectReceiver(address, id))
		}
		require.ErrorContains(t, s.ConnectReceiverFinalize(testnet.Briefly(t), 1024), "receivers 0-2 have not been reached")
		senders.Go(func() {
			assert.NoError(t, s.ConnectReceiverFinalize(testnet.Context(t), 1024))
			for i := range 20 * len(addresses) {
				assert.NoError(t, s.Send(testnet.Context(t), text, i%len(addresses)))
			}
			assert.NoError(t, s.Finalize(testnet.Context(t)))
		})
	}
	for _, address := range addresses {
		r, err := NewReceiver(config)
		require.NoError(t, err)
		senders.Go(func() {
			assert.NoError(t, r.Wait(testnet.Context(t), address, 3))
			for i := range 60 {
				var data []byte
				var err error
				if i < 30 {
					data, err = r.RecvFrom(testnet.Context(t), i/10)
				} else {
					data, _, err = r.Recv(testnet.Context(t))
				}
				assert.NoError(t, err)
				assert.Equal(t, text, data)
			}
			assert.NoError(t, r.Finalize(testnet.Context(t)))
		})
	}
}

// As DGL's SendAndRecvTimeout, and its own timeout holds while another sender has frames.
func TestAReceiveTimesOut(t *testing.T) {
	r := listen(t, Config{}, 2)
	write(t, dialBare(t, r), framed([]byte("a"), []byte("b")))
	dialBare(t, r)
	until(t, &r.mu, func() bool { return len(r.inboxes[0].frames) == 2 })
	_, err := r.RecvFrom(testnet.Briefly(t), 1)
	assert.ErrorIs(t, err, Status(3406))
	for range 2 {
		_, _, err = r.Recv(testnet.AtOnce(t))
		require.NoError(t, err)
	}
	_, _, err = r.Recv(testnet.Briefly(t))
	assert.ErrorIs(t, err, Status(3406))
	assert.ErrorIs(t, err, context.DeadlineExceeded)
}

// As DGL's TCPSocketBind.
func TestWhatCannotBeBoundIsAnError(t *testing.T) {
	r, err := NewReceiver(Config{})
	require.NoError(t, err)
	assert.ErrorContains(t, r.Listen("tcp://127.0.0:50049", 1), "127.0.0")
	assert.ErrorContains(t, r.Listen(listen(t, Config{}, 1).Address(), 1), "in use")
	assert.ErrorIs(t, r.Listen(anyPort, 0), action.ErrArgument)
}

// As DGL's test of its message queue. The writer is held back, so nothing leaves.
func TestAQueueCountsPayloadBytes(t *testing.T) {
	address, _ := listenBare(t)
	s := connect(t, Config{QueueSize: 5}, address)
	o := s.outboxes[0]
	send := func(text string) error { return s.Send(testnet.AtOnce(t), []byte(text), 0) }
	held := make(chan struct{})
	go o.raw.Write(func(uintptr) bool { held <- struct{}{}; <-held; return true })
	<-held
	s.mu.Change(func() { o.unsent++ }) // Or the sends would wait for the socket themselves.
	require.NoError(t, send("111"))
	require.NoError(t, send("22"))
	assert.ErrorIs(t, send("xxxx"), Status(3404))

	s.mu.Change(func() { o.unsent-- })
	close(held)
	require.NoError(t, s.Send(testnet.Context(t), []byte("55555"), 0))
	assert.ErrorIs(t, send("666666"), Status(3401))
	assert.ErrorIs(t, send(""), Status(3402))
	require.NoError(t, s.Drain(testnet.Context(t)))
	assert.ErrorIs(t, send("1"), Status(3403))
	assert.ErrorIs(t, send("1"), action.ErrClosed)
	assert.ErrorIs(t, send("1"), action.ErrState)
}

func TestOneSenderThatEndsTwiceDoesNotCloseTheReceiver(t *testing.T) {
	r := listen(t, Config{}, 2)
	first, second := connect(t, Config{}, r.Address()), connect(t, Config{}, r.Address())
	require.NoError(t, errors.Join(first.Finalize(testnet.Context(t)), first.Finalize(testnet.Context(t))))
	_, _, err := r.Recv(testnet.Briefly(t))
	assert.ErrorIs(t, err, ErrEmpty)
	require.NoError(t, second.Finalize(testnet.Context(t)))
	_, _, err = r.Recv(testnet.Context(t))
	assert.ErrorIs(t, err, ErrClosed)
}

func TestConcurrentMessagesNeverInterleave(t *testing.T) {
	const producers, each = 100, 100
	r := listen(t, Config{QueueSize: 4000}, 1)
	s := connect(t, Config{QueueSize: 4000}, r.Address())
	ctx := testnet.Context(t)
	var sending, receiving sync.WaitGroup
	for producer := range producers {
		sending.Go(func() {
			for i := range each {
				part := Tensor{Uint, 8, []int64{int64(1 + producer)}, bytes.Repeat([]byte{byte(i)}, 1+producer)}
				assert.NoError(t, s.SendMessage(ctx, &Message{ClientID: int32(producer), MsgSeq: int64(i), Tensors: []Tensor{part, part}}, 0))
			}
		})
	}
	var counts [4]int
	for consumer := range counts {
		receiving.Go(func() {
			next := map[int32]int64{}
			for m, _, err := r.RecvMessage(ctx); err == nil; m, _, err = r.RecvMessage(ctx) {
				want := bytes.Repeat([]byte{byte(m.MsgSeq)}, 1+int(m.ClientID))
				assert.True(t, bytes.Equal(want, m.Tensors[0].Data) && bytes.Equal(want, m.Tensors[1].Data) && m.MsgSeq >= next[m.ClientID])
				next[m.ClientID] = m.MsgSeq + 1
				counts[consumer]++
			}
		})
	}
	sending.Wait()
	require.NoError(t, s.Finalize(ctx))
	receiving.Wait()
	require.NoError(t, ctx.Err(), "every consumer learns of the end")
	assert.Equal(t, producers*each, counts[0]+counts[1]+counts[2]+counts[3])
}

func TestSendersAreServedInTurn(t *testing.T) {
	r := listen(t, Config{}, 3)
	for _, frames := range []int{4, 1, 2} {
		write(t, dialBare(t, r), bytes.Repeat(framed([]byte("x")), frames))
	}
	until(t, &r.mu, func() bool { return len(r.inboxes[0].frames)+len(r.inboxes[1].frames)+len(r.inboxes[2].frames) == 7 })
	var order []int
	for range 7 {
		_, sender, err := r.Recv(testnet.AtOnce(t))
		require.NoError(t, err)
		order = append(order, sender)
	}
	assert.Equal(t, []int{0, 1, 2, 0, 2, 0, 0}, order)
}

func TestASlowReceiverCostsOnlyTheQueues(t *testing.T) {
	const queueSize = 6 << 20
	memory := counted(t)
	slow, quick := listen(t, Config{QueueSize: queueSize, Memory: memory}, 1), listen(t, Config{}, 1)
	s := connect(t, Config{QueueSize: queueSize}, slow.Address(), quick.Address())
	body := func(i int) []byte { return bytes.Repeat([]byte{byte(i)}, 1+i*i*4099%(5<<20)) }
	sent := 0
	for ; s.Send(testnet.Within(t, 100*time.Millisecond), body(sent), 0) == nil; sent++ {
		require.Less(t, sent, 500, "the queues never fill")
	}
	require.NoError(t, s.Send(testnet.AtOnce(t), body(9), 1), "another receiver has a queue of its own")
	memory.Lock()
	assert.LessOrEqual(t, memory.peak, queueSize)
	memory.Unlock()

	for i := range sent {
		data, _, err := slow.Recv(testnet.Context(t))
		require.NoError(t, err)
		require.True(t, bytes.Equal(body(i), data))
		memory.Free(data)
	}
	require.NoError(t, s.Drain(testnet.Context(t)))
	require.NoError(t, slow.Drain(testnet.Context(t)))
}

func TestTinyFramesCannotOutgrowAQueue(t *testing.T) {
	const queueSize = 1 << 20
	r := listen(t, Config{QueueSize: queueSize}, 1)
	write(t, dialBare(t, r), bytes.Repeat(framed([]byte("x")), 40_000))
	in := &r.inboxes[0]
	until(t, &r.mu, func() bool { return in.incomingSize > 0 && len(in.frames)*(frameOverhead+1) >= queueSize+queueSlack })
	time.Sleep(20 * time.Millisecond)
	until(t, &r.mu, func() bool { return len(in.frames) < 33_000 })
}

func TestAMessageThatFillsItsQueueArrivesWhateverGapsItLeaves(t *testing.T) {
	const size, count = blockSize/(blockSize/largeMessage+1) + 1, 1500
	config := Config{QueueSize: count * (size + 32)}
	r := listen(t, config, 1)
	message := &Message{Tensors: slices.Repeat([]Tensor{{Uint, 8, []int64{size}, make([]byte, size)}}, count)}
	require.NoError(t, connect(t, config, r.Address()).SendMessage(testnet.Context(t), message, 0))
	received, _, err := r.RecvMessage(testnet.Context(t))
	require.NoError(t, err)
	assert.Len(t, received.Tensors, count)
}

func TestAReceiverThatDiesIsNamed(t *testing.T) {
	address, accept := listenBare(t)
	healthy := listen(t, Config{}, 1)
	s := connect(t, Config{QueueSize: beyondKernel}, healthy.Address(), address)
	closing := accept()
	require.NoError(t, s.Send(testnet.AtOnce(t), make([]byte, beyondKernel), 1))
	time.AfterFunc(10*time.Millisecond, func() { _ = closing.Close() })
	err := s.Send(testnet.Context(t), make([]byte, beyondKernel), 1)
	assert.ErrorContains(t, err, "receiver 1 at "+strings.TrimPrefix(address, scheme))
	require.NoError(t, s.Send(testnet.Context(t), []byte("x"), 0))
	assert.ErrorContains(t, s.Finalize(testnet.Context(t)), "not delivered")
	_, _, err = healthy.Recv(testnet.Context(t))
	assert.NoError(t, err)
}

func TestAReceiverThatLeavesWithEverythingIsNoFailure(t *testing.T) {
	address, accept := listenBare(t)
	s := connect(t, Config{}, address)
	require.NoError(t, s.Send(testnet.Context(t), []byte("x"), 0))
	conn := accept()
	_, err := io.ReadFull(conn, make([]byte, 9))
	require.NoError(t, errors.Join(err, conn.Close()))
	until(t, &s.mu, func() bool { return s.outboxes[0].err != nil })
	assert.ErrorIs(t, s.Send(testnet.Context(t), []byte("x"), 0), errHungUp)
	assert.NoError(t, s.Finalize(testnet.Context(t)))
}

func TestAReceiverThatClosesOnTheEndSignalIsNeverBlamed(t *testing.T) {
	const receivers = 16
	for range 40 {
		r := listen(t, Config{}, receivers)
		s := connect(t, Config{}, slices.Repeat([]string{r.Address()}, receivers)...)
		for i := range 20 * receivers {
			require.NoError(t, s.Send(t.Context(), []byte("x"), i/20))
		}
		require.NoError(t, errors.Join(s.Finalize(testnet.Context(t)), r.Close()))
	}
}

func TestFinalizeWaitsUntilTheReceiversHostHasEverything(t *testing.T) {
	address, accept := listenBare(t)
	s := connect(t, Config{}, address)
	o := s.outboxes[0]
	require.NoError(t, o.conn.SetWriteBuffer(1<<20))
	sent := 0
	for ; o.conn.Unacknowledged() < 100<<10; time.Sleep(time.Millisecond) { // Until the window has closed.
		require.NoError(t, s.Send(testnet.Context(t), make([]byte, 8<<10), 0))
		sent += 8<<10 + lengthSize
	}
	require.ErrorIs(t, s.Drain(testnet.Briefly(t)), context.DeadlineExceeded)
	_, err := io.ReadFull(accept(), make([]byte, sent+lengthSize))
	require.NoError(t, errors.Join(err, s.Drain(testnet.Context(t))))
}

func TestAReceiverThatDropsFramesTellsItsSender(t *testing.T) {
	r := listen(t, Config{}, 1)
	s := connect(t, Config{}, r.Address())
	require.NoError(t, s.Send(testnet.Context(t), []byte("x"), 0))
	until(t, &r.mu, func() bool { return len(r.inboxes[0].frames) == 1 })
	require.NoError(t, r.Close())
	assert.ErrorIs(t, r.Drain(testnet.Context(t)), ErrClosed)
	until(t, &s.mu, func() bool { return s.outboxes[0].err != nil })
	assert.ErrorContains(t, s.Finalize(testnet.Context(t)), "reset")
}

func TestDrainLearnsOfDroppedFramesAndTellsOfUnseenDeaths(t *testing.T) {
	r := listen(t, Config{}, 2)
	write(t, dialBare(t, r), framed([]byte("no header"), nil))
	dying := dialBare(t, r)
	write(t, dying, length(5))
	require.NoError(t, dying.Close())
	until(t, &r.mu, func() bool { return r.inboxes[0].ended && r.inboxes[1].cutErr != nil })
	time.AfterFunc(20*time.Millisecond, func() { _, _ = r.RecvMessageFrom(context.Background(), 0) })
	ctx := testnet.Context(t)
	assert.ErrorContains(t, r.Drain(ctx), "sender 1 at")
	assert.NoError(t, ctx.Err())
}

func TestLargeMessagesOfConcurrentSendersStayWhole(t *testing.T) {
	const size, each = 3*blockSize + 1, 20
	r := listen(t, Config{QueueSize: 2 * size}, 1)
	s := connect(t, Config{QueueSize: 3 * size}, r.Address())
	var sending sync.WaitGroup
	defer sending.Wait()
	for mark := range 3 {
		sending.Go(func() {
			for range each {
				assert.NoError(t, s.Send(testnet.Context(t), bytes.Repeat([]byte{byte(mark)}, size), 0))
			}
		})
	}
	for range 3 * each {
		data, _, err := r.Recv(testnet.Context(t))
		require.NoError(t, err)
		require.Equal(t, size, bytes.Count(data, data[:1]))
	}
}

func TestReceiversThatAreNotThereAreNamedAndDialledAgain(t *testing.T) {
	s, there := newSender(t, Config{}), listen(t, Config{}, 2)
	nowhere := strings.Replace(freeAddress(t), "127.0.0.1", "127.0.7.9", 1)
	for id, address := range []string{there.Address(), nowhere, nowhere} {
		require.NoError(t, s.ConnectReceiver(address, id))
	}
	assert.ErrorContains(t, s.ConnectReceiverFinalize(testnet.Context(t), 1), "receivers 1-2 failed")
	assert.ErrorIs(t, s.Send(testnet.Context(t), []byte("x"), 1), action.ErrState)
	assert.ErrorIs(t, s.ConnectReceiver(nowhere, 0), action.ErrState)
	require.NoError(t, s.ConnectReceiver(there.Address(), 1))
	assert.ErrorContains(t, s.ConnectReceiverFinalize(testnet.Context(t), 1), "receiver 2 cannot be reached")
	assert.NoError(t, s.Send(testnet.Context(t), []byte("x"), 1))
}

func TestClosingEndsEveryWait(t *testing.T) {
	r := listen(t, Config{Memory: counted(t)}, 3)
	deaf, _ := listenBare(t)
	s := connect(t, Config{QueueSize: beyondKernel}, r.Address(), deaf)
	require.NoError(t, s.Send(testnet.AtOnce(t), []byte("never taken"), 0))
	require.NoError(t, s.Send(testnet.AtOnce(t), make([]byte, beyondKernel), 1))
	until(t, &r.mu, func() bool { return len(r.inboxes[0].frames) == 1 })
	var waits sync.WaitGroup
	waits.Go(func() { assert.ErrorIs(t, r.Wait(testnet.Context(t), anyPort, 3), ErrClosed) })
	waits.Go(func() { _, err := r.RecvFrom(testnet.Context(t), 1); assert.ErrorIs(t, err, ErrClosed) })
	waits.Go(func() { assert.ErrorIs(t, s.Send(testnet.Context(t), make([]byte, beyondKernel), 1), ErrClosed) })
	assert.ErrorContains(t, s.Finalize(testnet.Briefly(t)), "yet to take")
	assert.ErrorContains(t, r.Finalize(testnet.Briefly(t)), "senders 0 have not ended")
	waits.Wait()
}

func TestHostNamesAndIPv6(t *testing.T) {
	for _, host := range []string{"localhost", "[::1]"} {
		r, err := NewReceiver(Config{})
		require.NoError(t, err)
		require.NoError(t, r.Listen(scheme+host+":0", 1))
		_, port, _ := net.SplitHostPort(strings.TrimPrefix(r.Address(), scheme))
		require.NoError(t, connect(t, Config{}, scheme+host+":"+port).Send(testnet.Context(t), []byte(host), 0))
		data, _, err := r.Recv(testnet.Context(t))
		require.NoError(t, errors.Join(err, r.Close()))
		assert.Equal(t, host, string(data))
	}
}
