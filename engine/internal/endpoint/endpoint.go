// Package endpoint listens and dials, with the rules that every system shares: a listener binds only the address
// that it is given, and traffic in clear stays on loopback unless the user says otherwise.
package endpoint

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"rankcall/engine/guest"
	"rankcall/engine/internal/errs"
	"rankcall/engine/internal/monitor"
)

// ErrExposed is wrapped by the error for an address that is not loopback, when neither TLS nor the insecure option
// allows that.
var ErrExposed = errors.New("is not a loopback address: use TLS, or allow it with --insecure (in the library, the insecure option)")

// Check refuses an address that is not HOST:PORT. Unless mayExpose is set, it also refuses an IP address that is not
// loopback. A host name is checked later, when Listen or Dial resolves it.
func Check(address string, mayExpose bool) error {
	host, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil || host == "" {
		return errs.Argument("%q is not an address such as 127.0.0.1:29600, [::1]:29600 or host:29600", address)
	}
	if ip, err := netip.ParseAddr(host); err == nil {
		return checkExposure(ip, mayExpose)
	}
	if strings.Trim(host, "0123456789.") == "" { // The C library would read 127.0.0 as 127.0.0.0.
		return errs.Argument("%q is not a valid IP address", host)
	}
	return nil
}

func checkExposure(ip netip.Addr, mayExpose bool) error {
	if mayExpose || ip.Unmap().IsLoopback() {
		return nil
	}
	return errs.Argument("%v %w", ip.Unmap(), ErrExposed)
}

// Listener is a TCP listener that a forked child closes.
type Listener struct {
	*net.TCPListener
	closing func()
}

func (l *Listener) Close() error {
	l.closing()
	return l.TCPListener.Close()
}

// Port is the port that was bound.
func (l *Listener) Port() uint16 { return l.Addr().(*net.TCPAddr).AddrPort().Port() }

// Accept returns a [Conn], so that a forked child also closes the connections of a server from package http.
func (l *Listener) Accept() (net.Conn, error) {
	tcp, err := l.AcceptTCP()
	if err != nil {
		return nil, err
	}
	return tracked(tcp), nil
}

// acceptPause follows a failure to accept, such as a lack of descriptors.
const acceptPause = 100 * time.Millisecond

// Next waits for a connection. It returns nil once the listener is closed. After any other failure it tries again until
// ctx ends, and logs only the first failure.
func (l *Listener) Next(ctx context.Context, log *zap.Logger) *Conn {
	for first := true; ; first = false {
		tcp, err := l.AcceptTCP()
		switch {
		case err == nil:
			return tracked(tcp)
		case errors.Is(err, net.ErrClosed):
			return nil
		case first:
			log.Warn("cannot accept a connection", zap.Error(err))
		}
		if !monitor.Sleep(ctx, acceptPause) {
			return nil
		}
	}
}

// Listen binds one address. If a name has several addresses, it takes the first, IPv4 before IPv6.
func Listen(address string, mayExpose bool) (*Listener, error) {
	if err := Check(address, mayExpose); err != nil {
		return nil, err
	}
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, err
	}
	if err := checkExposure(resolved.AddrPort().Addr(), mayExpose); err != nil {
		return nil, err
	}
	network := "tcp6" // With plain "tcp", either wildcard would bind both families.
	if resolved.IP.To4() != nil {
		network = "tcp4"
	}
	// Go listens with Multipath TCP by default. Such a socket refuses the filter with which a DGL receiver keeps out
	// senders that have no slot.
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	bound, err := config.Listen(context.Background(), network, resolved.String())
	if err != nil {
		return nil, err
	}
	listener := bound.(*net.TCPListener)
	return &Listener{listener, sync.OnceFunc(guest.Track(listener))}, nil
}

// Conn is a TCP connection that a forked child closes.
type Conn struct {
	*net.TCPConn
	closing func()
}

func tracked(tcp *net.TCPConn) *Conn { return &Conn{tcp, sync.OnceFunc(guest.Track(tcp))} }

// Close ends the connection even if a child that is being forked has a copy of the socket.
func (c *Conn) Close() error {
	_ = c.CloseWrite()
	c.closing()
	return c.TCPConn.Close()
}

// Unacknowledged is how many of the bytes that were written the peer's host has yet to acknowledge. A reset discards them.
func (c *Conn) Unacknowledged() int64 {
	bytes := 0
	if raw, err := c.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { bytes, _ = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ) })
	}
	return int64(bytes)
}

// Abort resets the connection, which tells the peer that not all of its bytes were used.
func (c *Conn) Abort() {
	_ = c.SetLinger(0)
	c.closing()
	_ = c.TCPConn.Close()
}

// Dial connects. Unless timeout is zero, it limits the dial, and the connection later breaks if written bytes stay
// unacknowledged for that long.
func Dial(ctx context.Context, address string, mayExpose bool, timeout time.Duration) (*Conn, error) {
	dialer := net.Dialer{Timeout: timeout, Control: func(_, resolved string, raw syscall.RawConn) error {
		target, err := netip.ParseAddrPort(resolved)
		if err == nil {
			err = checkExposure(target.Addr(), mayExpose)
		}
		if err != nil {
			return err
		}
		return raw.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(timeout.Milliseconds()))
		})
	}}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	return tracked(conn.(*net.TCPConn)), nil
}
