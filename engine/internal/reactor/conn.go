package reactor

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"rankcall/engine/guest"
)

// These limit what is queued for a peer that does not read. Connections share a body instead of copying it, so many such
// peers cost no more memory than one.
const (
	maxQueuedBytes = 64 << 20
	maxQueuedParts = 256
)

var errNotReading = errors.New("the peer is not reading what it is sent")

// Conn is one accepted connection. The server's lock guards it.
//
// Unsent bytes remain only while blocked is set, and they leave in the order in which Send got them. Once the
// connection is closed, its Peer gets at most one more call: Broken, unless Close closed it.
type Conn struct {
	server  *Server
	peer    Peer
	fd      int32 // -1 once closed.
	blocked bool  // The kernel has no room, and the loop is watching for some.
	sendErr error // The cause that Drain was given.
	address netip.AddrPort
	secure  *secureLayer

	// Bytes go from queue, encrypted if need be, to wire, and from there to the kernel.
	queue [][]byte
	wire  []byte
}

// Address is the peer's.
func (c *Conn) Address() netip.AddrPort { return c.address }

// Send writes head and then body, and queues what the kernel will not take yet. It keeps body, which must not
// change, but not head. After an error the caller must drain or close the connection.
func (c *Conn) Send(head, body []byte) (queued bool, err error) {
	if c.sendErr != nil {
		return false, c.sendErr
	}
	if !c.blocked && len(c.wire) == 0 && len(head)+len(body) <= chunkSize {
		err := c.sendAtOnce(head, body)
		return c.blocked, err
	}

	size := len(head) + len(body)
	for _, part := range c.queue {
		size += len(part)
	}
	if size > maxQueuedBytes || len(c.queue) >= maxQueuedParts {
		return false, errNotReading
	}
	// The start of the body goes with the head, so that a small message is one record and one packet.
	start := min(len(body), chunkSize/4)
	c.queue = append(c.queue, append(bytes.Clone(head), body[:start]...))
	if start < len(body) {
		c.queue = append(c.queue, body[start:])
	}
	if c.blocked {
		return true, nil
	}
	err = c.flush()
	return c.blocked, err
}

// sendAtOnce sends a small message from the server's scratch buffers. It allocates only for bytes that the kernel does
// not take.
func (c *Conn) sendAtOnce(head, body []byte) (err error) {
	s := c.server
	s.outbound = append(append(s.outbound[:0], head...), body...)
	c.wire = s.outbound
	if c.secure != nil {
		c.wire = s.sealed[:0]
		_, err = c.secure.tls.Write(s.outbound)
		s.sealed = c.wire
	}
	if err == nil {
		err = c.flush()
	}
	c.wire = bytes.Clone(c.wire)
	return err
}

// flush writes until nothing is left or the kernel is full.
func (c *Conn) flush() error {
	for len(c.wire) > 0 || len(c.queue) > 0 {
		if len(c.wire) == 0 {
			if err := c.refill(); err != nil {
				return err
			}
		}
		n, err := c.transfer(unix.SYS_SENDTO, c.wire)
		if err == unix.EAGAIN {
			return c.setBlocked(true)
		} else if err != nil {
			return os.NewSyscallError("send", err)
		}
		c.wire = c.wire[n:]
	}
	c.wire, c.queue = nil, nil
	return c.setBlocked(false)
}

// refill moves the next bytes from the queue to the wire. Encrypting a chunk at a time keeps a large body from
// being copied for each peer.
func (c *Conn) refill() error {
	part := c.queue[0]
	if c.secure != nil && len(part) > chunkSize {
		part, c.queue[0] = part[:chunkSize], part[chunkSize:]
	} else {
		c.queue[0], c.queue = nil, c.queue[1:]
	}
	if c.secure == nil {
		c.wire = part
		return nil
	}
	_, err := c.secure.tls.Write(part)
	return err
}

func (c *Conn) setBlocked(blocked bool) error {
	if blocked == c.blocked {
		return nil
	}
	c.blocked = blocked
	return c.watch(unix.EPOLL_CTL_MOD)
}

