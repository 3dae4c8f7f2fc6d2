package rpc

import (
	"context"
	"fmt"

	"rankcall/engine/action"
	"rankcall/engine/internal/brpc"
	"rankcall/engine/internal/errs"
	"rankcall/engine/transport"
)

// MaxOutstanding is how many calls of one rank may be outstanding.
const MaxOutstanding = 1 << 20

var errNoService = errs.Argument("the service has been removed, or is not this server's")

// Service has this rank's handler, and calls the services on other ranks that it is paired with.
type Service struct {
	server *Server
	handle uint64

	// Server.mu guards these. userRequests is never negative, and never above outstanding.
	handler      Handler
	simplex      bool
	outstanding  int
	userRequests int // The part of outstanding that DecreaseRequest may take back.
}

// Handle returns the number of the service on this rank. The k-th service to be added has the handle k.
func (v *Service) Handle() uint64 { return v.handle }

// RemoteHandle is Paddle's remote_pointer: the handle of the service on another rank, which is always the same.
func (v *Service) RemoteHandle(rank int) (uint64, error) {
	if err := v.server.mesh.CheckRank(rank); err != nil {
		return 0, err
	}
	return v.handle, nil
}

// Outstanding counts the calls that have been sent and whose callbacks have not returned.
func (v *Service) Outstanding() int {
	v.server.mu.Lock()
	defer v.server.mu.Unlock()
	return v.outstanding
}

// IncreaseRequest counts work of the caller's own as an outstanding call, so that RemoveService and Finalize wait for it.
func (v *Service) IncreaseRequest() error { return v.increase(1) }

// DecreaseRequest undoes one IncreaseRequest or StartCall.
func (v *Service) DecreaseRequest() error { return v.decrease(1) }

// increase counts one more outstanding call. userCount is 1 if DecreaseRequest will end the call, and 0 if this package
// will.
func (v *Service) increase(userCount int) error {
	s := v.server
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.closed:
		return action.ErrClosed
	case s.services[v.handle] != v:
		return errNoService
	case s.outstanding >= MaxOutstanding:
		return fmt.Errorf("%w: %d calls are outstanding", transport.ErrOvercrowded, s.outstanding)
	}
	v.outstanding, v.userRequests, s.outstanding = v.outstanding+1, v.userRequests+userCount, s.outstanding+1
	return nil
}

func (v *Service) decrease(userCount int) error {
	s := v.server
	s.mu.Lock()
	if v.userRequests < userCount {
		s.mu.Unlock()
		return errs.State("the count of requests has not been increased")
	}
	v.outstanding, v.userRequests, s.outstanding = v.outstanding-1, v.userRequests-userCount, s.outstanding-1
	idle := v.outstanding == 0
	s.mu.Unlock()
	if idle {
		s.mu.Announce()
	}
	return nil
}

// SendRequest copies the parts end to end, and returns without waiting. Unless SendRequest fails, the callback runs
// once, on a goroutine of its own. It gets the response, or else the request's head and an error. That error is a
// [*transport.PeerError] unless this server has closed. Calls have no order. A timeout or a cancel withdraws the
// request, unless its handler has begun by the time that the other rank hears of it.
func (v *Service) SendRequest(ctx context.Context, rank int, consumerID int32, callback func(*Message, error), parts ...[]byte) error {
	if callback == nil {
		return errs.Argument("a request needs a callback")
	}
	return v.start(ctx, rank, consumerID, parts, 0, func(response *Message, err error) {
		go func() {
			defer v.decrease(0)
			callback(response, err)
		}()
	})
}

// Call sends a request and waits for its response.
func (v *Service) Call(ctx context.Context, rank int, consumerID int32, parts ...[]byte) (response *Message, err error) {
	answered := make(chan error, 1)
	if err := v.start(ctx, rank, consumerID, parts, 0, func(message *Message, err error) {
		response = message
		answered <- err
	}); err != nil {
		return nil, err
	}
	defer v.decrease(0)
	if err := <-answered; err != nil {
		return nil, err
	}
	return response, nil
}

// StartCall is SendRequest for a program that runs callbacks by its own means. done must not block, and the call stays
// outstanding until a DecreaseRequest.
//
// Unstable: exported for this module's own use, and may change in any release.
func (v *Service) StartCall(ctx context.Context, rank int, consumerID int32, done func(*Message, error), parts ...[]byte) error {
	return v.start(ctx, rank, consumerID, parts, 1, done)
}

// start counts the call as outstanding, unless it fails.
func (v *Service) start(ctx context.Context, rank int, consumerID int32, parts [][]byte, userCount int, done func(*Message, error)) error {
	s := v.server
	head := Head{Service: v.handle, Request: s.requests.Add(1), ClientID: s.config.Rank, ServerID: rank, ConsumerID: consumerID}
	client, err := s.mesh.Client(rank, int(head.Request%uint64(s.config.Connections)))
	if err != nil {
		return err
	}
	body, err := marshal(head, requestType, parts, s.settings)
	if err != nil {
		return err
	}
	if err := v.increase(userCount); err != nil {
		return err
	}
	err = client.Start(ctx, &brpc.Call{Method: method, Body: body, LogID: int64(head.ClientID), Withdrawal: brpc.WithdrawInBackground, Done: func(reply *brpc.Body, err error) {
		if err != nil {
			done(&Message{Head: head}, err)
		} else if response, err := parseResponse(reply, head); err != nil {
			done(&Message{Head: head}, client.Error(transport.ErrBadResponse, err))
		} else {
			done(&response, nil)
		}
	}})
	if err != nil {
		_ = v.decrease(userCount)
	}
	return err
}

func parseResponse(reply *brpc.Body, request Head) (Message, error) {
	response, err := parse(reply, responseType)
	if err == nil && response.Head != request {
		err = fmt.Errorf("the response has the head %+v, not %+v", response.Head, request)
	}
	return response, err
}
