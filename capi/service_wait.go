package main

// #include "core_bridge.h"
import "C"

import (
	"context"
	"errors"
)

// stopReason returns the error of a wait that has been cancelled or has timed out, and otherwise nil.
func stopReason(wait *C.rc_wait) error {
	switch {
	case bool(wait.cancelled):
		return context.Canceled
	case bool(wait.expired):
		return errTimeout
	default:
		return nil
	}
}

// pollItem is one poll of a call that waits for an item. It tries take first, so an item that is ready is returned
// even after a cancel or a timeout.
func (s *service) pollItem(wait *C.rc_wait, take func() (taken bool, err error)) error {
	wait.log_pending = C.bool(s.shouldDrainLog())
	if taken, err := take(); taken || err != nil {
		return err
	}
	err := stopReason(wait)
	wait.again = err == nil
	return err
}

// ending is an object that ends by itself. Err says why, once Done is closed.
type ending interface {
	Done() <-chan struct{}
	Err() error
}

// pollEnd is one poll of a call that waits for an object's end, which wakeWhenClosed must be watching.
func (s *service) pollEnd(wait *C.rc_wait, object ending) error {
	return s.pollItem(wait, func() (bool, error) {
		if !isClosed(object.Done()) {
			return false, nil
		}
		err := object.Err()
		return err == nil, err
	})
}

// wakeWhenClosed wakes the service's waits once done is closed.
func (s *service) wakeWhenClosed(done <-chan struct{}) {
	go func() {
		<-done
		s.update(func() {})
	}()
}

// pollCall is one poll of a call that is a blocking Go method with a context. The method gets a context that has
// already ended, so it never blocks. If it would have blocked it returns the context's cause: errWouldBlock, which
// asks C to poll again, or else the cancel or timeout, in the method's own words.
func pollCall(wait *C.rc_wait, call func(context.Context) error) error {
	ctx := cancelledContext
	switch stopReason(wait) {
	case errTimeout:
		ctx = expiredContext
	case nil:
		ctx = pollingContext
	}
	err := call(ctx)
	if errors.Is(err, errWouldBlock) {
		wait.again = true
		return nil
	}
	return err
}

var errWouldBlock = errors.New("not yet")

// These contexts have already ended, so a method that is given one returns without blocking.
var (
	cancelledContext = endedContext(context.Canceled)
	expiredContext   = endedContext(errTimeout)
	pollingContext   = endedContext(errWouldBlock)
)

func endedContext(cause error) context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	cancel(cause)
	return ctx
}
