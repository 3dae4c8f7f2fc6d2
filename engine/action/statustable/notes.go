package statustable

import "sync"

// noteList holds notes between the event that brings them and the report that shows them. Only first replies
// add to it, so repeats cannot make it grow.
type noteList struct {
	mu    sync.Mutex
	notes []Note
}

func (l *noteList) add(note Note) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.notes = append(l.notes, note)
}

func (l *noteList) take() []Note {
	l.mu.Lock()
	defer l.mu.Unlock()
	notes := l.notes
	l.notes = nil
	return notes
}
