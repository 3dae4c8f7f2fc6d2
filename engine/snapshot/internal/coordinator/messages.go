// Package coordinator makes the decisions that concern all the keepers of a job: who forms a run, which generation is
// whole, who rebuilds what, and which step is recorded next.
//
// [Decide] is a pure function from one round of the keepers' reports to the directive for the next round. The
// coordinator therefore remembers nothing, and losing it loses nothing. Each decision follows from promises that a
// keeper never takes back, so two coordinators cannot contradict each other, and a directive that comes late or twice
// does no harm.
package coordinator

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"rankcall/engine/snapshot/internal/layout"
)

// Report is what a keeper tells the coordinator. Its size does not depend on the size of the job.
type Report struct {
	// Nonce is new whenever the keeper offers itself for a run, or its ranks change before the run has formed.
	Nonce uint64 `json:"nonce"`
	// Offer is present until the keeper hears that the run has started everywhere.
	Offer *Offer `json:"offer,omitempty"`
	// Run is zero until the keeper has joined a run. Its turn is not used.
	Run layout.ID `json:"run,omitzero"`
	// Recovered says that the keeper has done its part of the recovery.
	Recovered bool `json:"recovered,omitempty"`

	// Committed is the newest generation that the keeper knows to be committed. It need not have a part of it.
	Committed Version     `json:"committed,omitzero"`
	Held      []layout.ID `json:"held,omitempty"` // By the keeper's own readers.

	// Passed is the last turn that a rank of this keeper has been told to record or to skip.
	Passed  int64   `json:"passed,omitempty"`
	Draft   *Draft  `json:"draft,omitempty"`
	Promise Promise `json:"promise,omitzero"`
	// Bulk says that the keeper's last generation needed more parity than can travel in every step.
	Bulk bool `json:"bulk,omitempty"`
	// Full says that held generations leave the keeper no room for another.
	Full     bool    `json:"full,omitempty"`
	Ending   *Ending `json:"ending,omitempty"`
	Finished bool    `json:"finished,omitempty"` // All the keeper's ranks have reached the job's normal end.
}

// Version is a generation and its step.
type Version struct {
	ID   layout.ID `json:"id"`
	Step int64     `json:"step"`
	// Lineage is the run that started from nothing, of which this generation descends. Generations of two lineages have
	// only the job's name in common, so neither is the newer.
	Lineage uint64 `json:"lineage"`
}

// Offer is what a keeper brings to a run. It does not change while the nonce stays the same.
type Offer struct {
	Ranks []int32 `json:"ranks"`
	// Epoch is above every epoch that the keeper knows.
	Epoch     int64   `json:"epoch"`
	Committed Version `json:"committed,omitzero"`
	Parts     []Part  `json:"parts,omitempty"`
	// Runs has the last runs that the keeper took part in.
	Runs []uint64 `json:"runs,omitempty"`
}

func (o *Offer) has(id layout.ID) bool {
	return slices.ContainsFunc(o.Parts, func(p Part) bool { return p.ID == id })
}

// Part is one role's share of a generation, which a keeper has in full and with its parity.
type Part struct {
	Version
	World    int `json:"world"`
	Machines int `json:"machines"`
	Role     int `json:"role"`
	// GroupRanks has the ranks of each role of the group. It outlives a lost member, and says what was lost with it.
	GroupRanks [][]int32 `json:"group_ranks"`
}

// Stage is how far a keeper's draft has come.
type Stage int

const (
	Filling Stage = iota // Some local rank has not committed or aborted yet.
	Filled               // All local ranks have committed.
	Stored               // The keeper has its checksums and its parity.
	Aborted              // All local ranks have answered, and the keeper will never store the draft.
)

// Draft is the generation that a keeper is working on. A keeper has one at most.
type Draft struct {
	Turn  int64 `json:"turn"`
	Step  int64 `json:"step"`
	Rank  int32 `json:"rank"` // The rank that began it.
	Role  int   `json:"role"` // The keeper's.
	Stage Stage `json:"stage"`
}

// Never is a turn that no rank reaches.
const Never = math.MaxInt64

