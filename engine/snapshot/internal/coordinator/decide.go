package coordinator

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"slices"
	"strings"

	"rankcall/engine/snapshot/internal/layout"
)

// Roster is what all the ranks of a run must give alike.
type Roster struct {
	Name  string `json:"name"` // The user's name for the run, which may be empty.
	World int    `json:"world"`
	// Addresses has the keepers in sorted order. A keeper's number is its place here.
	Addresses []string `json:"addresses"`
}

// Equal reports whether two ranks may be of the same run.
func (r *Roster) Equal(other *Roster) bool {
	return r.Name == other.Name && r.World == other.World && slices.Equal(r.Addresses, other.Addresses)
}

// describe names some keepers in a message, the first few by their addresses.
func (r *Roster) describe(keepers ...int) string {
	const most = 8
	var addresses []string
	for _, keeper := range keepers[:min(len(keepers), most)] {
		addresses = append(addresses, r.Addresses[keeper])
	}
	switch list := strings.Join(addresses, ", "); {
	case list == "":
		return "the keeper"
	case len(keepers) == 1:
		return "the keeper at " + list
	case len(keepers) > most:
		return fmt.Sprintf("the keepers at %s and %d more", list, len(keepers)-most)
	default:
		return "the keepers at " + list
	}
}

// Decide returns the directive that follows a round of reports. They are indexed by keeper, and nil for a keeper that
// did not answer.
func Decide(roster *Roster, reports []*Report) *Directive {
	d := &Directive{}
	absent := where(reports, func(r *Report) bool { return r == nil })
	if len(absent) > 0 {
		d.Missing = "no word from " + roster.describe(absent...)
	}
	running := where(reports, func(r *Report) bool { return r != nil && r.Run != layout.ID{} })
	if len(running) == 0 {
		if len(absent) == 0 {
			d.form(roster, reports)
		}
		return d
	}

	d.Run = reports[running[0]].Run
	members := where(reports, func(r *Report) bool { return r != nil && r.Run == d.Run })
	d.Complete = len(members) == len(reports)
	for _, keeper := range members {
		d.gather(reports[keeper])
	}
	outsiders := where(reports, func(r *Report) bool { return r != nil && r.Run != d.Run })
	switch {
	case len(outsiders) > 0 && !d.Started && len(absent) > 0:
		// Whether the outsiders were offered for this run shows only in the hash of all the nonces.
	case len(outsiders) > 0 && !d.Started && runOf(reports) == d.Run.Run:
		d.form(roster, reports) // They have missed the start.
	case len(outsiders) > 0:
		d.end(d.Resolved, "%s has been restarted, or has new ranks", roster.describe(outsiders[0]))
		d.CannotFinish = true
		d.Missing = cmp.Or(d.Missing, "the run before is still at "+roster.describe(members...))
	case d.Complete:
		d.Started = all(reports, func(r *Report) bool { return r.Recovered })
		d.resolve(reports)
		d.schedule(roster, reports)
		d.Finished = all(reports, func(r *Report) bool { return r.Finished })
	}
	d.findReadable(reports, members)
	return d
}

// gather adds what one keeper of the run knows to what all are told.
func (d *Directive) gather(r *Report) {
	d.Started = d.Started || r.Offer == nil
	if r.Committed.ID.Compare(d.Committed) > 0 {
		d.Committed = r.Committed.ID
	}
	d.Resolved = max(d.Resolved, r.Promise.After)
	for _, id := range r.Held {
		if !slices.Contains(d.Held, id) {
			d.Held = append(d.Held, id)
		}
	}
	d.Bulk = d.Bulk || r.Bulk
	d.Ending = Earliest(d.Ending, r.Ending)
	d.CannotFinish = d.CannotFinish || r.Ending != nil && !r.Ending.Normal && !r.Finished
}

func (d *Directive) end(after int64, format string, args ...any) {
	d.Ending = Earliest(d.Ending, &Ending{After: after, Cause: fmt.Sprintf(format, args...)})
}

// oldestDraft returns the earliest draft of some keepers that is not resolved yet, or nil.
func (d *Directive) oldestDraft(reports []*Report) (oldest *Draft) {
	for _, r := range reports {
		if r != nil && r.Run == d.Run && r.Draft != nil && r.Draft.Turn > d.Resolved && (oldest == nil || r.Draft.Turn < oldest.Turn) {
			oldest = r.Draft
		}
	}
	return oldest
}

