package brpc

import (
	"context"
	"errors"
	"fmt"
	"time"

	"rankcall/engine/transport"
)

// Withdrawal is what a client does about a call that times out or is cancelled after it has been sent.
type Withdrawal int

const (
	// NoWithdrawal ends the call at once, and the server may still run it.
	NoWithdrawal Withdrawal = iota
	// WithdrawInBackground ends the call at once, and asks the server not to begin it.
	WithdrawInBackground
	// WithdrawAndWait asks the same, and waits for the call's reply. The call ends with its timeout or cancel only if it
	// has not run and never will. If no reply comes within confirmTimeout, it ends with [transport.ErrUnconfirmed].
	WithdrawAndWait
)

const confirmTimeout = time.Second

// withdrawMethod has no body. Its log id is the id of the call to withdraw.
var withdrawMethod = Method{Service: "rankcall.Calls", Name: "Withdraw"}

var (
	errWithdrawn   = errors.New("the call was withdrawn")
	errUnconfirmed = fmt.Errorf("it did not say within %v whether the call was withdrawn, so a retry could run it twice", confirmTimeout)
)

// withdraw asks the server to withdraw an unanswered call, if the call wants that. It reports whether the call must now
// wait for its reply. The request is itself a call, so it follows the first one across broken connections. The caller
// holds c.mu.
func (c *Client) withdraw(call *Call, interruption error) (waits bool) {
	if call.Withdrawal == NoWithdrawal || !call.sent || c.lifetime.Err() != nil {
		return false
	}
	request := &Call{
		Method: withdrawMethod, LogID: call.id, Repeatable: true, Timeout: hostTimeout,
		Done: func(reply *Body, _ error) { reply.Release() },
	}
	if call.Withdrawal == WithdrawAndWait {
		request.Timeout = Forever // It is removed when the call ends.
		call.interruption, call.withdrawal = interruption, request
		if call.timer != nil {
			call.timer.Stop()
		}
		call.timer = time.AfterFunc(confirmTimeout, func() { c.endUnconfirmed(call) })
	}
	c.enqueue(context.Background(), request)
	return call.interruption != nil
}

func (c *Client) endUnconfirmed(call *Call) {
	c.mu.Lock()
	ended := c.abandon(call)
	c.mu.Unlock()
	if ended {
		call.end(nil, c.Error(transport.ErrUnconfirmed, errUnconfirmed))
	}
}

func serveWithdrawal(r *Request) {
	c := r.Caller
	c.mu.Lock()
	if target := c.recent[r.logID]; target != nil {
		target.markWithdrawn()
	}
	c.mu.Unlock()
	r.Body.Release()
	c.answer(r, 0, "", transport.Uncompressed, nil)
}

// markWithdrawn records that the client no longer wants the request to run. It is called with r.Caller.mu held.
func (r *Request) markWithdrawn() {
	if !r.answered && !r.withdrawn.Swap(true) && r.onWithdraw != nil {
		go r.onWithdraw()
	}
}

// Withdrawn reports whether the client has asked that the request not be begun. A handler that then never begins it
// must answer with ConfirmWithdrawal.
func (r *Request) Withdrawn() bool { return r.withdrawn.Load() }

// OnWithdraw sets a function that runs, on a goroutine of its own, if the request is withdrawn before it is answered.
func (r *Request) OnWithdraw(withdraw func()) {
	r.Caller.mu.Lock()
	defer r.Caller.mu.Unlock()
	r.onWithdraw = withdraw
	if r.withdrawn.Load() {
		go withdraw()
	}
}

// ConfirmWithdrawal answers that the request has not run and never will.
func (r *Request) ConfirmWithdrawal() { r.Fail(transport.ErrCancelled, errWithdrawn) }
