package simulation

// This file judges the core. It knows what the ranks wrote and which keepers are alive, and takes from the core only
// the IDs that name runs and generations.

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"rankcall/engine/snapshot/internal/coordinator"
	"rankcall/engine/snapshot/internal/layout"
	"rankcall/engine/snapshot/internal/machine"
	"rankcall/engine/snapshot/internal/parity"
)

type oracle struct {
	runs []*run // In the order in which they formed.
	// newest is the newest generation that a keeper or a reader has seen as committed, or nil.
	newest  *turn
	commits int
	// readers counts those that hold or want a generation, and commitsAtRelease is the commits when the last one ended.
	readers, commitsAtRelease int
}

// run is one start of the job.
type run struct {
	job      *job
	launch   *launch
	id       layout.ID
	order    int
	formedAt int
	roster   *coordinator.Roster
	keepers  []*keeper
	ranksOf  map[*keeper][]int32 // As they were offered.
	squeezed bool                // A keeper had a memory limit during the run.

	// origin is the run that started from nothing, of which this one descends. Until the start, it is that of the state
	// which its keepers have committed, or nil. Only an origin has newest, which is the newest of its descendants.
	origin *run
	newest *turn

	// These are set when the run starts on its first keeper.
	started bool
	writers []*keeper // By role.
	floor   *turn     // What was newest then.
	// lost has the ranks of the floor that the run's keepers can neither read nor rebuild.
	lost []int32
	// witnessed says that one of the run's keepers can know that something was committed.
	witnessed bool

	shape          shape
	firstStep      int64
	turns          []*turn
	gaveUp         bool // A keeper has ended the run because others were missing.
	finishFailedAt []*keeper
	disagrees      bool // A rank forces a step alone.

	resumes                                     bool // A rank has been told where the run resumes, and from is the answer.
	from                                        *turn
	recovered                                   int // How many ranks have read their state.
	commits, unforcedCommits, readers, finished int
	paused                                      bool
}

// history is what has become of a turn.
type history struct {
	answered, recorded bool
	written            int   // How many ranks have committed it.
	writtenStep        int64 // The step that they gave, or -1 if they gave several.
	copies             map[*keeper]stored
	// committed says that its own run has committed it, and reported that any keeper has called it committed.
	committed, reported, rebuilt bool
	flips, forgotten             int
}

// stored says that a keeper has had a role's data and parity since some tick, and has had no right to drop it.
type stored struct{ role, since int }

func (j *job) run(id layout.ID) *run {
	for _, r := range slices.Backward(j.runs) {
		if r.id == id.At(0) {
			return r
		}
	}
	return nil
}

func (j *job) generation(id layout.ID) *turn {
	r := j.run(id)
	if r == nil || id.Turn < 1 || id.Turn > int64(len(r.turns)) {
		j.failf("no rank has begun the generation %v", id)
	}
	return r.turns[id.Turn-1]
}

func (t *turn) id() layout.ID { return t.run.id.At(t.number) }

func (t *turn) before(other *turn) bool {
	return cmp.Or(cmp.Compare(t.run.order, other.run.order), cmp.Compare(t.number, other.number)) < 0
}

// group returns the roles that share parity with a role.
func (t *turn) group(role int) []int { return layout.Group(len(t.run.writers), role) }

// missing returns the roles that none of a run's keepers had at a tick.
func (t *turn) missing(r *run, tick int) (roles []int) {
	present := make([]bool, len(t.run.writers))
	for _, k := range r.keepers {
		if c, ok := t.copies[k]; ok && c.since <= tick {
			present[c.role] = true
		}
	}
	for role := range present {
		if !present[role] {
			roles = append(roles, role)
		}
	}
	return roles
}

// lostTo returns the ranks whose group lacked two machines, or its only one, when a run formed.
func (t *turn) lostTo(r *run) (ranks []int32) {
	missing := t.missing(r, r.formedAt)
	for _, role := range missing {
		group := t.group(role)
		if len(group) == 1 || slices.ContainsFunc(missing, func(other int) bool { return other != role && slices.Contains(group, other) }) {
			ranks = append(ranks, t.run.ranksOf[t.run.writers[role]]...)
		}
	}
	slices.Sort(ranks)
	return ranks
}

