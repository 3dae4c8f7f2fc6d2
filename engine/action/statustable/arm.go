package statustable

// Arm makes these ranks the targets of a new action: their words await a callback and a reply with this sn. It reports
// whether any of the ranks is lost.
func (t *Table) Arm(ranks []int32, sn uint16) (anyLost bool) {
	cells, fresh, seen := t.cells, Word(sn)<<snShift|callbackAwaited|replyAwaited, Word(0)
	for _, rank := range ranks {
		for word := &cells[rank].word; ; {
			old := Word(word.Load())
			seen |= old
			// The lost bit is next to the down bit, and starts as a copy of it.
			if word.CompareAndSwap(uint64(old), uint64(fresh|(old+generationOne)&(generationMask|linkMask|down)|old&down<<1)) {
				break
			}
		}
	}
	return seen&down != 0
}

// CloseCallback rejects the rank's callbacks from now on, unless it has already had a callback.
func (t *Table) CloseCallback(rank int32) {
	t.replaceCallback(rank, callbackAwaited, 0)
}

// CloseReply rejects the rank's replies from now on, unless it has already replied.
func (t *Table) CloseReply(rank int32) {
	t.update(rank, func(w Word) Word {
		if w&replyMask != replyAwaited {
			return w
		}
		return w.with(replyMask, 0)
	})
}

// ClearCallback forgets the rank's callback, so that it awaits a callback again.
func (t *Table) ClearCallback(rank int32) {
	t.update(rank, func(w Word) Word { return w.with(callbackMask, callbackAwaited) })
}

// ClearFailedCallback is ClearCallback, but only if the last callback was a failure.
func (t *Table) ClearFailedCallback(rank int32) {
	t.replaceCallback(rank, callbackFailed, callbackAwaited)
}

// AssumeSent stores a success in place of a callback that has not come.
func (t *Table) AssumeSent(rank int32) {
	t.replaceCallback(rank, callbackAwaited, callbackSent)
}

// ClearReply forgets the rank's reply if it is settled with this status, so that the rank awaits a reply again. Any
// other reply came after the caller last read the word, and stays.
func (t *Table) ClearReply(rank, status int32) {
	t.update(rank, func(w Word) Word {
		if !w.Settled() || w.Status() != status {
			return w
		}
		return w.with(replyMask|statusMask, replyAwaited) + generationOne
	})
}

// TakeLinkChange clears the mark of a link event, and returns the state that the last such event left.
func (t *Table) TakeLinkChange(rank int32) Link {
	return Word(t.cells[rank].word.And(uint64(^linkChanged))).Link()
}

func (t *Table) replaceCallback(rank int32, from, to Word) {
	t.update(rank, func(w Word) Word {
		if w&callbackMask != from {
			return w
		}
		return w.with(callbackMask, to)
	})
}
