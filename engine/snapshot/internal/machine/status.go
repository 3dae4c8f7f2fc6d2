package machine

import (
	"maps"
	"slices"
)

// Status is the core's part of a keeper's status. Package snapshot says what the fields mean.
type Status struct {
	State, Reason string
	Ranks         []int32
	Step, AgeMS   int64
	Held          []int64
	EveryStep     bool
	Committed     int64
}

func (k *Keeper) Status() Status {
	s := Status{State: "idle", Ranks: []int32{}, Step: -1, Held: []int64{}, Committed: k.commits}
	if k.newest != nil {
		s.Step, s.AgeMS = k.newest.Step, max(k.config.UnixMilli()-k.committedAt, 0)
	}
	for _, h := range k.holds {
		if h.generation != nil {
			s.Held = append(s.Held, h.generation.Step)
		}
	}
	for _, p := range k.parts {
		if slices.Contains(k.heldInJob, p.ID) {
			s.Held = append(s.Held, p.Step)
		}
	}
	slices.Sort(s.Held)
	s.Held = slices.Compact(s.Held)

	r := k.run
	if r == nil {
		return s
	}
	s.Ranks, s.Reason, s.EveryStep = slices.AppendSeq(s.Ranks, maps.Keys(r.members)), r.heard.Missing, r.started && !r.isBulk()
	slices.Sort(s.Ranks)
	switch {
	case r.ending != nil:
		s.State, s.Reason = "ended", r.ending.Cause
	case r.heard.Paused != "":
		s.State, s.Reason = "paused", r.heard.Paused
	case r.started && r.heard.Missing != "":
		s.State = "paused"
	case r.started:
		s.State = "recording"
	case r.formed():
		s.State = "recovering"
	default:
		s.State = "joining"
	}
	if len(r.members) == 0 {
		s.State = "idle"
	}
	return s
}
