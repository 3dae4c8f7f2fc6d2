package main

// #include "core_bridge.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"runtime"

	"rankcall/engine/action"
	"rankcall/engine/rpc"
)

// rpcMessage is a request or a response that is queued for C, or that C has taken.
type rpcMessage struct {
	*rpc.Message

	request *rpc.Request // Nil for a response. The fields below are set only for a response.
	service *rpc.Service
	tag     C.uint64_t
	err     error
}

// exhausted reports that no more messages will be queued. Being closed is not enough, because a call that times out
// while the server closes may queue its response afterwards.
func (s *rpcServer) exhausted() bool { return s.closed && s.unanswered == 0 }

func (s *rpcServer) refreshHasItems() { s.hasItems = s.messages.waiting() || s.exhausted() }

// updateMessages is update for a change to messages, closed or unanswered.
func (s *rpcServer) updateMessages(change func()) {
	s.update(func() {
		change()
		s.refreshHasItems()
	})
}

func (s *rpcServer) queueRequest(r *rpc.Request) {
	s.updateMessages(func() { s.messages.queue(&rpcMessage{Message: &r.Message, request: r}) })
}

func readParts(first *C.rankcall_rpc_part, count C.size_t) (parts [][]byte, err error) {
	var r reader
	for _, part := range array(&r, first, count, C.RANKCALL_RPC_MAX_PARTS, "parts") {
		parts = append(parts, r.borrow(part.data, part.size, "a part"))
	}
	return parts, r.err
}

// send starts a call. The done function must see to it that the service's count of requests is decreased.
func (s *rpcServer) send(ctx context.Context, in *C.rankcall_rpc_request, done func(*rpcMessage)) error {
	parts, err := readParts(in.parts, in.part_count)
	if err != nil {
		return err
	}
	tag := in.tag
	return s.withService(in.service, func(service *rpc.Service) error {
		return service.StartCall(ctx, int(in.rank), int32(in.consumer_id), func(response *rpc.Message, err error) {
			done(&rpcMessage{Message: response, service: service, tag: tag, err: err})
		}, parts...)
	})
}

//export rc_go_rpc_send_request
func rc_go_rpc_send_request(object C.rc_object, in *C.rankcall_rpc_request, timeoutMS C.int64_t,
	failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() error {
		s := rpcOf(object)
		s.mu.Lock()
		s.unanswered++
		s.mu.Unlock()
		_, err := withTimeout(withContext(func(ctx context.Context, end func(any, error)) error {
			return s.send(ctx, in, func(response *rpcMessage) { end(response, nil) })
		}), timeoutMS)(func(response any, _ error) {
			s.updateMessages(func() {
				s.messages.queue(response.(*rpcMessage))
				s.unanswered--
			})
		})
		if err != nil {
			s.updateMessages(func() { s.unanswered-- })
		}
		return err
	})
}

//export rc_go_rpc_call
func rc_go_rpc_call(object C.rc_object, wait *C.rc_wait, in *C.rankcall_rpc_request, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		s := rpcOf(object)
		return s.perform(wait, withContext(func(ctx context.Context, end func(any, error)) error {
			return s.send(ctx, in, func(response *rpcMessage) {
				_ = response.service.DecreaseRequest()
				end(result{data: response.Payload, release: response.Release}, response.err)
			})
		}))
	})
}

//export rc_go_rpc_next
func rc_go_rpc_next(object C.rc_object, wait *C.rc_wait, out *C.rankcall_rpc_message, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		s := rpcOf(object)
		return s.pollItem(wait, func() (bool, error) { return s.take(out) })
	})
}

func (s *rpcServer) take(out *C.rankcall_rpc_message) (taken bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for !taken && s.messages.waiting() {
		pinned := s.messages.next()
		switch request := pinned.item.request; {
		case request != nil && s.closed: // Closing the server has already failed this request.
			s.messages.remove(pinned.id)
		case request != nil && request.Withdrawn():
			s.messages.remove(pinned.id)
			go request.Fail(action.ErrCancelled) // The server's lock must not be taken under s.mu.
		default:
			taken, out.id = true, pinned.id
			pinned.item.fill(out, &pinned.pinner)
		}
	}
	s.refreshHasItems()
	s.refreshFD()
	if !taken && s.exhausted() {
		return false, action.ErrClosed
	}
	return taken, nil
}

func (m *rpcMessage) fill(out *C.rankcall_rpc_message, pinner *runtime.Pinner) {
	out.service, out.request = C.uint64_t(m.Service), C.uint64_t(m.Request)
	out.client_id, out.server_id, out.consumer_id = C.int32_t(m.ClientID), C.int32_t(m.ServerID), C.int32_t(m.ConsumerID)
	out.data, out.size = pin(pinner, m.Payload), C.size_t(len(m.Payload))
	if m.request == nil {
		out._type, out.tag = C.RANKCALL_RPC_RESPONSE, m.tag
	}
	if m.err != nil {
		out.code, out.brpc_code = codeOf(m.err), brpcCodeOf(m.err)
		out.failure = pinText(pinner, m.err.Error())
	}
}

// finish removes a request or response that C has taken, passes it to use, and then frees it.
func (s *rpcServer) finish(id C.uint64_t, kind string, use func(*rpcMessage) error) error {
	s.mu.Lock()
	pinned := s.messages.open[id]
	found := pinned != nil && (pinned.item.request != nil) == (kind == "request")
	if found {
		s.messages.remove(id)
	}
	s.mu.Unlock()
	if !found {
		return fmt.Errorf("%w: no %s is open under the id %d", action.ErrState, kind, id)
	}
	defer pinned.item.Release()
	defer pinned.pinner.Unpin()
	return use(pinned.item)
}

//export rc_go_rpc_is_withdrawn
func rc_go_rpc_is_withdrawn(object C.rc_object, id C.uint64_t, out *C.int32_t, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		s := rpcOf(object)
		s.mu.Lock()
		defer s.mu.Unlock()
		pinned := s.messages.open[id]
		if pinned == nil || pinned.item.request == nil {
			return fmt.Errorf("%w: no request is open under the id %d", action.ErrState, id)
		}
		*out = 0
		if pinned.item.request.Withdrawn() {
			*out = 1
		}
		return nil
	})
}

//export rc_go_rpc_reply
func rc_go_rpc_reply(object C.rc_object, id C.uint64_t, first *C.rankcall_rpc_part, count C.size_t,
	failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() error {
		parts, err := readParts(first, count)
		if err != nil {
			return err
		}
		return rpcOf(object).finish(id, "request", func(m *rpcMessage) error { return m.request.Reply(parts...) })
	})
}

//export rc_go_rpc_fail
func rc_go_rpc_fail(object C.rc_object, id C.uint64_t, text *C.char, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		return rpcOf(object).finish(id, "request", func(m *rpcMessage) error { return m.request.Fail(errors.New(C.GoString(text))) })
	})
}

//export rc_go_rpc_release_response
func rc_go_rpc_release_response(object C.rc_object, id C.uint64_t, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		return rpcOf(object).finish(id, "response", func(m *rpcMessage) error { return m.service.DecreaseRequest() })
	})
}
