package ps

// This file takes a request from the transport to the handler of its command.

import (
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"rankcall/engine/internal/brpc"
	"rankcall/engine/internal/pb"
	"rankcall/engine/transport"
)

// request is a parsed request. Slices that point into it are valid only until its handler returns.
type request struct {
	*pb.PsRequest
	attachment []byte
	call       *brpc.Request
}

// requirement is what must hold before a command is served. Each includes those before it.
type requirement int

const (
	needsNothing    requirement = iota
	needsMembership             // The request is for this life of the server, which has been compared with the others.
	needsTable                  // The server holds its share of the request's table.
	changesTable
)

// handler serves one command. If serve returns neither a reply nor an error, it has answered the request itself or will
// do so later.
type handler struct {
	name  string
	needs requirement
	serve func(*Server, request) (*brpc.Body, error)
}

var handlers = map[command]handler{
	pullDense:      {"pull_dense", needsTable, (*Server).pullDense},
	pushDense:      {"push_dense", changesTable, (*Server).pushDense},
	pushDenseParam: {"push_dense_param", changesTable, (*Server).pushDenseParam},
	pullSparse:     {"pull_sparse", needsTable, (*Server).pullSparse},
	pushSparse:     {"push_sparse", changesTable, (*Server).pushSparse},
	pushSparseRows: {"push_sparse_param", changesTable, (*Server).pushSparseParam},
	pullGeoParam:   {"pull_geo_param", needsTable, (*Server).pullGeoParam},
	pushGlobalStep: {"push_global_step", changesTable, (*Server).pushGlobalStep},
	shrink:         {"shrink", changesTable, (*Server).shrink},
	tableStat:      {"table_stat", needsTable, (*Server).tableStat},
	barrier:        {"barrier", needsMembership, (*Server).barrier},
	startProfiler:  {"start_profiler", needsNothing, (*Server).startProfiler},
	stopProfiler:   {"stop_profiler", needsNothing, (*Server).stopProfiler},
	stopServer:     {"stop_server", needsNothing, (*Server).stopByClient},

	// Only Paddle's client sends these. They become the steps below, which do the checking.
	saveOne:  {"save", needsNothing, (*Server).saveForPaddle},
	saveAll:  {"save", needsNothing, (*Server).saveForPaddle},
	loadOne:  {"load", needsNothing, (*Server).loadForPaddle},
	loadAll:  {"load", needsNothing, (*Server).loadForPaddle},
	clearOne: {"clear", needsNothing, (*Server).clearForPaddle},
	clearAll: {"clear", needsNothing, (*Server).clearForPaddle},

	// These come only from Paddle's client too, and touch no table.
	cacheThreshold: {"get_cache_threshold", needsNothing, (*Server).refuseCacheThreshold},
	shuffleCache:   {"cache_shuffle", needsNothing, (*Server).failCacheSave},
	saveCache:      {"save_cache", needsNothing, (*Server).failCacheSave},
	awaitPatch:     {"check_save_pre_patch_done", needsNothing, (*Server).awaitPatch},

	showPresence:   {"attend", needsNothing, (*Server).showPresence},
	describe:       {"describe", needsNothing, (*Server).describe},
	introduce:      {"introduce", needsMembership, asStep((*Server).introduce)},
	confirmBarrier: {"confirm_barrier", needsMembership, (*Server).confirmBarrier},
	takeLock:       {"take_lock", needsMembership, (*Server).takeLock},
	releaseLock:    {"release_lock", needsMembership, (*Server).releaseLock},
	renewLock:      {"renew_lock", needsMembership, asStep((*Server).renewLock)},
	abort:          {"abort", needsMembership, asStep((*Server).abort)},
	stageSave:      {"save", needsMembership, asStep((*Server).stageSave)},
	recoverSaves:   {"recover_saves", needsMembership, asStep((*Server).recoverSaves)},
	commitSave:     {"commit_save", needsMembership, asStep((*Server).commitSave)},
	readSave:       {"load", needsMembership, asStep((*Server).readSave)},
	beginReplacing: {"begin_replacing", needsMembership, asStep((*Server).beginReplacing)},
	applyLoad:      {"apply_load", needsMembership, asStep((*Server).applyLoad)},
	applyClear:     {"clear", needsMembership, asStep((*Server).applyClear)},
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
		began := time.Now()
		if reply, err = s.run(h, request{parsed, body.Attachment, call}); err == nil && s.specs.specs[parsed.GetTable()] != nil {
			s.profiler.count(h.name, parsed.GetTable(), len(body.Message)+len(body.Attachment), time.Since(began))
		}
	}
	if err != nil {
		s.settings.Logger.Warn("refused a request", zap.String("command", h.name), zap.Int32("client", parsed.GetClient()), zap.Error(err))
		reply.Release()
		reply = marshalReply(refusal(err), 0)
	}
	if reply != nil {
		_ = call.Reply(reply)
	}
}

func (s *Server) run(h handler, r request) (*brpc.Body, error) {
	s.barriers.markAlive(r.GetClient())
	if err := s.awaitStart(r); err != nil {
		return nil, err
	}
	if err := s.admit(r, h.needs); err != nil {
		return nil, err
	}
	reply, err := h.serve(s, r)
	if h.needs == changesTable && err == nil {
		s.member.NoteWrite(r.GetTable())
	}
	return reply, err
}

// awaitStart holds a request back while the server loads its first save. That load waits for any save to its path, so
// nothing may be held that can be ahead of that save's steps on a connection: they must fail, and free the path.
func (s *Server) awaitStart(r request) error {
	if command(r.GetCommand()) == showPresence {
		return nil
	}
	select {
	case <-s.started:
	default:
		if r.GetIncarnation() != 0 { // No client knows this life of the server yet.
			return s.errRestarted()
		}
		<-s.started
	}
	if s.member == nil {
		return errStopping
	}
	return nil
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
