package machine

// This file decides which turns are recorded, and takes a draft from its first rank to its commit.

import (
	"fmt"

	"go.uber.org/zap"

	"rankcall/engine/internal/errs"
	"rankcall/engine/snapshot/internal/coordinator"
	"rankcall/engine/snapshot/internal/layout"
	"rankcall/engine/snapshot/internal/parity"
)

// draft is the generation that is being written.
type draft struct {
	*part
	stage     coordinator.Stage
	firstRank int32
	forced    bool
	// declarations has the ranks that have committed, and answered counts those that have aborted too.
	declarations map[int32]layout.Declaration
	answered     int
	trouble      error // Why the last try to get its parity failed.
	// sizes has the size of each buffer that was asked for, and starved says that a hold left no memory for one of them.
	sizes   map[int32]int64
	starved bool
}

const (
	undecided = 0
	// maxLead bounds how many steps can go unrecorded only because the steps before them were quick.
	maxLead = 32
)

// schedule is a keeper's side of the agreement on turns. The first local rank to reach a turn settles it for the others.
//
// A turn is recorded if the ballot after the last draft chose it, or if the ranks force it. A forced turn needs no
// ballot, and voids the choice of a later turn.
type schedule struct {
	passed  int64 // The last turn that is settled.
	draft   *draft
	promise coordinator.Promise
	next    int64 // The outcome of the promise's ballot, or undecided.
	bulk    bool  // The keeper's own last draft needed bulk parity.
	// starvedBytes is what the last draft that starved asked for, or zero if a draft has been committed since.
	starvedBytes int64

	// lead is how many turns the keeper lets pass while a ballot is open, so that its ranks need not wait for the
	// outcome. It follows how many passed during the last ballot, which began at the turn openedAt.
	lead, openedAt int64
	waited         bool // A rank has waited for the open ballot.
}

// isBulk reports that some machine of the job has too much parity for every step to be recorded.
func (r *run) isBulk() bool { return r.bulk || r.heard.Bulk }

// mayFinish reports that a turn's draft is not resolved, and that the keeper's ranks may yet commit it.
func (r *run) mayFinish(turn int64) bool {
	aborted := r.draft != nil && r.draft.ID.Turn == turn && r.draft.stage == coordinator.Aborted
	return turn > r.promise.After && r.ended(turn) == nil && !aborted
}

// admit says whether a rank records a turn.
func (r *run) admit(rank int32, turn, step int64, force bool) (recorded bool, err error) {
	switch d := r.draft; {
	case d != nil && d.ID.Turn == turn && d.Step != step:
		return false, r.fail(turn, layout.StepsDiffer(rank, step, d.firstRank, d.Step))
	case d != nil && d.ID.Turn == turn:
		return true, nil
	case turn <= r.passed && force:
		return false, r.fail(turn, coordinator.ForcedAlone(rank, step))
	case turn <= r.passed:
		return false, nil
	case d != nil && (force || !r.isBulk()):
		return false, r.waitingFor(d)
	case d != nil:
	case force && r.keeper.full():
		return false, Waiting("a generation is held, and there is no memory for one more")
	case (force || turn == r.next) && r.keeper.awaitsBuffers():
		return false, r.waiting("the memory of an earlier step is still in use")
	case force || turn == r.next:
		r.beginDraft(rank, turn, step, force)
		recorded = true
	case r.next == undecided && turn >= r.promise.Turn:
		r.waited = true
		return false, r.waiting("the keepers have not agreed on the next step to record")
	}
	r.passed = turn
	return recorded, nil
}

func (r *run) waitingFor(d *draft) Waiting {
	if d.trouble != nil && r.heard.Missing == "" {
		return r.waiting("step %d is not committed yet: %v", d.Step, d.trouble)
	}
	return r.waiting("step %d is not committed yet", d.Step)
}

