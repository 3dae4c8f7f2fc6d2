package ps

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"rankcall/engine/internal/brpc"
	"rankcall/engine/internal/errs"
	"rankcall/engine/internal/pb"
	"rankcall/engine/ps/internal/saves"
	"rankcall/engine/ps/internal/table"
	"rankcall/engine/transport"
)

// ServerConfig sets up a server. Tables and Listen are needed.
type ServerConfig struct {
	Tables *Tables
	// Listen is HOST:PORT. Port 0 takes a free one.
	Listen string
	// Index is this server's place among Servers, which is 1 by default.
	Index, Servers int
	// DataDir holds all saves, and is made if need be. Without one, saves and loads are refused.
	DataDir string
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
	settings *brpc.Settings
	listener *brpc.Server
	barriers *barriers
	saver    saver
	profiler profiler

	lifetime    context.Context
	endLifetime context.CancelFunc
	done        chan struct{}
}

// NewServer starts listening.
func NewServer(config ServerConfig) (s *Server, err error) {
	s = &Server{specs: config.Tables, share: table.Share{Server: config.Index, Servers: cmp.Or(config.Servers, 1)}, done: make(chan struct{})}
	switch {
	case config.Tables == nil:
		return nil, errNoTables
	case s.share.Servers < 1 || s.share.Servers > transport.MaxPeers:
		return nil, errs.Argument("there are from 1 to %d servers, not %d", transport.MaxPeers, s.share.Servers)
	case config.Index < 0 || config.Index >= s.share.Servers:
		return nil, errs.Argument("with %d servers the index is from 0 to %d, not %d", s.share.Servers, s.share.Servers-1, config.Index)
	}
	if s.settings, err = brpc.NewSettings(config.Options); err != nil {
		return nil, err
	}
	if err := cmp.Or(s.settings.CheckAddress(config.Listen), s.specs.checkFit(s.share.Servers, s.settings)); err != nil {
		return nil, err
	}
	if config.DataDir != "" {
		if s.saver.dir, err = saves.Open(config.DataDir, s.share.Server, s.share.Servers); err != nil {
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
	s.barriers = newBarriers(s.specs, cmp.Or(config.BarrierTimeout, 10*time.Minute), s.pour)
	s.lifetime, s.endLifetime = context.WithCancel(context.Background())
	handlers := map[brpc.Method]brpc.Handler{paddleMethod: s.serve, ownMethod: s.serve}
	if s.listener, err = brpc.Listen(config.Listen, s.settings, handlers); err != nil {
		s.endLifetime()
		s.free()
		return nil, err
	}
	context.AfterFunc(s.lifetime, s.stop)
	return s, nil
}

var errNoTables = errs.Argument("the tables are missing")

// Address is what was bound.
func (s *Server) Address() string { return s.listener.Address() }

// Done is closed once the server has stopped, by Close or because a client has told it to.
func (s *Server) Done() <-chan struct{} { return s.done }

// Close drops the tables. A save that has not been committed is given up.
func (s *Server) Close() error {
	s.endLifetime()
	<-s.done
	return nil
}

func (s *Server) stop() {
	s.barriers.close()
	s.listener.Close()
	s.free()
	close(s.done)
}

func (s *Server) free() {
	for _, t := range s.tables {
		t.Close()
	}
	if s.saver.dir != nil {
		s.saver.dir.Close()
	}
}

// pour makes every synchronous dense table apply the gradients that it has kept. The word is Paddle's.
func (s *Server) pour() {
	for _, t := range s.tables {
		if dense, ok := t.(*table.Dense); ok {
			_ = dense.Pour()
		}
	}
}

// request is a parsed request. Slices that point into it are valid only until its handler returns.
type request struct {
	*pb.PsRequest
	attachment []byte
	call       *brpc.Request
}

// handler serves one command. If serve returns neither a reply nor an error, it has answered the request itself or will
// do so later.
type handler struct {
	name  string
	serve func(*Server, request) (*brpc.Body, error)
}

var handlers = map[command]handler{
	pullDense:      {"pull_dense", (*Server).pullDense},
	pushDense:      {"push_dense", (*Server).pushDense},
	pushDenseParam: {"push_dense_param", (*Server).pushDenseParam},
	pullSparse:     {"pull_sparse", (*Server).pullSparse},
	pushSparse:     {"push_sparse", (*Server).pushSparse},
	pushSparseRows: {"push_sparse_param", (*Server).pushSparseParam},
	pullGeoParam:   {"pull_geo_param", (*Server).pullGeoParam},
	pushGlobalStep: {"push_global_step", (*Server).pushGlobalStep},
	shrink:         {"shrink", (*Server).shrink},
	clearOne:       {"clear", (*Server).clear},
	clearAll:       {"clear", (*Server).clear},
	tableStat:      {"table_stat", (*Server).tableStat},
	barrier:        {"barrier", (*Server).barrier},
	showPresence:   {"attend", (*Server).showPresence},
	saveOne:        {"save", (*Server).save},
	saveAll:        {"save", (*Server).save},
	stageSave:      {"save", (*Server).stageSave},
	commitSave:     {"commit_save", (*Server).commitSave},
	abortSave:      {"abort_save", (*Server).abortSave},
	recoverSaves:   {"recover_saves", (*Server).recoverSaves},
	checkLoad:      {"check_load", (*Server).checkLoad},
	loadOne:        {"load", (*Server).load},
	loadAll:        {"load", (*Server).load},
	startProfiler:  {"start_profiler", (*Server).startProfiler},
	stopProfiler:   {"stop_profiler", (*Server).stopProfiler},
	stopServer:     {"stop_server", (*Server).stopByClient},
}

func (s *Server) serve(call *brpc.Request) {
	body := call.Body
	call.Body = nil
	defer body.Release()
	parsed, err := parseRequest(body.Message)
	if err != nil {
		call.Refuse(transport.ErrBadRequest, err)
		return
	}
	var reply *brpc.Body
	h, known := handlers[command(parsed.GetCommand())]
	switch {
	case !known:
		err = fmt.Errorf("there is no command %d", parsed.GetCommand())
	case parsed.Table == nil:
		err = errors.New("the request has no table_id")
	default:
		s.barriers.markAlive(parsed.GetClient())
		began := time.Now()
		if reply, err = h.serve(s, request{parsed, body.Attachment, call}); err == nil && s.specs.specs[parsed.GetTable()] != nil {
			s.profiler.count(h.name, parsed.GetTable(), len(body.Message)+len(body.Attachment), time.Since(began))
		}
	}
	if err != nil {
		s.settings.Logger.Warn("refused a request", zap.String("command", h.name), zap.Int32("client", parsed.GetClient()), zap.Error(err))
		reply = marshalReply(refusal(err), 0)
	}
	if reply != nil {
		_ = call.Reply(reply)
	}
}

// done is the answer of a command that has no result.
func done(err error) (*brpc.Body, error) {
	if err != nil {
		return nil, err
	}
	return marshalReply(new(pb.PsReply), 0), nil
}

// withAttachment allocates a reply with an attachment of this size, unless the reply would be too large to send.
func (s *Server) withAttachment(size int) (*brpc.Body, error) {
	if err := s.settings.CheckSize(size + envelopeSize); err != nil {
		return nil, fmt.Errorf("the reply: %s", brpc.TextOf(err))
	}
	return marshalReply(new(pb.PsReply), size), nil
}

func (s *Server) stopByClient(r request) (*brpc.Body, error) {
	s.settings.Logger.Info("told to stop", zap.Int32("client", r.GetClient()))
	_ = r.call.Reply(marshalReply(new(pb.PsReply), 0))
	s.endLifetime()
	return nil, nil
}
