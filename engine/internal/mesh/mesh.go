// Package mesh is a group of ranks that each listen and may call any other, with a barrier on Paddle's wire.
package mesh

import (
	"maps"
	"sync"

	"rankcall/engine/action"
	"rankcall/engine/internal/brpc"
	"rankcall/engine/internal/endpoint"
	"rankcall/engine/internal/errs"
)

// Mesh is one rank's end. It is safe for concurrent use once Listen has returned. Rank and Table never change, and no
// client is added once closed is set.
type Mesh struct {
	Rank     int
	Table    []string // The address of each rank, or "" if there is no such rank.
	settings *brpc.Settings
	server   *brpc.Server
	barrier  barrier

	mu         sync.Mutex
	clients    map[route]*brpc.Client
	allStarted bool // A barrier has been passed, so every rank has started.
	closed     bool
}

// route is one of the connections to a rank.
type route struct{ rank, connection int }

// New checks a table, and returns a mesh that does not listen yet. An empty table means a single rank that never
// listens.
func New(rank int, table []string, settings *brpc.Settings) (*Mesh, error) {
	if len(table) == 0 {
		table = []string{""}
	}
	table, err := settings.CheckTable("rank", table)
	if err != nil {
		return nil, err
	}
	m := &Mesh{Rank: rank, Table: table, settings: settings, clients: map[route]*brpc.Client{}}
	if alone := rank == 0 && len(table) == 1; !alone {
		if err := m.CheckRank(rank); err != nil {
			return nil, err
		}
	}
	m.barrier.init(m)
	return m, nil
}

// CheckRank refuses a rank that has no address.
func (m *Mesh) CheckRank(rank int) error {
	if rank < 0 || rank >= len(m.Table) || m.Table[rank] == "" {
		return errs.Argument("rank %d has no address in the table of %d", rank, len(m.Table))
	}
	return nil
}

// Listen serves these methods and the barrier's. It may be called again if it fails.
func (m *Mesh) Listen(handlers map[brpc.Method]brpc.Handler) (err error) {
	if m.Table[m.Rank] == "" {
		return nil
	}
	if m.Rank == 0 { // Everyone calls rank 0, and it may call everyone.
		if err := endpoint.ReserveFiles(2 * len(m.Table)); err != nil {
			return err
		}
	}
	handlers = maps.Clone(handlers)
	handlers[ControlMethod], handlers[missingMethod] = m.barrier.serveControl, m.barrier.serveMissing
	m.server, err = brpc.Listen(m.Table[m.Rank], m.settings, handlers)
	return err
}

// Client returns the client for one of the connections to a rank, which are numbered from 0. The barrier uses
// connection 0.
func (m *Mesh) Client(rank, connection int) (*brpc.Client, error) {
	if err := m.CheckRank(rank); err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return nil, action.ErrClosed
	}
	client := m.clients[route{rank, connection}]
	if client == nil {
		client = brpc.NewClient(brpc.Peer{Role: "rank", ID: rank, Address: m.Table[rank]}, m.settings)
		m.clients[route{rank, connection}] = client
		if m.allStarted {
			client.MarkStarted()
		}
	}
	return client, nil
}

func (m *Mesh) markAllStarted() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.allStarted {
		m.allStarted = true
		for _, client := range m.clients {
			client.MarkStarted()
		}
	}
}

// Close fails the calls and the barrier that are unfinished.
func (m *Mesh) Close() {
	m.barrier.close()
	m.mu.Lock()
	m.closed = true
	m.mu.Unlock()
	for _, client := range m.clients {
		client.Close()
	}
	if m.server != nil {
		m.server.Close()
	}
}
