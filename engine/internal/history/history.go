// Package history follows a job over time: how long its steps take, what has interrupted it, and how much of its time
// has gone into steps that count. It does no I/O, reads no clock, and is not safe for concurrent use.
package history

import (
	"slices"
	"time"
)

const (
	// Only the newest MaxStepTimes step times and MaxIncidents incidents are kept.
	MaxStepTimes = 600
	MaxIncidents = 100

	// pointSpan is the least time that a [StepTime] covers, unless it is the newest.
	pointSpan = 500 * time.Millisecond
	// The usual step time is the median of the last usualWindow step times.
	usualWindow = 15
	// A step that takes more than slowFactor times the usual time has been held up, and the excess is not useful.
	slowFactor = 2
	// reportDelay is how long the report of a step may take to arrive. It allows for two heartbeats.
	reportDelay = 2 * time.Second
	// A trouble that follows another within mergeWindow belongs to the same incident.
	mergeWindow = 5 * time.Second
)

// StepTime is the mean time of some consecutive steps.
type StepTime struct {
	Time    time.Time `json:"time"`  // When the last of them was reported.
	Step    int64     `json:"step"`  // The step that the job had then reached.
	Steps   int64     `json:"steps"` // How many they are.
	Seconds float64   `json:"seconds"`
}

// Incident is an interruption of training.
type Incident struct {
	Time  time.Time `json:"time"`
	Kind  string    `json:"kind"`
	Cause string    `json:"cause"`
	Step  int64     `json:"step"` // The step that the job had reached.
	// Ongoing says that the job has not trained since, so that the cost is still growing.
	Ongoing bool `json:"ongoing"`
	// LostSeconds and LostSteps are the cost: the time without training, and the steps that had to be repeated.
	LostSeconds float64 `json:"lost_seconds"`
	LostSteps   int64   `json:"lost_steps"`
}

// TimeUse divides the time since the job's first step. A step is not useful if it had to be repeated, and a step
// that was held up is useful only for as long as a usual one takes.
type TimeUse struct {
	TotalSeconds  float64 `json:"total_seconds"`
	UsefulSeconds float64 `json:"useful_seconds"`
	UsefulShare   float64 `json:"useful_share"`
}

// Steps is what one rank has done between two reports.
type Steps struct {
	// From and To are the steps' numbers, which may grow by more than one in a step, as when they count tokens.
	From, To int64
	Count    int64 // At least 1.
	Took     time.Duration
}

// Past is the part of a [Recorder]'s history that a later attempt goes on from.
type Past struct {
	StepTimes []StepTime `json:"step_times"`
	// The two sums run up to the newest step time.
	TotalSeconds  float64 `json:"total_seconds"`
	UsefulSeconds float64 `json:"useful_seconds"`
	// Paused says that the job was not meant to train after the newest step time, so that the wait for its next step
	// is no part of its time.
	Paused bool `json:"-"`
}

// Recorder builds a job's history. The zero value has none.
//
// Invariants: 0 <= UsefulSeconds <= TotalSeconds, and only the last incident can be ongoing.
type Recorder struct {
	past Past
	// interrupted says that the next steps do not follow on from the last, because another process reports them.
	interrupted bool

	incidents     []Incident
	incidentCount uint64
	wasteBefore   float64 // The seconds that were not useful when the last incident began.
}

// Continue takes the past of an earlier attempt at the job, in place of its own.
func (r *Recorder) Continue(past Past) { r.past, r.interrupted = past, true }

// Past returns a copy of what a later attempt needs.
func (r *Recorder) Past() Past {
	past := r.past
	past.StepTimes = slices.Clone(past.StepTimes)
	return past
}

// Interrupt says that the next steps come from another process.
func (r *Recorder) Interrupt() { r.interrupted = true }

// Add takes steps that have just been reported.
func (r *Recorder) Add(now time.Time, steps Steps) {
	took, usual := steps.Took.Seconds(), r.usualSeconds()
	if r.interrupted && r.hasSteps() {
		r.addGap(now.Add(-steps.Took), steps)
	}
	r.past.TotalSeconds += took
	if expected := usual * float64(steps.Count); r.hasSteps() && took > slowFactor*expected {
		r.past.UsefulSeconds += expected
	} else {
		r.past.UsefulSeconds += took
	}
	r.addPoint(StepTime{Time: now, Step: steps.To, Steps: steps.Count, Seconds: took / float64(steps.Count)})
	r.interrupted, r.past.Paused = false, false

	// A report that comes within reportDelay may be of steps from before the incident, so it does not end the incident.
	if incident := r.ongoing(); incident != nil && now.Sub(incident.Time) > reportDelay {
		incident.Ongoing, incident.LostSeconds = false, max(r.waste()-r.wasteBefore, 0)
	}
}

