package action

import (
	"cmp"
	"slices"
	"time"

	"rankcall/engine/internal/errs"
)

// Op is a kind of action: an index into a protocol's Ops.
type Op uint32

// MessageType tells messages apart on the wire.
type MessageType int32

// OpSpec describes one op.
type OpSpec struct {
	Name  string
	Limit time.Duration // How long ranks have to answer.

	// final marks an op after whose failure the job's state is gone, so that giving up early can save nothing.
	final bool
	// background marks an op that a rank runs while it goes on reading messages. A second copy of the message would
	// start a second run beside the first. The rank can also reconnect and answer however its link ended, so its exit
	// is never treated as certain.
	background bool
	// longestRun, unless zero, is a time within which a live rank ends the op by itself.
	longestRun time.Duration
}

// Protocol defines an engine's ops and how its replies are read.
type Protocol struct {
	Ops []OpSpec
	// MessageTypes is one more than the highest type of a reply. Zero means MindIO's 48.
	MessageTypes int
	// SilentStatus, unless zero, is a status that is neither success nor failure: a rank that replies with it counts
	// as silent.
	SilentStatus int32
	// Parser reads replies whose type has no parser of its own. Nil takes MindIO's 12-byte layout.
	Parser Parser
}

// Message is a reply as the transport received it.
type Message struct {
	Type MessageType
	Body []byte
}

// Reply is what a message means. Data and ErrorText are copied into the report from a rank's first reply, or
// from a repeat that changes its status.
type Reply struct {
	Status    int32 // Zero is success.
	SN        uint16
	Rank      int32
	Data      []byte
	ErrorText string
}

// Parser fills in a reply that is preset to status 1, sn 0 and rank -1. To reject a message, return the preset.
type Parser func(message Message, preset Reply) Reply

// checked returns a copy of p with its defaults filled in, or says which rule it breaks.
func (p Protocol) checked() (Protocol, error) {
	if len(p.Ops) < 1 || len(p.Ops) > MaxOps {
		return Protocol{}, errs.Argument("a protocol has 1 to %d ops, not %d", MaxOps, len(p.Ops))
	}
	for op, spec := range p.Ops {
		if spec.Limit <= 0 || spec.Limit > MaxLimit {
			return Protocol{}, errs.Argument("the limit of op %d must be above 0 and at most 30 days", op)
		}
	}
	if p.MessageTypes < 0 || p.MessageTypes > MaxMessageTypes {
		return Protocol{}, errs.Argument("a protocol has 1 to %d message types, not %d",
			MaxMessageTypes, p.MessageTypes)
	}
	if p.SilentStatus < 0 {
		return Protocol{}, errs.Argument("the silent status is negative: %d", p.SilentStatus)
	}
	p.Ops = slices.Clone(p.Ops)
	p.MessageTypes = cmp.Or(p.MessageTypes, mindIOMessageTypes)
	return p, nil
}
