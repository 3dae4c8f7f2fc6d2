package dgl

import (
	"context"
	"errors"
	"io"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"rankcall/engine/action"
	"rankcall/engine/internal/endpoint"
	"rankcall/engine/internal/testnet"
)

func requireDelivery(t *testing.T, s *Sender, r *Receiver, slot int) {
	t.Helper()
	require.NoError(t, s.Send(testnet.Context(t), []byte("x"), 0))
	data, err := r.RecvFrom(testnet.Context(t), slot)
	require.NoError(t, err)
	assert.Equal(t, "x", string(data))
}

func TestAConnectionWithoutAValidFrameFreesItsSlot(t *testing.T) {
	for name, wire := range map[string][]byte{
		"nothing": nil, "HTTP": []byte("GET /healthz HTTP/1.1\r\n\r\n"), "a short line": []byte("PING\r\n"),
		"a negative length": length(-1), "a cut frame": append(length(200), 1, 2),
	} {
		t.Run(name, func(t *testing.T) {
			r := listen(t, Config{QueueSize: 200}, 1)
			stray := dialBare(t, r)
			write(t, stray, wire)
			require.NoError(t, stray.Close())
			until(t, &r.mu, func() bool { return len(r.free) == 1 })
			require.ErrorContains(t, r.Wait(testnet.Briefly(t), anyPort, 1), "0 of 1 senders")

			s := connect(t, Config{}, r.Address())
			requireDelivery(t, s, r, 0)
			require.NoError(t, s.Finalize(testnet.Context(t)))
			assert.NoError(t, r.Drain(testnet.Context(t)))
		})
	}
}

// requireSenderWaitsForSlot checks that a new sender connects only once lingering has given up the one slot.
func requireSenderWaitsForSlot(t *testing.T, r *Receiver, lingering io.Closer) {
	t.Helper()
	s := newSender(t, Config{})
	require.NoError(t, s.ConnectReceiver(r.Address(), 0))
	require.ErrorIs(t, s.ConnectReceiverFinalize(testnet.Briefly(t), 1), context.DeadlineExceeded)
	require.NoError(t, lingering.Close())
	require.NoError(t, s.ConnectReceiverFinalize(testnet.Context(t), 1))
	requireDelivery(t, s, r, 0)
}

func TestASenderConnectsOnlyWhenASlotIsFree(t *testing.T) {
	r := listen(t, Config{}, 1)
	lingering := dialBare(t, r)
	require.NoError(t, r.Wait(testnet.Context(t), anyPort, 1), "a real sender is silent too")
	requireSenderWaitsForSlot(t, r, lingering)
}

func TestASenderTooManyIsKeptOutWhereTheKernelRefusesTheFilter(t *testing.T) {
	for _, address := range []string{"tcp://127.0.0.1:0", "tcp://[::1]:0"} {
		t.Run(address, func(t *testing.T) {
			r, err := NewReceiver(Config{})
			require.NoError(t, err)
			defer r.Close()
			err = r.Listen(address, 1)
			if errors.Is(err, syscall.EADDRNOTAVAIL) || errors.Is(err, syscall.EAFNOSUPPORT) {
				t.Skip("this machine has no IPv6")
			}
			require.NoError(t, err)
			lingering := dialBare(t, r)
			until(t, &r.mu, func() bool { return len(r.free) == 0 })
			raw, err := r.listener.SyscallConn()
			require.NoError(t, err)
			require.NoError(t, raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_DETACH_FILTER, 0) }))
			requireSenderWaitsForSlot(t, r, lingering)
		})
	}
}

func TestARestartedSenderCannotConnect(t *testing.T) {
	r := listen(t, Config{}, 2)
	first, silent := dialBare(t, r), dialBare(t, r)
	write(t, first, framed([]byte("x")))
	require.NoError(t, first.Close())
	until(t, &r.mu, func() bool { return r.inboxes[0].ended })

	restarted := newSender(t, Config{})
	require.NoError(t, restarted.ConnectReceiver(r.Address(), 0))
	require.ErrorIs(t, restarted.ConnectReceiverFinalize(testnet.Briefly(t), 1), context.DeadlineExceeded)
	assert.ErrorIs(t, restarted.Send(testnet.Context(t), []byte("x"), 0), action.ErrState)
	write(t, silent, framed(nil))
	assert.ErrorIs(t, restarted.ConnectReceiverFinalize(testnet.Context(t), 1), syscall.ECONNREFUSED)
}

// connectTogether makes a connection and then a sender connect before the receiver can give either its only slot.
func connectTogether(t *testing.T, r *Receiver) (first testnet.Conn, second *Sender) {
	address := r.Address()
	r.mu.Change(func() {
		first = testnet.Dial(t, strings.TrimPrefix(address, scheme))
		second = connect(t, Config{}, address)
	})
	until(t, &r.mu, func() bool { return len(r.surplus) == 1 })
	return first, second
}

func TestASenderRightBehindAProbeGetsItsSlot(t *testing.T) {
	r := listen(t, Config{}, 1)
	probe, s := connectTogether(t, r)
	require.NoError(t, probe.Close())
	requireDelivery(t, s, r, 0)
}

func TestDrainNamesASenderTooMany(t *testing.T) {
	r := listen(t, Config{}, 1)
	first, surplus := connectTogether(t, r)
	require.NoError(t, surplus.Send(testnet.Context(t), []byte("x"), 0))
	require.NoError(t, surplus.Finalize(testnet.Context(t)))
	first.Send(framed(nil))
	err := r.Drain(testnet.Context(t))
	assert.ErrorIs(t, err, action.ErrPeer)
	assert.ErrorContains(t, err, "it got no slot")
}

func TestSlotsThatStayEmptyExpire(t *testing.T) {
	r := listen(t, Config{SlotTimeout: time.Millisecond}, 2)
	first, second := dialBare(t, r), dialBare(t, r)
	require.NoError(t, first.Close())
	require.NoError(t, second.Close())
	var dead []int
	for range 2 {
		_, sender, err := r.Recv(testnet.Context(t))
		require.ErrorIs(t, err, action.ErrPeer)
		assert.ErrorContains(t, err, "no sender took its slot within 1ms")
		dead = append(dead, sender)
	}
	assert.ElementsMatch(t, []int{0, 1}, dead)
	_, _, err := r.Recv(testnet.Context(t))
	assert.ErrorIs(t, err, ErrClosed)
	assert.ErrorIs(t, r.Wait(testnet.Context(t), anyPort, 2), action.ErrPeer)
	_, err = endpoint.Dial(testnet.Context(t), strings.TrimPrefix(r.Address(), scheme), false, 0)
	assert.ErrorIs(t, err, syscall.ECONNREFUSED)
}

func TestOnlyALastingConnectionPutsOffTheExpiry(t *testing.T) {
	r := listen(t, Config{}, 1)
	in := &r.inboxes[0]
	visit := func(lasting time.Duration) (expiry time.Time) {
		conn := dialBare(t, r)
		r.mu.Change(func() {
			assert.Nil(t, in.timer, "a slot that is taken cannot expire")
			in.accepted = time.Now().Add(-lasting)
		})
		write(t, conn, length(-1))
		_, _ = io.ReadAll(conn)
		until(t, &r.mu, func() bool { expiry = in.expiry; return in.timer != nil })
		return expiry
	}
	expiry := visit(0)
	assert.WithinDuration(t, time.Now().Add(10*time.Minute), expiry, time.Minute)
	assert.Equal(t, expiry, visit(-time.Hour))
	assert.True(t, visit(time.Hour).After(expiry))
}
