package failover

import (
	"cmp"
	"time"

	"rankcall/engine/control/internal/wire"
)

// Role is how a controller stands among the controllers of its job. Package control has the diagram, and publishes
// the same values.
type Role string

const (
	Waiting    Role = "waiting"
	Commanding Role = "commanding"
	Superseded Role = "superseded"
)

// Election is one controller's claim to command.
//
// Invariants:
//   - The role only moves forward: Waiting, then Commanding, then Superseded.
//   - The term is zero while the role is Waiting, and is chosen once.
//   - While the role is Commanding, no worker has shown a fence that is newer than the term.
type Election struct {
	incarnation string
	role        Role
	term        wire.Term
	newestFence wire.Term
	contested   bool // Some worker has listed several controllers.

	// joinOrder is, by rank, 1 for the first rank that this controller commanded, 2 for the second, and so on.
	// It is 0 for a rank that the controller has not commanded.
	joinOrder []int32
	joined    int32 // The highest value in joinOrder.
}

// NewElection returns the election of a controller that has just started, and is waiting.
func NewElection(incarnation string, worldSize int) Election {
	return Election{incarnation: incarnation, role: Waiting, joinOrder: make([]int32, worldSize)}
}

// Role returns the controller's role.
func (e *Election) Role() Role { return e.role }

// Term returns the controller's term, which is zero while it is waiting.
func (e *Election) Term() wire.Term { return e.term }

// NewestFence returns the newest term that any worker has shown.
func (e *Election) NewestFence() wire.Term { return e.newestFence }

// WonByMajority reports whether a waiting controller is to take command because more than half of the world is
// connected to it. A single rank with a bad link therefore causes no failover.
func (e *Election) WonByMajority(connected int) bool {
	return e.role == Waiting && 2*connected > len(e.joinOrder)
}

// WonByCall reports whether a waiting controller is to take command because an action is called on it. The call
// must have its [Election.Quorum], and beyond that any present rank is enough.
func (e *Election) WonByCall(present int) bool { return e.role == Waiting && present > 0 }

// ObserveStandbys notes that a worker lists several controllers, so that another may be in command of other ranks.
func (e *Election) ObserveStandbys() { e.contested = true }

// Quorum is how many ranks must be connected for a call. minRanks is the caller's own minimum, or zero for more than
// half of the world, which only one side of a partition can have. A job with one controller needs no quorum.
func (e *Election) Quorum(minRanks int) int {
	if !e.contested {
		return 0
	}
	return cmp.Or(minRanks, Majority(len(e.joinOrder)))
}

// Majority is the fewest ranks that are more than half of a world.
func Majority(worldSize int) int { return worldSize/2 + 1 }

// TakeCommand starts the term of a waiting controller. The wall clock orders controllers that share no worker.
func (e *Election) TakeCommand(wallClock time.Time) {
	epoch := min(max(e.newestFence.Epoch+1, wallClock.UnixMilli()), wire.MaxEpoch)
	e.role, e.term = Commanding, wire.Term{Epoch: epoch, Holder: e.incarnation}
}

// ObserveFence takes the fence of a worker that joins or probes. It returns true if that has just superseded the
// controller.
func (e *Election) ObserveFence(fence wire.Term) (superseded bool) {
	if e.newestFence.Before(fence) {
		e.newestFence = fence
	}
	if e.role != Commanding || !e.term.Before(fence) {
		return false
	}
	e.role = Superseded
	return true
}

// AssignProbeInterval says how often the worker of a rank is to probe its other addresses.
//
// In command, the nth rank to have joined probes every n seconds, so a world of any size makes only a few probes a
// second. The workers of a waiting controller must each find the controller in command soon, so they all probe
// every 0.5 to 5 s, the less often the more of them are connected.
func (e *Election) AssignProbeInterval(rank int32, connected int) time.Duration {
	if e.role == Waiting {
		return time.Duration(min(max(connected, 500), 5000)) * time.Millisecond
	}
	if e.joinOrder[rank] == 0 {
		e.joined++
		e.joinOrder[rank] = e.joined
	}
	return time.Duration(e.joinOrder[rank]) * time.Second
}