// Promise is a keeper's word that none of its ranks passes Turn until the keeper hears which turn is recorded next.
// The largest turn of all the promises is the one: no rank anywhere has been told to skip it. A keeper with no room
// promises [Never], which pauses the job's snapshots, and a later ballot resumes them.
type Promise struct {
	// After is the turn of the keeper's last draft that was committed or abandoned, or zero.
	After  int64 `json:"after"`
	Ballot int64 `json:"ballot"`
	Turn   int64 `json:"turn"`
}

// Ending says that a run can record no turn beyond After.
type Ending struct {
	After int64  `json:"after"`
	Cause string `json:"cause"`
	// Normal says that the ranks which have left all reached the job's normal end.
	Normal bool `json:"normal,omitempty"`
}

// Earliest combines two endings, either of which may be nil. It keeps the first cause that is a failure.
func Earliest(a, b *Ending) *Ending {
	switch {
	case a == nil:
		return b
	case b == nil:
		return a
	case a.Normal && !b.Normal:
		a, b = b, a
	}
	return &Ending{min(a.After, b.After), a.Cause, a.Normal}
}

// Directive is what the coordinator tells all keepers.
type Directive struct {
	// Missing says which keepers did not report. Before a run forms, it also says which ranks have not joined.
	Missing string `json:"missing,omitempty"`
	// Conflict says why the keepers with these nonces cannot form a run.
	Conflict *Conflict `json:"conflict,omitempty"`
	// Start is present while a keeper has yet to join the run.
	Start *Start `json:"start,omitempty"`

	// The rest concerns only the keepers of this run.
	Run layout.ID `json:"run,omitzero"`
	// Started says that every keeper has done its part of the recovery.
	Started bool `json:"started,omitempty"`
	// Committed is the newest committed generation, and every draft up to the turn Resolved that is not it is abandoned.
	Committed layout.ID `json:"committed,omitzero"`
	Resolved  int64     `json:"resolved,omitempty"`
	// Held has all the generations that readers hold, if Complete says that every keeper has reported.
	Held     []layout.ID `json:"held,omitempty"`
	Complete bool        `json:"complete,omitempty"`
	// Readable is a draft that is whole, but cannot be committed because keepers are missing.
	Readable layout.ID `json:"readable,omitzero"`
	// Next decides a ballot with its turn or, if the turn is zero, opens it. It is present only once every keeper has
	// heard of Committed, and only then may the keepers drop the generations before that.
	Next     *Promise `json:"next,omitempty"`
	Bulk     bool     `json:"bulk,omitempty"`
	Paused   string   `json:"paused,omitempty"` // Why.
	Ending   *Ending  `json:"ending,omitempty"`
	Finished bool     `json:"finished,omitempty"` // All ranks have reached the job's normal end.
	// CannotFinish says that the run has failed on a keeper before all its ranks had finished, so that Finished never follows.
	CannotFinish bool `json:"cannot_finish,omitempty"`
}

type Conflict struct {
	Nonces []uint64 `json:"nonces"`
	Cause  string   `json:"cause"`
}

// Start forms a run from the keepers' offers.
type Start struct {
	Nonces    []uint64          `json:"nonces"` // By keeper.
	Placement *layout.Placement `json:"placement"`
	// Resume is the generation that the run starts from. It is zero if nothing was ever committed.
	Resume Version `json:"resume,omitzero"`
	// Source places that generation. A keeper that it gives a role which the keeper does not have rebuilds that role.
	Source *layout.Placement `json:"source,omitempty"`
	// Lost, in place of Source, says what is missing of the generation.
	Lost string `json:"lost,omitempty"`
}

// Check refuses a peer's directive that a keeper with this number could not safely follow.
func (d *Directive) Check(roster *Roster, self int) error {
	keepers := len(roster.Addresses)
	if d.Conflict != nil && len(d.Conflict.Nonces) != keepers {
		return errMalformed
	}
	s := d.Start
	if s == nil {
		return nil
	}
	if len(s.Nonces) != keepers || s.Placement == nil || d.Run == (layout.ID{}) {
		return errMalformed
	}
	if p := s.Placement; p.World != roster.World || len(p.Machines) != keepers || p.RoleOfKeeper(self) < 0 || p.RoleOfKeeper(layout.NoKeeper) >= 0 {
		return errMalformed
	}
	if s.Source == nil {
		return s.Placement.Check(keepers)
	}
	return cmp.Or(s.Placement.Check(keepers), s.Source.Check(keepers))
}

var errMalformed = errors.New("a directive is for another roster")
