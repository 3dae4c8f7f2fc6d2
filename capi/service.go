package main

// #include "core_bridge.h"
import "C"

import (
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"runtime/cgo"
	"sync"
	"sync/atomic"
	"unsafe"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"rankcall/engine/guest"
)

// service is the Go half of an object that works on Go's threads. Each such object, its owner, embeds it. It wakes C's
// waits, and keeps the descriptor that the host may poll.
//
// Two things must hold. Every change in Go that could end a wait is followed by a wake-up, which update sees to. And
// every change to hasItems or the log queue is followed by refreshFD, so that the descriptor is readable when a call
// has something to hand over.
type service struct {
	*logQueue
	closer io.Closer
	// hasLogWaiter is set once the host has called a wait_log function. Other waits then leave the log lines to it.
	hasLogWaiter atomic.Bool

	// futexesMu guards futexes. It is separate from mu because a thread that is woken may run at once, and would then
	// block on mu.
	futexesMu sync.RWMutex
	futexes   *C.rc_futexes // Nil once C has freed them.

	// mu guards all below, and the owner's queue of items. Logging takes mu, so nothing may log while holding it.
	mu sync.Mutex
	// The owner sets hasItems when the call that takes its next event, request or message would not wait.
	hasItems bool
	fd       int  // An eventfd, made on demand; -1 until then.
	readable bool // The eventfd's counter is not zero.
}

var guardSockets = sync.OnceFunc(func() {
	C.rc_sockets_close_in_children((*C.uint64_t)(unsafe.Pointer(&guest.Sockets)), C.size_t(len(guest.Sockets)))
})

// setUp prepares a service, and returns the logger that its sink and level ask for.
func (s *service) setUp(futexes *C.rc_futexes, sink C.rankcall_log_sink, level C.int32_t) (*zap.Logger, error) {
	guardSockets()
	s.logQueue, s.futexes, s.fd = newLogQueue(), futexes, -1
	s.changed = s.logChanged
	return s.loggerFor(sink, level)
}

func (s *service) self() *service { return s }

func serviceOf(object C.rc_object) *service {
	return cgo.Handle(object).Value().(interface{ self() *service }).self()
}

// update runs change under the service's lock, and then wakes the calls that wait for work, so that they poll again.
func (s *service) update(change func()) {
	defer s.wake(func(futexes *C.rc_futexes) *C.uint32_t { return &futexes.work })
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.refreshFD()
}

func (s *service) logChanged() {
	s.update(func() {})
	s.wake(func(futexes *C.rc_futexes) *C.uint32_t { return &futexes.log })
}

// wake does what rc_futex_wake does. It does not call C, because a cgo call would wake the runtime's monitor thread
// too.
func (s *service) wake(choose func(*C.rc_futexes) *C.uint32_t) {
	const futexWakePrivate = 129
	s.futexesMu.RLock()
	defer s.futexesMu.RUnlock()
	if s.futexes != nil {
		futex := (*uint32)(choose(s.futexes))
		atomic.AddUint32(futex, 1)
		_, _, _ = unix.RawSyscall(unix.SYS_FUTEX, uintptr(unsafe.Pointer(futex)), futexWakePrivate, math.MaxInt32)
	}
}

// setHasItems sets hasItems without waking any wait. It is for an owner whose items have only become fewer.
func (s *service) setHasItems(has func() bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hasItems = has()
	s.refreshFD()
}

// shouldDrainLog reports that there are log lines, which the next wait of any kind must hand to the host's sink.
func (s *service) shouldDrainLog() bool { return s.pending() && !s.hasLogWaiter.Load() }

// refreshFD makes the descriptor readable or unreadable, as the service's state requires. The caller holds mu.
func (s *service) refreshFD() {
	if s.fd < 0 || s.readable == (s.hasItems || s.shouldDrainLog()) {
		return
	}
	counter := binary.NativeEndian.AppendUint64(nil, 1)
	s.readable = !s.readable
	if s.readable {
		_, _ = unix.Write(s.fd, counter)
	} else {
		_, _ = unix.Read(s.fd, counter)
	}
}

//export rc_go_service_wait_log
func rc_go_service_wait_log(object C.rc_object, wait *C.rc_wait, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		s := serviceOf(object)
		if !s.hasLogWaiter.Swap(true) {
			s.update(func() {})
		}
		return s.pollItem(wait, func() (bool, error) {
			wait.log_pending = C.bool(s.pending())
			return bool(wait.log_pending), nil
		})
	})
}

//export rc_go_service_fd
func rc_go_service_fd(object C.rc_object, out *C.int, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		s := serviceOf(object)
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.fd < 0 {
			fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
			if err != nil {
				return fmt.Errorf("%w: eventfd: %w", errResource, err)
			}
			s.fd = fd
			s.refreshFD()
		}
		*out = C.int(s.fd)
		return nil
	})
}

//export rc_go_service_close
func rc_go_service_close(object C.rc_object, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error { return serviceOf(object).closer.Close() })
}

// detach keeps goroutines that outlast the service from touching its C half.
func (s *service) detach() {
	s.futexesMu.Lock()
	s.futexes = nil
	s.futexesMu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fd >= 0 {
		_ = unix.Close(s.fd)
	}
	s.fd = -1
}

//export rc_go_service_release
func rc_go_service_release(object C.rc_object, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		serviceOf(object).detach()
		cgo.Handle(object).Delete()
		return nil
	})
}
