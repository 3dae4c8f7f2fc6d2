package action

import (
	"time"

	"rankcall/engine/action/statustable"
)

// A nap lasts about as long as a healthy action in memory could.
const (
	shortestNap = time.Millisecond
	napPerRank  = 200 * time.Nanosecond
	longestNap  = 20 * time.Millisecond
)

// nap is a short first wait, for the replies of the ranks offered last. When they are in, the others' mostly
// are too, and the round ends after one wake-up and one pass over the words instead of two and three. The
// price is that the next attempt, or the limit for replies, may start that much late.
func (m *Machine) nap(now time.Duration, ranks []int32) *Command {
	if m.action.NoReply {
		return nil
	}
	first, last := m.table.WatchBlock(statustable.SettledReplies|statustable.FirstFailures, ranks[len(ranks)-1])
	wanting, unheard := 0, false
	for rank := first; rank <= last; rank++ {
		if word := m.table.Load(rank); word.AwaitsReply() && !word.SendFailed() && !word.Lost() {
			wanting++
			unheard = unheard || word.Unheard()
		}
	}
	if !unheard {
		return nil
	}
	return m.wait(wanting, now+min(shortestNap+napPerRank*time.Duration(len(ranks)), longestNap, m.action.Limit/100))
}