// resolve commits the draft once every keeper has stored it, and abandons it once every rank has answered and one has
// aborted. It ends the run if the ranks disagree.
func (d *Directive) resolve(reports []*Report) {
	draft := d.oldestDraft(reports)
	if draft == nil {
		return
	}
	count := map[Stage]int{}
	for _, r := range reports {
		switch {
		case r.Draft != nil && r.Draft.Turn == draft.Turn && r.Draft.Step != draft.Step:
			d.end(draft.Turn-1, "%v", layout.StepsDiffer(draft.Rank, draft.Step, r.Draft.Rank, r.Draft.Step))
			return
		case r.Draft != nil && r.Draft.Turn == draft.Turn:
			count[r.Draft.Stage]++
		case r.Passed >= draft.Turn:
			d.end(draft.Turn-1, "%v", ForcedAlone(draft.Rank, draft.Step))
			return
		}
	}
	switch {
	case count[Stored] == len(reports):
		d.Committed, d.Resolved = d.Run.At(draft.Turn), draft.Turn
	case count[Aborted] > 0 && count[Filled]+count[Stored]+count[Aborted] == len(reports):
		d.Resolved = draft.Turn
	}
}

// ForcedAlone is the error of a rank that forced a step which another rank did not.
func ForcedAlone(rank int32, step int64) error {
	return fmt.Errorf("rank %d forced step %d to be recorded, and another rank did not", rank, step)
}

// schedule decides the turn that is recorded next, once every keeper has made its promise.
func (d *Directive) schedule(roster *Roster, reports []*Report) {
	if !all(reports, func(r *Report) bool { return r.Promise.After == d.Resolved && r.Promise.Turn > 0 }) {
		return
	}
	next := Promise{After: d.Resolved}
	for _, r := range reports {
		next.Ballot, next.Turn = max(next.Ballot, r.Promise.Ballot), max(next.Turn, r.Promise.Turn)
	}
	full := where(reports, func(r *Report) bool { return r.Full })
	switch {
	case !all(reports, func(r *Report) bool { return r.Promise.Ballot == next.Ballot }):
		next.Turn = 0
	case next.Turn != Never || d.oldestDraft(reports) != nil:
	case len(full) > 0:
		d.Paused = fmt.Sprintf("a generation is held, and %s has no memory for one more", roster.describe(full[0]))
	default:
		next.Ballot, next.Turn = next.Ballot+1, 0
	}
	d.Next = &next
}

// findReadable lets readers take a draft that every remaining keeper has stored, if no group misses more than one. A
// missing keeper may have committed it, and otherwise the next run resumes from it.
func (d *Directive) findReadable(reports []*Report, members []int) {
	draft := d.oldestDraft(reports)
	if draft == nil || d.Complete {
		return
	}
	groups := layout.Groups(len(reports))
	missing := make([]int, groups)
	for role := range reports {
		missing[role%groups]++
	}
	for _, keeper := range members {
		own := reports[keeper].Draft
		if own == nil || own.Turn != draft.Turn || own.Step != draft.Step || own.Stage != Stored {
			return
		}
		missing[own.Role%groups]--
	}
	if slices.Max(missing) <= 1 {
		d.Readable = d.Run.At(draft.Turn)
	}
}

// runOf names the run that these keepers form with their present nonces.
func runOf(reports []*Report) uint64 {
	hash := fnv.New64a()
	_ = binary.Write(hash, binary.LittleEndian, noncesOf(reports))
	return hash.Sum64()
}

func noncesOf(reports []*Report) (nonces []uint64) {
	for _, r := range reports {
		nonces = append(nonces, r.Nonce)
	}
	return nonces
}

// where returns the keepers whose reports pass a test.
func where(reports []*Report, test func(*Report) bool) (keepers []int) {
	for keeper, r := range reports {
		if test(r) {
			keepers = append(keepers, keeper)
		}
	}
	return keepers
}

func all(reports []*Report, test func(*Report) bool) bool {
	return !slices.ContainsFunc(reports, func(r *Report) bool { return !test(r) })
}
