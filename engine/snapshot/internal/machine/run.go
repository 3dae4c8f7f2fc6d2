package machine

// This file has a run: how ranks form it, what the keeper reports of it, and what a directive does to it.

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"go.uber.org/zap"

	"rankcall/engine/internal/errs"
	"rankcall/engine/snapshot/internal/coordinator"
	"rankcall/engine/snapshot/internal/layout"
	"rankcall/engine/snapshot/internal/parity"
)

// run is one start of the job, as one keeper sees it. It only moves forward: it is offered, formed, recovered and
// started. Whatever breaks it before it has started replaces it with a new offer of the ranks that are left.
type run struct {
	keeper  *Keeper
	roster  *coordinator.Roster
	self    int // This keeper's number in the roster.
	members map[int32]*Member
	nonce   uint64
	offer   *coordinator.Offer
	// heard is the last directive. Until the run has formed, it has only what is missing.
	heard coordinator.Directive

	// These are set when the run forms.
	id      layout.ID
	start   *coordinator.Start
	role    int
	rebuild *part // Nil once the keeper has done its part of the recovery.

	started  bool
	ending   *coordinator.Ending
	finished int // How many of the keeper's ranks have reached the job's normal end.
	// cannotFinish says that Finish fails. The keeper then keeps its state, whatever it hears later.
	cannotFinish bool
	schedule
}

func (r *run) formed() bool { return r.start != nil }

// ranks returns the ranks that the run has on this machine.
func (r *run) ranks() []int32 { return r.offer.Ranks }

// Occupied reports that a run has started, and has neither failed nor finished. A rank that joins now is of another job
// with the same name, and must not take that run's place. A missing keeper may come back, so it frees this keeper only
// if all the ranks here have finished and gone.
func (k *Keeper) Occupied() bool {
	r := k.run
	if r == nil || !r.started || r.heard.Finished || r.ending != nil && !r.ending.Normal {
		return false
	}
	return len(r.members) > 0 || r.heard.Missing == ""
}

// Settling reports that the keeper's ranks have committed a draft that may be stored at any moment. A new run would
// lose it, so a rank that joins does well to wait. If local is true, the wait needs no other machine.
func (k *Keeper) Settling() (settling, local bool) {
	if k.run == nil || k.run.draft == nil || k.run.draft.stage != coordinator.Filled || !k.run.mayFinish(k.run.draft.ID.Turn) {
		return false, false
	}
	local = len(k.run.roster.Addresses) == 1
	return local || !k.run.isBulk() && k.run.heard.Missing == "" && k.run.draft.trouble == nil, local
}

// Join adds a rank to the run that is forming. The ranks of a run that has started, or has another roster, are
// dismissed. self is this keeper's number in the roster.
func (k *Keeper) Join(roster *coordinator.Roster, self int, rank int32) (*Member, error) {
	if k.Occupied() {
		return nil, errs.State("the job is running already, with %s on this machine", layout.DescribeRanks(k.run.ranks()))
	}
	members := map[int32]*Member{}
	switch r := k.run; {
	case r == nil:
	case r.started:
		r.dismiss(fmt.Errorf("%w: the job has been started again", ErrRunEnded))
	case !r.roster.Equal(roster):
		r.dismiss(fmt.Errorf("%w: rank %d has joined with %s", ErrRunEnded, rank, difference(r.roster, roster)))
	default:
		if earlier := r.members[rank]; earlier != nil {
			earlier.dismiss(fmt.Errorf("%w: another process has joined as rank %d", ErrRunEnded, rank))
		}
		members, roster = r.members, r.roster
	}
	m := &Member{rank: rank}
	members[rank] = m
	k.offer(roster, self, members)
	return m, nil
}

// difference says what a newer roster has that an older does not.
func difference(older, newer *coordinator.Roster) string {
	switch {
	case older.World != newer.World:
		return fmt.Sprintf("a world of %d, not %d", newer.World, older.World)
	case older.Name != newer.Name:
		return fmt.Sprintf("the run %q, not %q", newer.Name, older.Name)
	default:
		return "another list of keepers"
	}
}

