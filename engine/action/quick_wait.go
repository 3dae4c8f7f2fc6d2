package action

import (
	"time"

	"rankcall/engine/action/statustable"
)

// A quick wait lasts about as long as a healthy action takes when its transport is in memory.
const (
	minQuickWait     = time.Millisecond
	quickWaitPerRank = 200 * time.Nanosecond
	maxQuickWait     = 20 * time.Millisecond
)

// quickWait returns a short first wait, for the replies of only the block of ranks that was offered last, or nil if
// that would not help. When those replies are in, the others mostly are too, so the round ends after one wake-up and
// one pass over the words instead of two wake-ups and three passes. The price is that the next attempt, or the limit
// for replies, may start late by the length of this wait.
func (m *Machine) quickWait(now time.Duration, ranks []int32) *Command {
	if m.action.NoReply {
		return nil
	}
	first, last := m.table.WatchBlock(statustable.SettledReplies|statustable.FirstFailures, ranks[len(ranks)-1])
	pending, anyAwaitsBoth := 0, false
	for rank := first; rank <= last; rank++ {
		if word := m.table.Load(rank); word.AwaitsReply() && !word.SendFailed() && !word.Lost() {
			pending++
			anyAwaitsBoth = anyAwaitsBoth || word.AwaitsBoth()
		}
	}
	if !anyAwaitsBoth {
		return nil
	}
	return m.wait(pending, now+min(minQuickWait+quickWaitPerRank*time.Duration(len(ranks)), maxQuickWait, m.action.Limit/100))
}
