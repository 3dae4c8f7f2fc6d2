package statustable

import (
	"bytes"
	"sync"
)

// ChangesPerRank, times the size of the world, is how many repeats in one action may change a status and bring an
// attachment. Each such attachment is kept, so without a limit a faulty peer could use up the memory.
const ChangesPerRank = 4

// attachmentList holds attachments from the reply that brings them until a report takes them.
type attachmentList struct {
	mu    sync.Mutex
	items []Attachment
}

// add stores a copy of the data.
func (l *attachmentList) add(rank int32, word Word, data []byte, text string) {
	attachment := Attachment{Rank: rank, Word: word, Data: bytes.Clone(data), Text: text}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.items = append(l.items, attachment)
}

func (l *attachmentList) take() []Attachment {
	l.mu.Lock()
	defer l.mu.Unlock()
	attachments := l.items
	l.items = nil
	return attachments
}
