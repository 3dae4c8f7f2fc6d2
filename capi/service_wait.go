package main

// #include "core_bridge.h"
import "C"

import (
	"context"
	"errors"
)

// whyStop is the error of a wait that may go on no longer, or nil.
func whyStop(wait *C.rc_wait) error {
	switch {
	case bool(wait.cancelled):
		return context.Canceled
	case bool(wait.expired):
		return errTimeout
	default:
		return nil
	}
}

// pull is one look of a wait for an item.
func (s *service) pull(wait *C.rc_wait, take func() (taken bool, err error)) error {
	wait.log_pending = C.bool(s.logsForAnyWait())
	if taken, err := take(); taken || err != nil {
		return err
	}
	err := whyStop(wait)
	wait.again = err == nil
	return err
}

// attempt is one look of a wait that is a call with a context. The call is given one that has ended, so it does not
// wait, and what it then says is the error if the wait may go on no longer.
func attempt(wait *C.rc_wait, call func(context.Context) error) error {
	ctx := noTime
	switch whyStop(wait) {
	case errTimeout:
		ctx = outOfTime
	case nil:
		ctx = notYet
	}
	err := call(ctx)
	if errors.Is(err, errNotYet) {
		wait.again = true
		return nil
	}
	return err
}

var errNotYet = errors.New("not yet")

// These make a call look without waiting.
var noTime, outOfTime, notYet = ended(context.Canceled), ended(errTimeout), ended(errNotYet)

func ended(cause error) context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	cancel(cause)
	return ctx
}
