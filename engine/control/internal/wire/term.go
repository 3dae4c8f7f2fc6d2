package wire

import (
	"cmp"
	"fmt"

	"rankcall/engine/internal/fields"
)

// MaxEpoch is the highest integer that every JSON parser reads exactly.
const MaxEpoch = 1 << 53

// Term is one controller's time in command. Terms are totally ordered, by epoch and then by holder. The zero Term
// belongs to no controller, and is before every other.
type Term struct {
	// Epoch is above every epoch that the holder had heard of, and no lower than its Unix time in milliseconds.
	Epoch int64 `json:"epoch"`
	// Holder is the controller's incarnation.
	Holder string `json:"holder"`
}

// Before reports whether t is older than other.
func (t Term) Before(other Term) bool {
	return cmp.Or(cmp.Compare(t.Epoch, other.Epoch), cmp.Compare(t.Holder, other.Holder)) < 0
}

func (t Term) check() error { return cmp.Or(CheckEpoch(t.Epoch), CheckName("holder", t.Holder)) }

// CheckEpoch refuses an epoch that no controller can have chosen.
func CheckEpoch(epoch int64) error {
	if epoch < 0 || epoch > MaxEpoch {
		return fmt.Errorf("the epoch %d is out of range", epoch)
	}
	return nil
}

// Position is a place in a job's sequence of actions, which runs on from one controller to the next. It is a
// logical clock, like the term and index of a Raft entry. The zero Position means "not known".
type Position struct {
	Epoch  int64  `json:"epoch"`
	Serial uint64 `json:"serial"` // The serial of the last action begun in that epoch.
}

// Compare is negative if p is earlier than other, zero if they are equal, and positive if p is later.
func (p Position) Compare(other Position) int {
	return cmp.Or(cmp.Compare(p.Epoch, other.Epoch), cmp.Compare(p.Serial, other.Serial))
}

func (p Position) append(b []byte) []byte {
	return le.AppendUint64(le.AppendUint64(b, uint64(p.Epoch)), p.Serial)
}

func readPosition(r *fields.Reader) Position { return Position{r.Int64(), r.Uint64()} }
