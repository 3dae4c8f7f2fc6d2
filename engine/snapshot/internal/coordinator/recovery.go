package coordinator

// This file forms a run, and chooses the generation that it resumes from.

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"rankcall/engine/snapshot/internal/layout"
)

// form starts a run if the keepers' ranks make up the world. It reads only the offers, so every coordinator that sees
// these nonces gives the same start.
func (d *Directive) form(roster *Roster, reports []*Report) {
	placement := &layout.Placement{World: roster.World}
	keeperOf := map[int32]int{}
	var epoch int64
	var empty []int
	for keeper, r := range reports {
		if r.Offer == nil || len(r.Offer.Ranks) == 0 {
			empty = append(empty, keeper)
			continue
		}
		for _, rank := range r.Offer.Ranks {
			if other, twice := keeperOf[rank]; twice {
				d.Conflict = &Conflict{noncesOf(reports), fmt.Sprintf("rank %d has joined %s", rank, roster.describe(other, keeper))}
				return
			}
			keeperOf[rank] = keeper
		}
		placement.Machines = append(placement.Machines, layout.Machine{Keeper: keeper, Ranks: r.Offer.Ranks})
		epoch = max(epoch, r.Offer.Epoch)
	}
	if late := ranksWhere(roster.World, func(rank int32) bool { _, joined := keeperOf[rank]; return !joined }); len(late) > 0 {
		d.Missing = "no word from " + layout.DescribeRanks(late)
		return
	}
	if len(empty) > 0 {
		d.Missing = "no rank has joined " + roster.describe(empty...)
		return
	}
	if cause := unrelatedStates(roster, reports); cause != "" {
		d.Conflict = &Conflict{noncesOf(reports), cause}
		return
	}
	slices.SortFunc(placement.Machines, func(a, b layout.Machine) int { return cmp.Compare(a.Ranks[0], b.Ranks[0]) })
	d.Run = layout.ID{Epoch: epoch, Run: runOf(reports)}
	d.Start = &Start{Nonces: noncesOf(reports), Placement: placement}
	d.Start.chooseGeneration(reports)
}

// unrelatedStates says which keepers have committed generations of two lineages, or is empty. Only the user can tell which
// of them is wanted.
func unrelatedStates(roster *Roster, reports []*Report) string {
	committed := where(reports, func(r *Report) bool { return r.Offer.Committed.ID != layout.ID{} })
	lineage := func(keeper int) uint64 { return reports[keeper].Offer.Committed.Lineage }
	other := slices.IndexFunc(committed, func(keeper int) bool { return lineage(keeper) != lineage(committed[0]) })
	if other < 0 {
		return ""
	}
	describe := func(example int) string {
		keepers := slices.DeleteFunc(slices.Clone(committed), func(keeper int) bool { return lineage(keeper) != lineage(example) })
		newest := slices.MaxFunc(keepers, func(a, b int) int { return reports[a].Offer.Committed.ID.Compare(reports[b].Offer.Committed.ID) })
		return fmt.Sprintf("step %d is on %s", reports[newest].Offer.Committed.Step, roster.describe(keepers...))
	}
	return fmt.Sprintf("the keepers have the states of unrelated starts of the job: %s, and %s; stop the keepers whose state is not wanted",
		describe(committed[0]), describe(committed[other]))
}

