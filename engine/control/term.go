package control

import (
	"cmp"
	"fmt"

	"rankcall/engine/internal/fields"
)

// maxEpoch is the highest that every JSON parser reads exactly.
const maxEpoch = 1 << 53

// term is one controller's time in command. Terms are totally ordered, and the zero term is nobody's.
type term struct {
	// Epoch is above every one that the holder had heard of, and no lower than its Unix time in milliseconds.
	Epoch  int64  `json:"epoch"`
	Holder string `json:"holder"` // Its incarnation.
}

func (t term) before(other term) bool {
	return cmp.Or(cmp.Compare(t.Epoch, other.Epoch), cmp.Compare(t.Holder, other.Holder)) < 0
}

func (t term) check() error { return cmp.Or(checkEpoch(t.Epoch), checkName("holder", t.Holder)) }

func checkEpoch(epoch int64) error {
	if epoch < 0 || epoch > maxEpoch {
		return fmt.Errorf("the epoch %d is out of range", epoch)
	}
	return nil
}

// moment is a place in a job's sequence of actions, which runs on from one controller to the next.
type moment struct {
	Epoch  int64  `json:"epoch"`
	Serial uint64 `json:"serial"` // Of the last action begun in that epoch.
}

func (m moment) compare(other moment) int {
	return cmp.Or(cmp.Compare(m.Epoch, other.Epoch), cmp.Compare(m.Serial, other.Serial))
}

func (m moment) append(b []byte) []byte {
	return le.AppendUint64(le.AppendUint64(b, uint64(m.Epoch)), m.Serial)
}

func readMoment(r *fields.Reader) moment { return moment{r.Int64(), r.Uint64()} }
