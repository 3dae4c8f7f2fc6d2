package brpc

import (
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"rankcall/engine/internal/endpoint"
)

// socket moves small frames with raw system calls, which Go's scheduler is not told of.
//
// An ordinary system call wakes the runtime's monitor thread whenever the process has been idle, which it is between any
// two calls of a lone caller. That took a quarter of a round trip. The socket never blocks, so a raw call is safe.
type socket struct {
	*endpoint.Conn
	raw syscall.RawConn
}

func newSocket(tcp *endpoint.Conn) *socket {
	raw, _ := tcp.SyscallConn() // It fails only for a connection that was never opened.
	return &socket{tcp, raw}
}

// Read is the connection's own Read, but cheaper for a small buffer.
func (s *socket) Read(buffer []byte) (n int, err error) {
	defer noteReceived()
	if len(buffer) > readBufferSize {
		return s.Conn.Read(buffer)
	}
	var errno syscall.Errno
	err = s.raw.Read(func(fd uintptr) (done bool) {
		n, errno = transfer(unix.SYS_RECVFROM, fd, buffer)
		return errno != unix.EAGAIN
	})
	switch {
	case err != nil:
		return 0, err
	case errno != 0:
		return 0, &net.OpError{Op: "read", Net: "tcp", Source: s.LocalAddr(), Addr: s.RemoteAddr(), Err: os.NewSyscallError("read", errno)}
	case n == 0 && len(buffer) > 0:
		return 0, io.EOF
	}
	return n, nil
}

// writeWithoutWaiting returns how many of the bytes the kernel took at once. An error counts as none.
func (s *socket) writeWithoutWaiting(bytes []byte) (n int) {
	_ = s.raw.Control(func(fd uintptr) { n, _ = transfer(unix.SYS_SENDTO, fd, bytes) })
	return n
}

// transfer sends or receives. It may run on a host's own thread, which must not get a SIGPIPE.
func transfer(call, fd uintptr, data []byte) (int, syscall.Errno) {
	keepPreemption()
	n, _, errno := unix.RawSyscall6(call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(data))), uintptr(len(data)), unix.MSG_NOSIGNAL, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), 0
}

// preemptionDelay is how much later than usual a goroutine that a raw call has set going may be preempted.
const preemptionDelay = 10 * time.Millisecond

var preemptionTimerSet atomic.Bool

// keepPreemption makes sure that the monitor thread is awake within preemptionDelay. That thread preempts goroutines, and
// polls the network while all processors are busy, so without it handlers that compute would hold up every other call.
// It sleeps until the earliest timer that it knows of, or until an ordinary system call.
func keepPreemption() {
	if !preemptionTimerSet.Load() && preemptionTimerSet.CompareAndSwap(false, true) {
		time.AfterFunc(preemptionDelay, func() { preemptionTimerSet.Store(false) })
		_, _, _ = unix.Syscall(unix.SYS_GETPID, 0, 0, 0)
	}
}
