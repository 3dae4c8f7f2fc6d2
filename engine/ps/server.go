package ps

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"rankcall/engine/internal/brpc"
	"rankcall/engine/internal/errs"
	"rankcall/engine/ps/internal/membership"
	"rankcall/engine/ps/internal/saves"
	"rankcall/engine/ps/internal/table"
	"rankcall/engine/transport"
)

// ServerConfig sets up a server. Tables and Listen are needed.
type ServerConfig struct {
	Tables *Tables
	// Listen is HOST:PORT. Port 0 takes a free one.
	Listen string
	// Index is this server's place among Servers. That is by default the number of Peers, or else 1.
	Index, Servers int
	// Peers has the HOST:PORT of every server, this one included, in the order of their indices. Several servers need
	// it to serve Paddle's client.
	Peers []string
	// DataDir holds all saves, and is made if need be. Without one, saves and loads are refused.
	DataDir string
	// Load, unless empty, is the path of a save in DataDir. The server starts with its share of LoadTables from there,
	// or of all tables if that is empty.
	Load       string
	LoadTables []uint32
	// BarrierTimeout is how long the first trainer in a barrier waits for the last: by default 10 minutes, and if
	// negative for ever.
	BarrierTimeout time.Duration
	// MemoryLimit is how many bytes the rows of all tables may take. By default new rows are refused when the machine,
	// or the process's cgroup, has little memory left. A negative number is no limit.
	MemoryLimit int64
	transport.Options
}

// Server holds one share of every table. It runs the calls of one of our clients in their order, and the calls of
// different clients in parallel. The set of tables never changes, and each table has its own locks.
type Server struct {
	specs    *Tables
	tables   map[uint32]table.Table
	share    table.Share
	dir      *saves.Dir // Nil without a data directory.
	settings *brpc.Settings
	listener *brpc.Server

	// Requests wait until started is closed. member is set before that, unless the server has failed to start.
	started chan struct{}
	member  *membership.Member

	peers       serverPeers
	lock        operationLock
	barriers    *barriers
	geoReplies  geoReplies
	failedSaves failedSaves
	profiler    profiler

	lifetime    context.Context
	endLifetime context.CancelFunc
	done        chan struct{}
}

// ErrSaveFailed is wrapped by [Server.Err].
var ErrSaveFailed = fmt.Errorf("%w: saves have failed", transport.ErrRefused)

var errNoTables = errs.Argument("the tables are missing")

// NewServer starts listening. It returns once the save in config.Load has been loaded, and calls wait until then.
func NewServer(config ServerConfig) (s *Server, err error) {
	config.Servers = cmp.Or(config.Servers, len(config.Peers), 1)
	s = &Server{
		specs: config.Tables, share: table.Share{Server: config.Index, Servers: config.Servers},
		started: make(chan struct{}), done: make(chan struct{}),
	}
	if s.settings, err = config.check(); err != nil {
		return nil, err
	}
	if config.DataDir != "" {
		if s.dir, err = saves.Open(config.DataDir, s.share.Server, s.share.Servers); err != nil {
			return nil, errs.Argument("the data directory: %v", err)
		}
	}
	s.tables = map[uint32]table.Table{}
	memory := table.NewMemory(config.MemoryLimit)
	for id, spec := range s.specs.specs {
		if t := table.New(spec, s.share, memory); t != nil {
			s.tables[id] = t
		}
	}
	s.geoReplies.unconfirmed, s.failedSaves.causes = map[geoReader]map[uint64]struct{}{}, map[saveTarget]error{}
	s.barriers = newBarriers(s.specs, cmp.Or(config.BarrierTimeout, 10*time.Minute), s.synchronousTables())
	s.lifetime, s.endLifetime = context.WithCancel(context.Background())
	handlers := map[brpc.Method]brpc.Handler{paddleMethod: s.serve, ownMethod: s.serve}
	if s.listener, err = brpc.Listen(config.Listen, s.settings, handlers); err != nil {
		s.endLifetime()
		s.free()
		return nil, err
	}
	context.AfterFunc(s.lifetime, s.stop)
	if err := s.start(config); err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

func (c *ServerConfig) check() (*brpc.Settings, error) {
	switch {
	case c.Tables == nil:
		return nil, errNoTables
	case c.Servers < 1 || c.Servers > transport.MaxPeers:
		return nil, errs.Argument("there are from 1 to %d servers, not %d", transport.MaxPeers, c.Servers)
	case c.Index < 0 || c.Index >= c.Servers:
		return nil, errs.Argument("with %d servers the index is from 0 to %d, not %d", c.Servers, c.Servers-1, c.Index)
	case len(c.Peers) > 0 && len(c.Peers) != c.Servers:
		return nil, errs.Argument("there are %d servers, and the peers, which include this one, have %d addresses", c.Servers, len(c.Peers))
	case c.Load != "" && c.DataDir == "":
		return nil, errs.Argument("a save to start from needs a data directory")
	case c.Load == "" && len(c.LoadTables) > 0:
		return nil, errs.Argument("there are tables to load, and no save to load them from")
	}
	for _, id := range c.LoadTables {
		if _, err := c.Tables.find(id); err != nil {
			return nil, errs.Wrap(err, "the tables to load")
		}
	}
	settings, err := newSettings(c.Options)
	if err != nil {
		return nil, err
	}
	if c.Peers, err = checkAddresses("server", c.Peers, settings); err != nil {
		return nil, errs.Wrap(err, "the peers")
	}
	return settings, cmp.Or(settings.CheckAddress(c.Listen), c.Tables.checkFit(c.Servers, settings))
}

// start gives the tables their first content, and then lets requests in.
func (s *Server) start(config ServerConfig) error {
	defer close(s.started)
	s.peers.config = ClientConfig{Tables: s.specs, ID: noTrainer, Options: config.Options}
	s.peers.config.ConnectTimeout = cmp.Or(config.ConnectTimeout, peerConnectTimeout)
	if s.share.Servers == 1 {
		s.peers.learn([]string{s.Address()})
	} else if len(config.Peers) > 0 {
		s.peers.learn(config.Peers)
	}
	starts, err := s.loadAtStart(config.Load, config.LoadTables)
	if err != nil {
		return errs.Argument("the save to start from: %v", err)
	}
	s.member = membership.NewMember(s.share.Server, s.share.Servers, s.specs.describe(), starts)
	return nil
}

// Address is what was bound.
func (s *Server) Address() string { return s.listener.Address() }

// Done is closed once the server has stopped, by Close or because a client has told it to.
func (s *Server) Done() <-chan struct{} { return s.done }

// Err is not nil if a save that Paddle's client asked for has failed, and no later one to its path has made up for it.
// That client only logs the failure, so whoever runs the server should fail in its place once the server has stopped.
func (s *Server) Err() error { return s.failedSaves.err() }

// Close drops the tables. A save that has not been committed is given up.
func (s *Server) Close() error {
	s.endLifetime()
	<-s.done
	return nil
}

func (s *Server) stop() {
	s.barriers.close()
	s.peers.close()
	s.listener.Close()
	s.lock.watchers.Wait()
	s.free()
	close(s.done)
}

func (s *Server) free() {
	for _, t := range s.tables {
		t.Close()
	}
	if s.dir != nil {
		s.dir.Close()
	}
}
