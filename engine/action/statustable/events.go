package statustable

import "time"

// This file is the reference for capi/events.h. Change both together.

// Outcome is what became of an event.
type Outcome int32

const (
	First    Outcome = iota // Accepted, and the first of its kind since the rank was cleared.
	Repeat                  // Accepted in place of an earlier one.
	Negative                // Rejected: its status or result is below zero.
	Outside                 // Rejected: its rank is outside the world.
	Stale                   // Rejected: its rank expects no such event with this sn.
)

// Callback records what the transport made of a message.
func (b *Table) Callback(rank int32, sn uint16, result int32) Outcome {
	if result < 0 {
		return Negative
	}
	if !b.holds(rank) {
		return Outside
	}
	state, happened := callbackSent, Watch(0)
	if result > 0 {
		state, happened = callbackFailed, FailedCallbacks
	}
	word := &b.cells[rank].word
	var old Word
	for {
		old = Word(word.Load())
		if old.sn() != sn || old&callbackMask == 0 {
			return Stale
		}
		if word.CompareAndSwap(uint64(old), uint64(old.with(callbackMask, state))) {
			break
		}
	}
	if !old.AwaitsCallback() {
		b.announce(rank, happened)
		return Repeat
	}
	if old.Unheard() {
		happened |= FirstEvents
	}
	if result > 0 {
		happened |= FirstFailures
	}
	b.announce(rank, happened|FirstCallbacks)
	return First
}

// Reply records a rank's answer and returns the word as it left it. After First, the caller runs the reply
// hook and must then pass that word to Settle.
func (b *Table) Reply(rank int32, sn uint16, status int32, now time.Duration) (Outcome, Word) {
	if status < 0 {
		return Negative, 0
	}
	if !b.holds(rank) {
		return Outside, 0
	}
	cell := &b.cells[rank]
	var old, next Word
	for {
		old = Word(cell.word.Load())
		if old.sn() != sn || old&replyMask == 0 {
			return Stale, 0
		}
		next = old.with(statusMask, Word(status))
		if !old.Answered() {
			next = next.with(replyMask, replyInHook)
		}
		if cell.word.CompareAndSwap(uint64(old), uint64(next)) {
			break
		}
	}
	var happened Watch
	if status > 0 {
		happened = FailedReplies
	}
	if old.Answered() {
		b.announce(rank, happened)
		return Repeat, next
	}
	cell.repliedAt.Store(int64(now))
	if old.Unheard() {
		happened |= FirstEvents
	}
	b.announce(rank, happened)
	return First, next
}

// Attach keeps a note. It belongs between Reply and Settle.
func (b *Table) Attach(note Note) { b.notes.add(note) }

// Settle records that the hook of a first reply has returned.
func (b *Table) Settle(rank int32, replied Word) {
	word := &b.cells[rank].word
	for {
		old := Word(word.Load())
		if !old.InHook() || old&epochMask != replied&epochMask {
			return // A later action has the rank now.
		}
		if word.CompareAndSwap(uint64(old), uint64(old.with(replyMask, replySettled))) {
			break
		}
	}
	b.announce(rank, SettledReplies)
}

// DeclareLost marks a rank lost for the running action and for later ones.
func (b *Table) DeclareLost(rank int32) Outcome {
	if !b.holds(rank) {
		return Outside
	}
	if Word(b.cells[rank].word.Or(uint64(down|lost)))&down != 0 {
		return Repeat
	}
	b.ring()
	return First
}

// DeclareBack undoes DeclareLost for later actions.
func (b *Table) DeclareBack(rank int32) Outcome {
	if !b.holds(rank) {
		return Outside
	}
	if Word(b.cells[rank].word.And(uint64(^down)))&down == 0 {
		return Repeat
	}
	return First
}

// SetLink records that a rank's link has ended or that it has a new one. Each call is an event, because a new
// link may replace one whose end was never seen.
func (b *Table) SetLink(rank int32, link Link) Outcome {
	if !b.holds(rank) {
		return Outside
	}
	b.update(rank, func(w Word) Word { return w.with(linkMask, Word(link)<<linkShift) | linkChanged })
	b.ring()
	return First
}

func (b *Table) holds(rank int32) bool { return rank >= 0 && int(rank) < len(b.cells) }

func (b *Table) announce(rank int32, happened Watch) {
	watch := Watch(b.signals.watch.Load())
	watched := happened & watch
	if watched == 0 || !watch.covers(rank) {
		return
	}
	last := watched&counted != 0 && b.signals.countdown.Add(-1) == 0
	if last || watched&^counted != 0 {
		b.ring()
	}
}
