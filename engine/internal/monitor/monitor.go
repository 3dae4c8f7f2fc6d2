// Package monitor is how the systems wait: for a condition under a lock, until a context ends.
package monitor

import (
	"context"
	"sync"
	"time"
)

// Monitor is a mutex with a condition variable whose waits can be cancelled by a context.
//
// Whoever changes the guarded state in a way that a waiter may care about must then announce it, by Change, Announce or
// AnnounceLocked. An announcement wakes all waiters, and each checks its condition again.
type Monitor struct {
	sync.Mutex
	// Hook, unless nil, is called after each change, without the lock.
	Hook    func()
	changed chan struct{} // Nil unless someone waits.
}

// Announce wakes all waiters, and calls the hook. The caller must not hold the lock, which the woken goroutines need at
// once.
func (m *Monitor) Announce() {
	m.Lock()
	changed := m.changed
	m.changed = nil
	m.Unlock()
	if changed != nil {
		close(changed)
	}
	if m.Hook != nil {
		m.Hook()
	}
}

// AnnounceLocked wakes all waiters, for a caller that holds the lock and cannot release it. It does not call the hook.
func (m *Monitor) AnnounceLocked() {
	if m.changed != nil {
		close(m.changed)
		m.changed = nil
	}
}

// Change runs do with the lock held, and then calls Announce.
func (m *Monitor) Change(do func()) {
	defer m.Announce()
	m.Lock()
	defer m.Unlock()
	do()
}

// Await waits until ready returns true, and returns false if ctx ends first. The caller holds the lock, which Await
// releases while it sleeps. ready is called with the lock held, and at least once even if ctx has ended.
func (m *Monitor) Await(ctx context.Context, ready func() bool) bool {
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

// Until is Await for a caller that does not hold the lock.
func (m *Monitor) Until(ctx context.Context, ready func() bool) bool {
	m.Lock()
	defer m.Unlock()
	return m.Await(ctx, ready)
}

// Sleep waits for d. It returns false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// Unfinished returns the error for a wait whose context ended. The error wraps both the context's cause and what, which
// describes what was still missing.
func Unfinished(ctx context.Context, what error) error { return unfinished{what, context.Cause(ctx)} }

type unfinished struct{ what, cause error }

func (u unfinished) Error() string   { return u.what.Error() + ": " + u.cause.Error() }
func (u unfinished) Unwrap() []error { return []error{u.what, u.cause} }
