package straggler

import (
	"math"
	"math/bits"
	"slices"
	"time"
)

const (
	// A rank is named once it has been slow in slowSteps of its last window steps, and its mean lag in the window is at
	// least thresholdFor times the lags' standard deviation. The second condition is a t-test. It keeps a rank from
	// being named by chance on a machine where work varies by far more than 10%.
	window    = 20
	slowSteps = 15
	// Each lag is clipped to a distance from the median, so that one long pause does not decide the t-test. The
	// distance is clipInDeviations times the median absolute deviation, or minClip if that is more.
	clipInDeviations = 5
	minClip          = 0.3

	// A rank is slow in a step if its work exceeds the usual by all three of these. The last two keep a rank from
	// being named for a difference that costs the job next to nothing.
	slowShareOfWork = 0.10
	slowShareOfStep = 0.01
	slowExcess      = time.Millisecond
	// On a machine that is short of CPUs, one core can be a third slower than another for seconds. So the excess that
	// slowShareOfWork allows grows by this share of the usual wait for a CPU. The value is the smallest that named no
	// rank in five recorded jobs on such a machine.
	slowShareOfQueued = 0.175

	// A named rank has recovered once its median slowdown is below this.
	recoveredSlowdown = 0.05
)

// thresholdFor is how many standard deviations a mean lag must reach: 1.4 for two ranks, and 2.6 for 16,384. It grows
// so that the chance of naming some rank for pure noise stays about the same, a few in a million steps at the worst.
func thresholdFor(worldSize int) float64 { return 1.4 * math.Pow(float64(worldSize)/2, 1.0/15) }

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

// add records the rank's work in one step. The other arguments are the ranks' median work, wait for a CPU and total
// time in that step.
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

func (r *record) isSlow(threshold float64) bool {
	if bits.OnesCount32(r.slow) < slowSteps {
		return false
	}
	middle, deviations := median(r.lags), r.lags
	for i, lag := range r.lags {
		deviations[i] = float32(math.Abs(float64(lag) - middle))
	}
	clip := max(clipInDeviations*median(deviations), minClip)
	var mean, meanSquare float64
	for _, lag := range r.lags {
		clipped := min(max(float64(lag), middle-clip), middle+clip)
		mean += clipped / window
		meanSquare += clipped * clipped / window
	}
	return mean >= threshold*math.Sqrt(max(meanSquare-mean*mean, 0))
}

func (r *record) hasRecovered() bool { return r.slowdown() < recoveredSlowdown }

func (r *record) slowdown() float64 { return math.Expm1(median(r.lags)) }

func median(values [window]float32) float64 {
	slices.Sort(values[:])
	return float64(values[window/2])
}
