package dgl

import (
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/internal/monitor"
	"rankcall/engine/internal/testnet"
)

func TestMain(m *testing.M) { testnet.Main(m) }

const (
	// beyondKernel is more than the buffers of a connection that nobody reads will take.
	beyondKernel = 24 << 20
	anyPort      = "tcp://127.0.0.1:0"
)

// until waits for something of the state that a monitor guards.
func until(t testing.TB, m *monitor.Monitor, holds func() bool) {
	t.Helper()
	testnet.Until(t, func() bool {
		m.Lock()
		defer m.Unlock()
		return holds()
	})
}

func listen(t testing.TB, config Config, senders int) *Receiver {
	r, err := NewReceiver(config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, r.Close()) })
	require.NoError(t, r.Listen(anyPort, senders))
	return r
}

func newSender(t testing.TB, config Config) *Sender {
	s, err := NewSender(config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

// connect numbers the addresses from 0.
func connect(t testing.TB, config Config, addresses ...string) *Sender {
	s := newSender(t, config)
	for id, address := range addresses {
		require.NoError(t, s.ConnectReceiver(address, id))
	}
	require.NoError(t, s.ConnectReceiverFinalize(testnet.Context(t), 1))
	return s
}

// dialBare is a sender whose bytes the test writes. It returns once it has the next slot.
func dialBare(t testing.TB, r *Receiver) net.Conn {
	r.mu.Lock()
	free := len(r.free)
	r.mu.Unlock()
	conn := testnet.Dial(t, strings.TrimPrefix(r.Address(), scheme)).TCPConn
	until(t, &r.mu, func() bool { return len(r.free) == max(free-1, 0) })
	return conn
}

// listenBare is a receiver whose bytes the test reads.
func listenBare(t testing.TB) (address string, accept func() net.Conn) {
	hostPort := testnet.Table(1)[0]
	next := testnet.Listen(t, hostPort)
	return scheme + hostPort, func() net.Conn { return next().TCPConn }
}

func length(n int64) []byte { return le.AppendUint64(nil, uint64(n)) }

func framed(bodies ...[]byte) (wire []byte) {
	for _, body := range bodies {
		wire = append(append(wire, length(int64(len(body)))...), body...)
	}
	return wire
}

func write(t testing.TB, conn net.Conn, wire []byte) {
	_, err := conn.Write(wire)
	require.NoError(t, err)
}

// countedMemory knows what has been taken and not freed.
type countedMemory struct {
	sync.Mutex
	sizes      map[*byte]int
	held, peak int
}

func (m *countedMemory) Grow(old []byte, size int, _ int64) []byte {
	grown := heap{}.Grow(old, size, 0)
	m.Free(old)
	m.Lock()
	defer m.Unlock()
	m.sizes[&grown[0]], m.held = size, m.held+size
	m.peak = max(m.peak, m.held)
	return grown
}

func (m *countedMemory) Free(frame []byte) {
	if cap(frame) == 0 {
		return
	}
	m.Lock()
	defer m.Unlock()
	size, known := m.sizes[&frame[:1][0]]
	if !known {
		panic("freed twice, or not from its start")
	}
	m.held -= size
	delete(m.sizes, &frame[:1][0])
}

// counted must be called before the receiver is made, so that it checks after that has been closed.
func counted(t testing.TB) *countedMemory {
	m := &countedMemory{sizes: map[*byte]int{}}
	t.Cleanup(func() { assert.Zero(t, m.held, "bytes that were never freed") })
	return m
}
