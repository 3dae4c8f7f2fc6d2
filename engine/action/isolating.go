package action

import (
	"slices"
	"time"

	"rankcall/engine/action/statustable"
)

// isolating is the strategy of the [Isolate] and [FailFast] policies. A round offers every group at once and has one
// deadline, which is the limit counted from the end of those offers. Until then each rank that has trouble is retried,
// or given up on, without delaying the others.
//
// A refused entry is in at most one of retryNow and retryLater. Both queues and outages are empty when a round begins.
type isolating struct {
	*Machine
	deadline time.Duration // Forever until the round's first offers are made.
	// retryNow holds the entries that were left untaken in a refused list. A send function may stop at the first rank
	// that it cannot take, so each entry is offered again at once, alone. An entry that is refused alone moves to
	// retryLater, which is sorted by due time because all pauses are equally long.
	retryNow, retryLater []refusal
	// These three fields limit how often FailFast scans the words while it makes one offer after another, since a scan
	// for each offer would be quadratic. See needsFailureCheck.
	offering          bool   // A run of offers is under way, and its first check has been made.
	wakeupsAtCheck    uint32 // The table's count of wake-ups at the last check.
	entriesUntilCheck int    // How many more entries must be offered before the next check.
	// anyRefused is true once an offer of this action has been refused. The words alone then cannot show success.
	anyRefused bool
	outages    map[int32]*outage // By rank, for this round.
}

// refusal is one entry of a group that the send function has not taken.
type refusal struct {
	due   time.Duration
	group int32
	rank  int32
	count int32 // How often the entry has been refused when offered alone.
}

func (p *isolating) begin([]int32) {
	p.deadline, p.offering = Forever, false
	p.retryNow, p.retryLater = p.retryNow[:0], p.retryLater[:0]
	p.anyRefused = p.anyRefused && !p.firstBatch
	clear(p.outages)
}

func (p *isolating) refused(now time.Duration) {
	p.anyRefused = true
	for rank := range p.untaken {
		r := refusal{group: int32(p.offer.Group), rank: rank}
		if len(p.offer.Ranks) > 1 {
			p.retryNow = append(p.retryNow, r)
			continue
		}
		p.updateOutageOnRefusal(now, rank)
		r.count, r.due = int32(p.offer.Refusals)+1, now+refusalPause
		if r.count < maxRefusals {
			p.retryLater = append(p.retryLater, r)
		} else if !p.skip(r) {
			p.records[rank].blame = StateRefused
			p.offering = false
		}
	}
}

func (p *isolating) next(now time.Duration) *Command {
	if p.needsFailureCheck() && p.cannotSucceed() {
		return nil
	}
	for {
		if p.nextOffer(p.table, p.action.SN) || p.offerRefused(&p.retryNow, now) {
			return p.send()
		}
		if p.deadline == Forever {
			p.deadline = now + p.action.Limit
			if p.mayBeAllOK() {
				if command := p.quickWait(now, p.targets); command != nil {
					return command
				}
			}
		}
		if p.mayBeAllOK() && p.table.CopyIfAllOK(p.words, p.targets) {
			p.allOK = true
			return nil
		}
		if now >= p.deadline {
			p.blameUndelivered()
			return nil
		}
		if p.offerRefused(&p.retryLater, now) {
			return p.send()
		}
		pending, resending, nextOffer := p.scanTargets(now)
		if p.cannotSucceed() {
			return nil
		}
		if resending {
			continue
		}
		p.retryLater = slices.DeleteFunc(p.retryLater, p.skip)
		switch {
		case len(p.retryLater) > 0:
			return p.wait(max(pending, 1), min(p.retryLater[0].due, nextOffer, p.deadline))
		case pending > 0:
			return p.wait(pending, min(nextOffer, p.deadline))
		default:
			return nil
		}
	}
}

// mayBeAllOK reports that nothing has gone wrong so far, so that the round may end in one pass over the words.
// FailFast takes no such shortcut, since it must see every failed reply at once.
func (p *isolating) mayBeAllOK() bool {
	return p.action.Policy == Isolate && p.firstBatch && !p.anyRefused && len(p.outages) == 0
}

// offerRefused takes the next entry that is due from a queue and makes it the offer. It reports whether there was such
// an entry.
func (p *isolating) offerRefused(queue *[]refusal, now time.Duration) bool {
	for len(*queue) > 0 && (*queue)[0].due <= now {
		r := (*queue)[0]
		*queue = (*queue)[1:]
		if !p.skip(r) {
			p.offerAlone(int(r.group), r.rank, p.action.SN, int(r.count))
			return true
		}
	}
	return false
}

