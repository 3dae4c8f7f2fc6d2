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

// service is the Go half of an object that works on Go's threads. It wakes C's waits and keeps its descriptor.
type service struct {
	*logQueue
	closer io.Closer
	// logsApart is set once the host waits for log lines by themselves.
	logsApart atomic.Bool

	// ringing guards bells. A thread that is woken may run at once, so no lock that it needs is held meanwhile.
	ringing sync.RWMutex
	bells   *C.rc_bells // Nil once C has freed them.

	// mu guards all below, and the owner's queue of items. Logging takes it, so call nothing that logs with it.
	mu sync.Mutex
	// hasItems is the owner's to set: its pull call has something to hand over.
	hasItems bool
	fd       int // An eventfd, made on demand; -1 until then.
	readable bool
}

var guardSockets = sync.OnceFunc(func() {
	C.rc_sockets_close_in_children((*C.uint64_t)(unsafe.Pointer(&guest.Sockets)), C.size_t(len(guest.Sockets)))
})

// start prepares a service, and returns the logger that its sink and level ask for.
func (s *service) start(bells *C.rc_bells, sink C.rankcall_log_sink, level C.int32_t) (*zap.Logger, error) {
	guardSockets()
	s.logQueue, s.bells, s.fd = newLogQueue(), bells, -1
	s.changed = s.logChanged
	return s.loggerFor(sink, level)
}

func (s *service) self() *service { return s }

func serviceOf(object C.rc_object) *service {
	return cgo.Handle(object).Value().(interface{ self() *service }).self()
}

// update makes a change that a wait or a poll may be waiting for.
func (s *service) update(change func()) {
	defer s.ring(func(bells *C.rc_bells) *C.uint32_t { return &bells.work })
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.refreshFD()
}

func (s *service) logChanged() {
	s.update(func() {})
	s.ring(func(bells *C.rc_bells) *C.uint32_t { return &bells.log })
}

// ring is rc_bell_ring without the call of C, which would wake the runtime's monitor thread too.
func (s *service) ring(choose func(*C.rc_bells) *C.uint32_t) {
	const futexWakePrivate = 129
	s.ringing.RLock()
	defer s.ringing.RUnlock()
	if s.bells != nil {
		bell := (*uint32)(choose(s.bells))
		atomic.AddUint32(bell, 1)
		_, _, _ = unix.RawSyscall(unix.SYS_FUTEX, uintptr(unsafe.Pointer(bell)), futexWakePrivate, math.MaxInt32)
	}
}

// setHasItems is for an owner whose items have only become fewer, which wakes no one.
func (s *service) setHasItems(has func() bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hasItems = has()
	s.refreshFD()
}

// logsForAnyWait is whether there are lines that the next wait of any kind is to hand over.
func (s *service) logsForAnyWait() bool { return s.pending() && !s.logsApart.Load() }

func (s *service) refreshFD() {
	if s.fd < 0 || s.readable == (s.hasItems || s.logsForAnyWait()) {
		return
	}
	counter := binary.NativeEndian.AppendUint64(nil, 1)
	if s.readable = !s.readable; s.readable {
		_, _ = unix.Write(s.fd, counter)
	} else {
		_, _ = unix.Read(s.fd, counter)
	}
}

//export rc_go_service_wait_log
func rc_go_service_wait_log(object C.rc_object, wait *C.rc_wait, failure *C.rankcall_error) C.rankcall_code {
	return answer(failure, func() error {
		s := serviceOf(object)
		if !s.logsApart.Swap(true) {
			s.update(func() {})
		}
		return s.pull(wait, func() (bool, error) {
			wait.log_pending = C.bool(s.pending())
			return bool(wait.log_pending), nil
		})
	})
}

//export rc_go_service_fd
func rc_go_service_fd(object C.rc_object, out *C.int, failure *C.rankcall_error) C.rankcall_code {
	return answer(failure, func() error {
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
	return answer(failure, func() error { return serviceOf(object).closer.Close() })
}

// detach keeps goroutines that outlast the service from touching its C half.
func (s *service) detach() {
	s.ringing.Lock()
	s.bells = nil
	s.ringing.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fd >= 0 {
		_ = unix.Close(s.fd)
	}
	s.fd = -1
}

//export rc_go_service_release
func rc_go_service_release(object C.rc_object, failure *C.rankcall_error) C.rankcall_code {
	return answer(failure, func() error {
		serviceOf(object).detach()
		cgo.Handle(object).Delete()
		return nil
	})
}
