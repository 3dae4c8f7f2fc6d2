package dgl

import (
	"fmt"

	"rankcall/engine/action"
	"rankcall/engine/transport"
)

// Status is one of DGL's status codes. All but StatusAdded and StatusRemoved are errors.
type Status int

const (
	StatusAdded Status = 3400 + iota // What DGL returns where a send here returns nil.
	ErrTooLarge
	ErrNoBytes
	ErrClosed
	ErrFull
	StatusRemoved // What DGL returns where a receive here returns nil.
	ErrEmpty
)

// Is makes ErrClosed an [action.ErrClosed], as in the other systems.
func (s Status) Is(kind error) bool {
	return s == ErrClosed && (kind == action.ErrClosed || kind == action.ErrState)
}

func (s Status) Error() string {
	switch s {
	case ErrTooLarge:
		return "the message is larger than the queue"
	case ErrNoBytes:
		return "the message is empty"
	case ErrClosed:
		return "closed"
	case ErrFull:
		return "the queue is full"
	case ErrEmpty:
		return "nothing has come"
	default:
		return fmt.Sprintf("status %d", int(s))
	}
}

// PeerError says that one connection has ended badly. It is an [action.ErrPeer].
type PeerError = transport.PeerError
