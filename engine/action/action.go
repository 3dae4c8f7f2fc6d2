// Package action sends a message to a set of ranks and learns what became of each.
//
// It owns no socket. An [Engine] calls a send function, and the transport hands it two kinds of event, on any
// goroutine and in any order: a callback (the message left, or could not) and a reply (the rank's answer).
//
// All decisions are made by a [Machine], a step function with no clock and no I/O. Engine is the loop that
// drives one for Go callers; the C library and simulations bring their own.
package action

import (
	"errors"
	"time"

	"rankcall/engine/internal/errs"
)

// Limits. Input past one is refused with [ErrArgument].
const (
	MaxWorld        = 1 << 20
	MaxListed       = 1 << 22 // Groups in one action, and entries in all their lists.
	MaxOps          = 1 << 16
	MaxMessageTypes = 1 << 15
	MaxAttachment   = 10 << 20 // Bytes of data and error text on one reply.
	MaxLimit        = 30 * 24 * time.Hour
)

// The kinds of error, for [errors.Is]. Every error of this package wraps one, and they mean the same in every system.
var (
	ErrFailed    = errors.New("action failed")
	ErrCancelled = errors.New("action cancelled")
	ErrArgument  = errs.ErrArgument
	ErrState     = errs.ErrState
	ErrBusy      = errors.New("an action is running")
	ErrStale     = errors.New("no action expects this event from this rank with this sn")
	// ErrClosed is the ErrState of an end that has been closed.
	ErrClosed = errs.State("closed")
	// ErrPeer says that a peer is dead or closing, or sent what its protocol does not allow.
	ErrPeer = errors.New("the peer failed")
)

// Action is one call to some ranks.
type Action struct {
	Op Op
	// Name, unless empty, stands for the op's in the report and the log.
	Name   string
	Groups []Group
	// SN is the number that replies must quote. Any will do, a repeated one too.
	SN uint16
	// NoReply makes the action succeed once its messages are sent.
	NoReply bool
	// Retries is the number of further rounds for ranks that stay silent.
	Retries uint32
	// Limit is how long ranks have to answer in each round. Zero takes the op's.
	Limit time.Duration
	// Policy, unless zero, overrides the engine's.
	Policy Policy
	// LinkGrace, unless zero, is the longest that a rank whose link is down is awaited. It shortens the times that
	// [ExitEvidence] gives.
	LinkGrace time.Duration
}

// Group is one message and the ranks that get it. The engine changes none of it.
type Group struct {
	Type  MessageType
	Body  []byte
	Ranks []int32
}
