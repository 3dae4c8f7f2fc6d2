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

// rpcMessage is a request or a response on its way to C, or lent to it.
type rpcMessage struct {
	*rpc.Message

	request *rpc.Request // Nil for a response, which has the rest.
	service *rpc.Service
	tag     C.uint64_t
	err     error
}

// over is whether no more will be queued. A call that times out as the server closes may end after it.
func (s *rpcServer) over() bool { return s.closed && s.unanswered == 0 }

func (s *rpcServer) noteItems() { s.hasItems = s.messages.waiting() || s.over() }

// change is update for what rankcall_rpc_next looks at.
func (s *rpcServer) change(change func()) {
	s.update(func() {
		change()
		s.noteItems()
	})
}

func (s *rpcServer) queueRequest(r *rpc.Request) {
	s.change(func() { s.messages.queue(&rpcMessage{Message: &r.Message, request: r}) })
}

func readParts(first *C.rankcall_rpc_part, count C.size_t) (parts [][]byte, err error) {
	var r reader
	for _, part := range array(&r, first, count, C.RANKCALL_RPC_MAX_PARTS, "parts") {
		parts = append(parts, r.borrow(part.data, part.size, "a part"))
	}
	return parts, r.err
}

// send leaves it to done to decrease the service's count.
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
	return answer(failure, func() error {
		s := rpcOf(object)
		s.mu.Lock()
		s.unanswered++
		s.mu.Unlock()
		_, err := limited(withContext(func(ctx context.Context, end func(any, error)) error {
			return s.send(ctx, in, func(response *rpcMessage) { end(response, nil) })
		}), timeoutMS)(func(response any, _ error) {
			s.change(func() {
				s.messages.queue(response.(*rpcMessage))
				s.unanswered--
			})
		})
		if err != nil {
			s.change(func() { s.unanswered-- })
		}
		return err
	})
}

//export rc_go_rpc_call
func rc_go_rpc_call(object C.rc_object, wait *C.rc_wait, in *C.rankcall_rpc_request, failure *C.rankcall_error) C.rankcall_code {
	return answer(failure, func() error {
		s := rpcOf(object)
		return s.perform(wait, withContext(func(ctx context.Context, end func(any, error)) error {
			return s.send(ctx, in, func(response *rpcMessage) {
				_ = response.service.DecreaseRequest()
				end(result{response.Payload, response.Release}, response.err)
			})
		}))
	})
}

//export rc_go_rpc_next
func rc_go_rpc_next(object C.rc_object, wait *C.rc_wait, out *C.rankcall_rpc_message, failure *C.rankcall_error) C.rankcall_code {
	return answer(failure, func() error {
		s := rpcOf(object)
		return s.pull(wait, func() (bool, error) { return s.take(out) })
	})
}

func (s *rpcServer) take(out *C.rankcall_rpc_message) (taken bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for !taken && s.messages.waiting() {
		l := s.messages.next()
		if taken = l.item.request == nil || !s.closed; taken {
			out.id = l.id
			l.item.fill(out, &l.lent)
		} else { // Closing has failed the requests.
			s.messages.takeBack(l.id)
		}
	}
	s.noteItems()
	s.refreshFD()
	if !taken && s.over() {
		return false, action.ErrClosed
	}
	return taken, nil
}

func (m *rpcMessage) fill(out *C.rankcall_rpc_message, lent *runtime.Pinner) {
	out.service, out.request = C.uint64_t(m.Service), C.uint64_t(m.Request)
	out.client_id, out.server_id, out.consumer_id = C.int32_t(m.ClientID), C.int32_t(m.ServerID), C.int32_t(m.ConsumerID)
	out.data, out.size = lend(lent, m.Payload), C.size_t(len(m.Payload))
	if m.request == nil {
		out._type, out.tag = C.RANKCALL_RPC_RESPONSE, m.tag
	}
	if m.err != nil {
		out.code, out.brpc_code = codeOf(m.err), brpcCodeOf(m.err)
		out.failure = lendText(lent, m.err.Error())
	}
}

// finish takes back a message that C has, and frees it after its last use.
func (s *rpcServer) finish(id C.uint64_t, kind string, use func(*rpcMessage) error) error {
	s.mu.Lock()
	l := s.messages.open[id]
	found := l != nil && (l.item.request != nil) == (kind == "request")
	if found {
		s.messages.takeBack(id)
	}
	s.mu.Unlock()
	if !found {
		return fmt.Errorf("%w: no %s is open under the id %d", action.ErrState, kind, id)
	}
	defer l.item.Release()
	defer l.lent.Unpin()
	return use(l.item)
}

//export rc_go_rpc_reply
func rc_go_rpc_reply(object C.rc_object, id C.uint64_t, first *C.rankcall_rpc_part, count C.size_t,
	failure *C.rankcall_error,
) C.rankcall_code {
	return answer(failure, func() error {
		parts, err := readParts(first, count)
		if err != nil {
			return err
		}
		return rpcOf(object).finish(id, "request", func(m *rpcMessage) error { return m.request.Reply(parts...) })
	})
}

//export rc_go_rpc_fail
func rc_go_rpc_fail(object C.rc_object, id C.uint64_t, text *C.char, failure *C.rankcall_error) C.rankcall_code {
	return answer(failure, func() error {
		return rpcOf(object).finish(id, "request", func(m *rpcMessage) error { return m.request.Fail(errors.New(C.GoString(text))) })
	})
}

//export rc_go_rpc_release_response
func rc_go_rpc_release_response(object C.rc_object, id C.uint64_t, failure *C.rankcall_error) C.rankcall_code {
	return answer(failure, func() error {
		return rpcOf(object).finish(id, "response", func(m *rpcMessage) error { return m.service.DecreaseRequest() })
	})
}