// offer replaces the run with one that has not formed yet.
func (k *Keeper) offer(roster *coordinator.Roster, self int, members map[int32]*Member) {
	if k.run != nil {
		k.run.stop()
	}
	offer := &coordinator.Offer{
		Ranks: slices.Sorted(maps.Keys(members)), Epoch: max(k.epoch+1, k.config.UnixMilli()),
		Committed: k.committed, Runs: slices.Clone(k.runs),
	}
	for _, p := range k.parts {
		part := coordinator.Part{
			Version: versionOf(p.Generation),
			World:   p.Placement.World, Machines: len(p.Placement.Machines), Role: p.role,
		}
		for _, role := range p.group.Roles {
			part.GroupRanks = append(part.GroupRanks, p.Placement.Machines[role].Ranks)
		}
		offer.Parts = append(offer.Parts, part)
	}
	k.run = &run{keeper: k, roster: roster, self: self, members: members, nonce: k.config.Random(), offer: offer}
	for _, m := range members {
		m.run = k.run
	}
}

func (r *run) offerAgain() { r.keeper.offer(r.roster, r.self, r.members) }

// stop gives up the run's unfinished work. A draft that is stored stays, because another keeper may have committed it.
func (r *run) stop() {
	if r.rebuild != nil {
		r.keeper.drop(r.rebuild)
	}
	if d := r.draft; d != nil {
		r.draft = nil
		r.keeper.settleHolds(fmt.Errorf("%w before step %d was committed", ErrRunEnded, d.Step))
		if d.stage != coordinator.Stored {
			r.keeper.drop(d.part)
		}
	}
}

func (r *run) dismiss(cause error) {
	for _, m := range r.members {
		m.dismiss(cause)
	}
}

// end says that no turn beyond after can be recorded.
func (r *run) end(ending *coordinator.Ending) {
	if ending == nil {
		return
	}
	if !ending.Normal && (r.ending == nil || r.ending.Normal) {
		r.keeper.config.Log.Warn("the run has ended", zap.String("cause", ending.Cause))
	}
	r.ending = coordinator.Earliest(r.ending, ending)
	if r.finished < len(r.ranks()) {
		r.refuseFinish()
	}
}

// refuseFinish makes Finish fail, if the run has failed and the keeper has not heard that all ranks have finished.
func (r *run) refuseFinish() {
	r.cannotFinish = r.ending != nil && !r.ending.Normal && !r.heard.Finished
}

// fail ends the run because a turn cannot be recorded, and returns the error for its ranks.
func (r *run) fail(turn int64, cause error) error {
	r.end(&coordinator.Ending{After: turn - 1, Cause: cause.Error()})
	return r.ended(turn)
}

// ended returns an error if the run can no longer record a turn.
func (r *run) ended(turn int64) error {
	if r.ending == nil || turn <= r.ending.After {
		return nil
	}
	return fmt.Errorf("%w: %s", ErrRunEnded, r.ending.Cause)
}

// waiting says that a call waits for something or, as the likelier cause, for keepers that are missing.
func (r *run) waiting(format string, args ...any) Waiting {
	if r.heard.Missing != "" {
		format, args = format+": %s", append(args, r.heard.Missing)
	}
	return Waiting(fmt.Sprintf(format, args...))
}

func (r *run) recovering() Waiting {
	return r.waiting("the keepers are recovering step %d", r.start.Resume.Step)
}

// Roster returns the roster of the present run and this keeper's number in it, or nil before the first rank.
func (k *Keeper) Roster() (roster *coordinator.Roster, self int) {
	if k.run == nil {
		return nil, 0
	}
	return k.run.roster, k.run.self
}

// Forming reports that ranks are waiting for a run to form, which takes all keepers of the roster.
func (k *Keeper) Forming() bool { return k.run != nil && !k.run.formed() && len(k.run.members) > 0 }

// Starting reports that ranks are waiting for a run to form or to recover.
func (k *Keeper) Starting() bool { return k.run != nil && !k.run.started && len(k.run.members) > 0 }

// Missing says which keepers a run that has started lacks, or is empty.
func (k *Keeper) Missing() string {
	if k.run == nil || !k.run.started {
		return ""
	}
	return k.run.heard.Missing
}

// GiveUpMissing ends the run, because the keepers that it lacks have been away for too long.
func (k *Keeper) GiveUpMissing() {
	k.run.end(&coordinator.Ending{After: k.run.promise.After, Cause: k.Missing()})
	k.run.refuseFinish()
}

// Report returns what the coordinator must know. The keeper must have a roster.
func (k *Keeper) Report() *coordinator.Report {
	r := k.run
	report := &coordinator.Report{
		Nonce: r.nonce, Run: r.id, Recovered: r.formed() && r.rebuild == nil, Committed: k.committed, Held: k.held(),
		Passed: r.passed, Promise: r.promise, Bulk: r.bulk, Full: k.full(), Ending: r.ending,
		Finished: r.started && r.finished == len(r.ranks()) && !r.cannotFinish,
	}
	if !r.started {
		report.Offer = r.offer
	}
	if d := r.draft; d != nil {
		report.Draft = &coordinator.Draft{Turn: d.ID.Turn, Step: d.Step, Rank: d.firstRank, Role: d.role, Stage: d.stage}
	}
	return report
}