func ranksWhere(world int, test func(rank int32) bool) (ranks []int32) {
	for rank := range int32(world) {
		if test(rank) {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// candidate is what is left of one generation.
type candidate struct {
	Version
	placement *layout.Placement
	// mixed says that its groups are of different steps.
	mixed bool
}

// chooseGeneration takes the newest whole generation, and never one older than a generation that is known to have been
// committed.
//
// A generation that nobody here knows as committed counts too, because the keeper that knew may be the one that was
// lost, or a reader may have taken it while a keeper was missing. It is safe to take: a keeper stores its part only once
// it has the data of its whole group, so if it is whole, every rank had finished it.
func (s *Start) chooseGeneration(reports []*Report) {
	var committed Version
	for _, r := range reports {
		if r.Offer.Committed.ID.Compare(committed.ID) > 0 {
			committed = r.Offer.Committed
		}
	}
	candidates := collect(reports)
	if committed.ID != (layout.ID{}) {
		maps.DeleteFunc(candidates, func(_ layout.ID, c *candidate) bool { return c.Lineage != committed.Lineage })
	}
	newestFirst := slices.SortedFunc(maps.Keys(candidates), func(a, b layout.ID) int { return b.Compare(a) })
	for _, id := range newestFirst {
		c := candidates[id]
		if id.Compare(committed.ID) < 0 {
			break
		}
		if c.mixed || len(lostRanks(c.placement)) > 0 || c.placement.Check(len(reports)) != nil {
			continue
		}
		s.Resume, s.Source = c.Version, c.placement
		s.assignRebuilds(reports)
		return
	}
	if committed.ID == (layout.ID{}) {
		// The job is not empty if only the lost keepers may have heard of its first commit.
		first := slices.IndexFunc(newestFirst, func(id layout.ID) bool { return !candidates[id].mixed && !wasNeverCommitted(id, reports) })
		if first < 0 {
			return
		}
		committed = candidates[newestFirst[first]].Version
	}
	s.Resume = committed
	s.Lost = fmt.Sprintf("no keeper has any of step %d", committed.Step)
	if c := candidates[committed.ID]; c != nil {
		s.Lost = fmt.Sprintf("step %d lacks the pieces of %s: their group has lost more than one machine",
			committed.Step, layout.DescribeRanks(lostRanks(c.placement)))
	}
}

// collect sorts the keepers' parts by generation.
func collect(reports []*Report) map[layout.ID]*candidate {
	candidates := map[layout.ID]*candidate{}
	for keeper, r := range reports {
		for _, part := range r.Offer.Parts {
			c := candidates[part.ID]
			if c == nil {
				machines := slices.Repeat([]layout.Machine{{Keeper: layout.NoKeeper}}, part.Machines)
				c = &candidate{Version: part.Version, placement: &layout.Placement{World: part.World, Machines: machines}}
				candidates[part.ID] = c
			}
			machines := c.placement.Machines
			if part.Version != c.Version || part.World != c.placement.World || part.Machines != len(machines) {
				c.mixed = true
				continue
			}
			machines[part.Role].Keeper = keeper
			for i, role := range layout.Group(part.Machines, part.Role) {
				machines[role].Ranks = part.GroupRanks[i]
			}
		}
	}
	return candidates
}

// lostRanks returns the ranks whose pieces can be neither read nor rebuilt. A generation with none is whole.
func lostRanks(p *layout.Placement) []int32 {
	groups := layout.Groups(len(p.Machines))
	missing := make([]int, groups)
	for role, machine := range p.Machines {
		if machine.Keeper == layout.NoKeeper {
			missing[role%groups]++
		}
	}
	return ranksWhere(p.World, func(rank int32) bool {
		role := p.RoleOf(rank)
		return role < 0 || p.Machines[role].Keeper == layout.NoKeeper && missing[role%groups] > 1
	})
}

// wasNeverCommitted reports that a keeper of a generation's run is here without its part.
func wasNeverCommitted(id layout.ID, reports []*Report) bool {
	return slices.ContainsFunc(reports, func(r *Report) bool {
		return slices.Contains(r.Offer.Runs, id.Run) && !r.Offer.has(id)
	})
}

// assignRebuilds gives each lost role to a keeper that has no role, by preference the one with the role's first rank.
// If such keepers run out, readers recover the role's pieces from parity as they need them.
func (s *Start) assignRebuilds(reports []*Report) {
	// A keeper has one role of a generation at most, also if it is a second copy of a role that was rebuilt in its absence.
	busy := make([]bool, len(reports))
	for keeper, r := range reports {
		busy[keeper] = r.Offer.has(s.Resume.ID)
	}
	assign := func(choose func(machine layout.Machine) int) {
		for role, machine := range s.Source.Machines {
			if machine.Keeper != layout.NoKeeper {
				continue
			}
			if keeper := choose(machine); keeper >= 0 && !busy[keeper] {
				s.Source.Machines[role].Keeper, busy[keeper] = keeper, true
			}
		}
	}
	assign(func(machine layout.Machine) int {
		if role := s.Placement.RoleOf(machine.Ranks[0]); role >= 0 {
			return s.Placement.Machines[role].Keeper
		}
		return -1
	})
	assign(func(layout.Machine) int { return slices.Index(busy, false) })
}

// Check refuses a peer's report that [Decide] could not safely read.
func (r *Report) Check(roster *Roster) error {
	if r.Draft != nil && (r.Draft.Role < 0 || r.Draft.Role >= len(roster.Addresses)) {
		return fmt.Errorf("a draft of step %d has no place among %d machines", r.Draft.Step, len(roster.Addresses))
	}
	if r.Offer == nil {
		return nil
	}
	if !layout.ValidRanks(r.Offer.Ranks, roster.World) {
		return fmt.Errorf("an offer has no list of ranks from a world of %d", roster.World)
	}
	for _, part := range r.Offer.Parts {
		if part.Machines > part.World || part.World > layout.MaxWorld || part.Role < 0 || part.Role >= part.Machines ||
			len(part.GroupRanks) != len(layout.Group(part.Machines, part.Role)) {
			return fmt.Errorf("a part of step %d has no place among %d machines", part.Step, part.Machines)
		}
		for _, ranks := range part.GroupRanks {
			if len(ranks) == 0 || !layout.ValidRanks(ranks, part.World) {
				return fmt.Errorf("a part of step %d has ranks outside its world", part.Step)
			}
		}
	}
	return nil
}
