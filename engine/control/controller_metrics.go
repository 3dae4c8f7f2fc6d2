package control

import (
	"fmt"
	"io"

	"rankcall/engine/action"
)

// writeMetrics writes a fixed set of series. No label comes from a peer, and no series is for a single rank.
func writeMetrics(w io.Writer, s *Status) {
	family := func(name, kind, help string) {
		fmt.Fprintf(w, "# HELP rankcall_%s %s\n# TYPE rankcall_%s %s\n", name, help, name, kind)
	}
	single := func(name, kind, help string, value any) {
		family(name, kind, help)
		fmt.Fprintf(w, "rankcall_%s %v\n", name, value)
	}

	var inState [Lost + 1]int
	var lowest, highest int64
	for _, m := range s.Ranks {
		inState[m.State]++
		if m.State == Connected {
			if inState[Connected] == 1 {
				lowest, highest = m.Step, m.Step
			}
			lowest, highest = min(lowest, m.Step), max(highest, m.Step)
		}
	}
	family("ranks", "gauge", "Ranks in each state.")
	for state, n := range inState {
		fmt.Fprintf(w, "rankcall_ranks{state=%q} %d\n", Presence(state), n)
	}
	family("role", "gauge", "1 for the role that the controller has.")
	fmt.Fprintf(w, "rankcall_role{role=%q} 1\n", s.Role)
	single("lowest_step", "gauge", "The lowest step of a connected rank.", lowest)
	single("highest_step", "gauge", "The highest step of a connected rank.", highest)

	awaited, seconds := 0, 0.0
	if s.Action != nil && s.Action.Result == action.ResultRunning {
		awaited, seconds = s.Action.Count(action.StatePending), s.Action.Elapsed.Seconds()
	}
	single("awaited_ranks", "gauge", "Ranks that the running action is waiting for.", awaited)
	single("running_action_seconds", "gauge", "How long the running action has run.", seconds)

	family("actions_total", "counter", "Actions that have ended, by result.")
	fmt.Fprintf(w, "rankcall_actions_total{result=\"ok\"} %d\n", s.Totals.ActionsOK)
	fmt.Fprintf(w, "rankcall_actions_total{result=\"failed\"} %d\n", s.Totals.ActionsFailed)
	fmt.Fprintf(w, "rankcall_actions_total{result=\"cancelled\"} %d\n", s.Totals.ActionsCancelled)
	single("losses_total", "counter", "Times that a rank was lost.", s.Totals.Losses)
	single("faults_total", "counter", "Faults that ranks have raised.", s.Totals.Faults)
	single("stalls_total", "counter", "Times that training has stalled.", s.Totals.Stalls)
	single("rejected_connections_total", "counter", "Connections that were closed before they joined.", s.Totals.Rejected)

	single("stragglers", "gauge", "Ranks that the others keep waiting for.", len(s.Stragglers))
	single("stragglers_total", "counter", "Times that a rank was named a straggler.", s.Totals.Stragglers)
	single("incidents_total", "counter", "Times that training was interrupted.", s.Totals.Incidents)

	// A figure that is not known has no series, because any value would be a false one.
	if n := len(s.Incidents); n > 0 {
		single("last_incident_lost_seconds", "gauge", "The time that the last incident has cost.", s.Incidents[n-1].LostSeconds)
		single("last_incident_lost_steps", "gauge", "The steps that it has made the job repeat.", s.Incidents[n-1].LostSteps)
	}
	if n := len(s.StepTimes); n > 0 {
		single("step_seconds", "gauge", "The mean time of the newest steps.", s.StepTimes[n-1].Seconds)
	}
	if use := s.TimeUse; use != nil {
		single("job_seconds", "gauge", "The job's time since its first step.", use.TotalSeconds)
		single("useful_seconds", "gauge", "The part of that which went into steps that count.", use.UsefulSeconds)
		single("useful_ratio", "gauge", "The same as a share, from 0 to 1.", use.UsefulShare)
	}
	saved := func(what string, newest *Saved) {
		if newest != nil {
			single(what+"_step", "gauge", "The step of the newest "+what+".", newest.Step)
			single(what+"_age_seconds", "gauge", "How long ago the newest "+what+" was made.", newest.AgeSeconds)
		}
	}
	saved("snapshot", s.Snapshot)
	saved("checkpoint", s.Checkpoint)
}
