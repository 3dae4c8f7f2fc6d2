// Package control is a controller and workers that run actions over TCP, with or without TLS, and tell a dead
// rank from a slow one.
//
// They speak MindIO TFT's wire, so a [Controller] drives real MindIO processors and a real MindIO controller
// drives a [Worker]. Between our own two ends they also have named actions, faults and progress.
//
// The protocol of each end is a state machine with no socket and no clock: hub for the controller and agent for
// the worker. Controller and Worker are the shells that connect them to the network.
package control

import (
	"errors"
	"strings"

	"rankcall/engine/internal/acclink"
	"rankcall/engine/internal/errs"
)

// Limits. Input past one is refused with [action.ErrArgument].
const (
	// MaxPayload is for an action's payload, and for the bytes of a reply. With a name or an error text and
	// the fields round them, it fills a frame of 10 MiB.
	MaxPayload = acclink.MaxBody - 2*MaxText
	MaxName    = 255  // Of an action, its id, a phase, a host or a job.
	MaxText    = 4096 // Of a fault or an error. A longer one is cut.
)

// MindIOPrefix and an op's name make the name under which a worker handles that op: "mindio.saveckpt".
const MindIOPrefix = "mindio."

// Besides these, errors wrap those of package action.
var (
	ErrRefused = errors.New("the controller refused this worker")
	// ErrSuperseded is for good: a worker has obeyed a newer controller, so this one commands nobody.
	ErrSuperseded = errors.New("a newer controller has taken command")
)

func checkName(what, name string) error {
	if len(name) > MaxName {
		return errs.Argument("the %s has %d bytes, and the limit is %d", what, len(name), MaxName)
	}
	return nil
}

// cut makes text from anywhere valid UTF-8 of at most limit bytes.
func cut(text string, limit int) string {
	text = strings.ToValidUTF8(text[:min(len(text), limit)], "\uFFFD")
	return strings.Clone(strings.ToValidUTF8(text[:min(len(text), limit)], ""))
}

func cutBytes(text []byte, limit int) string { return cut(string(text[:min(len(text), limit)]), limit) }