func (r *run) beginDraft(rank int32, turn, step int64, force bool) {
	k := r.keeper
	if k.newest == nil {
		// What is left of lost state has been kept until now, in case the job was only started with the wrong keepers.
		k.dropUnneeded()
	}
	k.freeSpare(append([]int32{parityBuffer}, r.ranks()...)...)
	generation := r.generation(r.id.At(turn), step, r.start.Placement)
	r.draft = &draft{
		part: newPart(generation, r.role), firstRank: rank, forced: force,
		declarations: map[int32]layout.Declaration{}, sizes: map[int32]int64{},
	}
}

// answer counts a rank that has committed or aborted the draft.
func (r *run) answer(d *draft) {
	d.answered++
	switch len(r.ranks()) {
	case len(d.declarations):
		d.stage = coordinator.Filled
		r.keeper.startTask(d.part, func(peers parity.Peers) error { return r.protect(d, peers) })
	case d.answered:
		d.stage = coordinator.Aborted
	}
}

// mayAbandon reports that a draft which finds no memory is simply given up. A hold must not fail the job.
func (r *run) mayAbandon(d *draft) bool { return !d.forced && r.keeper.holdsAnother() }

// advance takes what a directive says of a run that has started.
func (r *run) advance(d *coordinator.Directive) {
	k := r.keeper
	resolved := r.draft != nil && r.draft.ID.Turn <= d.Resolved
	if resolved && (r.draft.stage == coordinator.Filling || r.draft.ID == d.Committed && r.draft.stage != coordinator.Stored) {
		k.config.Log.Warn("ignoring a directive that resolves an unfinished step", zap.Int64("step", r.draft.Step))
		return
	}
	if resolved {
		r.resolve(d.Committed)
	}
	k.confirmHolds(d)
	// The directive that starts a run names the commit from before the recovery, which may have chosen a newer generation.
	justResumed := d.Started && k.committed.ID == r.start.Resume.ID
	if d.Complete && (d.Committed == k.committed.ID || justResumed) {
		k.heldInJob = d.Held
		if d.Next != nil && k.newest != nil {
			k.dropUnneeded()
		}
	}
	if resolved {
		r.open(d.Resolved, 0)
	}
	switch next := d.Next; {
	case next == nil || next.After != r.promise.After:
	case next.Ballot > r.promise.Ballot:
		r.open(next.After, next.Ballot)
	case next.Ballot == r.promise.Ballot && next.Turn != undecided && r.next == undecided:
		r.next, r.lead = next.Turn, min(2*(r.passed-r.openedAt), maxLead-1)
		if r.waited {
			r.lead++
		}
	}
}

// resolve commits or abandons the draft.
func (r *run) resolve(committed layout.ID) {
	k, d := r.keeper, r.draft
	r.draft = nil
	if d.starved || d.ID == committed {
		r.starvedBytes = 0
	}
	if d.starved {
		for _, size := range d.sizes {
			r.starvedBytes += size
		}
	}
	if d.ID == committed {
		k.commit(d.Generation)
		k.commits++
		k.settleHolds(nil)
		return
	}
	k.settleHolds(abandoned(d.Step))
	if d.stage != coordinator.Stored { // A reader may hold a stored draft, which it took while a keeper was missing.
		k.drop(d.part)
	}
}

func abandoned(step int64) error {
	return errs.State("step %d was given up: a rank aborted it, or a hold left no memory for it", step)
}

// open makes the keeper's promise for a ballot.
func (r *run) open(after, ballot int64) {
	turn := r.passed + 1
	switch {
	case r.draft != nil || r.keeper.full():
		turn = coordinator.Never
	case r.isBulk():
		turn += r.lead
	}
	r.promise = coordinator.Promise{After: after, Ballot: ballot, Turn: turn}
	r.next, r.openedAt, r.waited = undecided, r.passed, false
}

// lostError is the error of a reader, or of a rank that would write over lost state unawares.
func (k *Keeper) lostError() error { return fmt.Errorf("%w: %s", ErrLost, k.lost) }