// addGap accounts for the time between the newest step time and the start of the next steps. Nobody has reported the
// steps in between, so their numbers must tell whether the job went on or back.
func (r *Recorder) addGap(start time.Time, next Steps) {
	if r.past.Paused { // If the job has gone back, that was the user's choice.
		return
	}
	gap := max(start.Sub(r.newest().Time).Seconds(), 0)
	gained := float64(next.From-r.newest().Step) / max(float64(next.To-next.From)/float64(next.Count), 1)
	r.past.TotalSeconds += gap
	r.past.UsefulSeconds = max(r.past.UsefulSeconds+min(gained*r.usualSeconds(), gap), 0)
	if incident := r.ongoing(); incident != nil && gained < 0 {
		incident.LostSteps = int64(-gained)
	}
}

func (r *Recorder) addPoint(point StepTime) {
	points := r.past.StepTimes
	if r.hasSteps() && !r.interrupted && r.newest().span() < pointSpan.Seconds() {
		last := r.newest()
		point.Seconds = (last.span() + point.span()) / float64(last.Steps+point.Steps)
		point.Steps += last.Steps
		points = points[:len(points)-1]
	}
	r.past.StepTimes = appendKeeping(points, point, MaxStepTimes)
}

func (p StepTime) span() float64 { return p.Seconds * float64(p.Steps) }

func appendKeeping[T any](list []T, item T, most int) []T {
	return append(list[max(len(list)+1-most, 0):], item)
}

func (r *Recorder) hasSteps() bool { return len(r.past.StepTimes) > 0 }

func (r *Recorder) newest() StepTime { return r.past.StepTimes[len(r.past.StepTimes)-1] }

func (r *Recorder) waste() float64 { return r.past.TotalSeconds - r.past.UsefulSeconds }

// usualSeconds is zero before the first step time.
func (r *Recorder) usualSeconds() float64 {
	if !r.hasSteps() {
		return 0
	}
	var recent []float64
	for _, point := range r.past.StepTimes[max(len(r.past.StepTimes)-usualWindow, 0):] {
		recent = append(recent, point.Seconds)
	}
	slices.Sort(recent)
	return recent[(len(recent)-1)/2]
}

// Trouble begins an incident, unless the last one began within mergeWindow. In a job that reports no steps, an incident
// has no cost.
func (r *Recorder) Trouble(now time.Time, kind, cause string) {
	if n := len(r.incidents); n > 0 && now.Sub(r.incidents[n-1].Time) < mergeWindow {
		return
	}
	incident, waste := Incident{Time: now, Kind: kind, Cause: cause, Ongoing: r.hasSteps()}, r.waste()
	if r.hasSteps() {
		incident.Step = r.newest().Step
	}
	if earlier := r.ongoing(); earlier != nil {
		waste += r.idleSeconds(now)
		earlier.Ongoing, earlier.LostSeconds = false, max(waste-r.wasteBefore, 0)
	}
	r.incidents, r.wasteBefore = appendKeeping(r.incidents, incident, MaxIncidents), waste
	r.incidentCount++
}

func (r *Recorder) ongoing() *Incident {
	if n := len(r.incidents); n > 0 && r.incidents[n-1].Ongoing {
		return &r.incidents[n-1]
	}
	return nil
}

// idleSeconds is the time since the newest step time.
func (r *Recorder) idleSeconds(now time.Time) float64 {
	return max(now.Sub(r.newest().Time).Seconds(), 0)
}

// Incidents returns a copy of the newest incidents, the oldest first, and how many there have been in all.
func (r *Recorder) Incidents(now time.Time) (newest []Incident, count uint64) {
	newest = slices.Clone(r.incidents)
	if r.ongoing() != nil {
		newest[len(newest)-1].LostSeconds = max(r.waste()+r.idleSeconds(now)-r.wasteBefore, 0)
	}
	return newest, r.incidentCount
}

// TimeUse returns nil before the first step time. The running step counts once it is known to be held up.
func (r *Recorder) TimeUse(now time.Time) *TimeUse {
	if !r.hasSteps() {
		return nil
	}
	use := TimeUse{TotalSeconds: r.past.TotalSeconds, UsefulSeconds: r.past.UsefulSeconds, UsefulShare: 1}
	if idle, usual := r.idleSeconds(now), r.usualSeconds(); !r.past.Paused && idle > slowFactor*usual+reportDelay.Seconds() {
		use.TotalSeconds += idle - usual
	}
	if use.TotalSeconds > 0 {
		use.UsefulShare = use.UsefulSeconds / use.TotalSeconds
	}
	return &use
}
