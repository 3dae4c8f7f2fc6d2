package straggler

import (
	"math/bits"
	"slices"
	"time"

	"rankcall/engine/control/internal/wire"
)

// Activity is what a training loop does between two reports of its progress.
type Activity uint8

const (
	Aside   Activity = iota // The time is no part of a step, as in an evaluation or before the first report.
	Working                 // The time is the step's work.
	Waiting                 // The loop waits for other ranks.
)

// Stopwatch times the steps of one loop. It keeps only the steps in which a wait was marked, because in any other step
// an unmarked wait may have been counted as work. The zero value is ready to use.
//
// Invariant: it holds at most [wire.MaxTimings] timings.
type Stopwatch struct {
	activity Activity
	since    time.Duration // When the activity began.
	queued   time.Duration // How much of the time since then the loop has spent waiting for a CPU.

	current   wire.Timing
	hasWaited bool // The current step has had a wait.

	finished []wire.Timing
	// thinning is how often finished has been halved since it was last taken.
	thinning int
}

// Discount says that the loop has spent d of the present activity waiting for a CPU. That is not work.
func (s *Stopwatch) Discount(d time.Duration) { s.queued += d }

// Switch ends the present activity and begins the next, which belongs to step.
func (s *Stopwatch) Switch(now time.Duration, step int64, next Activity) {
	elapsed := now - s.since
	if s.activity != Aside {
		s.current.Total += elapsed
	}
	if s.activity == Working {
		queued := min(s.queued, elapsed)
		s.current.Work, s.current.Queued = s.current.Work+elapsed-queued, s.current.Queued+queued
	}
	if step != s.current.Step {
		if s.hasWaited && s.current.Total <= wire.MaxTimedStep {
			s.keep(s.current)
		}
		s.current, s.hasWaited = wire.Timing{Step: step}, false
	}
	s.activity, s.since, s.queued = next, now, 0
	s.hasWaited = s.hasWaited || next == Waiting
}

// keep stores a timing. If steps come faster than beats can carry them, it keeps only a sample. Whether a step is in
// the sample depends on a hash of its number, so all ranks keep much the same steps, whenever they beat.
func (s *Stopwatch) keep(timing wire.Timing) {
	isLeftOut := func(t wire.Timing) bool { return bits.LeadingZeros64(scramble(t.Step)) < s.thinning }
	if !isLeftOut(timing) {
		s.finished = append(s.finished, timing)
	}
	for len(s.finished) > wire.MaxTimings {
		s.thinning++
		s.finished = slices.DeleteFunc(s.finished, isLeftOut)
	}
}

// scramble is Fibonacci hashing. It keeps the choice of steps from following a period of the loop.
func scramble(step int64) uint64 { return uint64(step) * 0x9e3779b97f4a7c15 }

// HasTimings reports whether [Stopwatch.Take] would return any.
func (s *Stopwatch) HasTimings() bool { return len(s.finished) > 0 }

// Take returns the steps that have ended since the last call. The result is valid until the next Switch.
func (s *Stopwatch) Take() []wire.Timing {
	taken := s.finished
	s.finished, s.thinning = s.finished[:0], 0
	return taken
}
