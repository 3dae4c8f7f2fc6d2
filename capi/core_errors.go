package main

// #include "core_bridge.h"
import "C"

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"

	"rankcall/engine/action"
	"rankcall/engine/control"
	"rankcall/engine/dgl"
	"rankcall/engine/snapshot"
	"rankcall/engine/transport"
)

var (
	errBuffer   = errors.New("buffer too short")
	errPending  = errors.New("the work has not ended yet")
	errResource = errors.New("out of resources")
	errTimeout  = errors.New("timed out")
)

func badArgument(format string, args ...any) error {
	return fmt.Errorf("%w: %s", action.ErrArgument, fmt.Sprintf(format, args...))
}

// codes maps kinds of error to the C ABI's codes. An error has the code of the first kind that it wraps.
var codes = []struct {
	kind error
	code C.rankcall_code
}{
	{action.ErrPeer, C.RANKCALL_ERR_PEER},
	{control.ErrSuperseded, C.RANKCALL_ERR_SUPERSEDED},
	{action.ErrFailed, C.RANKCALL_ERR_FAILED},
	{action.ErrCancelled, C.RANKCALL_ERR_CANCELLED},
	{context.Canceled, C.RANKCALL_ERR_CANCELLED},
	{errTimeout, C.RANKCALL_ERR_TIMEOUT},
	{snapshot.ErrEmpty, C.RANKCALL_ERR_NO_SNAPSHOT},
	{snapshot.ErrLost, C.RANKCALL_ERR_SNAPSHOT_LOST},
	{snapshot.ErrMemory, C.RANKCALL_ERR_RESOURCE},
	{snapshot.ErrNoKeeper, C.RANKCALL_ERR_NO_KEEPER},
	{snapshot.ErrRunEnded, C.RANKCALL_ERR_RUN_ENDED},
	{snapshot.ErrKeeperRunning, C.RANKCALL_ERR_KEEPER_RUNNING},
	{snapshot.ErrStopped, C.RANKCALL_ERR_KEEPER_STOPPED},
	{transport.ErrTimeout, C.RANKCALL_ERR_TIMEOUT},
	{transport.ErrUnreachable, C.RANKCALL_ERR_NETWORK},
	{control.ErrRefused, C.RANKCALL_ERR_REFUSED},
	{action.ErrBusy, C.RANKCALL_ERR_BUSY},
	{errResource, C.RANKCALL_ERR_RESOURCE},
	{action.ErrArgument, C.RANKCALL_ERR_ARGUMENT},
	{action.ErrState, C.RANKCALL_ERR_STATE},
	{transport.ErrOutOfStep, C.RANKCALL_ERR_STATE},
	{errBuffer, C.RANKCALL_ERR_BUFFER},
	{errPending, C.RANKCALL_ERR_PENDING},
}

// runExport runs the body of an export, and turns its error or panic into a code and a message. Every export uses it,
// so that no panic reaches the host.
func runExport(failure *C.rankcall_error, body func() error) C.rankcall_code {
	return setError(failure, catchPanic(body))
}

func catchPanic(body func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("internal error: %v", cause)
		}
	}()
	return body()
}

// setError returns the code of err and, if err is not nil, fills the caller's rankcall_error, which may be NULL.
func setError(failure *C.rankcall_error, err error) C.rankcall_code {
	if err == nil {
		return C.RANKCALL_OK
	}
	code := codeOf(err)
	if failure != nil {
		failure.code = code
		putTruncated(failure.message[:], err.Error())
	}
	return code
}

func codeOf(err error) C.rankcall_code {
	if code, ofBRPC := errors.AsType[transport.Code](err); ofBRPC {
		// A brpc code decides alone, whatever else the error wraps.
		return cmp.Or(codeOfKind(code), C.RANKCALL_ERR_REFUSED)
	}
	status, ofDGL := errors.AsType[dgl.Status](err)
	if ofDGL && !errors.Is(err, action.ErrPeer) && !errors.Is(err, context.Canceled) {
		return C.rankcall_code(status)
	}
	if code := codeOfKind(err); code != C.RANKCALL_OK {
		return code
	}
	if errors.As(err, new(*os.PathError)) || errors.As(err, new(*os.LinkError)) {
		return C.RANKCALL_ERR_FILE
	}
	if _, fromNetwork := errors.AsType[net.Error](err); fromNetwork {
		return C.RANKCALL_ERR_NETWORK
	}
	return C.RANKCALL_ERR_INTERNAL
}

func codeOfKind(err error) C.rankcall_code {
	for _, known := range codes {
		if errors.Is(err, known.kind) {
			return known.code
		}
	}
	return C.RANKCALL_OK
}
