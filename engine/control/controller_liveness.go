package control

// This file is where a rank is declared lost and a stall is reported. Package liveness decides when.

import (
	"errors"
	"fmt"
	"os"
	"time"

	"go.uber.org/zap"

	"rankcall/engine/action"
	"rankcall/engine/control/internal/liveness"
	"rankcall/engine/control/internal/wire"
)

// checkLiveness declares lost the ranks whose grace or heartbeat timeout had passed by asOf, and looks for a stall.
func (c *controllerCore) checkLiveness(asOf time.Duration) {
	if !c.detector.CheckDue(asOf) {
		return
	}
	for _, rank := range c.detector.Expired(asOf) {
		if c.detector.State(rank) == liveness.Reconnecting {
			c.declareLost(rank, c.members[rank].cause)
		} else {
			c.declareLost(rank, fmt.Sprintf("no heartbeat for %v", c.detector.Timeout(rank)))
		}
	}
	if c.watchesProgress {
		c.checkForStall(asOf)
	}
}

// declareLost is the only place that gives up a present rank and raises EventLost. It is called when the rank's time
// has run out (checkLiveness), and when a new process takes the rank (admit). Reports also show a rank as lost if it
// has never joined, or if the controller has stepped down and released it; neither raises the event.
func (c *controllerCore) declareLost(rank int32, cause string) {
	c.release(rank, cause)
	c.totals.Losses++
	c.history.Trouble(c.wallTime(), "lost", fmt.Sprintf("rank %d was lost (%s)", rank, cause))
	c.events.push(Event{Kind: EventLost, Rank: rank, Text: cause})
	if c.members[rank].causeLogged {
		cause = "it did not come back after its link was dropped"
	}
	c.log.Warn("rank lost", zap.Int32("rank", rank), zap.String("cause", cause))
}

// release closes the link of a present rank and stops actions from waiting for it. It raises no event.
func (c *controllerCore) release(rank int32, cause string) {
	m := &c.members[rank]
	c.replacePeer(m, nil)
	m.cause = cause
	c.detector.MarkLost(rank)
	c.history.stopTiming(rank)
	c.slowRanks.Forget(rank)
	c.table.DeclareLost(rank)
	c.reportSend(rank, false)
}

// linkBroke starts the grace of a connected rank.
func (c *controllerCore) linkBroke(rank int32, cause error) {
	m := &c.members[rank]
	c.replacePeer(m, nil)
	m.cause = cause.Error()
	c.detector.LinkBroke(rank, c.clock.Now())

	_, networkFailed := errors.AsType[*os.SyscallError](cause)
	if !networkFailed && cause != errHungUp { // The controller dropped the link, as it does after bad input.
		m.causeLogged = true
		c.log.Warn("dropped a rank's link", zap.Int32("rank", rank), zap.Error(cause))
		return
	}
	if m.leaving {
		m.cause = "the processor shut down"
	}
	c.log.Info("link broke", zap.Int32("rank", rank), zap.Error(cause))
}

func (c *controllerCore) noteProgress(rank int32, progress wire.Progress) {
	m := &c.members[rank]
	if progress == m.progress {
		return
	}
	if progress.Renewals != m.progress.Renewals {
		c.stalls.PhaseRenewed()
	}
	if progress.Step != m.progress.Step {
		c.timeSteps(rank, m.progress, progress)
	}
	m.progress, m.movedAt = progress, c.clock.Now()
	if progress.Limit > 0 && !c.watchesProgress {
		c.watchesProgress = true
		c.detector.CheckBy(m.movedAt)
	}
}

// checkForStall shows the ranks' progress to the stall detector, and asks to be called again after one heartbeat.
func (c *controllerCore) checkForStall(asOf time.Duration) {
	slowest, longestPhase := c.surveyProgress()
	if slowest == nil {
		c.stalls.Reset(asOf)
		return
	}
	c.detector.CheckBy(asOf + c.config.heartbeatInterval())

	// A rank may have moved since its last heartbeat, so it gets one interval on top of the limit.
	seen := liveness.Observation{Slowest: slowest.progress, PhaseLimit: longestPhase.Limit, Lag: mindIOHeartbeatInterval}
	if slowest.isWorker() {
		seen.Lag = c.config.heartbeatInterval()
	}
	isSlowest := func(p wire.Progress) bool { return !holdsUp(seen.Slowest, p) }
	switch verdict := c.stalls.Observe(asOf, seen); {
	case verdict == liveness.Overdue:
		text := fmt.Sprintf("no progress for %v", c.stalls.StillFor(asOf).Round(100*time.Millisecond))
		c.raiseOverdue(c.ranksWhose(isSlowest), seen.Slowest.Step, text)
	case verdict == liveness.Stalled && seen.PhaseLimit > 0:
		text := fmt.Sprintf("the phase %q has passed its limit of %v", longestPhase.Phase, longestPhase.Limit)
		c.raiseStall(c.ranksWhose(func(p wire.Progress) bool { return p.Limit > 0 }), longestPhase.Step, text)
	case verdict == liveness.Stalled:
		c.raiseStall(c.ranksWhose(isSlowest), seen.Slowest.Step, seen.Slowest.Phase)
	}
}

// holdsUp reports whether a rank at p is more to blame for a stall than a rank at other: it is behind, or it is level
// and only the other waits. The stall detector knows nothing of waits, so a loop that only repeats them still stalls.
func holdsUp(p, other wire.Progress) bool {
	return p.Behind(other) || !other.Behind(p) && other.IsWaiting() && !p.IsWaiting()
}

// surveyProgress returns the present member that is furthest behind, or nil if no rank is present. It also returns
// the progress whose phase has the longest limit of its own, or zero if no phase has one.
func (c *controllerCore) surveyProgress() (slowest *member, longestPhase wire.Progress) {
	for rank := range int32(len(c.members)) {
		if !c.detector.IsPresent(rank) {
			continue
		}
		m := &c.members[rank]
		if slowest == nil || holdsUp(m.progress, slowest.progress) {
			slowest = m
		}
		if m.progress.Limit > longestPhase.Limit {
			longestPhase = m.progress
		}
	}
	return slowest, longestPhase
}

// ranksWhose lists the present ranks whose progress passes a test.
func (c *controllerCore) ranksWhose(test func(wire.Progress) bool) (ranks []int32) {
	for rank := range int32(len(c.members)) {
		if c.detector.IsPresent(rank) && test(c.members[rank].progress) {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

func (c *controllerCore) raiseStall(ranks []int32, step int64, phase string) {
	c.totals.Stalls++
	c.history.Trouble(c.wallTime(), "stalled", fmt.Sprintf("training stalled at step %d, on ranks %s", step, action.FoldRanks(ranks)))
	c.log.Warn("training has stalled", zap.String("ranks", action.FoldRanks(ranks)),
		zap.Int64("step", step), zap.String("phase", phase))
	c.events.push(Event{Kind: EventStalled, Rank: -1, Ranks: ranks, Step: step, Text: phase})
}

func (c *controllerCore) raiseOverdue(ranks []int32, step int64, text string) {
	c.log.Warn("a step is overdue", zap.String("ranks", action.FoldRanks(ranks)),
		zap.Int64("step", step), zap.String("cause", text))
	c.events.push(Event{Kind: EventOverdue, Rank: -1, Ranks: ranks, Step: step, Text: text})
}