// skip reports that a refused entry need not be offered again: its rank is lost, an event shows that the send function
// took it after all, or the rank's outage now schedules its retries.
func (p *isolating) skip(r refusal) bool {
	if p.leaveOutIfLost(p.table, r.rank) {
		return true
	}
	inOutage := r.count > 0 && p.outages[r.rank] != nil
	return !p.records[r.rank].repeated && (inOutage || !p.table.Load(r.rank).AwaitsBoth())
}

// failureWatch returns the events, besides the loss of a rank, that may end the action early.
func (p *isolating) failureWatch() statustable.Watch {
	if p.action.Policy == FailFast && !p.action.NoReply {
		return statustable.FailedReplies
	}
	return 0
}

// needsFailureCheck reports whether cannotSucceed should be called before the next offer. During a run of offers that
// is so only if the table has had a wake-up, and a 64th of the targets have been offered, since the last check.
func (p *isolating) needsFailureCheck() bool {
	if p.offering {
		p.entriesUntilCheck -= len(p.offer.Contexts)
		if p.entriesUntilCheck > 0 || p.wakeupsAtCheck == p.table.Wakeups() {
			return false
		}
	} else {
		p.table.Watch(p.failureWatch())
	}
	p.offering, p.wakeupsAtCheck, p.entriesUntilCheck = true, p.table.Wakeups(), len(p.targets)/64
	return true
}

// scanTargets reads every target's word, and acts on failed callbacks and link events. It returns the number of ranks
// that are still awaited, whether it has started a batch for ranks that are to be offered again now, and the time at
// which the next such offer is due.
func (p *isolating) scanTargets(now time.Duration) (pending int, resending bool, nextOffer time.Duration) {
	awaited := statustable.SettledReplies
	if p.action.NoReply {
		awaited = statustable.FirstEvents
	}
	p.offering, nextOffer = false, Forever
	p.table.Watch(awaited | statustable.FailedCallbacks | p.failureWatch())
	var changes linkChanges
	for _, rank := range p.targets {
		rec, word := &p.records[rank], p.table.Load(rank)
		if word.Answered() {
			continue
		}
		if word.LinkChanged() && !p.action.NoReply {
			p.takeLinkChange(now, rank, &changes)
		}
		if p.stateOf(rec, word) != StatePending {
			continue
		}
		due := Forever
		if o := p.outages[rank]; o != nil {
			due = p.followOutage(now, rank, word, o, &changes)
		} else if word.SendFailed() {
			rec.failures++
			if rec.failures == maxAttempts {
				rec.blame = StateUndelivered
				continue
			}
			p.table.ClearFailedCallback(rank)
			due = now
		}
		if rec.blame != StatePending {
			continue
		}
		pending++
		if due > now {
			nextOffer = min(nextOffer, due)
			continue
		}
		if !resending {
			resending = true
			p.startBatch()
		}
		p.addToBatch(rank)
	}
	p.logLinks(&changes)
	if len(p.outages) > 1 {
		nextOffer = max(nextOffer, now+outageTick)
	}
	return pending, resending, nextOffer
}

// cannotSucceed reports that the policy is FailFast and some rank has put success out of reach. It then records that
// as the cause of the action's end.
func (p *isolating) cannotSucceed() bool {
	if p.action.Policy != FailFast {
		return false
	}
	for _, rank := range p.targets {
		rec, word := &p.records[rank], p.table.Load(rank)
		state := p.stateOf(rec, word)
		// A rank that is pending although it has answered gave the protocol's SilentStatus, and only a further round
		// could change that.
		if state == StatePending && word.Answered() && p.roundsLeft == 0 {
			rec.blame, state = StateSilent, StateSilent
		}
		if state.isFault() {
			p.cause, p.offering = causeCannotSucceed, false
			return true
		}
	}
	return false
}

// blameUndelivered gives up, at the deadline, on ranks that have no link or are not known to have been sent the
// message.
func (p *isolating) blameUndelivered() {
	for _, r := range p.retryLater {
		if !p.skip(r) {
			p.records[r.rank].blame = StateRefused
		}
	}
	for _, rank := range p.targets {
		rec, word := &p.records[rank], p.table.Load(rank)
		if rec.blame != StatePending || word.Answered() {
			continue
		}
		if o := p.outages[rank]; o != nil && o.awaitsLink() {
			rec.blame = StateLost
		} else if !word.Sent() {
			rec.blame = StateUndelivered
		}
	}
}
