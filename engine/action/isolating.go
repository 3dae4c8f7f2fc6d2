package action

import (
	"slices"
	"time"

	"rankcall/engine/action/statustable"
)

// isolating is the [Isolate] and [FailFast] policies. A round offers every group at once and has one deadline,
// the limit after those offers. Ranks in trouble are retried, or given up on, one by one meanwhile.
type isolating struct {
	*Machine
	deadline time.Duration // Forever until the round's first offers are made.
	// suspects were left untaken in a refused list. A send function may stop at the first rank that it cannot
	// take, so each is offered again at once, alone. If refused alone it moves to paused, which is in order of
	// due time because all pauses are equally long.
	suspects, paused []refusal
	// While offers follow one another the words are read only after a ring, and then not again until a 64th of
	// the targets have been offered. Otherwise each offer could cost a pass.
	offering bool
	rings    uint32
	unread   int // Entries to offer before the next pass.
	// anyRefused is true once an offer of this action has been refused. The words alone then cannot show success.
	anyRefused bool
	outages    map[int32]*outage // By rank, for this round.
}

// refusal is one entry of a group that the send function has not taken.
type refusal struct {
	due   time.Duration
	group int32
	rank  int32
	count int32 // Refusals of this entry alone.
}

func (p *isolating) begin([]int32) {
	p.deadline, p.offering = Forever, false
	p.suspects, p.paused = p.suspects[:0], p.paused[:0]
	p.anyRefused = p.anyRefused && !p.firstWave
	clear(p.outages)
}

func (p *isolating) refused(now time.Duration) {
	p.anyRefused = true
	for rank := range p.untaken {
		r := refusal{group: int32(p.offer.Group), rank: rank}
		if len(p.offer.Ranks) > 1 {
			p.suspects = append(p.suspects, r)
			continue
		}
		p.noteRefusal(now, rank)
		r.count, r.due = int32(p.offer.Refusals)+1, now+refusalPause
		if r.count < maxRefusals {
			p.paused = append(p.paused, r)
		} else if !p.moot(r) {
			p.records[rank].blame = StateRefused
			p.offering = false
		}
	}
}

func (p *isolating) next(now time.Duration) *Command {
	if p.news() && p.doomed() {
		return nil
	}
	for {
		if p.nextOffer(p.table, p.action.SN) || p.offerRefused(&p.suspects, now) {
			return p.send()
		}
		if p.deadline == Forever {
			p.deadline = now + p.action.Limit
			if p.mayBeFlawless() {
				if command := p.nap(now, p.targets); command != nil {
					return command
				}
			}
		}
		if p.mayBeFlawless() && p.table.CopyIfAllOK(p.words, p.targets) {
			p.flawless = true
			return nil
		}
		if now >= p.deadline {
			p.blameUndelivered()
			return nil
		}
		if p.offerRefused(&p.paused, now) {
			return p.send()
		}
		wanting, resending, nextOffer := p.survey(now)
		if p.doomed() {
			return nil
		}
		if resending {
			continue
		}
		p.paused = slices.DeleteFunc(p.paused, p.moot)
		switch {
		case len(p.paused) > 0:
			return p.wait(max(wanting, 1), min(p.paused[0].due, nextOffer, p.deadline))
		case wanting > 0:
			return p.wait(wanting, min(nextOffer, p.deadline))
		default:
			return nil
		}
	}
}

// mayBeFlawless reports that nothing has gone wrong so far, so that the round may end in one pass over the words.
// FailFast takes no such shortcut, since it must see every failed reply at once.
func (p *isolating) mayBeFlawless() bool {
	return p.action.Policy == Isolate && p.firstWave && !p.anyRefused && len(p.outages) == 0
}

// offerRefused takes the next entry that is due from a queue, and makes it the offer.
func (p *isolating) offerRefused(queue *[]refusal, now time.Duration) bool {
	for len(*queue) > 0 && (*queue)[0].due <= now {
		r := (*queue)[0]
		*queue = (*queue)[1:]
		if !p.moot(r) {
			p.offerAlone(int(r.group), r.rank, p.action.SN, int(r.count))
			return true
		}
	}
	return false
}

// moot reports that a refused entry needs no offer: its rank is lost, an event shows that it was taken, or the
// rank's outage has taken over its retries.
func (p *isolating) moot(r refusal) bool {
	if p.leaveOutIfLost(p.table, r.rank) {
		return true
	}
	inOutage := r.count > 0 && p.outages[r.rank] != nil
	return !p.records[r.rank].repeated && (inOutage || !p.table.Load(r.rank).Unheard())
}

// alarms is what, besides a loss, may end the action early.
func (p *isolating) alarms() statustable.Watch {
	if p.action.Policy == FailFast && !p.action.NoReply {
		return statustable.FailedReplies
	}
	return 0
}

// news reports whether anything may have doomed the action since the last offer.
func (p *isolating) news() bool {
	if !p.offering {
		p.table.Watch(p.alarms())
	} else if p.unread -= len(p.offer.Contexts); p.unread > 0 || p.rings == p.table.Wakeups() {
		return false
	}
	p.offering, p.rings, p.unread = true, p.table.Wakeups(), len(p.targets)/64
	return true
}

// survey counts the ranks that are still awaited, and starts a wave for those that are to be offered again now.
// It also returns the time at which the next such offer is due.
func (p *isolating) survey(now time.Duration) (wanting int, resending bool, nextOffer time.Duration) {
	awaited := statustable.SettledReplies
	if p.action.NoReply {
		awaited = statustable.FirstEvents
	}
	p.offering, nextOffer = false, Forever
	p.table.Watch(awaited | statustable.FailedCallbacks | p.alarms())
	var news linkNews
	for _, rank := range p.targets {
		rec, word := &p.records[rank], p.table.Load(rank)
		if word.Answered() {
			continue
		}
		if word.LinkChanged() && !p.action.NoReply {
			p.takeLinkChange(now, rank, &news)
		}
		if p.stateOf(rec, word) != StatePending {
			continue
		}
		due := Forever
		if o := p.outages[rank]; o != nil {
			due = p.followOutage(now, rank, word, o, &news)
		} else if word.SendFailed() {
			if rec.failures++; rec.failures == maxAttempts {
				rec.blame = StateUndelivered
				continue
			}
			p.table.ClearFailedCallback(rank)
			due = now
		}
		if rec.blame != StatePending {
			continue
		}
		wanting++
		if due > now {
			nextOffer = min(nextOffer, due)
			continue
		}
		if !resending {
			resending = true
			p.startWave()
		}
		p.enlist(rank)
	}
	p.logLinks(&news)
	if len(p.outages) > 1 {
		nextOffer = max(nextOffer, now+outageTick)
	}
	return wanting, resending, nextOffer
}

// doomed ends a fail-fast action if some rank has put success out of reach.
func (p *isolating) doomed() bool {
	if p.action.Policy != FailFast {
		return false
	}
	for _, rank := range p.targets {
		rec, word := &p.records[rank], p.table.Load(rank)
		state := p.stateOf(rec, word)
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
	for _, r := range p.paused {
		if !p.moot(r) {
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
