// Package board is where events meet the engine: a status word for each rank, a countdown and a bell. It
// records and decides nothing.
//
// The C library keeps a board in C memory and records events on it with a twin of events.go. That is the only
// reason why this package can be imported. It may change in any release; use package action.
package board

import (
	"sync/atomic"
	"time"
	"unsafe"
)

// Cell is one rank's part of a board.
type Cell struct {
	word atomic.Uint64
	// repliedAt is written once for each first reply, before the word is settled.
	repliedAt atomic.Int64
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

// Watch is a set of happenings that the waiter cares for.
type Watch uint32

const (
	// Each of these counts down. A waiter watches at most one of them.
	FirstEvents    Watch = 1 << iota // An unheard rank is heard from.
	FirstCallbacks                   // An awaited callback comes.
	SettledReplies                   // The hook of a first reply returns.

	// Each of these rings the bell at once, as the loss of a rank always does.
	FailedCallbacks
	FailedReplies

	counted = FirstEvents | FirstCallbacks | SettledReplies
)

// Note is what a rank attached to its first reply.
type Note struct {
	Rank int32
	Word Word // The rank's word as that reply left it.
	Data []byte
	Text string
}

// Board is safe for concurrent use, with one waiter at a time.
type Board struct {
	cells   []Cell
	signals *Signals
	wake    chan struct{} // Nil in a view, whose waiter sleeps on the bell itself.

	notes     noteList
	takeNotes func() []Note
}

// New makes a board in Go memory.
func New(world int) *Board {
	b := &Board{cells: make([]Cell, world), signals: new(Signals), wake: make(chan struct{}, 1)}
	b.takeNotes = b.notes.take
	return b
}

// View makes a board over memory that someone else owns and records events in.
func View(signals, cells unsafe.Pointer, world int, takeNotes func() []Note) *Board {
	return &Board{
		cells:     unsafe.Slice((*Cell)(cells), world),
		signals:   (*Signals)(signals),
		takeNotes: takeNotes,
	}
}

// World is the number of ranks.
func (b *Board) World() int { return len(b.cells) }

// Load reads a rank's word.
func (b *Board) Load(rank int32) Word { return Word(b.cells[rank].word.Load()) }

// RepliedAt is when a settled rank's first reply came.
func (b *Board) RepliedAt(rank int32) time.Duration {
	return time.Duration(b.cells[rank].repliedAt.Load())
}

// TakeNotes returns the notes that have come since it was last called.
func (b *Board) TakeNotes() []Note { return b.takeNotes() }

// Watch starts a wait. The waiter then reads the words, and passes to Expect how many ranks it found wanting.
//
// An event changes its word and only then reads the watch, so a rank that the waiter found wanting is certain
// to count down. An event that the waiter had already seen may count down too, which only rings the bell
// early. The words are the truth and the bell is a hint: no event, however late, can end the wrong wait.
func (b *Board) Watch(w Watch) {
	b.signals.watch.Store(uint32(w))
	b.signals.countdown.Store(0)
}

// Expect has the bell ring once n happenings have been counted since Watch.
func (b *Board) Expect(n int) {
	if b.signals.countdown.Add(int32(n)) <= 0 {
		b.ring()
	}
}

// Rings is how often the bell has rung, modulo 2^32.
func (b *Board) Rings() uint32 { return b.signals.bell.Load() }

// Bell yields a value if the bell has rung since it last did.
func (b *Board) Bell() <-chan struct{} { return b.wake }

func (b *Board) ring() {
	b.signals.bell.Add(1)
	select {
	case b.wake <- struct{}{}:
	default:
	}
}

// update applies change to a rank's word atomically.
func (b *Board) update(rank int32, change func(Word) Word) {
	word := &b.cells[rank].word
	for {
		old := word.Load()
		if next := uint64(change(Word(old))); next == old || word.CompareAndSwap(old, next) {
			return
		}
	}
}
