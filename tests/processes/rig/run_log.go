package rig

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// RunLog follows the file in which workers' handlers record their own runs.
type RunLog struct {
	t       *testing.T
	file    *os.File
	partial []byte // Of a line that is being written.
	byID    map[string]Runs
}

// Runs has a rank for each handler that has begun, and for each that has ended.
type Runs struct{ Began, Ended []int }

func NewRunLog(t *testing.T) *RunLog {
	t.Helper()
	file, err := os.Create(filepath.Join(t.TempDir(), "runs"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = file.Close() })
	return &RunLog{t: t, file: file, byID: map[string]Runs{}}
}

// Flag makes a worker write to the log.
func (l *RunLog) Flag() string { return "--run-log=" + l.file.Name() }

// Of gives the runs of an id so far, sorted.
func (l *RunLog) Of(id string) Runs {
	l.t.Helper()
	l.catchUp()
	runs := l.byID[id]
	return Runs{slices.Sorted(slices.Values(runs.Began)), slices.Sorted(slices.Values(runs.Ended))}
}

// RequireOnce checks that each rank of the world has run each of the ids once, and nothing else with an id.
func (l *RunLog) RequireOnce(world int, ids ...string) {
	l.t.Helper()
	everyone := make([]int, world)
	for rank := range everyone {
		everyone[rank] = rank
	}
	for _, id := range ids {
		require.Equal(l.t, Runs{everyone, everyone}, l.Of(id), "the runs of %q", id)
	}
	for id := range l.byID {
		require.True(l.t, id == "" || slices.Contains(ids, id), "%q has run", id)
	}
}

func (l *RunLog) catchUp() {
	l.t.Helper()
	added, err := io.ReadAll(l.file)
	require.NoError(l.t, err)
	lines := bytes.Split(append(l.partial, added...), []byte("\n"))
	l.partial = lines[len(lines)-1]
	for _, text := range lines[:len(lines)-1] {
		var line struct {
			Event, ID string
			Rank      int
		}
		require.NoError(l.t, json.Unmarshal(text, &line))
		runs := l.byID[line.ID]
		if line.Event == "began" {
			runs.Began = append(runs.Began, line.Rank)
		} else {
			runs.Ended = append(runs.Ended, line.Rank)
		}
		l.byID[line.ID] = runs
	}
}
