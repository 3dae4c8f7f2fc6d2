// Package statustable is where events meet the engine: a status word for each rank, a countdown and a bell. It
// records and decides nothing.
//
// The C library keeps a board in C memory and records events on it with a twin of events.go. That is the only
// reason why this package can be imported. It may change in any release; use package action.
package statustable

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

// Note is what a rank attached to its first reply.
type Note struct {
	Rank int32
	Word Word // The rank's word as that reply left it.
	Data []byte
	Text string
}

// Table is safe for concurrent use, with one waiter at a time.
type Table struct {
	cells   []Cell
	signals *Signals
	wake    chan struct{} // Nil in a view, whose waiter sleeps on the bell itself.

	notes     noteList
	takeNotes func() []Note
}

// New makes a board in Go memory.
func New(world int) *Table {
	b := &Table{cells: make([]Cell, world), signals: new(Signals), wake: make(chan struct{}, 1)}
	b.takeNotes = b.notes.take
	return b
}

// View makes a board over memory that someone else owns and records events in.
func View(signals, cells unsafe.Pointer, world int, takeNotes func() []Note) *Table {
	return &Table{
		cells:     unsafe.Slice((*Cell)(cells), world),
		signals:   (*Signals)(signals),
		takeNotes: takeNotes,
	}
}

// World is the number of ranks.
func (b *Table) World() int { return len(b.cells) }

// Load reads a rank's word.
func (b *Table) Load(rank int32) Word { return Word(b.cells[rank].word.Load()) }

// CopyIfAllOK copies the words of these ranks to their places in a slice, for as long as each was sent to,
// has settled with status 0 and is not lost. It reports whether all have.
func (b *Table) CopyIfAllOK(byRank []Word, ranks []int32) bool {
	cells := b.cells
	byRank = byRank[:len(cells)]
	// Backwards, because the last to be offered is the likeliest to be wanting.
	for i := len(ranks) - 1; i >= 0; i-- {
		rank := ranks[i]
		word := Word(cells[rank].word.Load())
		if word&(callbackMask|replyMask|statusMask|lost) != callbackSent|replySettled {
			return false
		}
		byRank[rank] = word
	}
	return true
}

// RepliedAt is when a settled rank's first reply came.
func (b *Table) RepliedAt(rank int32) time.Duration {
	return time.Duration(b.cells[rank].repliedAt.Load())
}

// TakeNotes returns the notes that have come since it was last called.
func (b *Table) TakeNotes() []Note { return b.takeNotes() }

// update applies change to a rank's word atomically.
func (b *Table) update(rank int32, change func(Word) Word) {
	word := &b.cells[rank].word
	for {
		old := word.Load()
		if next := uint64(change(Word(old))); next == old || word.CompareAndSwap(old, next) {
			return
		}
	}
}
