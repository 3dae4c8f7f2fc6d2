package testnet

import (
	"io"
	"math"
	"net"
	"sync"
	"sync/atomic"

	"github.com/stretchr/testify/require"
)

// Whole is more bytes than any test sends.
const Whole = math.MaxInt64

// Cut ends a connection once it has carried so many bytes to the server, or so many back.
type Cut struct {
	Up, Down int64
	// Unnoticed leaves the server's half open, as a broken network would.
	Unnoticed bool
}

// Proxy cuts its first connections, and carries the rest whole.
type Proxy struct {
	Address     string
	Connections atomic.Int64

	listener net.Listener
	running  sync.WaitGroup
	conns    []net.Conn
	accepted chan struct{} // Closed when the proxy has stopped accepting.
}

func NewProxy(t require.TestingT, target string, cuts ...Cut) *Proxy {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	p := &Proxy{Address: listener.Addr().String(), listener: listener, accepted: make(chan struct{})}
	go p.accept(target, cuts)
	return p
}

func (p *Proxy) accept(target string, cuts []Cut) {
	defer close(p.accepted)
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		server, err := net.Dial("tcp", target)
		if err != nil {
			_ = client.Close()
			continue
		}
		p.conns = append(p.conns, client, server)
		p.Connections.Add(1)
		cut := Cut{Up: Whole, Down: Whole}
		if len(cuts) > 0 {
			cut, cuts = cuts[0], cuts[1:]
		}
		carry := func(to, from net.Conn, bytes int64) {
			_, _ = io.CopyN(struct{ io.Writer }{to}, from, bytes) // Not by splice, which keeps pipes in a pool.
			_ = client.Close()
			if !cut.Unnoticed {
				_ = server.Close()
			}
		}
		p.running.Go(func() { carry(server, client, cut.Up) })
		p.running.Go(func() { carry(client, server, cut.Down) })
	}
}

func (p *Proxy) Close() {
	_ = p.listener.Close()
	<-p.accepted
	for _, conn := range p.conns {
		_ = conn.Close()
	}
	p.running.Wait()
}
