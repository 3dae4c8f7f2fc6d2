package action

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	"go.uber.org/zap"

	"rankcall/engine/action/board"
	"rankcall/engine/internal/fault"
)

const (
	// defaultLinkGrace is about the time after which MindIO's own heartbeat check gives a rank up.
	defaultLinkGrace = 9 * time.Second
	// closedLinkGrace covers a live rank's first two attempts to reconnect, in case a proxy closed the link.
	closedLinkGrace = 1500 * time.Millisecond
	// linkSetupTime passes before a new link is used. MindIO's server announces a link before it has answered
	// the handshake, and a message that overtook that answer would end the rank's attempts to connect.
	linkSetupTime = 500 * time.Millisecond
)

// ParseLinkGrace reads seconds, such as "2.5", or a duration with a unit, such as "500ms", with white space or
// quotes around it. The result is in whole milliseconds. Empty text gives zero, which stands for the default, so
// a grace of zero gives 1 ms.
func ParseLinkGrace(text string) (time.Duration, error) {
	duration := strings.ToLower(strings.Trim(text, typedAround))
	if duration == "" {
		return 0, nil
	}
	if number, unit, spaced := strings.Cut(duration, " "); spaced && (unit == "s" || unit == "ms") {
		duration = number + unit
	} else if _, err := strconv.ParseFloat(duration, 64); err == nil {
		duration += "s"
	}
	grace, err := time.ParseDuration(duration)
	if err != nil || grace < 0 || grace > MaxLimit {
		return 0, fault.Argument("link grace %.64q is not a time of at most 30 days, such as 2, 0.5 or 500ms", text)
	}
	return max(grace.Round(time.Millisecond), time.Millisecond), nil
}

// outage follows a rank whose link has ended or been replaced before it answered, until the round ends. Its
// message is offered again and again, so a transport need not report the rank's return. The rank is lost once
// an offer has failed at or after giveUpAt.
type outage struct {
	state     outageState
	down      bool // The last link event was the end of a link.
	nextOffer time.Duration
	giveUpAt  time.Duration
	// delivered is true if a copy of the message has left in this round, so that the rank may be running it.
	delivered bool
}

type outageState uint8

const (
	offerPlanned outageState = iota // The message is to be offered at nextOffer.
	offerTaken                      // It has been offered, and neither a refusal nor a failed callback has followed.
	offerFailed                     // One of those has followed, and the next survey decides what comes of it.
)

// awaitsLink reports that nothing shows the rank to have come back.
func (o *outage) awaitsLink() bool { return o.down && o.state != offerTaken }

// linkNews is what one survey has to log.
type linkNews struct{ down, up, lost []int32 }

// graceFor is how long the running action awaits a rank after a link event.
func (p *isolating) graceFor(link board.Link) time.Duration {
	if p.action.LinkGrace == 0 && p.protocol.Ops[p.action.Op].final {
		return p.action.Limit
	}
	grace := cmp.Or(p.action.LinkGrace, defaultLinkGrace)
	switch link {
	case board.LinkClosed:
		return min(grace, closedLinkGrace)
	case board.LinkUp:
		return max(grace, linkSetupTime)
	default:
		return grace
	}
}

// startOutage starts a rank's outage, or starts its grace again.
func (p *isolating) startOutage(now time.Duration, rank int32, link board.Link) *outage {
	o := p.outages[rank]
	if o == nil {
		o = new(outage)
		p.outages[rank] = o
	}
	o.state, o.down, o.giveUpAt = offerPlanned, link != board.LinkUp, now+p.graceFor(link)
	o.nextOffer = now + linkSetupTime
	if o.down {
		o.nextOffer = min(now+refusalPause, o.giveUpAt)
	}
	return o
}

// takeLinkChange acts on the link event of a rank that has not answered.
func (p *isolating) takeLinkChange(now time.Duration, rank int32, news *linkNews) {
	link := p.board.TakeLinkChange(rank)
	p.startOutage(now, rank, link)
	if link != board.LinkUp {
		news.down = append(news.down, rank)
		return
	}
	news.up = append(news.up, rank)
	// A rank that was given up gets another chance for as long as the action waits for others. One that is listed
	// twice does not, because its answer to one message would hide that the other never left.
	if rec := &p.records[rank]; !rec.repeated {
		rec.blame = StatePending
	}
}

// noteRefusal notes that the send function has refused a rank that was offered alone. If the rank's link broke
// before the action began, its outage starts here. One that was closed gets no more than any refused rank does.
func (p *isolating) noteRefusal(now time.Duration, rank int32) {
	o := p.outages[rank]
	if o == nil && !p.action.NoReply && p.board.Load(rank).Link() == board.LinkBroken {
		o = p.startOutage(now, rank, board.LinkBroken)
	}
	if o != nil && o.state == offerTaken {
		o.state = offerFailed
	}
}

// followOutage gives up on a pending rank, or returns when it is to be offered the message again. If that time
// has come, the caller must make the offer.
func (p *isolating) followOutage(now time.Duration, rank int32, word board.Word, o *outage, news *linkNews) time.Duration {
	o.delivered = o.delivered || word.Sent()
	if o.state == offerFailed || o.state == offerTaken && word.SendFailed() {
		o.state, o.nextOffer = offerPlanned, min(now+refusalPause, o.giveUpAt)
		if now >= o.giveUpAt {
			p.records[rank].blame = StateLost
			news.lost = append(news.lost, rank)
			return Forever
		}
	}
	if o.state == offerTaken {
		return Forever
	}
	due := o.nextOffer
	if o.delivered && p.protocol.Ops[p.action.Op].background {
		// A second run can do harm, so it is risked only when the rank would otherwise be given up.
		lastChance := p.deadline - refusalPause
		if o.down {
			lastChance = min(lastChance, o.giveUpAt)
		}
		due = max(due, lastChance)
	}
	if due <= now {
		o.state = offerTaken
		p.board.ClearCallback(rank)
	}
	return due
}

func (p *isolating) logLinks(news *linkNews) {
	log := func(message string, ranks []int32) {
		if len(ranks) > 0 {
			p.log.Warn(message, zap.String("name", p.name()), zap.Uint16("sn", p.action.SN), zap.String("ranks", FoldRanks(ranks)))
		}
	}
	log("link down", news.down)
	log("link up", news.up)
	log("ranks lost with their links", news.lost)
}
