// Package rpc behaves as Paddle's simple RpcServer does: ranks add services together, and call one another's.
// docs/rpc.md has the whole contract.
//
// Initialize, AddService, RemoveService and Finalize are collective: every rank makes them, in the same order and one at
// a time. They fail with a [*transport.BarrierError]. If the context of one of the first three ends, repeating the call
// resumes it, and no other collective call is allowed until then.
package rpc

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"rankcall/engine/action"
	"rankcall/engine/internal/brpc"
	"rankcall/engine/internal/errs"
	"rankcall/engine/internal/mesh"
	"rankcall/engine/internal/monitor"
	"rankcall/engine/transport"
)

// Server is one rank's end. It is safe for concurrent use.
type Server struct {
	config   Config
	settings *brpc.Settings
	mesh     *mesh.Mesh
	workers  workers
	requests atomic.Uint64 // How many this rank has made.

	listening sync.Mutex // Held to start or stop listening, and guards listens. It is taken before mu.
	listens   bool
	done      chan struct{}

	// answering is read-locked to answer a request, and locked to set closed. It is taken after listening, and before mu.
	answering sync.RWMutex

	// mu guards the fields below, and is announced when a count that a collective call waits for falls to zero.
	// outstanding is the sum of the services' counts. A request is in unanswered from its arrival until its first
	// answer. Only the collective call in progress changes initialised, added and the keys of services.
	mu          monitor.Monitor
	collective  string // The name of the collective call in progress, or "".
	initialised int    // Calls of Initialize, less those of Finalize.
	services    map[uint64]*Service
	added       uint64
	outstanding int // This rank's outstanding calls.
	unanswered  map[*Request]struct{}
	closed      bool
}

