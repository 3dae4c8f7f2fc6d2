package straggler

import (
	"math"
	"math/bits"
	"slices"
	"time"
)

const (
	// A rank is named once it has been slow in slowSteps of its last window steps, and its mean lag in the window is
	// clear of the standard deviation. That is a t-test. It keeps a machine on which work varies by far more than 10%
	// from naming a rank by chance.
	window    = 20
	slowSteps = 15
	// So that one long pause does not decide that test, a lag counts only up to a distance from the median: this many
	// median deviations, or minReach if that is more.
	reachInDeviations = 5
	minReach          = 0.3

	// A rank is slow in a step if its work exceeds the usual by all three of these. The last two keep a rank from
	// being named for a difference that costs the job next to nothing.
	slowShareOfWork = 0.10
	slowShareOfStep = 0.01
	slowExcess      = time.Millisecond
	// On a machine that is short of CPUs, one core can be a third slower than another for seconds. So the first of those
	// three grows by this share of the usual wait for a CPU. It is the least that named nobody in five such jobs.
	slowShareOfQueued = 0.175

	// A named rank has recovered once its median slowdown is below this.
	recoveredSlowdown = 0.05
)

// clearnessFor is how many standard deviations a mean lag must reach: 1.4 for two ranks, and 2.6 for 16,384. It grows
// so that the chance of naming some rank for pure noise stays about the same, a few in a million steps at the worst.
func clearnessFor(worldSize int) float64 { return 1.4 * math.Pow(float64(worldSize)/2, 1.0/15) }

// record is how one rank has compared with the others in its last steps.
type record struct {
	// lags is a ring, in which next is the oldest. A lag is the logarithm of the rank's work over the usual work, so
	// that half as long weighs as much as twice as long.
	lags    [window]float32
	slow    uint32 // A bit for each step of the window in which the rank was slow, the newest lowest.
	next    uint8
	named   bool
	namedAt int64 // The step at which the rank was named.
}

// add takes the rank's work in one step, with the usual work, wait for a CPU and length of that step.
func (r *record) add(work, usualWork, usualQueued, usualTotal time.Duration) {
	ratio := float64(max(work, time.Microsecond)) / float64(max(usualWork, time.Microsecond))
	r.lags[r.next] = float32(math.Log(ratio))
	r.next = (r.next + 1) % window
	r.slow = r.slow << 1 & (1<<window - 1)
	noise := slowShareOfWork*float64(usualWork) + slowShareOfQueued*float64(usualQueued)
	if float64(work-usualWork) >= max(noise, slowShareOfStep*float64(usualTotal), float64(slowExcess)) {
		r.slow |= 1
	}
}

func (r *record) isSlow(clearness float64) bool {
	if bits.OnesCount32(r.slow) < slowSteps {
		return false
	}
	middle, deviations := median(r.lags), r.lags
	for i, lag := range r.lags {
		deviations[i] = float32(math.Abs(float64(lag) - middle))
	}
	reach := max(reachInDeviations*median(deviations), minReach)
	var mean, meanSquare float64
	for _, lag := range r.lags {
		clipped := min(max(float64(lag), middle-reach), middle+reach)
		mean += clipped / window
		meanSquare += clipped * clipped / window
	}
	return mean >= clearness*math.Sqrt(max(meanSquare-mean*mean, 0))
}

func (r *record) hasRecovered() bool { return r.slowdown() < recoveredSlowdown }

func (r *record) slowdown() float64 { return math.Expm1(median(r.lags)) }

func median(values [window]float32) float64 {
	slices.Sort(values[:])
	return float64(values[window/2])
}
