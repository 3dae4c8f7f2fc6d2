package control

// This file lets a worker know that it has acted on all that has reached its socket. A worker that was stopped finds a
// call there, and behind it perhaps the call's withdrawal or the end of the link. It must read on before it begins.

import (
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"rankcall/engine/internal/endpoint"
)

// workerSocket is a socket that tells its worker when the reader has run out of bytes. It lies under TLS, which asks
// for more bytes only when it has handed over all complete records.
type workerSocket struct {
	*endpoint.Conn
	raw    syscall.RawConn
	worker *Worker // Nil during the hello, and for a probe.
	// drained says that the last read found nothing, and that no read has begun since. The worker's lock guards it.
	drained bool
}

// Read dispatches the worker's runs before it waits for bytes.
func (s *workerSocket) Read(buffer []byte) (n int, err error) {
	w := s.worker
	if w == nil {
		return s.Conn.Read(buffer)
	}
	for {
		waitErr := s.raw.Read(func(fd uintptr) (done bool) {
			w.mu.Lock()
			s.drained = false
			w.mu.Unlock()
			n, err = syscall.Read(int(fd), buffer)
			if err != syscall.EAGAIN {
				return true
			}
			w.mu.Lock()
			defer w.mu.Unlock()
			s.drained = true
			w.changed.Broadcast()
			return w.ctx.Err() == nil && w.core.nextRun() != nil
		})
		switch {
		case waitErr != nil:
			return 0, waitErr
		case err == syscall.EAGAIN:
			w.mu.Lock()
			w.dispatch()
			w.mu.Unlock()
		case err == syscall.EINTR:
		case err != nil:
			return 0, os.NewSyscallError("read", err)
		case n == 0:
			return 0, io.EOF
		default:
			return n, nil
		}
	}
}

// caughtUp reports whether the core has been given all that has reached the socket. If not, the reader will signal
// w.changed once it has. The caller holds the lock.
func (w *Worker) caughtUp() bool {
	if w.socket == nil {
		return true
	}
	quiet := false
	if w.socket.drained {
		_ = w.socket.raw.Control(func(fd uintptr) { // It fails only for a closed socket, which is not quiet.
			ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			quiet = ready == 0 || err == unix.EINTR // A poll is interrupted only if nothing is ready.
		})
	}
	return quiet
}
