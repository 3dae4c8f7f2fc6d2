package main

// This file has the lines of a status that say how training goes. Each is left out if the controller does not know it.

import (
	"fmt"
	"io"
	"strings"
	"time"

	"rankcall/engine/control"
)

const maxStragglers = 4

func (s *status) writeTraining(w io.Writer) {
	if n := len(s.StepTimes); n > 0 && s.TimeUse != nil {
		fmt.Fprintf(w, "A step takes %v; %.1f%% of the job's %s went into useful steps\n",
			roundDuration(fromSeconds(s.StepTimes[n-1].Seconds)), 100*s.TimeUse.UsefulShare, describeAge(fromSeconds(s.TimeUse.TotalSeconds)))
	}
	if s.Directory != "" {
		fmt.Fprintf(w, "Newest snapshot: %s. Newest checkpoint: %s\n", describeSaved(s.Snapshot), describeSaved(s.Checkpoint))
	}
	for _, each := range s.Stragglers[:min(len(s.Stragglers), maxStragglers)] {
		fmt.Fprintf(w, "Straggler: rank %d on %s, %.0f%% slower since step %d\n", each.Rank, cell(each.Host), 100*each.Slowdown, each.SinceStep)
	}
	if more := len(s.Stragglers) - maxStragglers; more > 0 {
		fmt.Fprintf(w, "  and %d more; --json lists all\n", more)
	}
	writeLastIncident(w, s.Time, s.Incidents, s.Totals.Incidents)
}

func describeSaved(saved *control.Saved) string {
	if saved == nil {
		return "none"
	}
	return fmt.Sprintf("step %d, %s old", saved.Step, describeAge(fromSeconds(saved.AgeSeconds)))
}

func writeLastIncident(w io.Writer, now time.Time, incidents []control.Incident, count uint64) {
	if len(incidents) == 0 {
		return
	}
	last := incidents[len(incidents)-1]
	cause, _, _ := strings.Cut(last.Cause, "\n")
	fmt.Fprintf(w, "Last incident (of %d), %s ago at step %d: %s\n", count, describeAge(now.Sub(last.Time)), last.Step, escapeText(cause))
	switch lost := describeAge(fromSeconds(last.LostSeconds)); {
	case last.Ongoing:
		fmt.Fprintln(w, "  the job has not trained since")
	case last.LostSteps == 1:
		fmt.Fprintf(w, "  it cost %s and 1 step\n", lost)
	case last.LostSteps > 0:
		fmt.Fprintf(w, "  it cost %s and %d steps\n", lost, last.LostSteps)
	case last.LostSeconds > 0:
		fmt.Fprintf(w, "  it cost %s\n", lost)
	}
}

func fromSeconds(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }

// describeAge takes a negative age, which two machines' clocks can give, for none.
func describeAge(age time.Duration) string {
	const day = 24 * time.Hour
	if age >= 2*day {
		return fmt.Sprintf("%.1f days", float64(age)/float64(day))
	}
	return roundDuration(max(age, 0)).String()
}
