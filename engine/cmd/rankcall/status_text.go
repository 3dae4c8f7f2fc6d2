package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"rankcall/engine/action"
	"rankcall/engine/control"
)

// These limits keep the text on one screen, whatever the size of the world.
const (
	maxRows  = 12 // Of connected ranks, and again of the others.
	maxHosts = 4
	maxCell  = 80
)

func (s *status) text() string {
	var text strings.Builder
	s.writeCounts(&text)
	s.writeTraining(&text)
	if s.Action != nil {
		s.writeAction(&text)
	} else {
		text.WriteString("No action has run.\n")
	}

	var connected, others []*row
	for _, r := range foldRows(s.Ranks) {
		if r.state == control.Connected {
			connected = append(connected, r)
		} else {
			others = append(others, r)
		}
	}
	writeTable(&text, "STATE\tHOST\tSTEP\tPHASE\tRANKS\tCAUSE", others, func(r *row) string {
		if r.state == control.Absent {
			return fmt.Sprintf("%v\t-\t-\t-\t%s\tnever joined", r.state, action.FoldRanks(r.ranks))
		}
		return fmt.Sprintf("%v\t%s\t%s\t%s", r.state, r.locationCells(), action.FoldRanks(r.ranks), cell(r.cause))
	})
	writeTable(&text, "STATE\tHOST\tSTEP\tPHASE\tSTILL FOR\tLAST HEARD\tRANKS", connected, func(r *row) string {
		return fmt.Sprintf("%v\t%s\t%v\t%v ago\t%s",
			r.state, r.locationCells(), roundDuration(time.Duration(r.stillMS)*time.Millisecond), roundDuration(time.Duration(r.silentMS)*time.Millisecond), action.FoldRanks(r.ranks))
	})
	return text.String()
}

func (r *row) locationCells() string {
	return fmt.Sprintf("%s\t%d\t%s", cell(r.host), r.step, cell(r.phase))
}

func (s *status) writeCounts(w io.Writer) {
	inState := map[control.Presence]int{}
	for _, m := range s.Ranks {
		inState[m.State]++
	}
	if s.Directory != "" { // A guarded job's id is random, and new for each attempt.
		fmt.Fprintf(w, "Job in %s\n", escapeText(s.Directory))
		if s.Page != "" {
			fmt.Fprintf(w, "Page %s on %s\n", escapeText(s.Page), cell(s.Host))
		}
	} else if s.Job != "" {
		fmt.Fprintf(w, "Job %s\n", cell(s.Job))
	}
	fmt.Fprintf(w, "World of %d: %d connected", len(s.Ranks), inState[control.Connected])
	for _, state := range []control.Presence{control.Reconnecting, control.Lost, control.Absent} {
		if inState[state] > 0 {
			fmt.Fprintf(w, ", %d %v", inState[state], state)
		}
	}
	t := s.Totals
	fmt.Fprintf(w, "\nSo far: actions %d ok, %d failed, %d cancelled; losses %d, faults %d, stalls %d, rejected connections %d\n",
		t.ActionsOK, t.ActionsFailed, t.ActionsCancelled, t.Losses, t.Faults, t.Stalls, t.Rejected)
}

func (s *status) writeAction(w io.Writer) {
	a, inState := s.Action, map[action.State][]int32{}
	for _, rank := range a.Ranks {
		inState[rank.State] = append(inState[rank.State], rank.Rank)
	}
	running := a.Result == action.ResultRunning
	if running {
		fmt.Fprintf(w, "Action %s has run for %v of %v\n", cell(a.Name), roundDuration(a.Elapsed), roundDuration(a.Limit))
	} else {
		fmt.Fprintf(w, "No action is running. The last, %s, ended after %v: %s\n", cell(a.Name), roundDuration(a.Elapsed), a.Result)
	}
	for state := action.StatePending; state <= action.StateNotSent; state++ {
		switch ranks := inState[state]; {
		case len(ranks) == 0:
		case running && state == action.StatePending:
			fmt.Fprintf(w, "  waiting for %s on %s\n", action.FoldRanks(ranks), s.hostsOf(ranks))
		default:
			fmt.Fprintf(w, "  %v %s\n", state, action.FoldRanks(ranks))
		}
	}
}

func (s *status) hostsOf(ranks []int32) string {
	var hosts []string
	for _, rank := range ranks {
		if rank >= 0 && int(rank) < len(s.Ranks) {
			hosts = append(hosts, cell(hostOf(s.Ranks[rank])))
		}
	}
	slices.Sort(hosts)
	hosts = slices.Compact(hosts)
	if len(hosts) > maxHosts {
		return fmt.Sprintf("%s and %d more", strings.Join(hosts[:maxHosts], ", "), len(hosts)-maxHosts)
	}
	return strings.Join(hosts, ", ")
}

func writeTable(w io.Writer, heading string, rows []*row, cells func(*row) string) {
	if len(rows) == 0 {
		return
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "\n%s\n", heading)
	for _, r := range rows[:min(len(rows), maxRows)] {
		fmt.Fprintln(table, cells(r))
	}
	_ = table.Flush()
	if len(rows) <= maxRows {
		return
	}
	rest, ranks, hosts := rows[maxRows:], 0, map[string]bool{}
	for _, r := range rest {
		ranks, hosts[r.host] = ranks+len(r.ranks), true
	}
	steps := fmt.Sprint("step ", rest[0].step)
	if last := rest[len(rest)-1].step; last != rest[0].step {
		steps += fmt.Sprint(" to ", last)
	}
	fmt.Fprintf(w, "and %d more at %s (hosts: %d); --json lists every rank\n", ranks, steps, len(hosts))
}

// cell escapes and shortens a peer's text for the table. An empty text becomes "-".
func cell(text string) string {
	escaped := []rune(escapeText(text))
	if len(escaped) > maxCell {
		return string(escaped[:maxCell]) + "..."
	}
	return cmp.Or(string(escaped), "-")
}

// roundDuration converts milliseconds to a duration that is only as precise as an operator needs.
func roundDuration(d time.Duration) time.Duration {
	switch {
	case d >= time.Minute:
		return d.Round(time.Second)
	case d >= time.Second:
		return d.Round(100 * time.Millisecond)
	default:
		return d.Round(time.Millisecond)
	}
}
