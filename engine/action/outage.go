package action

import (
	"cmp"
	"time"

	"go.uber.org/zap"

	"rankcall/engine/action/statustable"
)

const (
	// reconnectGrace is ample for a rank that is free to reconnect. MindIO's own heartbeat check takes as long.
	reconnectGrace = 9 * time.Second
	// exitGrace covers a live rank's first two attempts to reconnect, in case the evidence of its exit is wrong.
	exitGrace = 1500 * time.Millisecond
	// linkSetupTime is how long a new link is left unused. MindIO's server announces a link before it has answered the
	// handshake, and a message that overtook that answer would end the rank's attempts to connect.
	linkSetupTime = 500 * time.Millisecond
	// outageTick is the least time between wake-ups for the timers of several outages, since each wake-up costs a pass
	// over all ranks. Outages that fall due in the same tick are offered together from then on.
	outageTick = 200 * time.Millisecond
)

// outage tracks a rank whose link has ended or been replaced before it answered, until the round ends. The rank's
// message is offered again and again, so a transport need not report the rank's return. The rank is lost once an offer
// has failed at or after the end of its grace.
type outage struct {
	link      statustable.Link // As the last link event left it.
	since     time.Duration    // The time of that event.
	state     outageState
	nextOffer time.Duration
	// delivered is true if a copy of the message has left in this round, so that the rank may be running it.
	delivered bool
}

type outageState uint8

const (
	offerPlanned  outageState = iota // The message is to be offered at nextOffer, or when the grace ends.
	offerMade                        // It has been offered, and not refused.
	offerNotTaken                    // It has been refused, and followOutage has yet to act on that.
)

// awaitsLink reports that there is no sign yet of the rank's return.
func (o *outage) awaitsLink() bool { return o.link != statustable.LinkUp && o.state != offerMade }

// linkChanges collects the ranks that one call of scanTargets has to log.
type linkChanges struct{ down, up, lost []int32 }

// graceOf is how long after its last link event a rank is awaited.
func (p *isolating) graceOf(o *outage) time.Duration {
	op, grace := &p.protocol.Ops[p.action.Op], reconnectGrace
	switch {
	case op.final:
		grace = p.action.Limit
	case o.link == statustable.LinkDownExitCertain && !op.background:
		grace = exitGrace
	case o.delivered && (o.link == statustable.LinkDownExitUnknown || o.link == statustable.LinkUp):
		grace = cmp.Or(op.longestRun, p.action.Limit)
	}
	grace = min(grace, cmp.Or(p.action.LinkGrace, Forever))
	if o.link == statustable.LinkUp {
		return max(grace, linkSetupTime)
	}
	return grace
}

// startOutage starts a rank's outage, or starts its grace again.
func (p *isolating) startOutage(now time.Duration, rank int32, link statustable.Link) {
	earlier := p.outages[rank]
	o := &outage{link: link, since: now, nextOffer: now + refusalPause, delivered: earlier != nil && earlier.delivered}
	if link == statustable.LinkUp {
		o.nextOffer = now + linkSetupTime
	}
	p.outages[rank] = o
}

// takeLinkChange acts on the link event of a rank that has not answered.
func (p *isolating) takeLinkChange(now time.Duration, rank int32, changes *linkChanges) {
	link := p.table.TakeLinkChange(rank)
	p.startOutage(now, rank, link)
	if link != statustable.LinkUp {
		changes.down = append(changes.down, rank)
		return
	}
	changes.up = append(changes.up, rank)
	// A rank that was given up gets another chance for as long as the action waits for others. A rank that is listed
	// twice does not, because its answer to one message would hide that the other never left.
	if rec := &p.records[rank]; !rec.repeated {
		rec.blame = StatePending
	}
}

// updateOutageOnRefusal is called when the send function has refused a rank that was offered alone. If the rank's link
// ended before the action began and the rank is likely to return, its outage starts here.
func (p *isolating) updateOutageOnRefusal(now time.Duration, rank int32) {
	if o := p.outages[rank]; o != nil {
		if o.state == offerMade {
			o.state = offerNotTaken
		}
		return
	}
	link := p.table.Load(rank).Link()
	mayReturn := link == statustable.LinkDownExitUnknown || link != statustable.LinkUp && p.protocol.Ops[p.action.Op].background
	if mayReturn && !p.action.NoReply {
		p.startOutage(now, rank, link)
	}
}

// followOutage gives up on a pending rank, or returns when it is to be offered the message again. If that time
// has come, the caller must make the offer.
func (p *isolating) followOutage(now time.Duration, rank int32, word statustable.Word, o *outage, changes *linkChanges) time.Duration {
	o.delivered = o.delivered || word.Sent()
	graceEnds := o.since + p.graceOf(o)
	if o.state == offerNotTaken || o.state == offerMade && word.SendFailed() {
		o.state, o.nextOffer = offerPlanned, now+refusalPause
		if now >= graceEnds {
			p.records[rank].blame = StateLost
			changes.lost = append(changes.lost, rank)
			return Forever
		}
	}
	if o.state == offerMade {
		return Forever
	}
	due := min(o.nextOffer, graceEnds)
	if o.delivered && p.protocol.Ops[p.action.Op].background {
		// A second run can do harm, so it is risked only when the rank would otherwise be given up.
		lastChance := p.deadline - refusalPause
		if o.link != statustable.LinkUp {
			lastChance = min(lastChance, graceEnds)
		}
		due = max(due, lastChance)
	}
	if due <= now {
		o.state = offerMade
		p.table.ClearCallback(rank)
	}
	return due
}

func (p *isolating) logLinks(changes *linkChanges) {
	log := func(message string, ranks []int32) {
		if len(ranks) > 0 {
			p.log.Warn(message, zap.String("name", p.name()), zap.Uint16("sn", p.action.SN), zap.String("ranks", FoldRanks(ranks)))
		}
	}
	log("link down", changes.down)
	log("link up", changes.up)
	log("ranks lost with their links", changes.lost)
}
