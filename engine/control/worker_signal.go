package control

// This file has the handler that answers an action with a signal, for a host whose own threads may be unable to run.

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"rankcall/engine/internal/errs"
)

const (
	maxSignal = 64
	// signalOutputTimeout is how long a signal's handler has for all its output.
	signalOutputTimeout = time.Second
	// signalOutputPause is the silence that ends the output, which has no other mark of its end.
	signalOutputPause = 50 * time.Millisecond
	maxSignalOutput   = 64 << 10
)

// signalling lets one signal at a time write its output. The workers of one process may share a pipe.
var signalling sync.Mutex

// SignalHandler returns a handler that sends a signal to this process's main thread. It is for a host that may hang
// with a lock that all its threads need, such as Python's GIL: a signal can still show its stack, or end it.
//
// Unless output is nil, it is the reading end of a pipe, and the reply is what the signal's handler writes to that
// pipe: up to 64 KiB, within a second and until a pause of 50 ms. Earlier bytes are discarded, and no bytes fail the rank.
func SignalHandler(signal syscall.Signal, output *os.File) (Handler, error) {
	if signal < 1 || signal > maxSignal {
		return nil, errs.Argument("a signal is from 1 to %d, not %d", maxSignal, int(signal))
	}
	send := func() error { return unix.Tgkill(os.Getpid(), os.Getpid(), signal) }
	if output == nil {
		return func(context.Context, Request) ([]byte, error) { return nil, send() }, nil
	}
	if info, err := output.Stat(); err != nil || info.Mode()&os.ModeNamedPipe == 0 {
		return nil, errs.Argument("the output of a signal must be the reading end of a pipe")
	}
	pipe, _ := output.SyscallConn() // It fails only for a nil file.
	return func(ctx context.Context, _ Request) (written []byte, err error) {
		signalling.Lock()
		defer signalling.Unlock()
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		closed := pipe.Control(func(fd uintptr) {
			readUntilPause(int(fd), 0, 0)
			if err = send(); err == nil {
				written = readUntilPause(int(fd), signalOutputTimeout, signalOutputPause)
			}
		})
		if err = errors.Join(closed, err); err == nil && len(written) == 0 {
			err = fmt.Errorf("nothing was written within %v of signal %d", signalOutputTimeout, int(signal))
		}
		return written, err
	}, nil
}

// readUntilPause waits up to first for a byte, and then reads until none comes for pause. It polls, because the pipe
// is the host's and may be blocking.
func readUntilPause(fd int, first, pause time.Duration) []byte {
	buffer, size := make([]byte, maxSignalOutput), 0
	deadline, quietAt := time.Now().Add(signalOutputTimeout), time.Now().Add(first)
	for size < len(buffer) && time.Now().Before(deadline) {
		wait := max(time.Until(quietAt), 0)
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, int(wait.Milliseconds()))
		if err == unix.EINTR {
			continue
		}
		if ready <= 0 {
			break
		}
		n, _ := unix.Read(fd, buffer[size:])
		if n <= 0 {
			break
		}
		size, quietAt = size+n, time.Now().Add(pause)
	}
	return buffer[:size]
}
