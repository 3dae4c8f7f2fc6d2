package layout

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
)

// MaxGroup is the most machines that share parity.
const MaxGroup = 8

// ID names a generation. The zero ID is older than any generation.
type ID struct {
	// Epoch orders runs. A run's epoch is above every epoch that its keepers knew.
	Epoch int64 `json:"epoch"`
	// Run is a hash of a random number from each keeper, so no two runs of any jobs have the same.
	Run uint64 `json:"run"`
	// Turn counts the run's calls of Begin, from 1.
	Turn int64 `json:"turn"`
}

// At returns the generation of a turn of the same run.
func (id ID) At(turn int64) ID { return ID{id.Epoch, id.Run, turn} }

// Compare orders IDs from the oldest.
func (id ID) Compare(other ID) int {
	return cmp.Or(cmp.Compare(id.Epoch, other.Epoch), cmp.Compare(id.Run, other.Run), cmp.Compare(id.Turn, other.Turn))
}

// Machine is one role of a placement.
type Machine struct {
	// Keeper indexes the placement's addresses. It is [NoKeeper] if the machine was lost and nobody has taken its role.
	Keeper int     `json:"keeper"`
	Ranks  []int32 `json:"ranks"` // In rising order.
}

const NoKeeper = -1

// Placement says which ranks wrote each part of a generation, and which keeper has that part now. It does not change
// once it is in use.
type Placement struct {
	World int `json:"world"`
	// Machines is indexed by role. Roles are in the order of their lowest ranks, and outlast their keepers.
	Machines []Machine `json:"machines"`

	index  sync.Once
	roleOf []int32
}

// RoleOf returns the role of the machine that had a rank, or -1 if none did.
func (p *Placement) RoleOf(rank int32) int {
	p.index.Do(func() {
		p.roleOf = slices.Repeat([]int32{-1}, p.World)
		for role, machine := range p.Machines {
			for _, each := range machine.Ranks {
				p.roleOf[each] = int32(role)
			}
		}
	})
	if rank < 0 || int(rank) >= p.World {
		return -1
	}
	return int(p.roleOf[rank])
}

// RoleOfKeeper returns the role that a keeper has, or -1.
func (p *Placement) RoleOfKeeper(keeper int) int {
	return slices.IndexFunc(p.Machines, func(m Machine) bool { return m.Keeper == keeper })
}

// Check refuses a peer's placement unless each rank is on one machine, and each keeper has one role at most.
func (p *Placement) Check(keepers int) error {
	ranks := 0
	taken := make([]bool, keepers)
	for role, machine := range p.Machines {
		if len(machine.Ranks) == 0 || !ValidRanks(machine.Ranks, p.World) {
			return fmt.Errorf("machine %d of a placement has no list of ranks from a world of %d", role, p.World)
		}
		ranks += len(machine.Ranks)
		if machine.Keeper == NoKeeper {
			continue
		}
		if machine.Keeper < 0 || machine.Keeper >= keepers || taken[machine.Keeper] {
			return fmt.Errorf("machine %d of a placement has an unknown keeper, or that of another machine", role)
		}
		taken[machine.Keeper] = true
	}
	if p.World < 1 || p.World > MaxWorld || ranks != p.World {
		return fmt.Errorf("a placement has %d ranks of a world of %d", ranks, p.World)
	}
	for rank := range int32(p.World) {
		if p.RoleOf(rank) < 0 {
			return fmt.Errorf("a placement lacks rank %d", rank)
		}
	}
	return nil
}

// ValidRanks reports that a list has only ranks of a world, each once and in rising order.
func ValidRanks(ranks []int32, world int) bool {
	previous := int32(-1)
	for _, rank := range ranks {
		if rank <= previous {
			return false
		}
		previous = rank
	}
	return int(previous) < world
}

// Groups is how many parity groups a job of this many machines has.
func Groups(machines int) int { return (machines + MaxGroup - 1) / MaxGroup }

// Group returns the roles that share parity with a role, that one included, in rising order.
//
// Roles are dealt to the groups in turn. So the groups' sizes differ by one at most, and neighbours, which often share
// a switch or a power supply, are in different groups.
func Group(machines, role int) (roles []int) {
	groups := Groups(machines)
	for member := role % groups; member < machines; member += groups {
		roles = append(roles, member)
	}
	return roles
}
