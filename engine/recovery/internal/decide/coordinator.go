package decide

import (
	"fmt"
	"time"
)

const (
	// MaxFailures is how often a job may fail without getting further.
	MaxFailures = 3
	// SettleTime is how long the coordinator waits, after a [Consequence], for the report of its cause, which may
	// arrive later.
	SettleTime = time.Second
	// KillTimeout is how long killed processes have to exit. A process that is stuck in a driver may never do so.
	KillTimeout = time.Minute
)

// Coordinator turns the summaries of each round into the next directive.
//
//	     all ranks are guarded, and one has failed
//	Run ------------------------------------------> Kill
//	 |  <------------------------------------------  |
//	 |        all are gone; the next attempt         |
//	 +--------------------> End <--------------------+
//	   a trouble of a final kind; too many failures; a failure while some rank is not guarded
type Coordinator struct {
	world     int
	directive Directive
	ranks     []string // Of each machine. It is empty until the machine has answered with some.

	trouble *Trouble      // The first cause that has been heard of in this attempt.
	since   time.Duration // When the attempt's first trouble was heard of, or Kill was directed.

	furthest Position // The furthest position at which the job has failed.
	failures int      // How often the job has failed since furthest last changed.
}

func NewCoordinator(world, machines int) *Coordinator {
	return &Coordinator{world: world, directive: Directive{Order: Run}, ranks: make([]string, machines)}
}

// Waiting reports whether time alone may soon change the directive.
func (c *Coordinator) Waiting() bool { return c.directive.Order == Run && c.trouble != nil }

// Decide takes a summary from each machine, or nil from one that did not answer.
func (c *Coordinator) Decide(now time.Duration, summaries []*Summary) Directive {
	if c.directive.Order == End {
		return c.directive
	}
	if c.trouble == nil {
		c.since = now
	}
	guarded, gone := 0, 0
	for machine, summary := range summaries {
		switch {
		case summary != nil:
			c.ranks[machine] = summary.Ranks
			c.trouble = firstCause(c.trouble, summary.Trouble)
			guarded, gone = guarded+summary.Guarded, gone+summary.Gone
		case c.ranks[machine] != "":
			lost := c.directive.Abandon(fmt.Sprintf("a machine is lost (its ranks: %s)", c.ranks[machine]))
			c.trouble = firstCause(c.trouble, lost.Trouble)
		}
	}
	switch {
	case c.trouble == nil:
	case c.trouble.Kind == Stopped:
		c.directive = c.directive.end(c.trouble, StatusStopped)
	case c.trouble.Kind == Fatal:
		c.directive = c.directive.end(c.trouble, StatusFailed)
	case c.trouble.Kind.isFinal():
		c.directive = c.directive.end(c.trouble, StatusRetry)
	case c.directive.Order == Run:
		c.handleFailure(now, guarded == c.world)
	case gone == c.world && guarded < c.world: // A rank had finished, and its supervisor left before it heard of Kill.
		c.directive = c.directive.end(c.trouble, StatusRetry)
	case gone == c.world:
		c.directive, c.trouble = Directive{Order: Run, Attempt: c.directive.Attempt + 1}, nil
	case now >= c.since+KillTimeout:
		c.directive = c.directive.Abandon(fmt.Sprintf("%s, and %d ranks cannot be killed", c.directive.Trouble.Cause, c.world-gone))
	}
	return c.directive
}

func (c *Coordinator) handleFailure(now time.Duration, allGuarded bool) {
	// Wait for late reports: that of a consequence's cause, or that a rank has become guarded.
	if (c.trouble.Kind == Consequence || !allGuarded) && now < c.since+SettleTime {
		return
	}
	if !allGuarded {
		c.directive = c.directive.end(c.trouble, StatusRetry)
		return
	}
	if c.trouble.At.beyond(c.furthest) {
		c.furthest, c.failures = c.trouble.At, 0
	}
	c.failures++
	if c.failures >= MaxFailures {
		last := *c.trouble
		last.Cause = fmt.Sprintf("%s; the job has failed %d times without getting further", last.Cause, c.failures)
		c.directive = c.directive.end(&last, StatusFailed)
		return
	}
	c.directive, c.since = Directive{Order: Kill, Attempt: c.directive.Attempt, Trouble: c.trouble}, now
}
