package console

// This file finds out what the controller does not know: the incidents, and the newest snapshot and checkpoint.

import (
	"context"
	"sync"
	"time"

	"rankcall/engine/control"
	"rankcall/engine/internal/history"
	"rankcall/engine/internal/jobdir"
	"rankcall/engine/snapshot"
)

const (
	// surveyTimeout is how long a status request waits for new findings, before it uses the previous ones.
	surveyTimeout = 500 * time.Millisecond
	// firstSurveyTimeout is the longer wait that applies until the first survey has ended.
	firstSurveyTimeout = 5 * time.Second
	keeperTimeout      = 2 * time.Second
)

// stored is a snapshot or a checkpoint.
type stored struct {
	step int64
	made time.Time
}

func (s *stored) at(now time.Time) *control.Saved {
	if s == nil {
		return nil
	}
	return &control.Saved{Step: s.step, AgeSeconds: max(now.Sub(s.made).Seconds(), 0)}
}

// findings never change once they are shared.
type findings struct {
	snapshot, checkpoint *stored
	incidents            []history.Incident
	incidentCount        uint64
}

func (f findings) addTo(s *control.Status) {
	s.Snapshot, s.Checkpoint = f.snapshot.at(s.Time), f.checkpoint.at(s.Time)
	s.Incidents, s.Totals.Incidents = append([]history.Incident{}, f.incidents...), f.incidentCount
}

// surveyor reads the directory and asks the keeper, but only when a status is requested. It does so on another
// goroutine, so that the status is still served while the disk hangs.
type surveyor struct {
	dir       jobdir.Dir
	keeper    string
	incidents jobdir.IncidentLog // It belongs to the running survey.

	mu       sync.Mutex
	found    findings
	hasFound bool
	running  chan struct{} // It is closed when the running survey ends, and nil without one.
}

func (s *surveyor) latest() findings {
	s.mu.Lock()
	if s.running == nil {
		s.running = make(chan struct{})
		go s.run(s.found)
	}
	running, timeout := s.running, firstSurveyTimeout
	if s.hasFound {
		timeout = surveyTimeout
	}
	s.mu.Unlock()

	select {
	case <-running:
	case <-time.After(timeout):
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.found
}

func (s *surveyor) run(found findings) {
	found.snapshot = s.newestSnapshot(found.snapshot)
	s.mu.Lock()
	s.found = found
	s.mu.Unlock()

	found.checkpoint = s.newestCheckpoint()
	_ = s.incidents.Update(s.dir) // What it has read before still holds.
	found.incidents, found.incidentCount = s.incidents.Newest(time.Now()), s.incidents.Count
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.running)
	s.found, s.hasFound, s.running = found, true, nil
}

// newestSnapshot asks the keeper for its newest snapshot. If the keeper does not answer in time, it returns last.
func (s *surveyor) newestSnapshot(last *stored) *stored {
	if s.keeper == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), keeperTimeout)
	defer cancel()
	status, err := snapshot.StatusOf(ctx, s.keeper, "")
	if ctx.Err() != nil {
		return last
	}
	if err != nil || status.Step < 0 {
		return nil
	}
	return &stored{status.Step, time.Now().Add(-time.Duration(status.AgeMS) * time.Millisecond)}
}

func (s *surveyor) newestCheckpoint() *stored {
	checkpoints, _ := s.dir.Checkpoints()
	if len(checkpoints) == 0 {
		return nil
	}
	newest := checkpoints[len(checkpoints)-1]
	return &stored{newest.Step, newest.Written}
}