// observe looks at a keeper after each directive.
func (j *job) observe(k *keeper, report *coordinator.Report) {
	if report.Run != (layout.ID{}) && (k.formed == nil || k.formed.id != report.Run) {
		j.noteFormed(k, report)
	}
	starts := report.Offer == nil && k.started == nil
	if starts {
		k.started = k.formed
		clear(k.needs)
		if !k.started.started {
			j.noteStarted(k.started, report.Committed)
		}
	}
	j.checkFinish(k)
	if id := report.Committed.ID; id != k.committed {
		if id == (layout.ID{}) {
			j.failf("%v says that it is empty, after it had %v", k, j.generation(k.committed))
		}
		k.committed = id
		j.noteCommitted(k, j.generation(id))
	}
	if starts && k.core.Status().Step >= 0 {
		j.goOnWithout(k)
	}
}

// origin returns the origin of the state that the keeper has committed, or nil.
func (k *keeper) origin() *run {
	if k.committed == (layout.ID{}) {
		return nil
	}
	return k.job.generation(k.committed).run.origin
}

// unrelated returns the keepers at some addresses whose state has another origin than that of the first with any.
func (j *job) unrelated(addresses []string) (keepers []*keeper) {
	var first *run
	for _, address := range addresses {
		origin := j.at[address].origin()
		if first = cmp.Or(first, origin); origin != nil && origin != first {
			keepers = append(keepers, j.at[address])
		}
	}
	return keepers
}

func (j *job) noteFormed(k *keeper, report *coordinator.Report) {
	r := j.run(report.Run)
	if r == nil {
		roster, _ := k.core.Roster()
		r = &run{job: j, launch: j.launch, id: report.Run, order: len(j.runs), formedAt: j.now, roster: roster, ranksOf: map[*keeper][]int32{}}
		j.runs = append(j.runs, r)
	}
	k.formed, r.keepers, r.ranksOf[k] = r, append(r.keepers, k), k.core.Status().Ranks
	if origin := k.origin(); origin != nil {
		if r.origin != nil && r.origin != origin {
			j.failf("a run is formed of keepers with unrelated states, of which %v has %v", k, j.generation(k.committed))
		}
		r.origin, r.witnessed = origin, true
	}
	r.squeezed = r.squeezed || k.memory.limit > 0
}

func (j *job) noteStarted(r *run, from coordinator.Version) {
	if len(r.keepers) != len(r.roster.Addresses) {
		j.failf("a run has started with %d of its %d keepers", len(r.keepers), len(r.roster.Addresses))
	}
	r.started, r.shape, r.floor = true, r.launch.shape, j.newest
	origin := r
	if from.ID != (layout.ID{}) {
		origin = j.generation(from.ID).run.origin
	}
	if r.origin != nil {
		if origin != r.origin {
			j.failf("a run takes its keepers' state for empty, or starts from an unrelated one")
		}
		r.floor = origin.newest
	}
	r.origin = origin
	r.writers = slices.SortedFunc(slices.Values(r.keepers), func(a, b *keeper) int { return cmp.Compare(r.ranksOf[a][0], r.ranksOf[b][0]) })
	if !j.oneIn(20) { // Otherwise the job discards its state.
		r.firstStep = from.Step
	}
	if r.floor != nil {
		r.lost = r.floor.lostTo(r)
		r.witnessed = r.witnessed || r.floor.reported && len(r.floor.missing(r, r.formedAt)) < len(r.floor.run.writers)
	}
}

// noteStored is told of the end of each task.
func (j *job) noteStored(k *keeper, id layout.ID, rebuilt bool) {
	if id == (layout.ID{}) {
		return
	}
	t := j.generation(id)
	if _, known := t.copies[k]; known {
		return
	}
	for role, writer := range t.run.writers {
		if (rebuilt || writer == k) && k.has(id, role) {
			t.copies[k], t.rebuilt = stored{role, j.now}, t.rebuilt || rebuilt
			if rebuilt {
				j.tally["rebuilds completed"]++
			}
		}
	}
}

func (t *turn) noteWritten(step int64) {
	if t.written > 0 && t.writtenStep != step {
		step = -1
	}
	t.written, t.writtenStep = t.written+1, step
}

func (j *job) noteCommitted(k *keeper, t *turn) {
	if k.started == t.run && !t.committed {
		j.checkWritten(t)
		if t.everStored() < len(t.run.writers) {
			j.failf("%v is committed before every keeper has stored it", t)
		}
		t.committed = true
		j.commits++
		t.run.commits++
		j.tally["commits"]++
		if !t.force {
			t.run.unforcedCommits++
		}
	}
	if k.started == t.run && t.run.launch.tight && j.launch == t.run.launch && t.run.commits > 1 {
		k.limitToTwoGenerations()
	}
	t.reported = true
	j.raise(t)
}

func (t *turn) everStored() int { return len(t.copies) + t.forgotten }

