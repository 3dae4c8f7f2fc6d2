package statustable

import "sync/atomic"

// Watch is a set of the kinds of event that the waiter wants to be woken for.
type Watch uint32

const (
	// Each of these takes one from the countdown, and wakes the waiter if that leaves zero.
	FirstEvents    Watch = 1 << iota // A rank that awaited both a callback and a reply gets either.
	FirstCallbacks                   // An awaited callback comes.
	FirstFailures                    // An awaited callback comes, and is a failure.
	SettledReplies                   // The hook of a first reply returns.

	// Each of these wakes the waiter at once, as the loss of a rank and a change of its link always do.
	FailedCallbacks
	FailedReplies

	counted = FirstEvents | FirstCallbacks | FirstFailures | SettledReplies
)

// A watch may be narrowed to one block of 64 neighbouring ranks. Its upper bits then hold the block's number plus one;
// zero there means all ranks.
const (
	blockShift      = 6
	watchBlockShift = 8
)

func blockOf(rank int32) Watch { return Watch(rank>>blockShift+1) << watchBlockShift }

// covers reports whether a watch is for all ranks or for the block that holds this rank.
func (w Watch) covers(rank int32) bool {
	block := w >> watchBlockShift << watchBlockShift
	return block == 0 || block == blockOf(rank)
}

// Signals is how events wake the waiter. Every event reads watch and many write countdown, so the two are on different
// cache lines. futex counts the wake-ups. The C library's rc_signals has the same layout.
type Signals struct {
	watch     atomic.Uint32
	_         [124]byte
	countdown atomic.Int32
	futex     atomic.Uint32
	// changes counts the repeats that have changed a status and brought an attachment, since ResetChanges.
	changes atomic.Int64
	_       [112]byte
}

// Watch starts a wait. The waiter then reads the words, and passes to Expect how many ranks it found pending.
//
// An event changes its word and only then reads the watch, so a rank that the waiter found pending is certain to count
// down. An event that the waiter had already seen may count down too, which only wakes the waiter early. The waiter
// then reads the words and waits again, so no event, however late, can end the wrong wait.
func (t *Table) Watch(w Watch) {
	t.signals.watch.Store(uint32(w))
	t.signals.countdown.Store(0)
}

// WatchBlock is Watch for only the block that holds a rank, and returns the block's first and last rank. Events of
// other ranks then do not touch the countdown.
func (t *Table) WatchBlock(w Watch, rank int32) (first, last int32) {
	t.Watch(w | blockOf(rank))
	first = rank >> blockShift << blockShift
	return first, min(first+1<<blockShift, int32(len(t.cells))) - 1
}

// Expect arranges a wake-up for when n watched events have been counted since Watch.
func (t *Table) Expect(n int) {
	if t.signals.countdown.Add(int32(n)) <= 0 {
		t.wake()
	}
}

// Wakeups is the number of wake-ups so far, modulo 2^32.
func (t *Table) Wakeups() uint32 { return t.signals.futex.Load() }

// Woken returns a channel that holds a value if there has been a wake-up since it was last read.
func (t *Table) Woken() <-chan struct{} { return t.woken }

func (t *Table) wake() {
	t.signals.futex.Add(1)
	select {
	case t.woken <- struct{}{}:
	default:
	}
}
