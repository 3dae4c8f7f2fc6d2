package control

// This file has the copies of its state that a controller hands out.

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"rankcall/engine/action"
	"rankcall/engine/control/internal/liveness"
	"rankcall/engine/control/internal/wire"
)

// Presence is how a rank stands with the controller.
type Presence uint8

const (
	Absent       Presence = Presence(liveness.Absent)       // The rank has never joined.
	Connected    Presence = Presence(liveness.Connected)    // The rank has a link.
	Reconnecting Presence = Presence(liveness.Reconnecting) // The rank's link broke, and its grace has not passed.
	Lost         Presence = Presence(liveness.Lost)         // The rank is dead or cut off.
)

var presenceNames = []string{"absent", "connected", "reconnecting", "lost"}

func (p Presence) String() string { return presenceNames[p] }

func (p Presence) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

func (p *Presence) UnmarshalText(text []byte) error {
	index := slices.Index(presenceNames, string(text))
	if index < 0 {
		return fmt.Errorf("%q is not the state of a rank", text)
	}
	*p = Presence(index)
	return nil
}

// Status is a copy of what a controller knows.
type Status struct {
	Time   time.Time `json:"time"` // By the controller's clock, as all times here.
	Job    string    `json:"job,omitempty"`
	Role   Role      `json:"role"`
	Ranks  []Member  `json:"ranks"` // The whole world, by rank.
	Totals Totals    `json:"totals"`
	// Action is the running action or else the last, without the ranks' attached bytes; nil before the first.
	Action *action.Report `json:"action,omitempty"`

	Stragglers []Straggler `json:"stragglers"`         // The slowest first.
	StepTimes  []StepTime  `json:"step_times"`         // The newest 600, the oldest first.
	Incidents  []Incident  `json:"incidents"`          // The newest 100, the oldest first.
	TimeUse    *TimeUse    `json:"time_use,omitempty"` // Nil until a step has been timed.

	// Only a guarded job's console knows the rest. Snapshot and Checkpoint are the newest, or nil without any.
	Directory  string `json:"directory,omitempty"`
	Host       string `json:"host,omitempty"` // The controller's.
	Page       string `json:"page,omitempty"` // The page's URL, on that host.
	Snapshot   *Saved `json:"snapshot,omitempty"`
	Checkpoint *Saved `json:"checkpoint,omitempty"`
}

// Saved is a copy of the job's state.
type Saved struct {
	Step       int64   `json:"step"`
	AgeSeconds float64 `json:"age_seconds"`
}

// Member is one rank's part of a status. A rank that is not connected shows what was last known of it.
type Member struct {
	Rank    int32    `json:"rank"`
	State   Presence `json:"state"`
	Cause   string   `json:"cause,omitempty"` // Why it is reconnecting or lost.
	Address string   `json:"address,omitempty"`
	MindIO  bool     `json:"mindio,omitempty"` // It is a MindIO processor, which states no host, pid or phase.
	Host    string   `json:"host,omitempty"`
	PID     int      `json:"pid,omitempty"`
	Step    int64    `json:"step"`
	Phase   string   `json:"phase,omitempty"`
	// PhaseLimitMS is the phase's own limit: zero if it has none, and -1 if it may take any time.
	PhaseLimitMS int64 `json:"phase_limit_ms,omitempty"`
	// Milliseconds since it was last heard from, and since its step or phase changed.
	SilentMS int64 `json:"silent_ms"`
	StillMS  int64 `json:"still_ms"`
}

// Totals count what has happened since the controller started.
type Totals struct {
	ActionsOK        uint64 `json:"actions_ok"`
	ActionsFailed    uint64 `json:"actions_failed"`
	ActionsCancelled uint64 `json:"actions_cancelled"`
	Losses           uint64 `json:"losses"`
	Faults           uint64 `json:"faults"`
	Stalls           uint64 `json:"stalls"`
	Stragglers       uint64 `json:"stragglers"` // Times that a rank was named.
	Incidents        uint64 `json:"incidents"`  // In a guarded job, since its directory was made.
	Rejected         uint64 `json:"rejected_connections"`
}

func (t *Totals) count(result action.Result) {
	switch result {
	case action.ResultOK:
		t.ActionsOK++
	case action.ResultCancelled:
		t.ActionsCancelled++
	default:
		t.ActionsFailed++
	}
}

func (c *controllerCore) status() *Status {
	s := &Status{Job: c.config.Job, Role: c.role(), Ranks: make([]Member, len(c.members)), Totals: c.totals}
	now := c.clock.Now()
	for rank := range int32(len(c.members)) {
		m, line := &c.members[rank], &s.Ranks[rank]
		line.Rank, line.State = rank, Presence(c.detector.State(rank))
		if line.State == Absent {
			continue
		}
		line.Address, line.MindIO = m.address.String(), !m.isWorker()
		line.Step, line.Phase = m.progress.Step, m.progress.Phase
		line.PhaseLimitMS = m.progress.Limit.Milliseconds()
		if m.progress.Limit == action.Forever {
			line.PhaseLimitMS = -1
		}
		line.SilentMS, line.StillMS = (now - c.detector.HeardAt(rank)).Milliseconds(), (now - m.movedAt).Milliseconds()
		if line.State != Connected {
			line.Cause = m.cause
		}
		if m.isWorker() {
			line.Host, line.PID = m.intro.Host, m.intro.PID
		}
	}
	s.Time, s.Action, s.Stragglers = c.wallTime(), c.report(), orEmpty(c.stragglers())
	s.StepTimes, s.TimeUse = orEmpty(c.history.Past().StepTimes), c.history.TimeUse(s.Time)
	incidents, count := c.history.Incidents(s.Time)
	s.Incidents, s.Totals.Incidents = orEmpty(incidents), count
	return s
}

// orEmpty keeps a list from being null in JSON.
func orEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}

// missing lists the ranks that are absent or lost.
func (c *controllerCore) missing() (ranks []int32) {
	for rank := range int32(len(c.members)) {
		if !c.detector.IsPresent(rank) {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// Recent is an action with an id, and how it has gone on each rank that ran it, as far as the controller has heard.
type Recent struct {
	ID      string  `json:"id"`
	Name    string  `json:"name"`
	OK      []int32 `json:"ok"`
	Failed  []int32 `json:"failed"`
	Running []int32 `json:"running"`

	firstCalled wire.Position
}

// recent merges the rank logs by id, in the order in which the ids were first called.
func (c *controllerCore) recent() []Recent {
	byID := map[string]*Recent{}
	for rank := range int32(len(c.rankLogs)) {
		for _, entry := range c.rankLogs[rank] {
			key := entry.Key.Value()
			r := byID[key.ID]
			if r == nil {
				r = &Recent{
					ID: wire.Truncate(key.ID, MaxName), Name: wire.Truncate(key.Name, MaxName),
					OK: []int32{}, Failed: []int32{}, Running: []int32{}, firstCalled: key.FirstCalled,
				}
				byID[key.ID] = r
			}
			switch {
			case entry.Status == 0:
				r.OK = append(r.OK, rank)
			case entry.Status > 0:
				r.Failed = append(r.Failed, rank)
			case entry.Status == wire.StatusRunning:
				r.Running = append(r.Running, rank)
			}
		}
	}
	recent := make([]Recent, 0, len(byID))
	for _, r := range byID {
		recent = append(recent, *r)
	}
	slices.SortFunc(recent, func(a, b Recent) int {
		return cmp.Or(a.firstCalled.Compare(b.firstCalled), cmp.Compare(a.ID, b.ID))
	})
	return recent
}