func (j *job) checkWritten(t *turn) {
	if t.written != t.run.roster.World || t.writtenStep < 0 {
		j.failf("%v counts as committed, but not all ranks wrote it as one step", t)
	}
}

// raise makes a generation the newest unless a newer one has been seen.
func (j *job) raise(t *turn) {
	origin := t.run.origin
	if origin.newest != nil && !origin.newest.before(t) {
		return
	}
	origin.newest = t
	if j.newest == nil || j.newest.before(t) {
		j.newest = t
	}
	for k := range t.copies {
		// Until now, a keeper that gave the step up or went on in another run had the right to drop it.
		if !t.committed || k.started != t.run {
			t.mayDrop(k)
		}
	}
}

func (j *job) noteHeld(place *parity.Generation) {
	t := j.generation(place.ID)
	j.checkWritten(t)
	if place.Step != t.writtenStep || place.Placement.World != t.run.roster.World {
		j.failf("%v is held as step %d of %d ranks", t, place.Step, place.Placement.World)
	}
	if j.newest == nil || j.newest.before(t) {
		j.tally["drafts read while a keeper was missing"]++
	}
	j.raise(t)
}

// noteResumed takes a rank's answer to where it resumes from: a generation, or an error.
func (j *job) noteResumed(r *run, from *turn, err error) {
	if r.resumes {
		if from != r.from {
			j.failf("the ranks of a run resume from different generations: %v and %v", r.from, from)
		}
		return
	}
	r.resumes, r.from = true, from
	whole := r.floor != nil && len(r.lost) == 0
	switch {
	case whole && (from == nil || from.before(r.floor)):
		j.failf("%v was committed and is whole, but the run resumes from %v (%v)", r.floor, from, err)
	case errors.Is(err, machine.ErrEmpty) && r.witnessed:
		j.failf("the keepers say that they are empty, but %v was committed", r.floor)
	case errors.Is(err, machine.ErrEmpty):
		j.tally["empty starts"]++
	case err != nil:
		j.checkLost(r, err)
	default:
		j.checkProtected(r)
	}
}

func (j *job) checkLost(r *run, err error) {
	j.tally["losses of two machines of a group"]++
	at := slices.IndexFunc(r.keepers, func(k *keeper) bool { return k.started == r && !k.dead })
	t := j.generation(r.keepers[at].committed)
	lost := t.lostTo(r)
	if len(lost) == 0 {
		j.failf("no group of %v has lost two machines, but: %v", t, err)
	}
	names := layout.DescribeRanks(lost) + ":"
	if len(t.missing(r, r.formedAt)) == len(t.run.writers) {
		names = fmt.Sprint("any of step ", t.writtenStep)
	}
	if t == r.floor && !strings.Contains(err.Error(), names) {
		j.failf("the error does not name %q: %v", names, err)
	}
}

// checkProtected checks that each lost role has been rebuilt, as far as there were keepers for that.
func (j *job) checkProtected(r *run) {
	t := r.from
	if r.floor == nil || r.floor.before(t) {
		j.tally["restarts from a generation that nobody had seen as committed"]++
	}
	missing := t.missing(r, j.now)
	spare := slices.ContainsFunc(r.keepers, func(k *keeper) bool { _, has := t.copies[k]; return !has })
	if len(missing) > 0 && spare && t.flips == 0 && !r.squeezed && r == j.runs[len(j.runs)-1] {
		j.failf("the roles %v of %v are not protected again", missing, t)
	}
}

func (j *job) noteRecovered(r *run) {
	r.recovered++
	if r.recovered < r.roster.World {
		return
	}
	j.tally[recoveries]++
	before := r.from.run
	for kind, happened := range map[string]bool{
		"recoveries after the loss of a machine": len(r.from.missing(r, r.formedAt)) > 0,
		"recoveries with another world size":     before.roster.World != r.roster.World,
		"recoveries on fewer machines":           len(r.keepers) < len(before.keepers),
		"recoveries on more machines":            len(r.keepers) > len(before.keepers),
		"recoveries of several parity groups":    len(before.keepers) > layout.MaxGroup,
		"recoveries with renumbered ranks": slices.ContainsFunc(r.keepers, func(k *keeper) bool {
			return before.ranksOf[k] != nil && !slices.Equal(before.ranksOf[k], r.ranksOf[k])
		}),
	} {
		if happened {
			j.tally[kind]++
		}
	}
}

