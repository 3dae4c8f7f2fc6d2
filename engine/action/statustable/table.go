// Package statustable records the events of an action: it has a status word for each rank, and a countdown and a futex
// that wake the thread that runs the action. It makes no decisions; action.Machine does.
//
// The C library keeps a table in C memory, and records events in it with a twin of events.go. That is the only reason
// why this package is not internal. Use package action instead.
//
// Unstable: exported for this module's own use, and may change in any release.
package statustable

import (
	"sync/atomic"
	"time"
	"unsafe"
)

// Cell is one rank's part of a table. The C library's rc_cell has the same layout.
type Cell struct {
	word atomic.Uint64
	// repliedAt is written once for each first reply, before the word is settled.
	repliedAt atomic.Int64
}

// Attachment is the data and error text that a rank attached to its first reply, or to a repeat that changed
// its status.
type Attachment struct {
	Rank int32
	Word Word // The rank's word as that reply left it.
	Data []byte
	Text string
}

// Table holds the status words of all ranks. Any number of threads may record events in it. One thread at a time, the
// waiter, arms and clears words and waits for them.
//
// An event changes its rank's word before it counts down or wakes the waiter, and a rejected event changes nothing. So
// a waiter that reads the words after a wake-up sees the event that caused it.
type Table struct {
	cells   []Cell
	signals *Signals
	woken   chan struct{} // Nil in a table from View, whose waiter sleeps on the futex.

	attachments     attachmentList
	takeAttachments func() []Attachment
}

// New makes a table in Go memory.
func New(world int) *Table {
	t := &Table{cells: make([]Cell, world), signals: new(Signals), woken: make(chan struct{}, 1)}
	t.takeAttachments = t.attachments.take
	return t
}

// View makes a table over memory that the C library owns and records events in.
func View(signals, cells unsafe.Pointer, world int, takeAttachments func() []Attachment) *Table {
	return &Table{
		cells:           unsafe.Slice((*Cell)(cells), world),
		signals:         (*Signals)(signals),
		takeAttachments: takeAttachments,
	}
}

// World is the number of ranks.
func (t *Table) World() int { return len(t.cells) }

// Load reads a rank's word.
func (t *Table) Load(rank int32) Word { return Word(t.cells[rank].word.Load()) }

// CopyIfAllOK reports whether each of these ranks was sent to, has a settled reply with status 0 and is not lost. If
// so, it has copied their words into byRank; otherwise it may have copied some.
func (t *Table) CopyIfAllOK(byRank []Word, ranks []int32) bool {
	cells := t.cells
	byRank = byRank[:len(cells)]
	// The loop runs backwards, because the rank that was offered last is the likeliest to be pending.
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
func (t *Table) RepliedAt(rank int32) time.Duration {
	return time.Duration(t.cells[rank].repliedAt.Load())
}

// TakeAttachments returns the attachments that have come since it was last called.
func (t *Table) TakeAttachments() []Attachment { return t.takeAttachments() }

// ResetChanges starts a new count towards the limit of ChangesPerRank.
func (t *Table) ResetChanges() {
	if t.signals.changes.Load() != 0 {
		t.signals.changes.Store(0)
	}
}

// update applies change to a rank's word atomically.
func (t *Table) update(rank int32, change func(Word) Word) {
	word := &t.cells[rank].word
	for {
		old := word.Load()
		if next := uint64(change(Word(old))); next == old || word.CompareAndSwap(old, next) {
			return
		}
	}
}
