package action

import (
	"slices"

	"rankcall/engine/action/statustable"
	"rankcall/engine/internal/errs"
)

// rankRecord is what the machine knows of a rank besides its status word. It is valid only while the rank is a target.
type rankRecord struct {
	// batch is the number of the last batch that the rank was added to.
	batch    uint64
	sends    uint32
	failures uint8 // Failed callbacks in this round, under the isolating policies.
	// blame is StatePending until the machine gives up on the rank. If the rank then answers, stateOf prefers the
	// answer.
	blame State
	// repeated marks a rank that is listed more than once. Its events do not say which entry they are for.
	repeated bool
}

// entryUnsent reports that the rank is listed more than once and one of its messages never left. The rank then cannot
// succeed, whatever it replied to the others.
func (r *rankRecord) entryUnsent() bool {
	return r.repeated && (r.blame == StateRefused || r.blame == StateLost)
}

// targetList holds the ranks of an action, and cuts them into offers.
//
// Ranks are offered in batches. A batch goes through the groups in order, and offers those ranks of each group that
// were added to it. The first batch has every target; later batches have the ranks that are retried.
//
// A rank is in the current batch exactly if its record's batch equals the list's. The list's number only grows, so
// starting a batch empties it without touching any record. All slices are reused from one action to the next, so an
// action like the last allocates nothing.
type targetList struct {
	records []rankRecord       // By rank.
	words   []statustable.Word // By rank: the status words as the verdict or the last report read them.
	entries []int32            // The caller's lists, end to end.
	ends    []int32            // Where each group ends in entries.
	targets []int32            // The entries without repeats.

	batch      uint64
	nextGroup  int  // The batch is over when this reaches len(ends).
	firstBatch bool // This is the action's first batch, which offers empty groups too.

	// A job calls the same ranks again and again, so a first batch without lost or repeated ranks does not write its
	// sends to the records, and the next action can reuse them as load made them. Instead the first uncountedTargets
	// targets each have one send more than their records say.
	uncountedTargets int
	anySendCounted   bool // Some record counts a send.

	anyLost      bool   // Some target was lost when the action began.
	wakeupsAtArm uint32 // The table's count of wake-ups just before the targets were armed.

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

// load copies groups that checkGroups has accepted, and starts a batch with all their ranks.
func (l *targetList) load(groups []Group, entries int) {
	l.entries = slices.Grow(l.entries[:0], entries)
	l.ends = l.ends[:0]
	for _, group := range groups {
		l.entries = append(l.entries, group.Ranks...)
		l.ends = append(l.ends, int32(len(l.entries)))
	}
	l.startBatch()
	l.firstBatch, l.uncountedTargets, l.anySendCounted = true, 0, false
	targets, records, batch := slices.Grow(l.targets[:0], min(entries, len(l.records))), l.records, l.batch
	for _, rank := range l.entries {
		if rec := &records[rank]; rec.batch == batch {
			rec.repeated = true
		} else {
			*rec = rankRecord{batch: batch}
			targets = append(targets, rank)
		}
	}
	l.targets = targets
}

// reload is a cheaper load, for the same groups as those of a last action in which all ranks were OK. It returns
// false, and changes nothing, if the groups differ or the records have been written since load.
func (l *targetList) reload(groups []Group) bool {
	if !l.firstBatch || l.anySendCounted || len(groups) != len(l.ends) {
		return false
	}
	for index, group := range groups {
		if !slices.Equal(group.Ranks, l.listed(index)) {
			return false
		}
	}
	l.nextGroup, l.uncountedTargets = 0, 0
	return true
}

// listed returns a group's ranks as the caller listed them.
func (l *targetList) listed(group int) []int32 {
	if group == 0 {
		return l.entries[:l.ends[0]]
	}
	return l.entries[l.ends[group-1]:l.ends[group]]
}

// sendsOf is how often the target at this index has been offered.
func (l *targetList) sendsOf(index int) uint32 {
	sends := l.records[l.targets[index]].sends
	if index < l.uncountedTargets {
		sends++
	}
	return sends
}

func (l *targetList) countSend(rank int32) {
	l.records[rank].sends++
	l.anySendCounted = true
}

// arm makes the status table accept the targets' events for this sn.
func (l *targetList) arm(table *statustable.Table, sn uint16) {
	l.wakeupsAtArm = table.Wakeups()
	l.anyLost = table.Arm(l.targets, sn)
}

// startBatch starts an empty batch.
func (l *targetList) startBatch() {
	l.batch++
	l.nextGroup = 0
	l.firstBatch = false
}

func (l *targetList) addToBatch(rank int32) { l.records[rank].batch = l.batch }

// leaveOutIfLost reports whether an entry that has yet to be sent must be left out, because its rank is lost.
func (l *targetList) leaveOutIfLost(table *statustable.Table, rank int32) bool {
	lost := table.Load(rank).Lost()
	if rec := &l.records[rank]; lost && rec.repeated && !rec.entryUnsent() {
		rec.blame = StateLost
	}
	return lost
}

// nextOffer fills l.offer with the batch's next group, without its lost ranks. It returns false when the batch is
// over.
func (l *targetList) nextOffer(table *statustable.Table, sn uint16) bool {
	for l.nextGroup < len(l.ends) {
		group := l.nextGroup
		l.nextGroup++
		listed := l.listed(group)
		ranks := append(l.offer.Ranks[:0], listed...)
		// Every loss causes a wake-up. So if there has been none, the first batch need not read each rank's word.
		offerAll := l.firstBatch && !l.anyLost && l.wakeupsAtArm == table.Wakeups()
		if !offerAll {
			ranks = slices.DeleteFunc(ranks, func(rank int32) bool {
				return l.records[rank].batch != l.batch || l.leaveOutIfLost(table, rank)
			})
		}
		if offerAll && len(l.targets) == len(l.entries) {
			l.uncountedTargets = int(l.ends[group])
		} else {
			for _, rank := range ranks {
				l.countSend(rank)
			}
		}
		l.setOffer(group, ranks, sn)
		if len(ranks) > 0 || len(listed) == 0 && l.firstBatch {
			return true
		}
	}
	return false
}

func (l *targetList) setOffer(group int, ranks []int32, sn uint16) {
	contexts := slices.Grow(l.offer.Contexts[:0], len(ranks))[:len(ranks)]
	for i, rank := range ranks {
		contexts[i].Rank, contexts[i].SN = rank, sn
	}
	l.offer = Offer{Group: group, Ranks: ranks, Contexts: contexts}
}

// offerAlone fills l.offer with one rank.
func (l *targetList) offerAlone(group int, rank int32, sn uint16, refusals int) {
	l.countSend(rank)
	l.setOffer(group, append(l.offer.Ranks[:0], rank), sn)
	l.offer.Refusals = refusals
}

// untaken yields the ranks of the last offer that the send function left as they were.
func (l *targetList) untaken(yield func(int32) bool) {
	for i, context := range l.offer.Contexts {
		if l.offer.Ranks[i] == context.Rank && !yield(context.Rank) {
			return
		}
	}
}

// dropLost takes lost ranks out of the last offer, and reports whether the send function had left any of them untaken.
func (l *targetList) dropLost(table *statustable.Table) (untaken bool) {
	ranks, contexts, n := l.offer.Ranks, l.offer.Contexts, 0
	for i, context := range contexts {
		if table.Load(context.Rank).Lost() {
			if ranks[i] == context.Rank && l.leaveOutIfLost(table, context.Rank) {
				untaken = true
			}
			continue
		}
		ranks[n], contexts[n] = ranks[i], context
		n++
	}
	l.offer.Ranks, l.offer.Contexts = ranks[:n], contexts[:n]
	return untaken
}
