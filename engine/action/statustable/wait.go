package statustable

import "sync/atomic"

// Watch is a set of happenings that the waiter cares for.
type Watch uint32

const (
	// Each of these counts down.
	FirstEvents    Watch = 1 << iota // An unheard rank is heard from.
	FirstCallbacks                   // An awaited callback comes.
	FirstFailures                    // An awaited callback comes, and is a failure.
	SettledReplies                   // The hook of a first reply returns.

	// Each of these rings the bell at once, as the loss of a rank and a change of its link always do.
	FailedCallbacks
	FailedReplies

	counted = FirstEvents | FirstCallbacks | FirstFailures | SettledReplies
)

// A watch may be narrowed to one block of neighbouring ranks, whose number plus one is then its upper bits.
const (
	blockShift      = 6
	watchBlockShift = 8
)

func blockOf(rank int32) Watch { return Watch(rank>>blockShift+1) << watchBlockShift }

// covers reports whether a watch is for all ranks or for this one's block.
func (w Watch) covers(rank int32) bool {
	block := w >> watchBlockShift << watchBlockShift
	return block == 0 || block == blockOf(rank)
}

// Signals is how events wake the one waiter. Every event reads watch and many write countdown, so the two are
// on different cache lines.
type Signals struct {
	watch     atomic.Uint32
	_         [124]byte
	countdown atomic.Int32
	bell      atomic.Uint32
	_         [120]byte
}

// Watch starts a wait. The waiter then reads the words, and passes to Expect how many ranks it found wanting.
//
// An event changes its word and only then reads the watch, so a rank that the waiter found wanting is certain
// to count down. An event that the waiter had already seen may count down too, which only rings the bell
// early. The words are the truth and the bell is a hint: no event, however late, can end the wrong wait.
func (b *Table) Watch(w Watch) {
	b.signals.watch.Store(uint32(w))
	b.signals.countdown.Store(0)
}

// WatchBlock is Watch for the block that holds a rank, whose first and last rank it returns. Other ranks'
// events then cost no countdown.
func (b *Table) WatchBlock(w Watch, rank int32) (first, last int32) {
	b.Watch(w | blockOf(rank))
	first = rank >> blockShift << blockShift
	return first, min(first+1<<blockShift, int32(len(b.cells))) - 1
}

// Expect has the bell ring once n happenings have been counted since Watch.
func (b *Table) Expect(n int) {
	if b.signals.countdown.Add(int32(n)) <= 0 {
		b.ring()
	}
}

// Wakeups is how often the bell has rung, modulo 2^32.
func (b *Table) Wakeups() uint32 { return b.signals.bell.Load() }

// Woken yields a value if the bell has rung since it last did.
func (b *Table) Woken() <-chan struct{} { return b.wake }

func (b *Table) ring() {
	b.signals.bell.Add(1)
	select {
	case b.wake <- struct{}{}:
	default:
	}
}
