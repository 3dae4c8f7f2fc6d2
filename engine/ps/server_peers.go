package ps

// Paddle's client neither compares servers nor saves on all of them together. So a server does both in its place, with
// a client of its own. That client also dials the server itself, which keeps one way of doing each.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"rankcall/engine/internal/brpc"
	"rankcall/engine/internal/pb"
	"rankcall/engine/ps/internal/table"
)

// peerConnectTimeout is how long a server waits for another that has yet to start.
const peerConnectTimeout = time.Minute

var errNoPeers = errors.New("with Paddle's client each server needs the addresses of all, in --peers or its like")

// serverPeers is a server's client of all the servers.
type serverPeers struct {
	mu     sync.Mutex
	config ClientConfig // Its Servers is nil until the addresses are known.
	client *Client      // Nil until it is first needed.
	closed bool
}

// learn takes the addresses that one of our clients uses, unless they are known.
func (p *serverPeers) learn(addresses []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.config.Servers == nil {
		p.config.Servers = addresses
	}
}

func (p *serverPeers) get() (_ *Client, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.closed:
		return nil, errStopping
	case p.config.Servers == nil:
		return nil, errNoPeers
	case p.client == nil:
		p.client, err = newClient(p.config)
	}
	return p.client, err
}

func (p *serverPeers) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	if p.client != nil {
		_ = p.client.Close()
	}
}

// compareWithPeers gets the server its first verdict, unless it has one.
func (s *Server) compareWithPeers() error {
	if s.member.HasJob() {
		return nil
	}
	_, _, err := s.findCoordinator()
	return err
}

// findCoordinator compares all servers, and reports whether this is the first of ours.
func (s *Server) findCoordinator() (peers *Client, isThis bool, err error) {
	if peers, err = s.peers.get(); err != nil {
		return nil, false, err
	}
	err = peers.alone(s.lifetime, describe, func(context.Context) error {
		ours, _ := peers.serversByKind()
		if own := peers.members[s.share.Server].latest; own == nil || own.Incarnation != s.member.Incarnation() {
			return fmt.Errorf("the address of server %d among its peers is that of another server", s.share.Server)
		}
		isThis = ours[0].ID == s.share.Server
		return nil
	}).Wait()
	return peers, isThis, err
}

// coordinate serves a command that Paddle's client sends to every server. The first of our servers carries it out on
// all of ours, and the others only answer. The client succeeds only if all do.
func (s *Server) coordinate(r request, start func(peers *Client, id uint32) *Future) error {
	if _, err := s.selectedTables(r); err != nil {
		return err
	}
	peers, isThis, err := s.findCoordinator()
	if err != nil || !isThis {
		return err
	}
	if r.isForAllTables() {
		return start(peers, AllTables).Wait()
	}
	return start(peers, r.GetTable()).Wait()
}

func (s *Server) saveForPaddle(r request) (*brpc.Body, error) {
	_, mode, err := s.parseLocation(r)
	if err == nil {
		err = s.coordinate(r, func(peers *Client, id uint32) *Future {
			return peers.Save(s.lifetime, id, string(r.Params[0]), SaveMode(mode))
		})
	}
	if len(r.Params) > 0 {
		s.failedSaves.note(string(r.Params[0]), r.GetTable(), err)
	}
	var files int32 // What Paddle's servers count.
	if _, dense := s.tables[r.GetTable()].(*table.Dense); dense {
		files = 1
	}
	return marshalReply(&pb.PsReply{Code: &files}, 0), err
}

func (s *Server) loadForPaddle(r request) (*brpc.Body, error) {
	if _, _, err := s.parseLocation(r); err != nil {
		return nil, err
	}
	return done(s.coordinate(r, func(peers *Client, id uint32) *Future { return peers.Merge(s.lifetime, id, string(r.Params[0])) }))
}

func (s *Server) clearForPaddle(r request) (*brpc.Body, error) {
	return done(s.coordinate(r, func(peers *Client, id uint32) *Future { return peers.Clear(s.lifetime, id) }))
}

// failedSaves has the saves that Paddle's client asked for in vain. That client only logs a failure, so the server
// reports them when it stops.
type failedSaves struct {
	mu     sync.Mutex
	causes map[saveTarget]error
}

type saveTarget struct {
	path  string
	table uint32
}

// note records how a save has ended. A success makes up for earlier failures of its tables at its path.
func (f *failedSaves) note(path string, id uint32, err error) {
	const maxFailures = 64
	f.mu.Lock()
	defer f.mu.Unlock()
	if err == nil {
		maps.DeleteFunc(f.causes, func(t saveTarget, _ error) bool { return t.path == path && (id == AllTables || id == t.table) })
	} else if len(f.causes) < maxFailures {
		f.causes[saveTarget{path, id}] = err
	}
}

func (f *failedSaves) err() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.causes) == 0 {
		return nil
	}
	first := slices.MinFunc(slices.Collect(maps.Keys(f.causes)), func(a, b saveTarget) int {
		return cmp.Or(cmp.Compare(a.path, b.path), cmp.Compare(a.table, b.table))
	})
	return fmt.Errorf("%w: %d that Paddle's client asked for, among them that to %.200q: %s",
		ErrSaveFailed, len(f.causes), first.path, brpc.TextOf(f.causes[first]))
}
