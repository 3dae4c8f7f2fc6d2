package rpc

import (
	"cmp"
	"errors"
	"fmt"
	"sync/atomic"

	"rankcall/engine/action"
	"rankcall/engine/internal/brpc"
	"rankcall/engine/internal/errs"
	"rankcall/engine/transport"
)

// Handler serves a request. Several run at once. One that panics fails its request.
type Handler func(*Request)

// Request is a call at the rank that serves it. Any goroutine may answer it, once.
type Request struct {
	Message
	head     Head // The head as it arrived. The handler may change Message.Head.
	server   *Server
	call     *brpc.Request
	handler  Handler
	simplex  bool
	answered atomic.Bool
}

var (
	errAnswered   = errs.State("the request has been answered")
	errUnanswered = errors.New("the handler of a service that is not simplex returned without an answer")
)

// Reply is Paddle's send_response. It copies the parts end to end. If they are past the size limit, or the calling rank
// has left too many replies unread, Reply fails and that rank gets the error too.
func (r *Request) Reply(parts ...[]byte) error {
	body, tooLarge := marshal(r.head, responseType, parts, r.server.settings)
	if tooLarge != nil {
		if err := r.Fail(fmt.Errorf("the response: %w", tooLarge)); err != nil {
			return err
		}
		return tooLarge
	}
	var refused error
	err := r.answerOnce(func() { refused = r.call.Reply(body) })
	return cmp.Or(err, refused)
}

// Fail gives the caller [transport.ErrInternal], with the text of the cause.
func (r *Request) Fail(cause error) error {
	if cause == nil {
		return errs.Argument("a failure needs a cause")
	}
	return r.answerOnce(func() { r.call.Fail(transport.ErrInternal, cause) })
}

// answerOnce calls answer unless the request has been answered. The request stays in the server's unanswered until the
// reply is queued, so that Finalize does not close the server before that. answer may write to a socket, so the server's
// lock is not held meanwhile.
func (r *Request) answerOnce(answer func()) error {
	s := r.server
	s.answering.RLock()
	defer s.answering.RUnlock()
	if s.closed { // It cannot change while answering is held.
		return action.ErrClosed
	}
	if r.answered.Swap(true) {
		return errAnswered
	}
	defer s.forget(r) // Even if a failure's cause panics as it is asked for its text.
	answer()
	return nil
}

// forget takes a request out of unanswered.
func (s *Server) forget(r *Request) {
	s.mu.Lock()
	delete(s.unanswered, r)
	awaited := len(s.unanswered) == 0 && s.collective != ""
	s.mu.Unlock()
	if awaited {
		s.mu.Announce()
	}
}

func (s *Server) serve(call *brpc.Request) {
	message, err := parse(call.Body, requestType)
	call.Body = nil
	switch {
	case err != nil:
	case message.ServerID != s.config.Rank:
		err = fmt.Errorf("a request for rank %d came to rank %d", message.ServerID, s.config.Rank)
	default:
		err = s.mesh.CheckRank(message.ClientID)
	}
	if err != nil {
		call.Refuse(transport.ErrBadRequest, err)
		return
	}
	r := &Request{Message: message, head: message.Head, server: s, call: call}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch service := s.services[r.Service]; {
	case s.closed:
		call.Fail(transport.ErrStopping, errClosing)
	case service == nil:
		call.Refuse(transport.ErrNoService, fmt.Errorf("none has the handle %d", r.Service))
	default:
		r.handler, r.simplex, s.unanswered[r] = service.handler, service.simplex, struct{}{}
		s.workers.add(r)
	}
}

// Withdrawn reports whether the call has timed out or been cancelled. A handler never begins for such a request, but
// one that is running may use this to stop early. It must still answer.
func (r *Request) Withdrawn() bool { return r.call.Withdrawn() }

func (r *Request) run() {
	if r.Withdrawn() {
		_ = r.answerOnce(r.call.ConfirmWithdrawal)
		return
	}
	returned := false
	defer func() {
		if !returned || !r.simplex {
			_ = r.Fail(errUnanswered) // After a panic Recover has replied, and this only marks the request answered.
		}
	}()
	defer r.call.Recover()
	r.handler(r)
	returned = true
}
