package once

import (
	"fmt"
	"slices"

	"rankcall/engine/control/internal/wire"
)

// ResultCache is a worker's memory of its runs. It lasts as long as the worker, across connections and controllers.
// The zero value is empty.
//
// Invariants:
//   - It holds at most one run for each id, and [ResultCache.Admit] starts no run for an id that it holds.
//   - It holds the [wire.MaxRecords] ids that were last called, and every older id whose handler still runs.
//   - An id that it has evicted is refused for as long as evicted has it.
//   - It holds the latest call, with or without an id. Only that call can be sent again, because a controller
//     runs one action at a time.
//   - A standby can ask for stacks without taking command. The call of the controller in command is set aside then,
//     because that controller can still send it again.
type ResultCache struct {
	runs    []*Run // The runs that have an id. The one that was last called is at the end.
	evicted idSet

	latestCall CallKey
	latest     *Run // The run that answers latestCall. An earlier call may have started it.

	asideCall CallKey
	aside     *Run // The run that answers asideCall, or nil.
}

// TurnTo must see each call before [ResultCache.Admit] does. It sets the latest call aside if another controller asks
// for stacks, and makes it the latest again if it is sent again.
func (c *ResultCache) TurnTo(call CallKey, asksForStacks bool) {
	switch {
	case c.aside != nil && c.asideCall == call:
		c.latest, c.latestCall, c.aside = c.aside, call, nil
	case !asksForStacks, c.aside != nil && c.asideCall.Controller == call.Controller:
		c.aside = nil
	case c.aside == nil && c.latestCall.Controller != call.Controller:
		c.aside, c.asideCall = c.latest, c.latestCall
	}
}

// Admit takes a call that has just arrived, and says whether to start its handler. If not, and there is no error,
// the call is a repeat and [ResultCache.Latest] has the run that answers it. An error means that the id has been
// used for something else, or that its result is no longer kept.
func (c *ResultCache) Admit(run *Run) (start bool, err error) {
	if c.IsRepeat(run) {
		return false, nil
	}
	c.latest, c.latestCall, run.lastCall = run, run.Call, run.Call
	if run.Key.ID == "" {
		return true, nil
	}
	earlier := c.touch(run.Key.ID)
	if earlier == nil && c.evicted.has(run.Key.ID) {
		return false, fmt.Errorf("the id %q has already run here, and only the results of the last %d ids are kept",
			run.Key.ID, wire.MaxRecords)
	}
	if earlier == nil {
		c.add(run)
		return true, nil
	}
	if err := earlier.Key.Conflict(run.Key); err != nil {
		return false, err
	}
	c.latest, earlier.lastCall = earlier, run.Call
	return false, nil
}

// IsRepeat reports whether run comes from the latest call, which has been sent again.
func (c *ResultCache) IsRepeat(run *Run) bool { return c.latest != nil && c.latestCall == run.Call }

// Latest returns the latest call and the run that answers it. The run is nil before the first call.
func (c *ResultCache) Latest() (CallKey, *Run) { return c.latestCall, c.latest }

// IsLatest reports whether run answers the latest call.
func (c *ResultCache) IsLatest(run *Run) bool { return run == c.latest }

// Forget frees the id of a run whose handler never started, so that the id can be called again.
func (c *ResultCache) Forget(run *Run) {
	c.runs = slices.DeleteFunc(c.runs, func(other *Run) bool { return other == run })
}

// ForgetCall is [ResultCache.Forget] for a run that gets no answer. If its call is sent again, it counts as new.
func (c *ResultCache) ForgetCall(run *Run) {
	c.Forget(run)
	if c.latest == run {
		c.latest = nil
	}
	if c.aside == run {
		c.aside = nil
	}
}

// Len is the number of ids held.
func (c *ResultCache) Len() int { return len(c.runs) }

// EncodeRecords describes the ids that were last called, for [wire.Introduction.Records].
func (c *ResultCache) EncodeRecords() (body []byte) {
	for _, run := range c.runs[max(len(c.runs)-wire.MaxRecords, 0):] {
		record := wire.Record{Key: run.Key, Status: wire.StatusRunning}
		if run.Result != nil {
			record.Status = run.Result.Status
		}
		body = record.Append(body)
	}
	return body
}

// touch returns the run of an id, or nil, and makes that id the last called.
func (c *ResultCache) touch(id string) *Run {
	i := slices.IndexFunc(c.runs, func(run *Run) bool { return run.Key.ID == id })
	if i < 0 {
		return nil
	}
	run := c.runs[i]
	c.runs = append(slices.Delete(c.runs, i, i+1), run)
	return run
}

// add appends a run, and evicts the finished runs that are no longer among the last called.
func (c *ResultCache) add(run *Run) {
	c.runs = append(c.runs, run)
	if excess := len(c.runs) - wire.MaxRecords; excess > 0 {
		for _, old := range c.runs[:excess] {
			if old.Result != nil {
				c.evicted.add(old.Key.ID)
			}
		}
		stillRunning := slices.DeleteFunc(c.runs[:excess], func(old *Run) bool { return old.Result != nil })
		c.runs = slices.Delete(c.runs, len(stillRunning), excess)
	}
}
