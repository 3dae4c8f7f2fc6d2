package main

// #include "core_bridge.h"
import "C"

import (
	"context"
	"runtime/cgo"
)

// starter starts work that keeps no C memory. The work calls end once, and soon if it is stopped.
type starter func(end func(value any, err error)) (stop func(cause error), err error)

// task is the work of one wait.
type task struct {
	stop func(cause error)
	// Guarded by the service's lock.
	ended bool
	value any
	err   error
}

func (s *service) launch(start starter) (t *task, err error) {
	t = new(task)
	t.stop, err = start(func(value any, err error) {
		s.update(func() { t.ended, t.value, t.err = true, value, err })
	})
	return t, err
}

// await is one look of a wait for work. The first look starts it, and the last returns its result.
func (s *service) await(wait *C.rc_wait, start starter) (any, error) {
	if wait.task == 0 {
		t, err := s.launch(start)
		if err != nil {
			return nil, err
		}
		wait.task = C.rc_object(cgo.NewHandle(t))
	}
	t := cgo.Handle(wait.task).Value().(*task)
	if err := whyStop(wait); err != nil {
		t.stop(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if wait.again, wait.log_pending = C.bool(!t.ended), C.bool(s.logsForAnyWait()); !t.ended {
		return nil, nil
	}
	cgo.Handle(wait.task).Delete()
	wait.task = 0
	return t.value, t.err
}

//export rc_go_task_abandon
func rc_go_task_abandon(object C.rc_object, failure *C.rankcall_error) C.rankcall_code {
	return answer(failure, func() error {
		defer cgo.Handle(object).Delete()
		cgo.Handle(object).Value().(*task).stop(context.Canceled)
		return nil
	})
}

// withContext makes work of a call that returns at once, and calls end later unless it fails.
func withContext(start func(ctx context.Context, end func(any, error)) error) starter {
	return func(end func(any, error)) (func(error), error) {
		ctx, stop := context.WithCancelCause(context.Background())
		return func(cause error) {
			if cause == errTimeout {
				cause = deadline{cause}
			}
			stop(cause)
		}, start(ctx, end)
	}
}

// deadline is the cause by which the engine tells a context that ran out of time from one that was cancelled.
type deadline struct{ error }

func (d deadline) Unwrap() []error { return []error{d.error, context.DeadlineExceeded} }

// onGoroutine makes work of a call that blocks.
func onGoroutine(call func(context.Context) error) starter {
	return withContext(func(ctx context.Context, end func(any, error)) error {
		go func() { end(nil, recovered(func() error { return call(ctx) })) }()
		return nil
	})
}

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}
