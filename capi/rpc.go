package main

// #include "core_bridge.h"
import "C"

import (
	"cmp"
	"context"
	"fmt"
	"runtime/cgo"
	"sync"
	"sync/atomic"

	"rankcall/engine/action"
	"rankcall/engine/rpc"
)

// rpcServer is the Go half of a rankcall_rpc. Its one handler queues requests for C.
type rpcServer struct {
	service
	server *rpc.Server
	added  atomic.Uint64 // The handle of the service that was added last.

	// increased counts the host's calls of rankcall_rpc_increase_request that it has not undone. The server's own
	// count also includes responses that the host has yet to release, and a decrease must not cancel one of those.
	increasedMu sync.Mutex
	increased   map[C.uint64_t]int // By service.

	// Guarded by the service's lock.
	messages pinnedQueue[*rpcMessage]
	closed   bool
	// unanswered counts the requests whose responses have yet to be queued.
	unanswered int
}

func rpcOf(object C.rc_object) *rpcServer { return cgo.Handle(object).Value().(*rpcServer) }

//export rc_go_rpc_create
func rc_go_rpc_create(in *C.rankcall_rpc_config, futexes *C.rc_futexes, out *C.rc_object, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() (err error) {
		var r reader
		config := rpc.Config{
			Rank: int(in.rank), Table: r.table(in.table, in.rank_count),
			Connections: int(in.connections), ConnectionType: C.GoString(in.connection_type),
		}
		s := &rpcServer{increased: map[C.uint64_t]int{}}
		config.Options, err = s.setUpWithTransport(futexes, in.transport)
		if err = cmp.Or(r.err, err); err != nil {
			return err
		}
		if s.server, err = rpc.NewServer(config); err != nil {
			return err
		}
		s.closer = s
		*out = C.rc_object(cgo.NewHandle(s))
		return nil
	})
}

func (s *rpcServer) Close() error {
	s.update(s.messages.unpinAll)
	return s.server.Close()
}

//export rc_go_rpc_initialize
func rc_go_rpc_initialize(object C.rc_object, wait *C.rc_wait, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		s := rpcOf(object)
		return s.perform(wait, onGoroutine(s.server.Initialize))
	})
}

//export rc_go_rpc_add_service
func rc_go_rpc_add_service(object C.rc_object, wait *C.rc_wait, handle *C.uint64_t, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		s := rpcOf(object)
		if wait.task == 0 {
			*handle = C.uint64_t(s.added.Load() + 1)
		}
		return s.perform(wait, onGoroutine(func(ctx context.Context) error {
			added, err := s.server.AddService(ctx, s.queueRequest, true)
			if err == nil {
				s.added.Store(added.Handle())
			}
			return err
		}))
	})
}

//export rc_go_rpc_remove_service
func rc_go_rpc_remove_service(object C.rc_object, wait *C.rc_wait, handle C.uint64_t, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		s := rpcOf(object)
		return s.perform(wait, onGoroutine(func(ctx context.Context) error {
			return s.server.RemoveService(ctx, s.server.Service(uint64(handle)))
		}))
	})
}

//export rc_go_rpc_finalize
func rc_go_rpc_finalize(object C.rc_object, wait *C.rc_wait, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		s := rpcOf(object)
		return s.perform(wait, onGoroutine(func(ctx context.Context) error {
			err := s.server.Finalize(ctx)
			if isClosed(s.server.Done()) {
				s.updateMessages(func() { s.closed = true })
			}
			return err
		}))
	})
}

func (s *rpcServer) withService(handle C.uint64_t, use func(*rpc.Service) error) error {
	if service := s.server.Service(uint64(handle)); service != nil {
		return use(service)
	}
	return badArgument("no service has the handle %d", handle)
}

//export rc_go_rpc_remote_handle
func rc_go_rpc_remote_handle(object C.rc_object, own C.uint64_t, rank C.int32_t, out *C.uint64_t,
	failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() error {
		return rpcOf(object).withService(own, func(service *rpc.Service) error {
			handle, err := service.RemoteHandle(int(rank))
			*out = C.uint64_t(handle)
			return err
		})
	})
}

//export rc_go_rpc_outstanding
func rc_go_rpc_outstanding(object C.rc_object, handle C.uint64_t, out *C.int64_t, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		return rpcOf(object).withService(handle, func(service *rpc.Service) error {
			*out = C.int64_t(service.Outstanding())
			return nil
		})
	})
}

//export rc_go_rpc_increase_request
func rc_go_rpc_increase_request(object C.rc_object, handle C.uint64_t, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error { return rpcOf(object).countOwn(handle, 1, (*rpc.Service).IncreaseRequest) })
}

//export rc_go_rpc_decrease_request
func rc_go_rpc_decrease_request(object C.rc_object, handle C.uint64_t, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error { return rpcOf(object).countOwn(handle, -1, (*rpc.Service).DecreaseRequest) })
}

// countOwn applies count to a service and adds step to the host's share, which may not fall below zero.
func (s *rpcServer) countOwn(handle C.uint64_t, step int, count func(*rpc.Service) error) error {
	s.increasedMu.Lock()
	defer s.increasedMu.Unlock()
	return s.withService(handle, func(service *rpc.Service) error {
		if s.increased[handle]+step < 0 {
			return fmt.Errorf("%w: the count of requests has not been increased", action.ErrState)
		}
		if err := count(service); err != nil {
			return err
		}
		s.increased[handle] += step
		if s.increased[handle] == 0 {
			delete(s.increased, handle)
		}
		return nil
	})
}
