package liveness

import (
	"time"

	"rankcall/engine/action"
)

// State is how a rank stands with the controller. Package control has the diagram, and publishes the same values
// as Presence.
type State uint8

const (
	Absent       State = iota // The rank has never joined.
	Connected                 // The rank has a link.
	Reconnecting              // The rank's link broke, and its grace has not passed.
	Lost                      // The rank is dead or cut off.
)

// IsPresent reports whether actions wait for a rank in this state.
func (s State) IsPresent() bool { return s == Connected || s == Reconnecting }

// FailureDetector holds the state of every rank, and finds the ranks whose time has run out.
//
// Invariants:
//   - Every present rank has a deadline. A connected rank must be heard within its heartbeat timeout, and a
//     reconnecting rank must be back within the grace. How long a rank takes to answer an action plays no part.
//   - nextCheck is at most one [Tick] later than the earliest deadline.
//   - present is the number of ranks whose state [State.IsPresent].
type FailureDetector struct {
	grace     time.Duration
	ranks     []rankTimer
	present   int
	nextCheck time.Duration
}

type rankTimer struct {
	state State
	// heardAt is when bytes last came or, while the rank is reconnecting, when its link broke.
	heardAt time.Duration
	// timeout is the heartbeat timeout or, while the rank is reconnecting, the grace.
	timeout time.Duration
}

// NewFailureDetector returns a detector for a world in which every rank is absent.
func NewFailureDetector(worldSize int, grace time.Duration) FailureDetector {
	return FailureDetector{grace: grace, ranks: make([]rankTimer, worldSize)}
}

// State returns the state of a rank.
func (d *FailureDetector) State(rank int32) State { return d.ranks[rank].state }

// IsPresent reports whether a rank is connected or within its grace.
func (d *FailureDetector) IsPresent(rank int32) bool { return d.ranks[rank].state.IsPresent() }

// Present is the number of ranks that are connected or within their grace.
func (d *FailureDetector) Present() int { return d.present }

// HeardAt is when bytes last came from a rank or, while it is reconnecting, when its link broke.
func (d *FailureDetector) HeardAt(rank int32) time.Duration { return d.ranks[rank].heardAt }

// Timeout is how long a present rank may go unheard in its current state.
func (d *FailureDetector) Timeout(rank int32) time.Duration { return d.ranks[rank].timeout }

// Joined makes a rank connected, from any state.
func (d *FailureDetector) Joined(rank int32, now, heartbeatTimeout time.Duration) {
	if !d.IsPresent(rank) {
		d.present++
	}
	d.ranks[rank] = rankTimer{Connected, now, heartbeatTimeout}
	d.CheckBy(now + heartbeatTimeout)
}

// Heard notes that bytes have come from a connected rank. Any bytes count as a heartbeat.
func (d *FailureDetector) Heard(rank int32, now time.Duration) { d.ranks[rank].heardAt = now }

// LinkBroke starts the grace of a connected rank.
func (d *FailureDetector) LinkBroke(rank int32, now time.Duration) {
	d.ranks[rank] = rankTimer{Reconnecting, now, d.grace}
	d.CheckBy(now + d.grace)
}

// MarkLost makes a present rank lost.
func (d *FailureDetector) MarkLost(rank int32) {
	d.ranks[rank].state = Lost
	d.present--
}

// ExtendGraces gives the reconnecting ranks back a time in which the controller was too busy to let them rejoin.
func (d *FailureDetector) ExtendGraces(since, until time.Duration) {
	for i := range d.ranks {
		if r := &d.ranks[i]; r.state == Reconnecting {
			r.heardAt = min(r.heardAt+until-since, until)
		}
	}
}

// CheckBy makes a check due no later than at.
func (d *FailureDetector) CheckBy(at time.Duration) { d.nextCheck = min(d.nextCheck, at) }

// CheckDue reports whether it is time to call [FailureDetector.Expired], which visits every rank.
func (d *FailureDetector) CheckDue(asOf time.Duration) bool { return asOf >= d.nextCheck }

// Expired returns the present ranks whose deadline had passed by asOf. The caller must mark them lost. All bytes
// that had arrived by asOf must have been reported to [FailureDetector.Heard], or a live rank could be among them.
func (d *FailureDetector) Expired(asOf time.Duration) (expired []int32) {
	earliest := action.Forever
	for rank, r := range d.ranks {
		if !r.state.IsPresent() {
			continue
		}
		if deadline := r.heardAt + r.timeout; asOf < deadline {
			earliest = min(earliest, deadline)
		} else {
			expired = append(expired, int32(rank))
		}
	}
	d.nextCheck = max(earliest, asOf+Tick) // Deadlines that are close together share a check.
	return expired
}
