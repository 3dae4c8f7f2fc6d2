package ps

// This file has the model test's network. It knows where frames begin, so it can stop a call between any two steps.

import (
	"encoding/binary"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

// links relays the connections of one client to every server. Its addresses outlast the servers' restarts.
type links struct {
	addresses []string
	trap      atomic.Pointer[trap]
	// dialling is held to keep new connections waiting.
	dialling sync.Mutex

	mu    sync.Mutex
	conns map[int][]net.Conn // By server.
}

// trap holds back one frame, in either direction.
type trap struct {
	// Frames are counted while counting is true, which the last step of a save, a load or a clear makes it.
	counting   atomic.Bool
	framesLeft atomic.Int64
	sprung     chan struct{}
	released   chan struct{}
}

func (l *links) setTrap(frames int, fromLastStep bool) *trap {
	t := &trap{sprung: make(chan struct{}), released: make(chan struct{})}
	t.framesLeft.Store(int64(frames) + 1)
	t.counting.Store(!fromLastStep)
	l.trap.Store(t)
	return t
}

func (t *trap) catches(frame []byte) bool {
	_, body := splitFrame(frame)
	if request, err := parseRequest(body); err == nil && request.Operation != nil {
		if cmd := command(request.GetCommand()); cmd == commitSave || cmd.replacesModel() {
			t.counting.Store(true)
		}
	}
	return t.counting.Load() && t.framesLeft.Add(-1) == 0
}

// newLinks relays until the test ends, by which time the clients and the servers must have been closed.
func newLinks(t testing.TB, servers int, dial func(server int) (net.Conn, error)) *links {
	l := &links{conns: map[int][]net.Conn{}}
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	for server := range servers {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		t.Cleanup(func() { _ = listener.Close() })
		l.addresses = append(l.addresses, listener.Addr().String())
		running.Go(func() {
			for {
				near, err := listener.Accept()
				if err != nil {
					return
				}
				l.dialling.Lock()
				far, err := dial(server)
				if err == nil {
					l.mu.Lock()
					l.conns[server] = append(l.conns[server], near, far)
					l.mu.Unlock()
					running.Go(func() { l.carry(far, near) })
					running.Go(func() { l.carry(near, far) })
				} else {
					_ = near.Close()
				}
				l.dialling.Unlock()
			}
		})
	}
	return l
}

func (l *links) carry(to, from net.Conn) {
	defer to.Close()
	defer from.Close()
	for {
		frame, err := readWholeFrame(from)
		if err != nil {
			return
		}
		if t := l.trap.Load(); t != nil && t.catches(frame) {
			close(t.sprung)
			<-t.released
		}
		if _, err := to.Write(frame); err != nil {
			return
		}
	}
}

const frameHeadSize = 12

func readWholeFrame(from io.Reader) ([]byte, error) {
	frame := make([]byte, frameHeadSize)
	if _, err := io.ReadFull(from, frame); err != nil {
		return nil, err
	}
	frame = append(frame, make([]byte, binary.BigEndian.Uint32(frame[4:]))...)
	_, err := io.ReadFull(from, frame[frameHeadSize:])
	return frame, err
}

func splitFrame(frame []byte) (meta, body []byte) {
	metaEnd := frameHeadSize + binary.BigEndian.Uint32(frame[8:])
	return frame[frameHeadSize:metaEnd], frame[metaEnd:]
}

// cut breaks the connections to a server, and drops any frame that is held on them.
func (l *links) cut(server int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, conn := range l.conns[server] {
		_ = conn.Close()
	}
	delete(l.conns, server)
}
