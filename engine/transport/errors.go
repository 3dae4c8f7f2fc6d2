package transport

import (
	"errors"
	"fmt"

	"rankcall/engine/action"
)

// Code is one of brpc's error codes, or an errno. errors.Is finds it in a [PeerError].
type Code int32

const (
	ErrRefused     Code = -1  // A parameter server did not carry out the request.
	ErrUnreachable Code = 112 // The peer was never reached. It is EHOSTDOWN, as in brpc.
	ErrUnconfirmed Code = 115 // A send could not be withdrawn, and may yet arrive. It is EINPROGRESS.
	ErrCancelled   Code = 125 // The call's context was cancelled. It is ECANCELED.
	ErrNoService   Code = 1001
	ErrNoMethod    Code = 1002
	ErrBadRequest  Code = 1003
	ErrTimeout     Code = 1008
	ErrBroken      Code = 1009 // The peer was reached, and is gone.
	ErrOvercrowded Code = 1011 // This end's queue is full. Nothing was sent.
	ErrInternal    Code = 2001 // The peer's handler failed.
	ErrBadResponse Code = 2002
	ErrStopping    Code = 2003
	ErrLimit       Code = 2004 // The peer's queue is full. Nothing was run.
)

var codeNames = map[Code]string{
	ErrUnreachable: "not reached", ErrCancelled: "cancelled", ErrNoService: "no such service",
	ErrNoMethod: "no such method", ErrBadRequest: "bad request", ErrTimeout: "no reply in time", ErrBroken: "gone",
	ErrOvercrowded: "queue full", ErrInternal: "failed", ErrBadResponse: "bad response", ErrStopping: "stopping",
	ErrLimit: "over its limit", ErrRefused: "refused", ErrUnconfirmed: "outcome unknown",
}

func (c Code) Error() string {
	if name, known := codeNames[c]; known {
		return name
	}
	return fmt.Sprintf("error %d", int32(c))
}

// Is lets errors.Is match a code with its kind of error in package action, if it has one.
func (c Code) Is(kind error) bool {
	switch c {
	case ErrBroken, ErrBadResponse, ErrStopping, ErrUnconfirmed:
		return kind == action.ErrPeer
	case ErrOvercrowded, ErrLimit:
		return kind == action.ErrBusy
	case ErrCancelled:
		return kind == action.ErrCancelled
	case ErrInternal:
		return kind == action.ErrFailed
	default:
		return false
	}
}

// PeerError is the failure of one call or one connection. Other peers are not affected.
type PeerError struct {
	Role    string // "rank", "server" or "client"; in DGL, "sender" or "receiver".
	ID      int
	Address string
	// Code is zero in DGL, whose wire has none. The error is then an [action.ErrPeer].
	Code  Code
	Cause error
}

func (e *PeerError) Error() string {
	if e.Code == 0 {
		return fmt.Sprintf("%s %d at %s: %v", e.Role, e.ID, e.Address, e.Cause)
	}
	return fmt.Sprintf("%s %d at %s: %v: %v", e.Role, e.ID, e.Address, e.Code, e.Cause)
}

func (e *PeerError) Unwrap() []error {
	if e.Code == 0 {
		return []error{action.ErrPeer, e.Cause}
	}
	return []error{e.Code, e.Cause}
}

// PeerErrors are the failures of a call that went to several peers.
type PeerErrors []error

func (e PeerErrors) Error() string {
	if len(e) == 1 {
		return e[0].Error()
	}
	return fmt.Sprintf("%v (and %d more failed)", e[0], len(e)-1)
}

func (e PeerErrors) Unwrap() []error { return e }

// ErrOutOfStep is why a barrier fails if a rank has restarted, or has made other collective calls than rank 0.
var ErrOutOfStep = errors.New("out of step")

// BarrierError names the ranks because of which a barrier was not passed.
type BarrierError struct {
	// Ranks have not come, or are at fault.
	Ranks []int32
	// Cause is the cause of the wait's context if the ranks may still arrive. Otherwise it wraps [ErrBroken],
	// [ErrOutOfStep] or a [PeerError].
	Cause error
}

func (e *BarrierError) Error() string {
	if len(e.Ranks) == 1 {
		return fmt.Sprintf("the barrier lacks rank %d: %v", e.Ranks[0], e.Cause)
	}
	return fmt.Sprintf("the barrier lacks ranks %s: %v", action.FoldRanks(e.Ranks), e.Cause)
}

func (e *BarrierError) Unwrap() error { return e.Cause }
