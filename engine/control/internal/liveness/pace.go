package liveness

import (
	"slices"
	"time"
)

const (
	// warmUpSteps are not measured. The first may only be the jump to the step that a job resumes at, and the next
	// two compile.
	warmUpSteps = 3
	// shownAfterSteps is how many steps, the warm-up included, show a job's pace.
	shownAfterSteps = 5

	// A wait is too long once it exceeds both of these multiples. The second lets an evaluation recur unremarked.
	typicalFactor = 10
	longestFactor = 2
)

// pace is how long a job usually stands still between two signs of progress.
type pace struct {
	steps   uint64
	longest time.Duration
	recent  [15]time.Duration // A ring of the last waits, each divided by the steps that ended it.
	count   uint64            // How many waits have gone into recent.
}

// add takes a wait, and how many steps were taken in it. That is zero if only a phase changed, and above one if the
// steps are quicker than the heartbeats.
func (p *pace) add(wait time.Duration, steps uint32) {
	if p.steps >= warmUpSteps {
		p.longest = max(p.longest, wait)
		p.recent[p.count%uint64(len(p.recent))] = wait / time.Duration(max(steps, 1))
		p.count++
	}
	p.steps += uint64(steps)
}

func (p *pace) isShown() bool { return p.steps >= shownAfterSteps }

// tooLong is the shortest wait that does not fit the pace. It is zero if all steps so far came within one heartbeat.
func (p *pace) tooLong() time.Duration {
	if p.count == 0 {
		return 0
	}
	ring := p.recent
	waits := ring[:min(p.count, uint64(len(ring)))]
	slices.Sort(waits)
	return max(typicalFactor*waits[(len(waits)-1)/2], longestFactor*p.longest)
}
