package dgl

import (
	"context"
	"sync"
)

// monitor is a lock, and a way to wait for a change of what it guards.
type monitor struct {
	sync.Mutex
	changed chan struct{} // Nil unless someone waits.
	hook    func()
}

// announce is called without the lock, since those whom it wakes want that at once.
func (m *monitor) announce() {
	m.Lock()
	changed := m.changed
	m.changed = nil
	m.Unlock()
	if changed != nil {
		close(changed)
	}
	if m.hook != nil {
		m.hook()
	}
}

// change makes one that a wait may be waiting for.
func (m *monitor) change(do func()) {
	defer m.announce()
	m.Lock()
	defer m.Unlock()
	do()
}

// await is called with the lock, and returns with it. It is false if ctx ended before ready was true.
func (m *monitor) await(ctx context.Context, ready func() bool) bool {
	for !ready() {
		if ctx.Err() != nil {
			return false
		}
		if m.changed == nil {
			m.changed = make(chan struct{})
		}
		changed := m.changed
		m.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		m.Lock()
	}
	return true
}

// unfinished is the error of a wait whose context ended. It wraps both that and what was awaited.
type unfinished struct{ what, cause error }

func (u unfinished) Error() string   { return u.what.Error() + ": " + u.cause.Error() }
func (u unfinished) Unwrap() []error { return []error{u.what, u.cause} }
