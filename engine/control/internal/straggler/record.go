package straggler

import (
	"math/bits"
	"slices"
	"time"
)

const (
	// A rank is named once it has been slow in slowSteps of its last window steps.
	window    = 20
	slowSteps = 16

	// A rank is slow in a step if its work exceeds the usual by all three of these. The last two keep a rank from
	// being named for a difference that costs the job next to nothing.
	slowShareOfWork = 0.10
	slowShareOfStep = 0.01
	slowExcess      = time.Millisecond

	// A named rank has recovered once its median slowdown is below this.
	recoveredSlowdown = 0.05
)

// record is how one rank has compared with the others in its last steps. Counting steps, and taking medians, means
// that no single step weighs more than another, however long it was.
type record struct {
	slowdowns [window]float32 // A ring, in which next is the oldest.
	slow      uint32          // A bit for each step of the window in which the rank was slow, the newest lowest.
	next      uint8
	named     bool
	namedAt   int64 // The step at which the rank was named.
}

// add takes the rank's work in one step, with the usual work and the usual length of that step.
func (r *record) add(work, usualWork, usualTotal time.Duration) {
	excess := work - usualWork
	slowdown := float64(excess) / float64(max(usualWork, time.Microsecond))
	r.slowdowns[r.next] = float32(slowdown)
	r.next = (r.next + 1) % window
	r.slow = r.slow << 1 & (1<<window - 1)
	if slowdown >= slowShareOfWork && float64(excess) >= slowShareOfStep*float64(usualTotal) && excess >= slowExcess {
		r.slow |= 1
	}
}

func (r *record) isSlow() bool { return bits.OnesCount32(r.slow) >= slowSteps }

func (r *record) hasRecovered() bool { return !r.isSlow() && r.slowdown() < recoveredSlowdown }

// slowdown is the median of the window.
func (r *record) slowdown() float64 {
	sorted := r.slowdowns
	slices.Sort(sorted[:])
	return float64(sorted[window/2])
}