// Busy reports that the keeper will have news without another directive, so that its report may as well wait for that.
func (k *Keeper) Busy() bool {
	switch r := k.run; {
	case !r.started:
		return r.rebuild != nil
	case r.ending != nil || slices.ContainsFunc(k.holds, (*Hold).unconfirmed):
		return false
	case r.draft != nil:
		return r.draft.stage == coordinator.Filling || r.draft.stage == coordinator.Filled && r.draft.trouble == nil
	default:
		return r.next != undecided && r.next != coordinator.Never
	}
}

// Apply takes a directive of a coordinator with this keeper's roster. It may be late, or a repeat.
func (k *Keeper) Apply(d *coordinator.Directive) {
	r := k.run
	switch {
	case r.started:
	case d.Conflict != nil && d.Conflict.Nonces[r.self] == r.nonce:
		r.dismiss(errs.Argument("%s", d.Conflict.Cause))
		r.offerAgain()
		return
	case d.Start != nil && d.Start.Nonces[r.self] == r.nonce && !r.formed():
		r.form(d.Run, d.Start)
	case d.Start != nil && d.Start.Nonces[r.self] == r.nonce && d.Run != r.id:
		r.offerAgain() // Two runs have been formed from one offer, so neither has all its keepers.
		return
	}
	if !r.formed() {
		r.heard.Missing = d.Missing
	}
	if !r.formed() || d.Run != r.id {
		return
	}
	if !r.started && !d.Started && d.Ending != nil {
		r.offerAgain()
		return
	}
	finished := r.heard.Finished
	r.heard = *d
	r.heard.Finished = finished || d.Finished && !r.cannotFinish
	if !r.started && d.Started {
		r.begin()
	}
	if r.started {
		r.end(d.Ending)
		if d.CannotFinish {
			r.refuseFinish()
		}
		r.advance(d)
	}
}

// form joins a run, and starts to rebuild the lost role that it gives this keeper.
func (r *run) form(id layout.ID, start *coordinator.Start) {
	k := r.keeper
	role := start.Placement.RoleOfKeeper(r.self)
	if !slices.Equal(start.Placement.Machines[role].Ranks, r.ranks()) {
		k.config.Log.Warn("ignoring a start that has other ranks on this machine than were offered")
		return
	}
	r.id, r.start, r.role = id, start, role
	r.promise = coordinator.Promise{Turn: 1}
	k.epoch = id.Epoch
	k.runs = append(k.runs[max(len(k.runs)-rememberedRuns+1, 0):], id.Run)
	if start.Source == nil || k.findPart(start.Resume.ID) != nil {
		return
	}
	if lost := start.Source.RoleOfKeeper(r.self); lost >= 0 {
		k.freeSpare()
		r.rebuild = newPart(r.resumed(), lost)
		k.startTask(r.rebuild, r.rebuildPart)
	}
}

func (r *run) resumed() *parity.Generation {
	return r.generation(r.start.Resume.ID, r.start.Resume.Step, r.start.Source)
}

// generation places a generation on the run's keepers. The run has the lineage of the state that it found, even if that
// is lost or discarded.
func (r *run) generation(id layout.ID, step int64, placement *layout.Placement) *parity.Generation {
	lineage := cmp.Or(r.start.Resume.Lineage, r.id.Run)
	return &parity.Generation{ID: id, Step: step, Lineage: lineage, Placement: placement, Addresses: r.roster.Addresses}
}

// begin commits the generation that the run resumes from, now that it is as safe as it can be made.
func (r *run) begin() {
	k := r.keeper
	r.started = true
	if r.start.Source != nil {
		k.commit(r.resumed())
	} else {
		k.committed, k.newest, k.lost = r.start.Resume, nil, r.start.Lost
	}
	k.config.Log.Info("the run has started", zap.Int("world", r.roster.World), zap.Int("machines", len(r.roster.Addresses)),
		zap.String("state", cmp.Or(k.lost, describeNewest(k.newest))))
}

func describeNewest(generation *parity.Generation) string {
	if generation == nil {
		return "none"
	}
	return fmt.Sprint("step ", generation.Step)
}
