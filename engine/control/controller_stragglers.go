package control

// This file reports stragglers. Package straggler decides which ranks are stragglers.

import (
	"cmp"
	"fmt"

	"go.uber.org/zap"

	"rankcall/engine/control/internal/straggler"
	"rankcall/engine/control/internal/wire"
)

// timingBeats is how many heartbeats the controller waits for all ranks' timings of a step, once the first has come.
const timingBeats = 3

// Straggler is a rank that the others have been waiting for, step after step.
type Straggler struct {
	Rank int32  `json:"rank"`
	Host string `json:"host"`
	// Slowdown is how much longer it works on a step than the others do: 0.2 is 20% longer.
	Slowdown float64 `json:"slowdown"`
	// SinceStep is the step at which it was named.
	SinceStep int64 `json:"since_step"`
}

// stragglers lists the ranks that are stragglers now, the slowest first.
func (c *controllerCore) stragglers() (all []Straggler) {
	for _, finding := range c.slowRanks.Named() {
		if c.detector.IsPresent(finding.Rank) {
			all = append(all, c.stragglerOf(finding))
		}
	}
	return all
}

func (c *controllerCore) stragglerOf(finding straggler.Finding) Straggler {
	s := Straggler{Rank: finding.Rank, Slowdown: finding.Slowdown, SinceStep: finding.Step}
	if m := &c.members[finding.Rank]; m.isWorker() {
		s.Host = m.intro.Host
	}
	return s
}

// noteTimings records the timings of a beat, which may be none, and reports any new stragglers.
func (c *controllerCore) noteTimings(rank int32, timings []wire.Timing) {
	now := c.clock.Now()
	c.slowRanks.Add(now, rank, timings)
	for _, finding := range c.slowRanks.Judge(now, c.detector.Present()) {
		c.raiseStraggler(c.stragglerOf(finding))
	}
}

func (c *controllerCore) raiseStraggler(s Straggler) {
	c.totals.Stragglers++
	c.log.Warn("a rank is a straggler", zap.Int32("rank", s.Rank), zap.String("host", s.Host),
		zap.Float64("slowdown", s.Slowdown), zap.Int64("step", s.SinceStep))
	text := fmt.Sprintf("rank %d on %s is a straggler: it works %.0f%% longer on a step than the others",
		s.Rank, cmp.Or(s.Host, "an unknown host"), 100*s.Slowdown)
	c.events.push(Event{Kind: EventStraggler, Rank: s.Rank, Step: s.SinceStep, Text: text})
}
