package control

import "time"

// tick is the longest that a healthy controller goes without reading its clock.
const tick = 20 * time.Millisecond

// patientClock leaves out the time for which the controller itself was stalled: stopped, swapped out or starved
// of CPU. Ranks are judged by it, so after a stall each still has the time that it had before.
type patientClock struct {
	read func() time.Duration
	// longestGap is the most that the time between two readings counts for.
	longestGap time.Duration
	last       time.Duration
	stalled    time.Duration // In all.
}

func (c *patientClock) now() time.Duration {
	now := c.read()
	c.stalled += max(now-c.last-c.longestGap, 0)
	c.last = now
	return now - c.stalled
}
