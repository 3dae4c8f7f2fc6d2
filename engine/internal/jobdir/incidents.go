package jobdir

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"rankcall/engine/internal/history"
)

// These kinds of incident are deliberate stops, and not failures.
const (
	KindStopped   = "stopped"
	KindSignalled = "signalled"
)

// line is a line of incidents.jsonl. docs/operating.md describes the fields.
type line struct {
	Event       string    `json:"event"`
	Time        time.Time `json:"time"`
	Kind        string    `json:"kind"`
	Cause       string    `json:"cause"`
	Step        int64     `json:"step"`
	IdleSeconds float64   `json:"idle_seconds"`
	LostSeconds float64   `json:"lost_seconds"`
	LostSteps   int64     `json:"lost_steps"`
}

// IncidentLog follows a job's file of incidents. The zero value has read nothing.
type IncidentLog struct {
	Count uint64 // Of all incidents in the file.

	newest    []history.Incident
	idleSince time.Time // When the job last trained before the last incident.
	file      fs.FileInfo
	offset    int64 // Where the first line that has not been read begins.
}

// Update reads the lines that have been added. It skips malformed lines, such as one that a crash has cut short.
func (l *IncidentLog) Update(d Dir) error {
	file, err := os.Open(d.Private("incidents.jsonl"))
	if errors.Is(err, fs.ErrNotExist) {
		*l = IncidentLog{}
		return nil
	}
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if !os.SameFile(info, l.file) || info.Size() < l.offset { // The user has replaced it, or cut it short.
		*l = IncidentLog{file: info}
	}
	reader := bufio.NewReader(io.NewSectionReader(file, l.offset, info.Size()-l.offset))
	for {
		text, err := reader.ReadBytes('\n')
		if err == io.EOF {
			return nil
		}
		if err != nil {
			return err
		}
		l.offset += int64(len(text))
		var entry line
		if json.Unmarshal(text, &entry) == nil && !entry.Time.IsZero() {
			l.add(entry)
		}
	}
}

func (l *IncidentLog) add(entry line) {
	switch last := l.ongoing(); {
	case entry.Event == "resumed" && last != nil:
		last.Ongoing, last.LostSeconds, last.LostSteps = false, entry.LostSeconds, entry.LostSteps
	case entry.Event == "incident":
		idleSince := entry.Time.Add(-time.Duration(entry.IdleSeconds * float64(time.Second)))
		if last != nil { // The restart has failed too.
			last.Ongoing, last.LostSeconds = false, max(idleSince.Sub(l.idleSince).Seconds(), 0)
		}
		incident := history.Incident{Time: entry.Time.UTC(), Kind: entry.Kind, Cause: entry.Cause, Step: entry.Step, Ongoing: true}
		l.newest = append(l.newest[max(len(l.newest)+1-history.MaxIncidents, 0):], incident)
		l.idleSince = idleSince
		l.Count++
	}
}

func (l *IncidentLog) ongoing() *history.Incident {
	if n := len(l.newest); n > 0 && l.newest[n-1].Ongoing {
		return &l.newest[n-1]
	}
	return nil
}

// Newest returns a copy of the newest incidents, the oldest first. One that is ongoing has its cost up to now.
func (l *IncidentLog) Newest(now time.Time) []history.Incident {
	newest := append([]history.Incident{}, l.newest...)
	if l.ongoing() != nil {
		newest[len(newest)-1].LostSeconds = max(now.Sub(l.idleSince).Seconds(), 0)
	}
	return newest
}

// HasFailedSince reports whether the job has had an incident since a time, and none of those was a deliberate stop.
func (l *IncidentLog) HasFailedSince(since time.Time) bool {
	later := slices.DeleteFunc(slices.Clone(l.newest), func(each history.Incident) bool { return each.Time.Before(since) })
	return len(later) > 0 && !slices.ContainsFunc(later, func(each history.Incident) bool {
		return each.Kind == KindStopped || each.Kind == KindSignalled
	})
}
