package statustable

import "sync"

// attachmentList holds attachments from the reply that brings them until a report takes them. Only first replies add
// to it, so repeats cannot make it grow.
type attachmentList struct {
	mu    sync.Mutex
	items []Attachment
}

func (l *attachmentList) add(attachment Attachment) {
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
