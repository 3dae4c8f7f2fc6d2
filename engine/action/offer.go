package action

import (
	"encoding/binary"

	"rankcall/engine/internal/errs"
)

// Taken is what a send function writes over each rank that it has taken.
const Taken int32 = 1<<31 - 1

// Offer asks the transport to send one group's message to some of its ranks. The slices are valid until the
// send function returns.
type Offer struct {
	// Group is an index into the action's groups.
	Group int
	// The send function may overwrite entries of Ranks, and must skip entries that are [Taken].
	Ranks []int32
	// Contexts has an entry for each of Ranks, to be handed back with its callback.
	Contexts []Context
	// Refusals is how often in a row this list has been refused.
	Refusals int
}

// Context names one message to one rank.
type Context struct {
	Rank int32
	SN   uint16
	_    uint16 // The C ABI shares this layout.
}

// ParseContext reads the 8 bytes in which MindIO's transport carries a context: int32 rank, uint16 sn, padding.
func ParseContext(b []byte) (Context, error) {
	if len(b) != 8 {
		return Context{}, errs.Argument("a context has 8 bytes, not %d", len(b))
	}
	return Context{Rank: int32(binary.LittleEndian.Uint32(b)), SN: binary.LittleEndian.Uint16(b[4:])}, nil
}

// SendResult is what a callback says. Any value above zero is a failure.
type SendResult int32

const (
	Sent SendResult = iota
	SendTimeout
	LinkBroken
)