// noteAnswer takes a rank's answer from Begin.
func (j *job) noteAnswer(p *process, t *turn, recorded bool) {
	r := t.run
	if j.trace != nil {
		j.tracef("%v begins %v: force %v, recorded %v", p, t, t.force, recorded)
	}
	if recorded && r.from == nil {
		j.goOnWithout(p.keeper)
	}
	if recorded && t.copies == nil {
		t.copies = map[*keeper]stored{}
	}
	if r.disagrees {
		return
	}
	if t.answered {
		if recorded != t.recorded {
			j.failf("the ranks get different answers for %v", t)
		}
		return
	}
	t.answered, t.recorded = true, recorded
	mostWithParity := maxLocalRanks * (r.shape.shard + r.shape.team + randomStateBytes)
	switch paused := strings.Contains(p.keeper.core.Status().Reason, "is held"); {
	case recorded && r.paused:
		r.paused = false
		j.tally["pauses that ended"]++
	case recorded:
	case t.force:
		j.failf("%v is forced, but is not recorded", t)
	case paused:
		r.paused = true
		j.tally["steps skipped in a pause"]++
	case !r.squeezed && (len(r.keepers) == 1 || mostWithParity <= j.smallBytes):
		j.failf("%v is not recorded, although no bulk parity is needed", t)
	default:
		j.tally["skipped steps"]++
	}
}

// noteFinish takes a rank's answer from Finish. The ranks of two machines may get different answers only if the machines
// have lost touch.
func (j *job) noteFinish(p *process, err error) {
	r := p.run
	if err == nil {
		j.tally["ranks that finished"]++
		if r.finished < r.roster.World {
			j.failf("Finish returns when %d of %d ranks have called it", r.finished, r.roster.World)
		}
	} else {
		j.tally["ranks that could not finish"]++
		r.finishFailedAt = append(r.finishFailedAt, p.keeper)
	}
	j.checkFinish(p.keeper)
}

func (j *job) checkFinish(k *keeper) {
	r := k.started
	if r == nil || len(r.finishFailedAt) == 0 || !k.core.Finished() {
		return
	}
	lostTouch := r.gaveUp || slices.ContainsFunc(r.keepers, func(other *keeper) bool { return other.started != r || other.dead })
	if !lostTouch || slices.Contains(r.finishFailedAt, k) {
		j.failf("%v drops its state, although Finish has failed", k)
	}
}

// goOnWithout says that a keeper's run has the right to drop what is left of a generation that it does not resume from.
func (j *job) goOnWithout(k *keeper) {
	older := []*turn{j.newest, k.started.origin.newest}
	if k.origin() != nil {
		older = append(older, j.generation(k.committed))
	}
	for _, t := range older {
		if t != nil && t.run != k.started && (t.id() != k.committed || k.core.Status().Step < 0) {
			t.mayDrop(k)
		}
	}
}

// mayDrop says that a keeper has had the right to drop its copy.
func (t *turn) mayDrop(k *keeper) {
	if c, had := t.copies[k]; had && !k.dead && !k.has(t.id(), c.role) {
		delete(t.copies, k)
		t.forgotten++
	}
}

// mustBeReadable reports that a read of a role, which began at a tick, has no excuse for failing.
func (j *job) mustBeReadable(r *reader, role, began int) bool {
	if r.run == nil || r.keeper.dead {
		return false
	}
	for _, later := range j.runs[r.run.order:] {
		if !slices.Contains(later.roster.Addresses, r.keeper.address) {
			return false // The job has gone on without hearing of the hold.
		}
	}
	t := j.generation(r.place.ID)
	group, faults := t.group(role), t.flips
	if t.flips > 0 && (t.rebuilt || len(group) == 1) {
		return false
	}
	for _, member := range group {
		number := r.place.Placement.Machines[member].Keeper
		if number == layout.NoKeeper {
			faults++
			continue
		}
		k := j.at[r.place.Addresses[number]]
		if c, has := t.copies[k]; !has || c.role != member || c.since >= began || k.dead {
			faults++
		}
	}
	return faults < min(2, len(group))
}

// checkMemory checks that a keeper has the buffers of two generations at most, unless a hold may be the reason. A
// generation has a buffer for each rank, and one for parity.
func (j *job) checkMemory(p *process) {
	if !j.calm || j.readers > 0 || p.keeper.streams > 0 || j.commits < j.commitsAtRelease+2 {
		return
	}
	j.tally["checks of memory"]++
	k, older := p.keeper, len(p.local)
	if from := p.run.from; from != nil && k.committed == from.id() {
		older = max(older, len(from.run.ranksOf[k]))
	}
	if most := len(p.local) + older + 2; k.memory.buffers > most {
		j.failf("%v has %d buffers while nothing is held, and two generations take %d", k, k.memory.buffers, most)
	}
}
