package decide

import (
	"fmt"
	"maps"
	"slices"

	"rankcall/engine/action"
)

// Machine is what a relay knows: the directive, and the state of the machine's supervisors.
//
// Invariant: the directive only moves forward, and never leaves End.
type Machine struct {
	directive Directive
	ranks     map[int32]Rank
	left      map[int32]bool // The ranks whose supervisor has disconnected.
	trouble   *Trouble       // The first cause, of the directive's attempt or of a final kind.
}

func NewMachine() *Machine {
	return &Machine{directive: Directive{Order: Run}, ranks: map[int32]Rank{}, left: map[int32]bool{}}
}

func (m *Machine) Directive() Directive { return m.directive }

// Apply takes a directive, unless the machine has had a later one.
func (m *Machine) Apply(next Directive) {
	isLater := next.Attempt > m.directive.Attempt || next.Attempt == m.directive.Attempt && next.Order == Kill
	if m.directive.Order == End || !(isLater || next.Order == End) {
		return
	}
	if next.Attempt != m.directive.Attempt && m.trouble != nil && !m.trouble.Kind.isFinal() {
		m.trouble = nil
	}
	m.directive = next
}

// Update takes what a supervisor says of its rank.
func (m *Machine) Update(rank Rank) { m.ranks[rank.Rank] = rank }

// Report records a trouble. One from an earlier attempt has been dealt with already, and is ignored unless it is final.
func (m *Machine) Report(trouble *Trouble) {
	if trouble.Attempt == m.directive.Attempt || trouble.Kind.isFinal() {
		m.trouble = firstCause(m.trouble, trouble)
	}
}

// Leave notes that a rank's supervisor has disconnected, which is normal only once the rank is no longer guarded.
func (m *Machine) Leave(rank int32) {
	m.left[rank] = true
	if m.ranks[rank].Guarded {
		m.Report(&Trouble{Kind: Abandoned, Rank: rank, Cause: fmt.Sprintf("the supervisor of rank %d has died", rank)})
	}
}

func (m *Machine) Summary() Summary {
	summary := Summary{Ranks: action.FoldRanks(slices.Sorted(maps.Keys(m.ranks))), Trouble: m.trouble}
	for _, rank := range m.ranks {
		if rank.Guarded {
			summary.Guarded++
		}
		if rank.Gone && rank.Attempt == m.directive.Attempt {
			summary.Gone++
		}
	}
	return summary
}

// Supervised reports whether any supervisor has come.
func (m *Machine) Supervised() bool { return len(m.ranks) > 0 }

// Ended reports whether the machine has had ranks, and none of them runs or will run again.
func (m *Machine) Ended() bool {
	for number, rank := range m.ranks {
		if !m.left[number] && !(rank.Gone && m.directive.Order == End) {
			return false
		}
	}
	return m.Supervised()
}
