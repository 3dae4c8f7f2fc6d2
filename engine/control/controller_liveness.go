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
	if c.config.ProgressLimit > 0 {
		c.checkForStall(asOf)
	}
}

// declareLost is the only place that gives up a present rank and raises EventLost. It is called when the rank's time
// has run out (checkLiveness), and when a new process takes the rank (admit). Reports also show a rank as lost if it
// has never joined, or if the controller has stepped down and released it; neither raises the event.
func (c *controllerCore) declareLost(rank int32, cause string) {
	c.release(rank, cause)
	c.totals.Losses++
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
	if m := &c.members[rank]; progress != m.progress {
		m.progress, m.movedAt = progress, c.clock.Now()
	}
}

// checkForStall shows the slowest rank to the stall detector, and asks to be called again after one heartbeat.
func (c *controllerCore) checkForStall(asOf time.Duration) {
	slowest := c.slowestMember()
	if slowest == nil {
		c.stalls.Reset(asOf)
		return
	}
	c.detector.CheckBy(asOf + c.config.heartbeatInterval())

	// A rank may have moved since its last heartbeat, so it gets one interval on top of the limit.
	lag := mindIOHeartbeatInterval
	if slowest.isWorker() {
		lag = c.config.heartbeatInterval()
	}
	if c.stalls.Observe(asOf, slowest.progress, c.config.ProgressLimit+lag) {
		c.raiseStall(slowest.progress)
	}
}

// slowestMember returns the present member that is furthest behind, or nil if no rank is present.
func (c *controllerCore) slowestMember() (slowest *member) {
	for rank := range int32(len(c.members)) {
		m := &c.members[rank]
		if c.detector.IsPresent(rank) && (slowest == nil || m.progress.Behind(slowest.progress)) {
			slowest = m
		}
	}
	return slowest
}

// raiseStall names the present ranks that are no further than at.
func (c *controllerCore) raiseStall(at wire.Progress) {
	event := Event{Kind: EventStalled, Rank: -1, Step: at.Step, Text: at.Phase}
	for rank := range int32(len(c.members)) {
		if c.detector.IsPresent(rank) && !at.Behind(c.members[rank].progress) {
			event.Ranks = append(event.Ranks, rank)
		}
	}
	c.totals.Stalls++
	c.log.Warn("training has stalled", zap.String("ranks", action.FoldRanks(event.Ranks)),
		zap.Int64("step", event.Step), zap.String("phase", event.Text))
	c.events.push(event)
}