// watch registers the connection with epoll, edge-triggered. Registering again also makes epoll report what is ready
// now, for which no new edge would come.
func (c *Conn) watch(op int) error {
	events := uint32(unix.EPOLLIN | unix.EPOLLRDHUP | unix.EPOLLET)
	if c.blocked {
		events |= unix.EPOLLOUT
	}
	return c.server.watch(op, int(c.fd), events)
}

// transfer sends or receives. The socket never blocks, so the scheduler need not be told of the call.
func (c *Conn) transfer(call uintptr, data []byte) (int, error) {
	// A host may have left SIGPIPE fatal.
	n, _, errno := unix.RawSyscall6(call, uintptr(c.fd), uintptr(unsafe.Pointer(unsafe.SliceData(data))),
		uintptr(len(data)), unix.MSG_NOSIGNAL, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

func (c *Conn) serve(events uint32) {
	defer func() {
		if cause := recover(); cause != nil { // A bug must cost the connection, not the host's process.
			c.fail(fmt.Errorf("internal error: %v", cause))
		}
	}()
	if events&^unix.EPOLLOUT != 0 {
		// A full buffer may have left bytes unread, and after a hang-up the end of the stream is still unread. No new
		// edge comes for either, so the connection is registered again.
		n := c.read()
		if more := n == chunkSize || n > 0 && events&^(unix.EPOLLIN|unix.EPOLLOUT) != 0; more && c.open() {
			if err := c.watch(unix.EPOLL_CTL_MOD); err != nil {
				c.fail(err)
			}
		}
	}
	if events&unix.EPOLLOUT != 0 && c.blocked && c.open() {
		if err := c.flush(); err != nil {
			c.Drain(err)
		} else if !c.blocked {
			c.peer.Flushed()
		}
	}
}

// read reads once, so that a flood from one peer takes its turn like the rest.
func (c *Conn) read() int {
	n, err := c.transfer(unix.SYS_RECVFROM, c.server.inbound)
	switch {
	case err == unix.EAGAIN:
	case err != nil:
		c.ended(os.NewSyscallError("read", err))
	case n == 0:
		c.ended(io.EOF)
	case c.secure != nil:
		c.secure.received(c.server.inbound[:n])
	default:
		c.peer.Received(c.server.inbound[:n])
	}
	return n
}

// ended handles the end of the peer's stream. During a TLS handshake it lets the handshake first read the bytes that
// came before the end, because an alert among them explains more than cause does.
func (c *Conn) ended(cause error) {
	cause = cmp.Or(c.sendErr, cause) // The kernel reports an error only once, so a send may have had it.
	if c.secure == nil || !c.secure.handshaking {
		c.fail(cause)
		return
	}
	_ = c.server.watch(unix.EPOLL_CTL_DEL, int(c.fd), 0)
	c.secure.end = cause
	c.secure.arrived.Signal()
}

func (c *Conn) open() bool { return c.fd >= 0 }

func (c *Conn) fail(cause error) {
	if c.open() {
		c.Close()
		c.peer.Broken(cause)
	}
}

// Drain ends a connection on which a send has failed. It drops what is queued, but the Peer still gets all that has
// come, and then Broken. A peer's exit makes sends fail, and Close would discard what it sent just before.
func (c *Conn) Drain(cause error) {
	c.sendErr = cmp.Or(c.sendErr, cause)
	c.queue, c.wire, c.blocked = nil, nil, false
	_ = unix.Shutdown(int(c.fd), unix.SHUT_RDWR) // This wakes the loop, whose reads end after the last byte.
}

// Close drops what is queued and closes the connection.
func (c *Conn) Close() {
	if !c.open() {
		return
	}
	fd := int(c.fd)
	delete(c.server.conns, c.fd)
	// While a child that is being forked has a copy of the socket, close alone neither leaves epoll nor tells the peer.
	_ = c.server.watch(unix.EPOLL_CTL_DEL, fd, 0)
	_ = unix.Shutdown(fd, unix.SHUT_WR)
	guest.Closing(fd)
	_ = unix.Close(fd)
	c.fd, c.queue, c.wire = -1, nil, nil
	if c.secure != nil {
		c.secure.closed()
	}
}
