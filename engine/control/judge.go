package control

import (
	"fmt"
	"time"

	"go.uber.org/zap"

	"rankcall/engine/action"
)

// judge is what the hub keeps to know when to look at its members again.
type judge struct {
	caughtUpAt time.Duration
	// nextVerdict is no later than the first deadline of any member.
	nextVerdict time.Duration
	// stalledAt is the rearmost progress of the last Stalled event, so that one stall is reported once.
	stalledAt *progress
}

func (j *judge) lookAgain(at time.Duration) { j.nextVerdict = min(j.nextVerdict, at) }

// admit makes a peer its rank's connection. A process that replaces another does not inherit its actions.
func (h *hub) admit(p *peer, who *introduction, restarted bool) {
	m, now := &h.members[p.rank], h.clock.now()
	if p.stranger != nil {
		h.strangers.Remove(p.stranger)
		p.stranger = nil
	}
	if m.peer != nil && m.peer != p {
		m.peer.close()
	}
	m.peer = nil
	if restarted && m.isPresent() {
		h.lose(p.rank, "another process took its place")
	}

	before := m.presence
	m.presence, m.peer, m.who, m.address, m.heardAt = Connected, p, who, p.link.Address(), now
	h.lookAgain(now + h.config.silenceLimit(m))
	if before == Connected || before == Reconnecting {
		h.resume(p.rank)
		return
	}
	if restarted {
		m.progress, m.fault = progress{}, mindIOFault{}
	}
	m.movedAt, m.cause = now, ""
	if h.config.ProgressLimit > 0 {
		h.lookAgain(now + h.config.ProgressLimit)
	}
	h.present++
	h.board.DeclareBack(p.rank)
	if before == Absent {
		h.events.push(Event{Kind: Joined, Rank: p.rank})
		return
	}
	h.log.Info("rank returned", zap.Int32("rank", p.rank), zap.Bool("restarted", restarted))
	h.events.push(Event{Kind: Returned, Rank: p.rank})
}

func (h *hub) linkBroke(rank int32, cause error) {
	m := &h.members[rank]
	m.presence, m.peer, m.heardAt, m.cause = Reconnecting, nil, h.clock.now(), cause.Error()
	h.lookAgain(m.heardAt + h.config.Grace)
	h.log.Info("link broke", zap.Int32("rank", rank), zap.Error(cause))
}

func (h *hub) lose(rank int32, cause string) {
	m := &h.members[rank]
	if m.peer != nil {
		m.peer.close()
	}
	m.presence, m.peer, m.cause = Gone, nil, cause
	h.present--
	h.totals.Losses++
	h.board.DeclareLost(rank)
	h.payCallback(rank, false)
	h.log.Warn("rank lost", zap.Int32("rank", rank), zap.String("cause", cause))
	h.events.push(Event{Kind: Lost, Rank: rank, Text: cause})
}

func (h *hub) raiseFault(rank int32, text string) {
	h.totals.Faults++
	h.log.Warn("rank raised a fault", zap.Int32("rank", rank), zap.String("fault", text))
	h.events.push(Event{Kind: Fault, Rank: rank, Text: text})
}

func (h *hub) moved(rank int32, to progress) {
	if m := &h.members[rank]; to != m.progress {
		m.progress, m.movedAt = to, h.clock.now()
		if h.config.ProgressLimit > 0 {
			h.lookAgain(m.movedAt + h.config.ProgressLimit)
		}
	}
}

// judgeMembers passes the verdicts that were due by asOf. A busy hub makes at most one pass a tick.
func (h *hub) judgeMembers(asOf time.Duration) {
	if asOf < h.nextVerdict {
		return
	}
	h.nextVerdict = action.Forever
	for rank := range int32(len(h.members)) {
		m := &h.members[rank]
		if !m.isPresent() {
			continue
		}
		switch limit := h.config.silenceLimit(m); {
		case asOf < m.heardAt+limit:
			h.lookAgain(m.heardAt + limit)
		case m.presence == Reconnecting:
			h.lose(rank, m.cause)
		default:
			h.lose(rank, fmt.Sprintf("no heartbeat for %v", limit))
		}
	}
	if h.config.ProgressLimit > 0 {
		h.judgeProgress(asOf)
	}
	h.nextVerdict = max(h.nextVerdict, asOf+tick)
}

// judgeProgress raises Stalled once the ranks furthest behind have not moved for the limit. The others are
// mostly waiting for them.
func (h *hub) judgeProgress(asOf time.Duration) {
	var rear *member // Of those furthest behind, the one that has been there longest.
	for i := range h.members {
		m := &h.members[i]
		if m.isPresent() && (rear == nil || m.progress.behind(rear.progress) ||
			!rear.progress.behind(m.progress) && m.movedAt < rear.movedAt) {
			rear = m
		}
	}
	if rear == nil {
		return
	}
	if due := rear.movedAt + h.config.ProgressLimit; asOf < due {
		h.stalledAt = nil
		h.lookAgain(due)
		return
	}
	if h.stalledAt != nil && *h.stalledAt == rear.progress {
		return
	}
	h.stalledAt = new(rear.progress)
	event := Event{Kind: Stalled, Rank: -1, Step: rear.progress.step, Text: rear.progress.phase}
	for rank := range int32(len(h.members)) {
		if m := &h.members[rank]; m.isPresent() && !rear.progress.behind(m.progress) {
			event.Ranks = append(event.Ranks, rank)
		}
	}
	h.totals.Stalls++
	h.log.Warn("training has stalled", zap.String("ranks", action.FoldRanks(event.Ranks)),
		zap.Int64("step", event.Step), zap.String("phase", event.Text))
	h.events.push(event)
}
