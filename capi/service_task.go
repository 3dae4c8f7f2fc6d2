package main

// #include "core_bridge.h"
import "C"

import (
	"context"
	"runtime/cgo"
)

// starter starts some work without blocking, and returns a function that stops it. Unless the start fails, the work
// calls end exactly once, and does so soon after it is stopped. The work must not keep the starter's C arguments,
// unless it is run by performInto, or by pollTask on a service without a log sink, whose call always outlasts the work.
type starter func(end func(value any, err error)) (stop func(cause error), err error)

// task is work that has been started. Once ended is true, value and err are its result and never change.
type task struct {
	stop func(cause error)
	// Guarded by the service's lock.
	ended bool
	value any
	err   error
}

// launch starts work as a task whose end wakes the service's waits.
func (s *service) launch(start starter) (t *task, err error) {
	t = new(task)
	t.stop, err = start(func(value any, err error) {
		s.update(func() { t.ended, t.value, t.err = true, value, err })
	})
	return t, err
}

// pollTask is one poll of a call that waits for work. The first poll starts the work, and the last returns its result.
// A timeout or a cancel stops the work, but the call still waits for its end.
func (s *service) pollTask(wait *C.rc_wait, start starter) (any, error) {
	if wait.task == 0 {
		t, err := s.launch(start)
		if err != nil {
			return nil, err
		}
		wait.task = C.rc_object(cgo.NewHandle(t))
	}
	t := cgo.Handle(wait.task).Value().(*task)
	if err := stopReason(wait); err != nil {
		t.stop(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	wait.again, wait.log_pending = C.bool(!t.ended), C.bool(s.shouldDrainLog())
	if !t.ended {
		return nil, nil
	}
	cgo.Handle(wait.task).Delete()
	wait.task = 0
	return t.value, t.err
}

//export rc_go_task_abandon
func rc_go_task_abandon(object C.rc_object, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		defer cgo.Handle(object).Delete()
		cgo.Handle(object).Value().(*task).stop(context.Canceled)
		return nil
	})
}

// withContext makes a starter from a function that returns at once and, unless it fails, calls end later. Stopping the
// work cancels its context.
func withContext(start func(ctx context.Context, end func(any, error)) error) starter {
	return func(end func(any, error)) (func(error), error) {
		ctx, stop := context.WithCancelCause(context.Background())
		return func(cause error) {
			if cause == errTimeout {
				cause = deadlineCause{cause}
			}
			stop(cause)
		}, start(ctx, end)
	}
}

// deadlineCause also wraps context.DeadlineExceeded, which is how the engine's packages tell a context that ran out of
// time from a context that was cancelled.
type deadlineCause struct{ error }

func (d deadlineCause) Unwrap() []error { return []error{d.error, context.DeadlineExceeded} }

// onGoroutine makes a starter from a function that blocks.
func onGoroutine(call func(context.Context) error) starter {
	return resultOnGoroutine(func(ctx context.Context) (any, error) { return nil, call(ctx) })
}

// resultOnGoroutine is onGoroutine for a function with a result, which becomes the task's value.
func resultOnGoroutine[T any](call func(context.Context) (T, error)) starter {
	return withContext(func(ctx context.Context, end func(any, error)) error {
		go func() {
			var value T
			err := catchPanic(func() (err error) {
				value, err = call(ctx)
				return err
			})
			end(value, err)
		}()
		return nil
	})
}

// pollResult is pollTask for a function that blocks. The poll in which it has succeeded gives its result to deliver.
func pollResult[T any](s *service, wait *C.rc_wait, call func(context.Context) (T, error), deliver func(T) error) error {
	value, err := s.pollTask(wait, resultOnGoroutine(call))
	if err != nil || wait.again {
		return err
	}
	return deliver(value.(T))
}

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}
