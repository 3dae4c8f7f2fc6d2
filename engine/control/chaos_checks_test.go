package control

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"time"

	"rankcall/engine/action"
	"rankcall/engine/control/internal/liveness"
	"rankcall/engine/control/internal/once"
	"rankcall/engine/control/mindio"
)

// started checks that a handler may start, and records that it has.
func (c *chaos) started(w *chaosWorker, run *once.Run) *chaosRun {
	d, rank := c.actionOf(requestOf(run)), w.core.rank
	r := &chaosRun{number: len(c.runs), action: d, worker: w, controller: w.core.controller}
	c.log("%s starts action %d as run %d", w.name, d.number, r.number)
	c.check(d.runBy(w) == nil, "%s ran action %d twice", w.name, d.number)
	c.check(d.targets(rank), "%s ran action %d, which was for others", w.name, d.number)
	c.checkNotStale(w, c.calls[run.Call])
	if last := w.lastRun[run.Name]; last != nil {
		c.check(last.ended, "%s began run %d, which overlaps run %d", w.name, r.number, last.number)
	}
	w.lastRun[run.Name] = r
	commander := c.terms[r.controller]
	c.check(commander.Epoch > 0 && !commander.Before(w.obeyed), "%s obeyed the term %v after %v", w.name, commander, w.obeyed)
	w.obeyed = commander
	c.runs, d.runs[rank] = append(c.runs, r), append(d.runs[rank], r)
	return r
}

// checkNotStale lets a handler begin after its action has ended only while the network may be holding word of that.
func (c *chaos) checkNotStale(w *chaosWorker, call *chaosCall) {
	if call.endedAt > 0 {
		rank := &c.ranks[w.core.rank]
		knownAt := max(call.endedAt, rank.delayedUntil, rank.cutUntil[w.socket.address]) + 5*time.Millisecond
		c.check(c.now <= knownAt, "%s began action %d, which had ended at %v", w.name, call.action.number, call.endedAt)
	}
}

// cancelled checks that a running handler is cancelled only once the call that started it has ended, or has given the
// rank up, or once another controller has called its id. Losing the controller is no cause.
func (w *chaosWorker) cancelled(run *once.Run) {
	if run.Stage != once.Begun {
		w.tally["dropped runs"]++
		return
	}
	w.tally["cancelled runs"]++
	w.check(w.core.joined, "%s cancelled a handler without word from a controller", w.name)
	if call := w.calls[run.Call]; call.endedAt == 0 && run.Key.ID == "" {
		k := w.controllers[w.socket.address]
		w.check(k.dead || k.core.members[w.core.rank].withdrawn || k.core.members[w.core.rank].serial == 0,
			"%s cancelled action %d, which is running", w.name, call.action.number)
	}
}

// linkedRanks counts the ranks that have a link to the controller.
func (k *chaosController) linkedRanks() (n int) {
	for rank := range k.core.members {
		if k.core.members[rank].peer != nil {
			n++
		}
	}
	return n
}

// checkQuorum takes the links and the role from before a call, and the call's refusal, which may be nil.
func (k *chaosController) checkQuorum(call *chaosCall, linked int, role Role, refusal error) {
	enough := len(k.controllers) == 1 || linked >= cmp.Or(call.action.call.MinRanks, len(k.ranks)/2+1)
	if errors.Is(refusal, ErrNoQuorum) {
		k.tally["calls without a quorum"]++
		k.check(!enough, "%s refused a call that had its quorum", k.name)
		k.check(k.core.role() == role, "%s took command by a refused call", k.name)
	} else if refusal == nil {
		k.check(enough || linked == 0, "%s acted with a minority of %d", k.name, linked)
	}
}

func (d *chaosAction) runBy(w *chaosWorker) *chaosRun {
	for _, r := range d.runs[w.core.rank] {
		if r.worker == w {
			return r
		}
	}
	return nil
}

func (d *chaosAction) targets(rank int32) bool { return d.isTarget == nil || d.isTarget[rank] }

func (k *chaosController) checkInTime(call *chaosCall) {
	k.check(k.now-call.began-call.stopped <= chaosTimeout+3*liveness.Tick, "%s has run action %d past its limit", k.name, call.action.number)
}

func (k *chaosController) checkReport(call *chaosCall, report *action.Report, err error) {
	listed := 0
	for i := range report.Ranks {
		line := &report.Ranks[i]
		k.tally[line.State.String()+" ranks"]++
		k.check(err != nil || line.State == action.StateOK, "an action is ok although rank %d is %v", line.Rank, line.State)
		if line.State == action.StateOK || line.State == action.StateFailed {
			k.checkReply(call, line)
		}
		if k.blameless(call, line.Rank) {
			k.tally["ranks that must not be blamed"]++
			k.check(!line.State.ToBlame(), "%s calls the healthy rank %d %v", k.name, line.Rank, line.State)
		}
	}
	for rank := range int32(len(k.ranks)) {
		if call.action.targets(rank) {
			listed++
		}
	}
	k.check(len(report.Ranks) == listed, "a report has %d of %d ranks", len(report.Ranks), listed)
	if err == nil && call.action.call.ID != "" && k.chance(0.1) {
		k.checkReuseIsRefused(call.action)
	}
	if err == nil && call.final && k.aloneInCommand() {
		k.checkRecent()
		k.recovered = true
	}
}

