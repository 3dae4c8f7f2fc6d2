// Package reactor serves many TCP connections from one goroutine, with epoll.
//
// A goroutine for each connection costs a stack, a wake-up and a second read for every message. Here a message
// costs one read or one write, an idle connection a hundred bytes, and no call ever blocks on a peer.
package reactor

import (
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"rankcall/engine/guest"
	"rankcall/engine/internal/endpoint"
	"rankcall/engine/internal/monitor"
)

// Owner is the protocol behind a server. It and its peers are called with the server's lock held.
type Owner interface {
	Accepted(*Conn) Peer
	// Starved says that a connection could not be accepted for lack of descriptors or memory.
	Starved(error)
	// CaughtUp says that every connection that was ready has been served. It comes at least once a tick.
	CaughtUp()
}

// Peer is the protocol's side of one connection.
type Peer interface {
	// Received lends the bytes that have come, decrypted if the connection is secured.
	Received(data []byte)
	// Secured says that the handshake begun by Conn.Secure has succeeded.
	Secured()
	// Flushed says that all that Conn.Send had to queue is now with the kernel.
	Flushed()
	// Broken says that the connection has been closed, by anything but Conn.Close.
	Broken(cause error)
}

const (
	chunkSize         = 64 << 10
	maxAcceptsPerTurn = 256
)

// Server is a listener and its connections. Hold its lock to use the server or any connection. The server never
// announces on its monitor; only the Owner does.
//
// conns holds exactly the open connections.
type Server struct {
	monitor.Monitor
	owner    Owner
	listener *endpoint.Listener
	listenFD int
	epollFD  int
	tick     time.Duration
	conns    map[int32]*Conn // By descriptor.
	closed   bool
	running  sync.WaitGroup

	// acceptAgain is when to resume accepting after a failure; zero while accepting.
	acceptAgain time.Time

	security endpoint.Security
	tls      *tls.Config // Of security, made once.
	// handshakes is a semaphore that bounds the TLS handshakes that compute at once, so that they cannot starve the
	// loop.
	handshakes chan struct{}

	inbound, plain, outbound, sealed []byte // Scratch for one connection at a time.
}

// New takes over a listener. Its connections can be secured only if security has TLS.
func New(listener *endpoint.Listener, security endpoint.Security, tick time.Duration) (*Server, error) {
	s := &Server{
		listener:   listener,
		tick:       tick,
		conns:      map[int32]*Conn{},
		security:   security,
		tls:        security.Server(),
		handshakes: make(chan struct{}, max(runtime.GOMAXPROCS(0)-1, 1)),
		inbound:    make([]byte, chunkSize),
		plain:      make([]byte, chunkSize/4),
	}
	raw, err := listener.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { s.listenFD = int(fd) })
	}
	if err == nil {
		s.epollFD, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	}
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	// Accepted sockets inherit this, which saves a system call for each.
	_ = unix.SetsockoptInt(s.listenFD, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
	if err := s.watch(unix.EPOLL_CTL_ADD, s.listenFD, unix.EPOLLIN); err != nil {
		return nil, errors.Join(err, unix.Close(s.epollFD), listener.Close())
	}
	return s, nil
}

// Addr is the address that the server listens on.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// Start serves until Close.
func (s *Server) Start(owner Owner) {
	s.owner = owner
	s.running.Go(s.loop)
}

// Close closes every connection without telling its peer, and waits for the server's goroutines. Call it once,
// without the lock.
func (s *Server) Close() error {
	s.Lock()
	s.closed = true
	for _, c := range s.conns {
		c.Close()
	}
	// This wakes the loop, and frees the port even if a forked child has yet to close its copy.
	_ = unix.Shutdown(s.listenFD, unix.SHUT_RDWR)
	s.Unlock()
	s.running.Wait()
	return errors.Join(unix.Close(s.epollFD), s.listener.Close())
}

func (s *Server) watch(op, fd int, events uint32) error {
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(s.epollFD, op, fd, &unix.EpollEvent{Events: events, Fd: int32(fd)}))
}

func (s *Server) loop() {
	for events := make([]unix.EpollEvent, 1); events != nil; {
		// The only possible error is EINTR, which is an early tick.
		n, _ := unix.EpollWait(s.epollFD, events, int(s.tick.Milliseconds()))
		events = s.turn(events, max(n, 0))
	}
}

// turn serves n events. It returns room for an event of every connection, or nil once the server is closed.
func (s *Server) turn(events []unix.EpollEvent, n int) []unix.EpollEvent {
	s.Lock()
	defer s.Unlock()
	if s.closed {
		return nil
	}
	accept := false
	for _, event := range events[:n] {
		if c := s.conns[event.Fd]; c != nil {
			c.serve(event.Events)
		} else if int(event.Fd) == s.listenFD {
			accept = true // Afterwards, so that no event is taken for a new connection with a reused number.
		}
	}
	if !s.acceptAgain.IsZero() && time.Now().After(s.acceptAgain) {
		s.acceptAgain = time.Time{}
		_ = s.watch(unix.EPOLL_CTL_MOD, s.listenFD, unix.EPOLLIN)
	}
	if accept {
		s.accept()
	}
	s.owner.CaughtUp()
	return slices.Grow(events[:0], len(s.conns)+1)[:len(s.conns)+1]
}

func (s *Server) accept() {
	for range maxAcceptsPerTurn {
		fd, address, err := unix.Accept4(s.listenFD, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
		switch err {
		case nil:
			guest.Opened(fd)
			c := &Conn{server: s, fd: int32(fd), address: addressOf(address)}
			s.conns[c.fd] = c
			c.peer = s.owner.Accepted(c)
			if err := c.watch(unix.EPOLL_CTL_ADD); err != nil {
				c.fail(err)
			}
		case unix.EAGAIN:
			return
		case unix.EMFILE, unix.ENFILE, unix.ENOBUFS, unix.ENOMEM:
			// The listener stays readable, so it is left alone for a tick or the loop would spin.
			s.acceptAgain = time.Now().Add(s.tick)
			_ = s.watch(unix.EPOLL_CTL_MOD, s.listenFD, 0)
			s.owner.Starved(os.NewSyscallError("accept", err))
			return
		}
	}
}

func addressOf(address unix.Sockaddr) netip.AddrPort {
	switch a := address.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(a.Addr), uint16(a.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(a.Addr), uint16(a.Port))
	default:
		return netip.AddrPort{}
	}
}
