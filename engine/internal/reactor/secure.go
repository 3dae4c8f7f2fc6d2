package reactor

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
)

// A handshake's whole flight, with a long chain of certificates, is far below this.
const maxUnprocessed = 256 << 10

var errHandshakeFlood = errors.New("the peer sent too much during the TLS handshake")

// secureLayer runs crypto/tls over a Conn, by standing in for the socket beneath it.
//
// A handshake cannot be suspended, so it has a goroutine, which takes the server's lock for each read and write.
// Afterwards the loop drives the layer with the lock held, and a read that finds nothing times out at once,
// which crypto/tls can resume from.
type secureLayer struct {
	net.Conn // Nil: crypto/tls calls none of the other methods.
	conn     *Conn
	tls      *tls.Conn

	handshaking  bool
	unread       []byte
	end          error // What follows unread, if the connection ended during the handshake.
	arrived      sync.Cond
	stopWatching func() // Nil until the handshake has succeeded.
}

// Secure starts a TLS handshake, of which these bytes have come already. Send nothing until it has succeeded.
func (c *Conn) Secure(early []byte) {
	l := &secureLayer{conn: c, handshaking: true, unread: bytes.Clone(early)}
	l.tls, l.arrived.L = tls.Server(l, c.server.tls), c.server
	c.secure = l
	c.server.running.Go(l.handshake)
}

func (l *secureLayer) handshake() {
	s := l.conn.server
	s.handshakes <- struct{}{}
	err := l.tls.Handshake()
	<-s.handshakes

	s.Lock()
	defer s.Unlock()
	l.handshaking = false
	if err != nil {
		l.conn.fail(fmt.Errorf("TLS handshake: %w", err))
	} else if l.conn.open() {
		l.stopWatching = s.security.Watch(l.tls, l.distrusted)
		l.conn.peer.Secured()
		l.decrypt()
	}
}

// distrusted is called without the server's lock.
func (l *secureLayer) distrusted(cause error) {
	l.conn.server.Lock()
	defer l.conn.server.Unlock()
	l.conn.fail(cause)
}

// closed is called once the connection is closed.
func (l *secureLayer) closed() {
	l.arrived.Signal()
	if l.stopWatching != nil {
		l.stopWatching()
	}
}

func (l *secureLayer) received(data []byte) {
	switch {
	case !l.handshaking:
		l.unread = data
		l.decrypt()
	case len(l.unread) > maxUnprocessed:
		l.conn.fail(errHandshakeFlood)
	default:
		l.unread = append(l.unread, data...)
		l.arrived.Signal()
	}
}

// decrypt decrypts the unread bytes and passes them to the Peer. crypto/tls keeps any incomplete record.
func (l *secureLayer) decrypt() {
	c := l.conn
	for c.open() {
		n, err := l.tls.Read(c.server.plain)
		if n > 0 {
			c.peer.Received(c.server.plain[:n])
		}
		if err == os.ErrDeadlineExceeded {
			break
		} else if err != nil {
			c.fail(err)
		}
	}
	l.unread = nil
	if c.open() && !c.blocked && len(c.wire) > 0 { // TLS has answered something by itself.
		if err := c.flush(); err != nil {
			c.Drain(err)
		}
	}
}

func (l *secureLayer) Read(p []byte) (int, error) {
	if !l.handshaking {
		return l.take(p)
	}
	// Waiting for the peer uses no CPU, so the handshake gives up its slot meanwhile.
	s := l.conn.server
	<-s.handshakes
	defer func() { s.handshakes <- struct{}{} }()
	s.Lock()
	defer s.Unlock()
	for len(l.unread) == 0 && l.end == nil && l.conn.open() {
		l.arrived.Wait()
	}
	return l.take(p)
}

func (l *secureLayer) take(p []byte) (int, error) {
	if !l.conn.open() {
		return 0, net.ErrClosed
	}
	if len(l.unread) == 0 {
		return 0, cmp.Or(l.end, os.ErrDeadlineExceeded)
	}
	n := copy(p, l.unread)
	l.unread = l.unread[n:]
	return n, nil
}

func (l *secureLayer) Write(p []byte) (int, error) {
	c := l.conn
	if l.handshaking {
		c.server.Lock()
		defer c.server.Unlock()
	}
	switch {
	case !c.open():
		return 0, net.ErrClosed
	case len(c.wire) > maxUnprocessed:
		return 0, errNotReading
	}
	c.wire = append(c.wire, p...)
	if l.handshaking && !c.blocked {
		return len(p), c.flush()
	}
	return len(p), nil
}
