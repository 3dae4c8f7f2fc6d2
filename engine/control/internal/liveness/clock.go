package liveness

import "time"

// Tick is the longest that a healthy controller goes without reading its clock.
const Tick = 20 * time.Millisecond

// Clock is a monotonic clock that leaves out the time for which the controller itself was paused: stopped, swapped
// out or starved of CPU. After a pause, each rank therefore still has the time that it had before.
//
// Invariant: two successive results of [Clock.Now] differ by at most maxGap. Whatever else passed is in [Clock.Paused].
type Clock struct {
	read   func() time.Duration
	maxGap time.Duration
	last   time.Duration // The last result of read.
	paused time.Duration
}

// NewClock wraps read, a monotonic clock. A gap between two readings counts as a pause where it exceeds maxGap.
func NewClock(read func() time.Duration, maxGap time.Duration) Clock {
	return Clock{read: read, maxGap: maxGap, last: read()}
}

// Now is the time without the pauses.
func (c *Clock) Now() time.Duration {
	now := c.read()
	c.paused += max(now-c.last-c.maxGap, 0)
	c.last = now
	return now - c.paused
}

// Paused is the sum of the pauses that [Clock.Now] has left out.
func (c *Clock) Paused() time.Duration { return c.paused }

// Real is the time with the pauses.
func (c *Clock) Real() time.Duration { return c.read() }
