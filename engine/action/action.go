// Package action sends a message to a set of ranks and learns what became of each.
//
// It owns no socket. An [Engine] calls a send function, and the transport hands it two kinds of event, on any
// goroutine and in any order: a callback (the message left, or could not) and a reply (the rank's answer).
//
// All decisions are made by a [Machine], a step function with no clock and no I/O. Engine is the loop that drives a
// Machine for Go callers; the C library and the controller have loops of their own.
//
// # Terms
//
//	target   a rank that the action lists
//	offer    one call of the send function, with a group's message and some of its ranks
//	batch    one walk through the groups, which makes an offer for each group that has ranks to send to
//	round    the batches and waits that share one time limit; each of an action's Retries is a further round
//	word     a rank's status word in package statustable, where its events are recorded
//	outage   the time in a round during which a rank's link is down, or new and not yet used
//	blame    the state that a rank gets when the machine gives up on it
//
// # Files
//
//	engine.go, events.go, hooks.go, link.go   Engine: the loop, and what a transport calls
//	machine.go, verdict.go                    Machine: the rounds, and the states and report at their end
//	targets.go                                the action's ranks, and how they are cut into offers
//	sequential.go                             a round under the MindIO policy
//	isolating.go, outage.go                   a round under Isolate and FailFast
//	quick_wait.go                             a shortcut that both kinds of round use
//	report.go, fold.go                        the report, as JSON and as one line
package action

import (
	"errors"
	"time"

	"rankcall/engine/internal/errs"
)

// Limits. Input that exceeds a limit is refused with [ErrArgument].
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
	// ErrClosed is the ErrState of a controller, worker or other object that has been closed.
	ErrClosed = errs.State("closed")
	// ErrPeer says that a peer is dead or closing, or sent what its protocol does not allow.
	ErrPeer = errors.New("the peer failed")
)

// Action is one call to some ranks.
type Action struct {
	Op Op
	// Name, unless empty, replaces the op's name in the report and the log.
	Name   string
	Groups []Group
	// SN is the sequence number that replies must quote. Any value is allowed, even that of an earlier action.
	SN uint16
	// NoReply makes the action succeed once its messages are sent.
	NoReply bool
	// Retries is the number of further rounds for ranks that stay silent.
	Retries uint32
	// Limit is how long ranks have to answer in each round. Zero means the op's limit.
	Limit time.Duration
	// Policy, unless zero, overrides the engine's policy.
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
