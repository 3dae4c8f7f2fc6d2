// Package wire encodes and decodes what a controller and its workers send each other. It keeps no state.
//
// Our two ends add ten frame types to MindIO TFT's wire, and real MindIO peers drop them. docs/wire.md gives the
// layouts. Package acclink cuts the byte stream into frames, and package mindio has MindIO's own bodies.
package wire

import (
	"encoding/binary"
	"strings"
	"time"

	"rankcall/engine/action"
	"rankcall/engine/internal/acclink"
	"rankcall/engine/internal/errs"
	"rankcall/engine/internal/fields"
)

// The frame types that we add to MindIO's.
const (
	TypeIntroduction action.MessageType = 41 + iota // An [Introduction], from a worker.
	TypeWelcome                                     // A [Welcome], from a controller.
	TypeCall                                        // A [Call], from a controller.
	TypeAnswer                                      // An [Answer], from a worker.
	TypeBeat                                        // A [Progress] from a worker, or an empty body from a controller.
	TypeFault                                       // The text of a fault, from a worker.
	TypeStanding                                    // A [Standing], from a controller.
	TypeWithdrawal                                  // A [Withdrawal], from a controller.
	TypeDropped                                     // A [Dropped], from a worker.
	TypePacedBeat                                   // A [Progress] with all its fields and some of [Timing], from a worker.
)

// Version is the newest version of our frames that this code speaks. Two ends use the lower of their versions.
const Version = 3

// VersionWithdrawals is the first version that has [TypeWithdrawal] and [TypeDropped].
const VersionWithdrawals = 2

// VersionPacedBeats is the first version in which a worker sends [TypePacedBeat] in place of [TypeBeat].
const VersionPacedBeats = 3

// Limits that both ends rely on. Package control documents those that it makes public.
const (
	MaxPayload = acclink.MaxBody - 2*MaxText
	MaxName    = 255
	MaxText    = 4096
	// MaxRecords is how many records an introduction may carry, and so how many ids a worker remembers.
	MaxRecords = 64
	// MaxFirstFrame is how many bytes of an unfinished first frame a controller keeps.
	MaxFirstFrame = 64 << 10
	// JoinTimeout is how long a connection has to say hello, finish TLS and send its first frame.
	JoinTimeout = 30 * time.Second
)

// MindIOPrefix begins the name of a [Call] whose payload is the body of one of MindIO's ops.
const MindIOPrefix = "mindio."

// CheckName refuses a name that is too long for the wire. The error calls it what.
func CheckName(what, name string) error {
	if len(name) > MaxName {
		return errs.Argument("the %s has %d bytes, and the limit is %d", what, len(name), MaxName)
	}
	return nil
}

// Truncate turns any text into valid UTF-8 of at most limit bytes. The result shares no memory with text.
func Truncate(text string, limit int) string {
	text = strings.ToValidUTF8(text[:min(len(text), limit)], "\uFFFD")
	return strings.Clone(strings.ToValidUTF8(text[:min(len(text), limit)], ""))
}

// TruncateBytes is [Truncate] for bytes.
func TruncateBytes(text []byte, limit int) string {
	return Truncate(string(text[:min(len(text), limit)]), limit)
}

var le = binary.LittleEndian

func appendName(b []byte, name string) []byte { return append(append(b, byte(len(name))), name...) }

func readName(r *fields.Reader) string { return string(r.Bytes(uint64(r.Uint8()))) }
