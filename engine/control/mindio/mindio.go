// Package mindio holds the bodies that MindIO TFT's controller and processors exchange, as Go types.
//
// Encoders write zeros where MindIO leaves arbitrary memory, and decoders ignore those bytes. Decoders check a
// body's shape, not its values, and keep no reference to it. Every error wraps [action.ErrArgument].
package mindio

import (
	"fmt"

	"rankcall/engine/action"
)

// The types of the frames that a processor sends without being asked. The controller answers all but a heartbeat,
// with an [Answer] of the same type.
const (
	TypeRegister action.MessageType = iota
	TypeReplicaReport
	TypeGroupReport
	TypeHeartbeat
)

// malformedError leaves "bad argument" out of its text, which is mostly logged about a peer.
type malformedError string

func (e malformedError) Error() string { return string(e) }
func (malformedError) Unwrap() error   { return action.ErrArgument }

func malformed(format string, args ...any) error {
	return malformedError(fmt.Sprintf(format, args...))
}

func wrongSize(what string, want int, body []byte) error {
	return malformed("%s has %d bytes, not %d", what, want, len(body))
}