// checkReply compares a rank's line with the run that it quotes.
func (k *chaosController) checkReply(call *chaosCall, line *action.RankReport) {
	number, err := strconv.Atoi(cmp.Or(string(line.Data), line.ErrorText))
	k.check(err == nil, "rank %d is %v with %q and %q", line.Rank, line.State, line.Data, line.ErrorText)
	r := k.runs[number]
	k.check(r.action == call.action && r.worker.core.rank == line.Rank && r.ended && r.fails == (line.State == action.StateFailed),
		"rank %d is %v in action %d, by run %d of action %d", line.Rank, line.State, call.action.number, number, r.action.number)
	if line.Recalled {
		k.tally["recalled replies"]++
	}
	k.check(line.Recalled || number >= call.runsBefore, "the old run %d is not marked as recalled", number)

	if line.Restarted {
		k.tally["restarted ranks"]++
	}
	k.check(!line.Restarted || !r.worker.original || k.misordered, "%s is marked as restarted", r.worker.name)
	for _, earlier := range call.action.runs[line.Rank] {
		if earlier.number < number && k.knowsOf(call, earlier, r.worker) {
			k.check(line.Restarted, "%s repeated run %d, and is not marked as restarted", r.worker.name, earlier.number)
		}
	}
}

// knowsOf is true if this controller started a run, or has a witness of it who was there when the call began.
func (k *chaosController) knowsOf(call *chaosCall, run *chaosRun, replacement *chaosWorker) bool {
	if run.controller == k.name {
		return true
	}
	if replacement.firstJoinedUnder != run.controller && k.terms[replacement.firstJoinedUnder].Epoch <= k.terms[run.controller].Epoch {
		return false // It was restarted on the older side of a partition, or under a wrong clock.
	}
	for rank, runs := range call.action.runs {
		for _, r := range runs {
			if r.controller == run.controller && r.number < call.runsBefore && call.connected[rank] == r.worker {
				return true
			}
		}
	}
	return false
}

// blameless is true of a rank that was connected when the call began, and has had no excuse since.
func (k *chaosController) blameless(call *chaosCall, rank int32) bool {
	w := call.connected[rank]
	if w == nil || max(k.ranks[rank].excusedUntil, k.excusedUntil) > call.began || k.core.election.Term() != k.newestTerm {
		return false
	}
	if w.busyUntil[cmp.Or(call.action.call.Name, MindIOPrefix+"pause")] > call.began {
		return false
	}
	r := call.action.runBy(w)
	return r == nil || !r.overdue
}

func (k *chaosController) checkReuseIsRefused(d *chaosAction) {
	other := d.call
	other.Groups = slices.Clone(other.Groups)
	if other.Name != "" {
		other.Groups[0].Payload = []byte("another")
	} else {
		other.Groups[0].MindIO = &mindio.Request{Op: action.OpPause, Step: 1 << 40}
	}
	err := k.core.begin(other, nil)
	k.check(errors.Is(err, action.ErrArgument), "the id of action %d was taken with another payload: %v", d.number, err)
	k.tally["refused reuses"]++
}

func (k *chaosController) aloneInCommand() bool {
	return !slices.ContainsFunc(k.controllers, func(other *chaosController) bool {
		return other != k && !other.dead && other.core.role() == RoleCommanding
	})
}

// checkRecent compares what the controller has learnt with what the living workers have done.
func (k *chaosController) checkRecent() {
	byID := map[string]Recent{}
	for _, recent := range k.core.recent() {
		byID[recent.ID] = recent
	}
	for _, d := range k.window {
		recent := byID[d.call.ID]
		for rank := range int32(len(k.ranks)) {
			r := d.runBy(k.ranks[rank].worker)
			_, ok := slices.BinarySearch(recent.OK, rank)
			_, failed := slices.BinarySearch(recent.Failed, rank)
			_, running := slices.BinarySearch(recent.Running, rank)
			switch {
			case r == nil:
				k.check(!ok && !failed && !running, "action %d is listed for rank %d, which has not run it", d.number, rank)
			case r.overdue: // Word of its end may be on its way.
				k.check(running || ok && r.ended, "run %d is not listed as running", r.number)
			default:
				k.check(!r.ended || ok != r.fails && failed == r.fails, "run %d is not listed as it ended", r.number)
			}
		}
	}
}
