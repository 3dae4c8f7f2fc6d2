package liveness

import (
	"time"

	"rankcall/engine/control/internal/wire"
)

// StallDetector notices that training has stalled, which means that the progress of the slowest rank does not
// change. How long any other rank has stood still proves nothing, because it may be waiting for the slowest.
//
// Invariant: a stall is reported once. The next report needs the slowest progress to change first.
type StallDetector struct {
	slowest  wire.Progress
	since    time.Duration // When slowest last changed, or a rank last joined.
	reported bool
}

// Observe takes the progress of the slowest present rank. It returns true when that first has not changed for limit.
func (s *StallDetector) Observe(asOf time.Duration, slowest wire.Progress, limit time.Duration) (stalled bool) {
	if slowest.Behind(s.slowest) || s.slowest.Behind(slowest) {
		*s = StallDetector{slowest: slowest, since: asOf}
	}
	if s.reported || asOf < s.since+limit {
		return false
	}
	s.reported = true
	return true
}

// Reset takes the place of [StallDetector.Observe] while no rank is present.
func (s *StallDetector) Reset(asOf time.Duration) { *s = StallDetector{since: asOf} }

// RankJoined restarts the timer when a rank joins for the first time, because the others have been waiting for it.
func (s *StallDetector) RankJoined(now time.Duration) { s.since = now }
