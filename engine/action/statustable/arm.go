package statustable

// Arm targets ranks with a new action, which awaits both of their events. It reports whether any is lost.
func (b *Table) Arm(ranks []int32, sn uint16) (anyLost bool) {
	cells, fresh, seen := b.cells, Word(sn)<<snShift|callbackAwaited|replyAwaited, Word(0)
	for _, rank := range ranks {
		for word := &cells[rank].word; ; {
			old := Word(word.Load())
			seen |= old
			// The lost bit is next to the down bit, and starts as a copy of it.
			if word.CompareAndSwap(uint64(old), uint64(fresh|(old+epochOne)&(epochMask|linkMask|down)|old&down<<1)) {
				break
			}
		}
	}
	return seen&down != 0
}

// CloseCallback rejects a first callback from now on. Repeats stay welcome.
func (b *Table) CloseCallback(rank int32) {
	b.replaceCallback(rank, callbackAwaited, 0)
}

// CloseReply rejects a first reply from now on. Repeats stay welcome.
func (b *Table) CloseReply(rank int32) {
	b.update(rank, func(w Word) Word {
		if w&replyMask != replyAwaited {
			return w
		}
		return w.with(replyMask, 0)
	})
}

// ClearCallback awaits the callback anew.
func (b *Table) ClearCallback(rank int32) {
	b.update(rank, func(w Word) Word { return w.with(callbackMask, callbackAwaited) })
}

// ClearFailedCallback awaits the callback anew if the last one was a failure.
func (b *Table) ClearFailedCallback(rank int32) {
	b.replaceCallback(rank, callbackFailed, callbackAwaited)
}

// AssumeSent stores a success in place of a callback that has not come.
func (b *Table) AssumeSent(rank int32) {
	b.replaceCallback(rank, callbackAwaited, callbackSent)
}

// ClearReply awaits the reply anew if it is settled with this status. Any other reply is newer than the
// caller's knowledge, and stays.
func (b *Table) ClearReply(rank, status int32) {
	b.update(rank, func(w Word) Word {
		if !w.Settled() || w.Status() != status {
			return w
		}
		return w.with(replyMask|statusMask, replyAwaited) + epochOne
	})
}

// TakeLinkChange clears the mark of a link event, and returns the state that the last such event left.
func (b *Table) TakeLinkChange(rank int32) Link {
	return Word(b.cells[rank].word.And(uint64(^linkChanged))).Link()
}

func (b *Table) replaceCallback(rank int32, from, to Word) {
	b.update(rank, func(w Word) Word {
		if w&callbackMask != from {
			return w
		}
		return w.with(callbackMask, to)
	})
}
