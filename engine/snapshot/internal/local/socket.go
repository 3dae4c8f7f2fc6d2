// Package local connects a keeper with the ranks and readers of its machine.
//
// A keeper listens on an abstract Unix socket, whose name comes from its user and its job and ends with its process.
// Such a socket has no permissions, so both ends ask the kernel who the other is, and refuse another user.
package local

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"rankcall/engine/guest"
	"rankcall/engine/internal/endpoint"
	"rankcall/engine/snapshot/internal/frame"
	"rankcall/engine/snapshot/internal/layout"
)

func prefix() string { return fmt.Sprintf("@rankcall/keeper/%d/", os.Geteuid()) }

// Name is the socket of this user's keeper for a job.
func Name(job, machine string) string {
	hash := sha256.Sum256([]byte(job + "\x00" + machine))
	return fmt.Sprintf("%s%x", prefix(), hash[:16])
}

// Names lists the sockets of all this user's keepers.
func Names() (names []string) {
	table, _ := os.ReadFile("/proc/net/unix")
	for word := range strings.FieldsSeq(string(table)) {
		if strings.HasPrefix(word, prefix()) {
			names = append(names, word)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Listener is a keeper's socket, which a forked child closes.
type Listener struct {
	socket  *net.UnixListener
	closing func()
}

func Listen(name string) (*Listener, error) {
	socket, err := net.ListenUnix("unix", &net.UnixAddr{Name: name, Net: "unix"})
	if err != nil {
		return nil, err
	}
	return &Listener{socket, sync.OnceFunc(guest.Track(socket))}, nil
}

// Accept returns the next connection. It closes one of another user, and returns an error.
func (l *Listener) Accept() (*Conn, error) {
	socket, err := l.socket.AcceptUnix()
	if err != nil {
		return nil, err
	}
	return ofOwnUser(socket)
}

func (l *Listener) Close() {
	l.closing()
	_ = l.socket.Close()
}

// Conn carries frames, each with the descriptors that were sent with it. A forked child closes it. Any goroutine may
// send, and one at a time may receive.
type Conn struct {
	*net.UnixConn
	closing func()
	sending sync.Mutex
	control []byte
	files   []*os.File // Those that have come with the frame that is being read.
}

func newConn(socket *net.UnixConn) *Conn {
	return &Conn{UnixConn: socket, closing: sync.OnceFunc(guest.Track(socket)), control: make([]byte, unix.CmsgSpace(4*layout.MaxCopiers))}
}

func ofOwnUser(socket *net.UnixConn) (*Conn, error) {
	if err := endpoint.RequireOwnUser(socket); err != nil {
		_ = socket.Close()
		return nil, err
	}
	return newConn(socket), nil
}

func Dial(name string) (*Conn, error) {
	socket, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: name, Net: "unix"})
	if err != nil {
		return nil, err
	}
	return ofOwnUser(socket)
}

// Pair returns one end of a new connection, and the other as a file to send.
func Pair() (*Conn, *os.File, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	near, far := os.NewFile(uintptr(fds[0]), "socket"), os.NewFile(uintptr(fds[1]), "socket")
	defer near.Close()
	conn, err := fromFile(near)
	if err != nil {
		_ = far.Close()
		return nil, nil, err
	}
	return conn, far, nil
}

// fromFile returns the connection that [Pair] made a file of. The file stays open.
func fromFile(file *os.File) (*Conn, error) {
	socket, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	return newConn(socket.(*net.UnixConn)), nil
}

// Close ends the connection even if a child that is being forked has a copy of the socket.
func (c *Conn) Close() error {
	_ = c.CloseWrite()
	c.closing()
	return c.UnixConn.Close()
}

// HungUp reports that the other end has closed the connection, even if not all that it sent has been read.
func (c *Conn) HungUp() (hungUp bool) {
	if raw, err := c.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}, 0)
			hungUp = ready > 0
		})
	}
	return hungUp
}

// Send sends a message and some files, which it closes.
func (c *Conn) Send(message any, files ...*os.File) error {
	defer CloseAll(files)
	var rights []byte
	if len(files) > 0 {
		fds := make([]int, len(files))
		for i, file := range files {
			fds[i] = int(file.Fd())
		}
		rights = unix.UnixRights(fds...)
	}
	return c.send(frame.Encode(message), rights)
}

// SendBytes sends bytes that are no frame.
func (c *Conn) SendBytes(bytes []byte) error { return c.send(bytes, nil) }

func (c *Conn) send(rest, rights []byte) error {
	c.sending.Lock()
	defer c.sending.Unlock()
	for ; len(rest) > 0; rights = nil {
		sent, err := c.sendSome(rest, rights, true)
		if err != nil {
			return err
		}
		rest = rest[sent:]
	}
	return nil
}

// sendSome raises no SIGPIPE, whose action is the host's.
func (c *Conn) sendSome(bytes, rights []byte, wait bool) (sent int, err error) {
	raw, err := c.SyscallConn()
	if err != nil {
		return 0, err
	}
	waitErr := raw.Write(func(fd uintptr) bool {
		sent, err = unix.SendmsgN(int(fd), bytes, rights, nil, unix.MSG_NOSIGNAL|unix.MSG_DONTWAIT)
		if err == unix.EAGAIN {
			err = nil
			return !wait
		}
		return true
	})
	return max(sent, 0), errors.Join(waitErr, err)
}

// Receive reads a message. The caller must close the files.
func (c *Conn) Receive(message any) ([]*os.File, error) {
	err := frame.Read(withFiles{c}, frame.MaxSize, message)
	files := c.files
	c.files = nil
	if err != nil {
		CloseAll(files)
		return nil, err
	}
	return files, nil
}

// withFiles reads a connection, and collects the descriptors that come with its bytes.
type withFiles struct{ *Conn }

func (c withFiles) Read(into []byte) (int, error) {
	n, controlSize, flags, _, err := c.ReadMsgUnix(into, c.control)
	if err != nil {
		return 0, err
	}
	messages, _ := unix.ParseSocketControlMessage(c.control[:controlSize])
	for _, message := range messages {
		fds, _ := unix.ParseUnixRights(&message)
		for _, fd := range fds {
			c.files = append(c.files, os.NewFile(uintptr(fd), "received"))
		}
	}
	if flags&unix.MSG_CTRUNC != 0 {
		return 0, os.NewSyscallError("recvmsg", unix.EMFILE)
	}
	return n, nil
}

func CloseAll(files []*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
