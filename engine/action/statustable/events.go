package statustable

import "time"

// This file is the reference for capi/engine_events.h. Change both together.

// Outcome is what became of an event.
type Outcome int32

const (
	First    Outcome = iota // Accepted, and the first of its kind since the rank was cleared.
	Repeat                  // Accepted in place of an earlier event of its kind.
	Negative                // Rejected: its status or result is below zero.
	Outside                 // Rejected: its rank is outside the world.
	Stale                   // Rejected: its rank expects no such event with this sn.
	Unsteady                // Rejected: it is past the limit of ChangesPerRank.
)

// Callback records the result of sending a message: zero if it left, and above zero if it could not.
func (t *Table) Callback(rank int32, sn uint16, result int32) Outcome {
	if result < 0 {
		return Negative
	}
	if !t.inWorld(rank) {
		return Outside
	}
	state, happened := callbackSent, Watch(0)
	if result > 0 {
		state, happened = callbackFailed, FailedCallbacks
	}
	word := &t.cells[rank].word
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
		t.notify(rank, happened)
		return Repeat
	}
	if old.AwaitsBoth() {
		happened |= FirstEvents
	}
	if result > 0 {
		happened |= FirstFailures
	}
	t.notify(rank, happened|FirstCallbacks)
	return First
}

// Reply records a rank's answer and returns the rank's new word. After First, the caller runs the reply hook and must
// then pass that word to Settle.
//
// It keeps a copy of the data and the text of a first reply, and of a repeat that changes the status.
func (t *Table) Reply(rank int32, sn uint16, status int32, now time.Duration, data []byte, text string) (Outcome, Word) {
	if status < 0 {
		return Negative, 0
	}
	if !t.inWorld(rank) {
		return Outside, 0
	}
	cell := &t.cells[rank]
	hasAttachment := len(data) > 0 || text != ""
	var old, next, attached Word
	for {
		old = Word(cell.word.Load())
		// An attachment belongs to one round, so its repeat is stale if the rank has been armed again since.
		if old.sn() != sn || old&replyMask == 0 || attached != 0 && (old^attached)&generationMask != 0 {
			return Stale, 0
		}
		next = old.with(statusMask, Word(status))
		if !old.Answered() {
			next = next.with(replyMask, replyInHook)
		} else if hasAttachment && attached == 0 && next != old {
			// An action may end as soon as the word has changed, so the attachment goes first.
			if t.signals.changes.Add(1) > ChangesPerRank*int64(len(t.cells)) {
				return Unsteady, 0
			}
			t.attachments.add(rank, next, data, text)
			attached = next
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
		t.notify(rank, happened)
		return Repeat, next
	}
	cell.repliedAt.Store(int64(now))
	if hasAttachment {
		t.attachments.add(rank, next, data, text)
	}
	if old.AwaitsBoth() {
		happened |= FirstEvents
	}
	t.notify(rank, happened)
	return First, next
}

// Settle records that the hook of a first reply has returned.
func (t *Table) Settle(rank int32, replied Word) {
	word := &t.cells[rank].word
	for {
		old := Word(word.Load())
		if !old.InHook() || old&generationMask != replied&generationMask {
			return // A later action has armed the rank again.
		}
		if word.CompareAndSwap(uint64(old), uint64(old.with(replyMask, replySettled))) {
			break
		}
	}
	t.notify(rank, SettledReplies)
}

// DeclareLost marks a rank lost for the running action and for later ones.
func (t *Table) DeclareLost(rank int32) Outcome {
	if !t.inWorld(rank) {
		return Outside
	}
	if Word(t.cells[rank].word.Or(uint64(down|lost)))&down != 0 {
		return Repeat
	}
	t.wake()
	return First
}

// DeclareBack undoes DeclareLost for later actions.
func (t *Table) DeclareBack(rank int32) Outcome {
	if !t.inWorld(rank) {
		return Outside
	}
	if Word(t.cells[rank].word.And(uint64(^down)))&down == 0 {
		return Repeat
	}
	return First
}

// SetLink records that a rank's link has ended or that it has a new link. Each call is an event, because a new link
// may replace a link whose end was never seen.
func (t *Table) SetLink(rank int32, link Link) Outcome {
	if !t.inWorld(rank) {
		return Outside
	}
	t.update(rank, func(w Word) Word { return w.with(linkMask, Word(link)<<linkShift) | linkChanged })
	t.wake()
	return First
}

func (t *Table) inWorld(rank int32) bool { return rank >= 0 && int(rank) < len(t.cells) }

// notify counts down or wakes the waiter, if it watches for what has happened to this rank.
func (t *Table) notify(rank int32, happened Watch) {
	watch := Watch(t.signals.watch.Load())
	watched := happened & watch
	if watched == 0 || !watch.covers(rank) {
		return
	}
	last := watched&counted != 0 && t.signals.countdown.Add(-1) == 0
	if last || watched&^counted != 0 {
		t.wake()
	}
}
