package main

// This file has `rankcall status DIR`.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"rankcall/engine/console"
	"rankcall/engine/control"
	"rankcall/engine/internal/jobdir"
)

const (
	// restartPatience is enough for a supervised job's restart.
	restartPatience = 3 * time.Second
	// maxCheckpoints is how many the text lists, the newest.
	maxCheckpoints = 10
)

// remains is what a directory tells without its job.
type remains struct {
	Directory   jobdir.Dir          `json:"directory"`
	State       string              `json:"state"` // "not_running", "vanished" or "not_ready".
	Checkpoints []jobdir.Checkpoint `json:"checkpoints"`
	Incidents   []control.Incident  `json:"incidents"`
}

// showDirectory shows what remains of a job that does not answer, and then returns why it does not.
func showDirectory(ctx context.Context, path string, asJSON bool, out io.Writer) error {
	dir, err := jobdir.Find(path)
	if err != nil {
		return err
	}
	body, absence := console.Client{Dir: dir, Patience: restartPatience}.Status(ctx)
	r := remains{Directory: dir}
	switch {
	case absence == nil:
		return showStatus(body, asJSON, out)
	case errors.Is(absence, console.ErrNotRunning):
		r.State = "not_running"
	case absence == console.ErrNotReady:
		r.State = "not_ready"
	default:
		return absence
	}

	var incidents jobdir.IncidentLog
	now := time.Now()
	r.Checkpoints, err = dir.Checkpoints()
	if err := cmp.Or(err, incidents.Update(dir)); err != nil {
		return err
	}
	r.Incidents = incidents.Newest(now)
	if absence != console.ErrNotReady && dir.HasUnendedAttempt() {
		r.State = "vanished"
	}
	if asJSON {
		err = writeJSONLine(out, r)
	} else {
		_, err = io.WriteString(out, r.text(now, incidents.Count))
	}
	return cmp.Or(err, absence)
}

func (r remains) text(now time.Time, incidentCount uint64) string {
	var text strings.Builder
	if len(r.Checkpoints) == 0 {
		text.WriteString("No checkpoint.\n")
	} else {
		table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "CHECKPOINT\tSTEP\tWRITTEN")
		older := max(len(r.Checkpoints)-maxCheckpoints, 0)
		for _, each := range r.Checkpoints[older:] {
			note := ""
			if each.Provisional {
				note = "; provisional"
			}
			fmt.Fprintf(table, "%s\t%d\t%s ago%s\n", each.Name, each.Step, describeAge(now.Sub(each.Written)), note)
		}
		_ = table.Flush()
		if older > 0 {
			fmt.Fprintf(&text, "and %d older; --json lists all\n", older)
		}
	}
	if r.State == "vanished" {
		text.WriteString("The last attempt ended without a word, as when its machine is lost or all its processes are killed.\n")
	} else if len(r.Incidents) == 0 {
		text.WriteString("No incident.\n")
	}
	writeLastIncident(&text, now, r.Incidents, incidentCount)
	return text.String()
}
