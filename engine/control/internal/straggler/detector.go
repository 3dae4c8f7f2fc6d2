package straggler

import (
	"cmp"
	"slices"
	"time"

	"rankcall/engine/control/internal/wire"
)

const (
	// maxOpenTimings is how many timings of one rank may wait for those of the others. Further ones are dropped.
	maxOpenTimings = 8 * wire.MaxTimings
	// maxSample is how many ranks' timings go into a median. It keeps the cost of a step linear in the ranks.
	maxSample = 255
)

// Finding is a rank that the detector has named as a straggler.
type Finding struct {
	Rank     int32
	Slowdown float64 // How much longer it works on a step than is usual: 0.2 is 20% longer.
	Step     int64   // The step at which it was named.
}

// Detector gathers the ranks' timings of each step, and then compares every rank's work with the median. With an even
// number of ranks, it compares with whichever middle value is further from the rank's own. So up to half of the ranks
// can be named as stragglers, even in a world of two.
//
// Invariant: every step in byNumber is also in open.
type Detector struct {
	worldSize int
	timeout   time.Duration
	threshold float64 // See thresholdFor.

	ranks    []rankState // By rank. It is nil until a timing comes, since many jobs mark no waits.
	open     []*openStep // The steps that have not been judged, in the order of their first timings.
	byNumber map[int64]*openStep
}

type rankState struct {
	record
	openTimings uint16
}

type openStep struct {
	number   int64
	deadline time.Duration
	timings  []rankTiming
}

type rankTiming struct {
	rank                int32
	work, queued, total time.Duration
}

// NewDetector makes a detector. timeout is how long it waits for all ranks' timings of a step, once the first has come.
func NewDetector(worldSize int, timeout time.Duration) Detector {
	return Detector{worldSize: worldSize, timeout: timeout, threshold: thresholdFor(worldSize)}
}

// Add records the timings of one beat.
func (d *Detector) Add(now time.Duration, rank int32, timings []wire.Timing) {
	if len(timings) == 0 {
		return
	}
	if d.ranks == nil {
		d.ranks, d.byNumber = make([]rankState, d.worldSize), map[int64]*openStep{}
	}
	state := &d.ranks[rank]
	for _, timing := range timings[:min(len(timings), maxOpenTimings-int(state.openTimings))] {
		step := d.byNumber[timing.Step]
		if step == nil {
			step = &openStep{number: timing.Step, deadline: now + d.timeout}
			d.open, d.byNumber[timing.Step] = append(d.open, step), step
		} else if step.timings[len(step.timings)-1].rank == rank {
			continue // The loop uses this number again, and a rank must not be compared with itself.
		}
		step.timings = append(step.timings, rankTiming{rank, timing.Work, timing.Queued, timing.Total})
		state.openTimings++
	}
}

// Judge goes through the steps that all present ranks have reported or whose time is up, and returns the ranks that
// it has named. A step counts only if most of the present ranks have reported it.
func (d *Detector) Judge(now time.Duration, present int) (named []Finding) {
	for len(d.open) > 0 && (len(d.open[0].timings) >= present || now >= d.open[0].deadline) {
		step := d.open[0]
		d.open[0], d.open = nil, d.open[1:]
		delete(d.byNumber, step.number)
		for _, timing := range step.timings {
			d.ranks[timing.rank].openTimings--
		}
		if len(step.timings) > max(present/2, 1) {
			named = append(named, d.compare(step)...)
		}
	}
	return named
}

func (d *Detector) compare(step *openStep) (named []Finding) {
	lowWork, highWork := middles(step.timings, func(t rankTiming) time.Duration { return t.work })
	usualTotal, _ := middles(step.timings, func(t rankTiming) time.Duration { return t.total })
	lowQueued, highQueued := middles(step.timings, func(t rankTiming) time.Duration { return t.queued })
	for _, timing := range step.timings {
		r := &d.ranks[timing.rank].record
		usualWork := lowWork
		if timing.work <= lowWork {
			usualWork = highWork
		}
		r.add(timing.work, usualWork, (lowQueued+highQueued)/2, usualTotal)
		switch {
		case !r.named && r.isSlow(d.threshold):
			r.named, r.namedAt = true, step.number
			named = append(named, Finding{timing.rank, r.slowdown(), r.namedAt})
		case r.named && r.hasRecovered():
			r.named = false
		}
	}
	return named
}

// middles returns the two middle values, which are the same if the count is odd. Of more than maxSample timings it
// looks at that many, evenly spaced.
func middles(timings []rankTiming, value func(rankTiming) time.Duration) (low, high time.Duration) {
	var buffer [maxSample]time.Duration
	sample := buffer[:min(len(timings), maxSample)]
	for i := range sample {
		sample[i] = value(timings[i*len(timings)/len(sample)])
	}
	slices.Sort(sample)
	return sample[(len(sample)-1)/2], sample[len(sample)/2]
}

// Forget clears the record of a rank that is no longer present. The rank is no longer named, and starts afresh if it
// returns.
func (d *Detector) Forget(rank int32) {
	if d.ranks != nil {
		d.ranks[rank].record = record{}
	}
}

// Named lists the ranks that are named now, the slowest first.
func (d *Detector) Named() (named []Finding) {
	for rank := range d.ranks {
		if r := &d.ranks[rank]; r.named {
			named = append(named, Finding{int32(rank), r.slowdown(), r.namedAt})
		}
	}
	slices.SortStableFunc(named, func(a, b Finding) int { return cmp.Compare(b.Slowdown, a.Slowdown) })
	return named
}
