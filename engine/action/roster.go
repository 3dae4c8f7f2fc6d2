package action

import (
	"slices"

	"rankcall/engine/action/statustable"
	"rankcall/engine/internal/errs"
)

// record is what the machine alone knows of a rank. It means something only while the rank is a target.
type record struct {
	// wave is the last wave that the rank was enlisted in.
	wave     uint64
	sends    uint32
	failures uint8 // Failed callbacks in this round, under the isolating policies.
	// blame is StatePending until the machine gives up on the rank. An answer outweighs it.
	blame State
	// repeated marks a rank that is listed more than once. Its events do not say which entry they are for.
	repeated bool
}

// entryUnsent reports that one of a rank's several messages never left, whatever it said to the others.
func (r *record) entryUnsent() bool {
	return r.repeated && (r.blame == StateRefused || r.blame == StateLost)
}

// roster is the ranks of an action, and cuts them into offers.
//
// Ranks are offered in waves: a wave goes through the groups in order, and offers each group's enlisted ranks.
// All slices are reused from one action to the next, so that an action like the last allocates nothing.
type roster struct {
	records []record           // By rank.
	words   []statustable.Word // By rank: a copy of the board, as the verdict or the last report read it.
	entries []int32            // The caller's lists, end to end.
	ends    []int32            // Where each group ends in entries.
	targets []int32            // The entries without repeats.

	wave      uint64
	nextGroup int  // The wave is over when this reaches len(ends).
	firstWave bool // The action's first wave offers empty groups too.

	// A job calls the same ranks again and again, so a plain first wave leaves the records as load made them,
	// for the next action to take over: the first `implied` targets have a send that their records do not count.
	implied int
	counted bool // Some record counts a send.

	anyLost    bool   // When the action began.
	armedRings uint32 // The bell's count just before.

	offer Offer
}

func checkGroups(groups []Group, world int) (entries int, err error) {
	for _, group := range groups {
		entries += len(group.Ranks)
	}
	if len(groups) > MaxListed || entries > MaxListed {
		return 0, errs.Argument("an action lists at most %d groups and as many ranks, not %d and %d",
			MaxListed, len(groups), entries)
	}
	for index, group := range groups {
		for _, rank := range group.Ranks {
			if uint32(rank) >= uint32(world) {
				return 0, errs.Argument("rank %d of group %d is outside the world of %d", rank, index, world)
			}
		}
	}
	return entries, nil
}

// load takes on checked groups, and starts a wave with all their ranks.
func (r *roster) load(groups []Group, entries int) {
	r.entries = slices.Grow(r.entries[:0], entries)
	r.ends = r.ends[:0]
	for _, group := range groups {
		r.entries = append(r.entries, group.Ranks...)
		r.ends = append(r.ends, int32(len(r.entries)))
	}
	r.startWave()
	r.firstWave, r.implied, r.counted = true, 0, false
	targets, records, wave := slices.Grow(r.targets[:0], min(entries, len(r.records))), r.records, r.wave
	for _, rank := range r.entries {
		if rec := &records[rank]; rec.wave == wave {
			rec.repeated = true
		} else {
			*rec = record{wave: wave}
			targets = append(targets, rank)
		}
	}
	r.targets = targets
}

// reload is load for groups that are the same as the last action's, after one that went flawlessly. It is
// false, and changes nothing, for other groups or if the records have been written since.
func (r *roster) reload(groups []Group) bool {
	if !r.firstWave || r.counted || len(groups) != len(r.ends) {
		return false
	}
	for index, group := range groups {
		if !slices.Equal(group.Ranks, r.listed(index)) {
			return false
		}
	}
	r.nextGroup, r.implied = 0, 0
	return true
}

func (r *roster) listed(group int) []int32 {
	if group == 0 {
		return r.entries[:r.ends[0]]
	}
	return r.entries[r.ends[group-1]:r.ends[group]]
}

// sendsOf is how often the target at this index has been offered.
func (r *roster) sendsOf(index int) uint32 {
	sends := r.records[r.targets[index]].sends
	if index < r.implied {
		sends++
	}
	return sends
}

func (r *roster) countSend(rank int32) {
	r.records[rank].sends++
	r.counted = true
}

// arm has the board await the targets' events.
func (r *roster) arm(b *statustable.Table, sn uint16) {
	r.armedRings = b.Wakeups()
	r.anyLost = b.Arm(r.targets, sn)
}

// startWave starts a wave that nobody is enlisted in yet.
func (r *roster) startWave() {
	r.wave++
	r.nextGroup = 0
	r.firstWave = false
}

func (r *roster) enlist(rank int32) { r.records[rank].wave = r.wave }

// leaveOutIfLost reports whether an entry that has yet to be sent must be left out, because its rank is lost.
func (r *roster) leaveOutIfLost(b *statustable.Table, rank int32) bool {
	lost := b.Load(rank).Lost()
	if rec := &r.records[rank]; lost && rec.repeated && !rec.entryUnsent() {
		rec.blame = StateLost
	}
	return lost
}

// nextOffer fills r.offer with the wave's next group, less its lost ranks. It is false when the wave is over.
func (r *roster) nextOffer(b *statustable.Table, sn uint16) bool {
	for r.nextGroup < len(r.ends) {
		group := r.nextGroup
		r.nextGroup++
		listed := r.listed(group)
		ranks := append(r.offer.Ranks[:0], listed...)
		// Lost ranks are rare and ring the bell, which spares the first wave a look at each rank.
		everyone := r.firstWave && !r.anyLost && r.armedRings == b.Wakeups()
		if !everyone {
			ranks = slices.DeleteFunc(ranks, func(rank int32) bool {
				return r.records[rank].wave != r.wave || r.leaveOutIfLost(b, rank)
			})
		}
		if everyone && len(r.targets) == len(r.entries) {
			r.implied = int(r.ends[group])
		} else {
			for _, rank := range ranks {
				r.countSend(rank)
			}
		}
		r.setOffer(group, ranks, sn)
		if len(ranks) > 0 || len(listed) == 0 && r.firstWave {
			return true
		}
	}
	return false
}

func (r *roster) setOffer(group int, ranks []int32, sn uint16) {
	contexts := slices.Grow(r.offer.Contexts[:0], len(ranks))[:len(ranks)]
	for i, rank := range ranks {
		contexts[i].Rank, contexts[i].SN = rank, sn
	}
	r.offer = Offer{Group: group, Ranks: ranks, Contexts: contexts}
}

// offerAlone fills r.offer with one rank.
func (r *roster) offerAlone(group int, rank int32, sn uint16, refusals int) {
	r.countSend(rank)
	r.setOffer(group, append(r.offer.Ranks[:0], rank), sn)
	r.offer.Refusals = refusals
}

// untaken yields the ranks of the last offer that the send function left as they were.
func (r *roster) untaken(yield func(int32) bool) {
	for i, context := range r.offer.Contexts {
		if r.offer.Ranks[i] == context.Rank && !yield(context.Rank) {
			return
		}
	}
}

// dropLost takes lost ranks out of the last offer, and reports whether the send function had left one of them.
func (r *roster) dropLost(b *statustable.Table) (untaken bool) {
	ranks, contexts, n := r.offer.Ranks, r.offer.Contexts, 0
	for i, context := range contexts {
		if b.Load(context.Rank).Lost() {
			untaken = ranks[i] == context.Rank && r.leaveOutIfLost(b, context.Rank) || untaken
			continue
		}
		ranks[n], contexts[n] = ranks[i], context
		n++
	}
	r.offer.Ranks, r.offer.Contexts = ranks[:n], contexts[:n]
	return untaken
}
