package membership

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"

	"rankcall/engine/internal/monitor"
)

// Member is one server's own record of what its [Report] says. It is safe for concurrent use.
type Member struct {
	identity Report // Its Job and Tables are not used.
	shares   map[uint32]*share

	mu  monitor.Monitor // Guards job and the shares.
	job string
}

type share struct {
	Table
	cause     string // Why it is lost.
	replacing bool   // A load or a clear may have changed the table on other servers, and is about to here.

	// usable and written keep pulls and pushes off the lock. usable is State == Held && !replacing, and written
	// overrides Origin.
	usable, written atomic.Bool
}

// NewMember returns the record of a server that is starting. Each table with content has the origin in starts.
func NewMember(index, servers int, settings map[uint32]string, starts map[uint32]Origin) *Member {
	m := &Member{shares: map[uint32]*share{}}
	m.identity = Report{Incarnation: rand.Uint64() | 1, Index: index, Servers: servers, Settings: settings}
	for id, start := range starts {
		m.shares[id] = &share{Table: Table{Start: start, Origin: start}}
	}
	return m
}

func (m *Member) Incarnation() uint64 { return m.identity.Incarnation }

// HasJob reports whether the server has had its first verdict.
func (m *Member) HasJob() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.job != ""
}

func (m *Member) Report() Report {
	m.mu.Lock()
	defer m.mu.Unlock()
	r := m.identity
	r.Job, r.Tables = m.job, map[uint32]Table{}
	for id, s := range m.shares {
		r.Tables[id] = s.Table
		if s.written.Load() {
			r.NoteWrite(id)
		}
	}
	return r
}

// Accept takes a verdict, and returns the tables that it makes lost. The verdict may be out of date, so it never
// discards what has been pushed, loaded or cleared here.
func (m *Member) Accept(v Verdict) (lost map[uint32]string, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if v.Job == "" || m.job != "" && m.job != v.Job {
		return nil, errors.New("it belongs to another job than the other servers")
	}
	m.job, lost = v.Job, map[uint32]string{}
	for id, s := range m.shares {
		switch cause := v.Lost[id]; {
		case cause != "" && s.State != Lost && !s.Replaced && !s.written.Load():
			s.set(Lost, cause)
			lost[id] = cause
		case s.State == Unconfirmed:
			s.set(Held, "")
		}
	}
	return lost, nil
}

// NotePredecessor is called for a request that was meant for an earlier life of the server.
func (m *Member) NotePredecessor() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, s := range m.shares {
		if s.State == Unconfirmed && s.Start == Initial {
			s.set(Lost, "it has restarted with "+describe(Initial))
		}
	}
}

func (s *share) set(state State, cause string) {
	s.State, s.cause, s.replacing = state, cause, false
	s.usable.Store(state == Held)
	if state == Lost { // A client that remembered the save would accept a second restart from it.
		s.Origin = Changed
	}
}

// Check returns nil if a table may be used, or has no content. It waits while the table is being replaced.
func (m *Member) Check(ctx context.Context, id uint32) error {
	s := m.shares[id]
	if s == nil || s.usable.Load() {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case !m.mu.Await(ctx, func() bool { return !s.replacing }):
		return context.Cause(ctx)
	case s.State == Held:
		return nil
	case s.State == Unconfirmed:
		return fmt.Errorf("server %d has just started, and has not been compared with the others", m.identity.Index)
	}
	return fmt.Errorf("server %d has lost table %d, until a full load or a clear: %s", m.identity.Index, id, s.cause)
}

// NoteWrite must be called after a table has been changed. Before the change would be too early: a snapshot could
// begin in between.
func (m *Member) NoteWrite(id uint32) {
	if s := m.shares[id]; s != nil && !s.written.Load() {
		s.written.Store(true)
	}
}

// NoteSnapshot must be called just before a snapshot of the whole table is taken for a save.
func (m *Member) NoteSnapshot(id uint32, save Origin) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.shares[id].Origin = save
	m.shares[id].written.Store(false)
}

// BeginReplacing makes a table's calls wait, until one of the next three methods is called for it.
func (m *Member) BeginReplacing(id uint32) {
	m.mu.Change(func() {
		m.shares[id].replacing = true
		m.shares[id].usable.Store(false)
	})
}

// CancelReplacing is for a table that is known not to have been replaced on any server.
func (m *Member) CancelReplacing(id uint32) {
	m.mu.Change(func() { m.shares[id].set(m.shares[id].State, m.shares[id].cause) })
}

// FailReplacing is for a table that other servers may have replaced, and this one has not.
func (m *Member) FailReplacing(id uint32, cause string) {
	m.mu.Change(func() { m.shares[id].set(Lost, cause) })
}

// FinishReplacing is for a table that has been loaded or cleared.
func (m *Member) FinishReplacing(id uint32, origin Origin) {
	m.mu.Change(func() {
		s := m.shares[id]
		s.Origin, s.Replaced = origin, true
		s.written.Store(false)
		s.set(Held, "")
	})
}
