package once

import "slices"

// Stage is how far a [Run] has come.
type Stage uint8

const (
	Queued  Stage = iota // The program has not been told of the run.
	Offered              // The program has been told of the run, and has not begun it.
	Begun                // The handler has begun, and may have ended.
	Dropped              // The handler will never begin.
)

// RunQueue holds a worker's runs from their arrival until their handlers end. The zero value is empty.
//
// Invariants:
//   - Of the runs with one name, only the oldest is past the stage Queued. So they go one after another.
//   - A run that asks for no reply is never dropped or cancelled, because its action ends as soon as it is sent.
type RunQueue struct {
	runs []*Run // The oldest is first.
}

// Add appends a run that has just arrived.
func (q *RunQueue) Add(run *Run) { q.runs = append(q.runs, run) }

// Remove takes out a run that has ended or been dropped, which lets the next run of its name go.
func (q *RunQueue) Remove(run *Run) {
	q.runs = slices.DeleteFunc(q.runs, func(other *Run) bool { return other == run })
}

// Len is the number of runs held.
func (q *RunQueue) Len() int { return len(q.runs) }

// Next returns the oldest queued run whose turn has come, or nil.
func (q *RunQueue) Next() *Run {
	for i, run := range q.runs {
		sameName := func(earlier *Run) bool { return earlier.Name == run.Name }
		if run.Stage == Queued && !slices.ContainsFunc(q.runs[:i], sameName) {
			return run
		}
	}
	return nil
}

// Unbegun returns the run that asks for a reply and has not begun, or nil. There is at most one, because a worker
// drops it when the next call comes.
func (q *RunQueue) Unbegun() *Run {
	for _, run := range q.runs {
		if run.Stage < Begun && run.ExpectsReply() {
			return run
		}
	}
	return nil
}

// CancelThrough cancels the running handlers that a controller last asked for with this serial or an earlier one.
func (q *RunQueue) CancelThrough(controller string, serial uint64) {
	for _, run := range q.runs {
		if run.Stage == Begun && run.ExpectsReply() && run.lastCall.Controller == controller && run.lastCall.Serial <= serial {
			run.Cancel()
		}
	}
}
