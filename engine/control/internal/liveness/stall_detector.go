package liveness

import (
	"cmp"
	"time"

	"rankcall/engine/control/internal/wire"
)

// Verdict is what a [StallDetector] has to report. A later verdict is a graver one.
type Verdict uint8

const (
	NoNews  Verdict = iota
	Overdue         // The job has stood still far longer than it usually does.
	Stalled         // The job has stood still for its limit.
)

// Observation is the state of the present ranks at one time.
type Observation struct {
	// Slowest is the progress of the rank that is furthest behind.
	Slowest wire.Progress
	// PhaseLimit is the longest limit among the ranks that are in a phase with its own, or zero if none is.
	PhaseLimit time.Duration
	// Lag is how old the ranks' progress may be. It is added to every limit.
	Lag time.Duration
}

// StallDetector notices that training has stalled, which means that the progress of the slowest rank does not
// change. How long any other rank has stood still proves nothing, because it may be waiting for the slowest.
//
// Phases with a limit of their own are the exception. Often one rank evaluates while the others wait for it, and
// those then look slowest. So while any rank is in such a phase, only the longest of those limits counts, and the
// timer restarts whenever any rank enters such a phase, moves in it or leaves it.
//
// Invariant: each verdict is reported at most once until the timer restarts, and Overdue never follows Stalled.
type StallDetector struct {
	limit        time.Duration // Zero if only a phase's own limit makes a stall.
	overdueAfter time.Duration // Zero if nothing is ever overdue.

	last     Observation
	since    time.Duration // When the timer last restarted.
	renewed  bool          // PhaseRenewed was called since the last observation.
	reported Verdict
	pace     pace
}

// NewStallDetector takes the general limit, and the least time after which a step is overdue. Zero turns either off.
func NewStallDetector(limit, overdueAfter time.Duration) StallDetector {
	return StallDetector{limit: limit, overdueAfter: overdueAfter}
}

// Observe returns a verdict when it first holds.
func (s *StallDetector) Observe(asOf time.Duration, now Observation) Verdict {
	moved := now.Slowest.Behind(s.last.Slowest) || s.last.Slowest.Behind(now.Slowest)
	if moved || s.renewed || now.PhaseLimit != s.last.PhaseLimit {
		if s.last.PhaseLimit == 0 {
			s.pace.add(asOf-s.since, now.Slowest.StepsSince(s.last.Slowest))
		}
		s.since, s.renewed, s.reported = asOf, false, NoNews
	}
	s.last = now

	verdict := s.verdict(asOf - s.since - now.Lag)
	if verdict <= s.reported {
		return NoNews
	}
	s.reported = verdict
	return verdict
}

func (s *StallDetector) verdict(still time.Duration) Verdict {
	if limit := cmp.Or(s.last.PhaseLimit, s.limit); limit > 0 && still >= limit {
		return Stalled
	}
	if s.overdueAfter > 0 && s.last.PhaseLimit == 0 && s.pace.isShown() && still >= max(s.overdueAfter, s.pace.tooLong()) {
		return Overdue
	}
	return NoNews
}

// StillFor is how long the job has been seen to stand still.
func (s *StallDetector) StillFor(asOf time.Duration) time.Duration { return asOf - s.since }

// PhaseRenewed notes that a rank has entered, moved in or left a phase with its own limit. The phase may be over by
// the next observation.
func (s *StallDetector) PhaseRenewed() { s.renewed = true }

// Reset takes the place of [StallDetector.Observe] while no rank is present.
func (s *StallDetector) Reset(asOf time.Duration) {
	*s = StallDetector{limit: s.limit, overdueAfter: s.overdueAfter, since: asOf}
}

// RankJoined restarts the timer when a rank joins for the first time, because the others have been waiting for it.
func (s *StallDetector) RankJoined(now time.Duration) { s.since = now }

// ProcessStarted forgets the pace when a new process takes a rank, because its first steps are slow again.
func (s *StallDetector) ProcessStarted() { s.pace = pace{} }
