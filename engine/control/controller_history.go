package control

// This file passes the ranks' progress to package history, and returns what that has recorded.

import (
	"time"

	"rankcall/engine/control/internal/wire"
	"rankcall/engine/internal/history"
)

type (
	// StepTime is the mean time of some consecutive steps.
	StepTime = history.StepTime
	// Incident is an interruption of training, with its cause and its cost.
	Incident = history.Incident
	// TimeUse says how much of the job's time has gone into steps that count.
	TimeUse = history.TimeUse
)

// jobHistory times the job by one rank, because in synchronous training all ranks' steps take equally long.
type jobHistory struct {
	history.Recorder
	// timedRank is the first rank that reported a step. Another takes over when it is lost. It is -1 until then.
	timedRank int32
	// steppedAt is when the controller last heard of a step of that rank, if it has.
	steppedAt  time.Duration
	hasStepped bool
}

// wallTime is the time of day. It includes the controller's own pauses, because the job's time goes on during those.
func (c *controllerCore) wallTime() time.Time { return c.startedAt.Add(c.clock.Real()).UTC() }

// timeSteps records a change of step, if it is that of the timed rank.
func (c *controllerCore) timeSteps(rank int32, before, after wire.Progress) {
	h, now := &c.history, c.clock.Real()
	if h.timedRank < 0 {
		h.timedRank, h.hasStepped = rank, false
	}
	if rank != h.timedRank {
		return
	}
	steps := history.Steps{From: before.Step, To: after.Step, Count: int64(after.StepsSince(before))}
	if after.SteppedAt > 0 {
		steps.Took = after.SteppedAt - before.SteppedAt
	} else { // A MindIO processor's heartbeat has only the step.
		steps.Count, steps.Took = after.Step-before.Step, now-h.steppedAt
	}
	// The first change may be the jump to the step that the job resumes at.
	if h.hasStepped && steps.Count > 0 && steps.Took > 0 {
		h.Add(c.wallTime(), steps)
	}
	h.steppedAt, h.hasStepped = now, true
}

// stopTiming is called when a rank is no longer present. If it was the timed rank, the next to report a step takes
// over.
func (h *jobHistory) stopTiming(rank int32) {
	if rank == h.timedRank {
		h.timedRank = -1
		h.Interrupt()
	}
}

// Past copies what the controller of a later attempt needs for [Controller.Continue].
//
// Unstable: exported for this module's own use, and may change in any release.
func (c *Controller) Past() history.Past {
	c.server.Lock()
	defer c.server.Unlock()
	return c.core.history.Past()
}

// Continue makes the step times and the use of time go on from those of an earlier attempt.
//
// Unstable: exported for this module's own use, and may change in any release.
func (c *Controller) Continue(past history.Past) {
	c.server.Lock()
	defer c.server.Unlock()
	c.core.history.Continue(past)
}
