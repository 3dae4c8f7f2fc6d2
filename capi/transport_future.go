package main

// #include "core_bridge.h"
import "C"

import (
	"context"
	"errors"
	"runtime"
	"runtime/cgo"

	"rankcall/engine/transport"
)

// future is the Go half of a rankcall_future.
type future struct {
	service
	task *task
	// writesToHost says that the work writes to the host's memory, and so must stop before the future is freed.
	writesToHost bool

	// Guarded by the service's lock. The first wait that asks for the outcome makes it, and pins its data until the
	// future is freed.
	outcome *C.rankcall_outcome
	pinner  runtime.Pinner
}

// result is the value of a task that has bytes for its future.
type result struct {
	data []byte
	// release, unless nil, is called once C may no longer read data.
	release func()
	// onRead, unless nil, is called whenever C is given the work's code.
	onRead func()
}

func noteRead(value any) {
	if r, _ := value.(result); r.onRead != nil {
		r.onRead()
	}
}

// noLog is the log queue that all futures share. It stays empty, since no future logs.
var noLog = newLogQueue()

func futureOf(object C.rc_object) *future { return cgo.Handle(object).Value().(*future) }

// perform is the Go side of RC_RETURN_WORK. If the caller waits for the work, it is pollTask. If the caller asked for
// a future, it starts the work and makes the future.
func (s *service) perform(wait *C.rc_wait, start starter) (err error) {
	if wait.future_futexes == nil {
		value, err := s.pollTask(wait, start)
		noteRead(value)
		return err
	}
	f := &future{service: service{logQueue: noLog, futexes: wait.future_futexes, fd: -1}}
	f.closer = f
	if f.task, err = f.launch(withTimeout(start, wait.future_timeout_ms)); err != nil {
		return err
	}
	wait.future = C.rc_object(cgo.NewHandle(f))
	return nil
}

// performInto is perform for work that writes to the host's memory. The work's stop function must not return while it
// may still write.
func (s *service) performInto(wait *C.rc_wait, start starter) error {
	err := s.perform(wait, start)
	if wait.future != 0 {
		futureOf(wait.future).writesToHost = true
	}
	return err
}

// withTimeout returns work that is stopped with errTimeout after this time. A negative time means no timeout.
func withTimeout(start starter, timeoutMS C.int64_t) starter {
	if timeoutMS < 0 {
		return start
	}
	return func(end func(any, error)) (func(error), error) {
		ctx, cancel := context.WithTimeout(context.Background(), longMilliseconds(timeoutMS))
		stop, err := start(func(value any, err error) {
			cancel()
			end(value, err)
		})
		if err != nil {
			cancel()
			return nil, err
		}
		context.AfterFunc(ctx, func() { stop(errTimeout) }) // Stopping work that has ended does nothing.
		return stop, nil
	}
}

//export rc_go_future_wait
func rc_go_future_wait(object C.rc_object, wait *C.rc_wait, out *C.rankcall_outcome, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		f := futureOf(object)
		f.mu.Lock()
		defer f.mu.Unlock()
		switch {
		case f.task.ended:
			if out != nil {
				f.pinOutcome(out)
			}
			noteRead(f.task.value)
			return f.task.err
		case bool(wait.cancelled):
			return context.Canceled
		case bool(wait.expired):
			return errPending
		}
		wait.again = true
		return nil
	})
}

//export rc_go_future_poll
func rc_go_future_poll(object C.rc_object, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		f := futureOf(object)
		f.mu.Lock()
		defer f.mu.Unlock()
		if !f.task.ended {
			return errPending
		}
		return nil
	})
}

func (f *future) pinOutcome(out *C.rankcall_outcome) {
	if f.outcome == nil {
		value, _ := f.task.value.(result)
		peers := peersOf(f.task.err)
		f.outcome = &C.rankcall_outcome{
			data: pin(&f.pinner, value.data), size: C.size_t(len(value.data)),
			peers: (*C.int32_t)(pin(&f.pinner, peers)), peer_count: C.size_t(len(peers)), brpc_code: brpcCodeOf(f.task.err),
		}
	}
	*out = *f.outcome
}

func brpcCodeOf(err error) C.int32_t {
	code, _ := errors.AsType[transport.Code](err)
	return C.int32_t(code)
}

// peersOf returns the peers that an error names.
func peersOf(err error) (peers []int32) {
	if barrier, found := errors.AsType[*transport.BarrierError](err); found {
		return barrier.Ranks
	}
	if several, found := errors.AsType[transport.PeerErrors](err); found {
		for _, each := range several {
			peers = append(peers, peersOf(each)...)
		}
		return peers
	}
	if call, found := errors.AsType[*transport.PeerError](err); found {
		return []int32{int32(call.ID)}
	}
	return nil
}

//export rc_go_future_cancel
func rc_go_future_cancel(object C.rc_object, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		futureOf(object).task.stop(context.Canceled)
		return nil
	})
}

func (f *future) Close() error {
	if f.writesToHost {
		f.task.stop(context.Canceled)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.pinner.Unpin()
	if value, _ := f.task.value.(result); value.release != nil {
		value.release()
	}
	return nil
}
