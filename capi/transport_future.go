package main

// #include "core_bridge.h"
import "C"

import (
	"context"
	"errors"
	"runtime"
	"runtime/cgo"
	"time"

	"rankcall/engine/transport"
)

// future is the Go half of a rankcall_future.
type future struct {
	service
	task *task
	// fills says that the work writes to the host's memory, and so must not outlast the future.
	fills bool

	// Guarded by the service's lock. The outcome is made by the first wait that wants it.
	outcome *C.rankcall_outcome
	lent    runtime.Pinner
}

// result is the value of a task that has bytes for its future.
type result struct {
	data []byte
	// release, unless nil, is called when they are no longer lent.
	release func()
}

// noLog is the queue of every future, since none logs.
var noLog = newLogQueue()

func futureOf(object C.rc_object) *future { return cgo.Handle(object).Value().(*future) }

// perform is one look of a wait for work, or else starts the work and makes its future.
func (s *service) perform(wait *C.rc_wait, start starter) (err error) {
	if wait.future_bells == nil {
		_, err = s.await(wait, start)
		return err
	}
	f := &future{service: service{logQueue: noLog, bells: wait.future_bells, fd: -1}}
	f.closer = f
	if f.task, err = f.launch(limited(start, wait.future_timeout_ms)); err != nil {
		return err
	}
	wait.future = C.rc_object(cgo.NewHandle(f))
	return nil
}

// performInto is perform for work that writes to the host's memory, and whose stop returns only when it no longer does.
func (s *service) performInto(wait *C.rc_wait, start starter) error {
	err := s.perform(wait, start)
	if wait.future != 0 {
		futureOf(wait.future).fills = true
	}
	return err
}

// limited stops work that lasts longer than this, unless that is negative.
func limited(start starter, timeoutMS C.int64_t) starter {
	if timeoutMS < 0 {
		return start
	}
	return func(end func(any, error)) (func(error), error) {
		ctx, cancel := context.WithTimeout(context.Background(), span(timeoutMS))
		stop, err := start(func(value any, err error) {
			cancel()
			end(value, err)
		})
		if err != nil {
			cancel()
			return nil, err
		}
		context.AfterFunc(ctx, func() { stop(errTimeout) }) // It does nothing to work that has ended.
		return stop, nil
	}
}

// span is a time that may be as long as C can say.
func span(ms C.int64_t) time.Duration {
	const century = 100 * 365 * 24 * 60 * 60 * 1000
	return time.Duration(min(max(ms, -1), century)) * time.Millisecond
}

//export rc_go_future_wait
func rc_go_future_wait(object C.rc_object, wait *C.rc_wait, out *C.rankcall_outcome, failure *C.rankcall_error) C.rankcall_code {
	return answer(failure, func() error {
		f := futureOf(object)
		f.mu.Lock()
		defer f.mu.Unlock()
		switch {
		case f.task.ended:
			if out != nil {
				f.lendOutcome(out)
			}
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

func (f *future) lendOutcome(out *C.rankcall_outcome) {
	if f.outcome == nil {
		value, _ := f.task.value.(result)
		peers := peersOf(f.task.err)
		f.outcome = &C.rankcall_outcome{
			data: lend(&f.lent, value.data), size: C.size_t(len(value.data)),
			peers: (*C.int32_t)(lend(&f.lent, peers)), peer_count: C.size_t(len(peers)), brpc_code: brpcCodeOf(f.task.err),
		}
	}
	*out = *f.outcome
}

func brpcCodeOf(err error) C.int32_t {
	code, _ := errors.AsType[transport.Code](err)
	return C.int32_t(code)
}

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
	return answer(failure, func() error {
		futureOf(object).task.stop(context.Canceled)
		return nil
	})
}

func (f *future) Close() error {
	if f.fills {
		f.task.stop(context.Canceled)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.lent.Unpin()
	if value, _ := f.task.value.(result); value.release != nil {
		value.release()
	}
	return nil
}