// NewServer makes a server that does not listen yet.
func NewServer(config Config) (*Server, error) {
	config, err := config.checked()
	if err != nil {
		return nil, err
	}
	s := &Server{config: config, services: map[uint64]*Service{}, unanswered: map[*Request]struct{}{}, done: make(chan struct{})}
	s.workers.limit = config.Threads
	if s.settings, err = brpc.NewSettings(config.Options); err != nil {
		return nil, err
	}
	if s.mesh, err = mesh.New(config.Rank, config.Table, s.settings); err != nil {
		return nil, err
	}
	for rank := range config.Table {
		if err := s.mesh.CheckRank(rank); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// runCollective runs a collective call, and refuses any other collective call until it has returned.
func (s *Server) runCollective(name string, call func() error) (err error) {
	s.mu.Lock()
	switch {
	case s.closed:
		err = action.ErrClosed
	case s.collective != "":
		err = errs.State("another thread is in %s", s.collective)
	case s.initialised == 0 && name != "initialize":
		err = errs.State("the server has not been initialised")
	default:
		s.collective = name
	}
	s.mu.Unlock()
	if err != nil {
		return err
	}
	defer s.mu.Change(func() { s.collective = "" })
	return call()
}

// Initialize listens, and waits until all ranks listen. Once it has succeeded, later calls are only counted.
func (s *Server) Initialize(ctx context.Context) error {
	return s.runCollective("initialize", func() error {
		if s.initialised == 0 {
			if err := s.listen(); err != nil {
				return err
			}
			if err := s.mesh.Barrier(ctx, "initialize"); err != nil {
				return err
			}
		}
		s.mu.Change(func() { s.initialised++ })
		return nil
	})
}

func (s *Server) listen() (err error) {
	s.listening.Lock()
	defer s.listening.Unlock()
	if s.isClosed() {
		return action.ErrClosed
	}
	if !s.listens {
		err = s.mesh.Listen(map[brpc.Method]brpc.Handler{method: s.serve})
		s.listens = err == nil
	}
	return err
}

func (s *Server) isClosed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.closed
}

// AddService adds a service, and pairs it with the service that every other rank adds in its matching call. The handler
// of a simplex service may leave a request to be answered later. Any other handler must answer before it returns.
func (s *Server) AddService(ctx context.Context, handler Handler, simplex bool) (service *Service, err error) {
	if handler == nil {
		return nil, errs.Argument("a service needs a handler")
	}
	err = s.runCollective("add_service", func() error {
		handle := s.added + 1
		s.mu.Change(func() { // Register first: other ranks may leave the barrier sooner and call at once.
			service = s.services[handle]
			if service == nil {
				service = &Service{server: s, handle: handle}
				s.services[handle] = service
			}
			service.handler, service.simplex = handler, simplex
		})
		if err := s.mesh.Barrier(ctx, fmt.Sprint("add_service ", handle)); err != nil {
			if errors.Is(err, action.ErrState) { // No other rank has been told.
				s.mu.Change(func() { delete(s.services, handle) })
			}
			return err
		}
		s.added = handle
		return nil
	})
	if err != nil {
		return nil, err
	}
	return service, nil
}

// RemoveService waits until the service has no outstanding call on any rank.
func (s *Server) RemoveService(ctx context.Context, service *Service) error {
	return s.runCollective("remove_service", func() error {
		if service == nil || s.Service(service.handle) != service {
			return errNoService
		}
		if !s.mu.Until(ctx, func() bool { return service.outstanding == 0 || s.closed }) {
			return monitor.Unfinished(ctx, fmt.Errorf("the service has %d outstanding calls", service.Outstanding()))
		}
		if err := s.mesh.Barrier(ctx, fmt.Sprint("remove_service ", service.handle)); err != nil {
			return err
		}
		s.mu.Change(func() { delete(s.services, service.handle) })
		return nil
	})
}

// Service returns the service with this handle, or nil.
//
// Unstable: exported for this module's own use, and may change in any release.
func (s *Server) Service(handle uint64) *Service {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.services[handle]
}

// Finalize undoes one Initialize, and only the last such call does any work. It waits for this rank's outstanding
// calls, then for all ranks, then until this rank has answered every request. It then closes the server, even if ctx
// has ended first.
func (s *Server) Finalize(ctx context.Context) error {
	return s.runCollective("finalize", func() error {
		if s.initialised > 1 {
			s.mu.Change(func() { s.initialised-- })
			return nil
		}
		defer s.Close()
		if !s.mu.Until(ctx, func() bool { return s.outstanding == 0 || s.closed }) {
			return monitor.Unfinished(ctx, s.pendingWork())
		}
		err := s.mesh.Barrier(ctx, "finalize")
		if !s.mu.Until(ctx, func() bool { return len(s.unanswered) == 0 || s.closed }) {
			if err != nil {
				return fmt.Errorf("%w; %w", err, s.pendingWork())
			}
			return monitor.Unfinished(ctx, s.pendingWork())
		}
		return err
	})
}

// pendingWork describes what Finalize is still waiting for.
func (s *Server) pendingWork() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	callers := map[int32]bool{}
	for r := range s.unanswered {
		callers[int32(r.head.ClientID)] = true
	}
	if len(callers) == 0 {
		return fmt.Errorf("%d calls are outstanding", s.outstanding)
	}
	return fmt.Errorf("%d calls are outstanding, and %d replies are owed to ranks %s",
		s.outstanding, len(s.unanswered), action.FoldRanks(slices.Collect(maps.Keys(callers))))
}

var errClosing = errors.New("its server has closed")

// Close fails the unanswered requests and this rank's calls. It waits neither for other ranks nor for handlers.
func (s *Server) Close() error {
	s.listening.Lock()
	defer s.listening.Unlock()
	if s.isClosed() {
		return nil
	}
	defer close(s.done)
	var unanswered map[*Request]struct{}
	s.answering.Lock()
	s.mu.Change(func() { unanswered, s.unanswered, s.closed = s.unanswered, nil, true })
	s.answering.Unlock()
	for r := range unanswered {
		r.call.Fail(transport.ErrStopping, errClosing)
	}
	s.workers.drop()
	s.mesh.Close()
	return nil
}

// Done returns a channel that is closed once the server has closed.
//
// Unstable: exported for this module's own use, and may change in any release.
func (s *Server) Done() <-chan struct{} { return s.done }
