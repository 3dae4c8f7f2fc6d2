package brpc

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"

	"rankcall/engine/internal/pb"
	"rankcall/engine/transport"
)

// callOverhead is what a call counts for in a queue besides its body, so that empty ones are bounded too.
const callOverhead = 256

var (
	errSuperseded = fmt.Errorf("the caller has a newer connection: %w", net.ErrClosed)
	errRestarted  = errors.New("it has restarted since the call was sent, which may have run")
	errForgotten  = errors.New("the call has run, but its reply was lost with a connection and is no longer kept")
)

// Caller is what a server knows of one client. One of ours keeps it across connections; any other has one for each.
//
// Our client numbers its calls in the order in which it sends them, and after a break sends the unanswered ones again,
// in order. So a call is new exactly if its id is above every one seen, provided that only one connection counts.
type Caller struct {
	settings *Settings
	address  net.Addr // Of its first connection.
	ours     bool
	// orphaned is the server's sum of what is owed to callers without a connection.
	orphaned *atomic.Int64
	// handlerMu is held from a request's admission until its handler returns, which keeps the order across connections.
	handlerMu sync.Mutex

	mu         sync.Mutex
	link       *link // Nil between connections.
	connection uint64
	highestID  int64
	// previousServerID is the highest id that went to an earlier server at this address.
	previousServerID int64
	// recent are the calls that may come again, and must not run again.
	recent       map[int64]*Request
	unread       []*Request // Those of them whose replies have been sent on link, in order.
	keptBytes    int        // Of their replies.
	pendingCalls int        // Requests without an answer.
	pendingBytes int
	admitted     bool // A request has been.
	onLeave      func()
}

// Ours is whether the client is one of our own, which keeps a connection while it has a call.
func (c *Caller) Ours() bool { return c.ours }

// Connected is whether the caller has a connection now.
func (c *Caller) Connected() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.link != nil
}

// OnLeave sets the function that is called whenever the caller is left without a connection. It must not wait.
func (c *Caller) OnLeave(left func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.onLeave = left
}

// greet makes l the connection that counts, unless a newer one has been.
func (c *Caller) greet(greeting *pb.Greeting, l *link) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if greeting.GetConnection() <= c.connection {
		return
	}
	if c.link != nil {
		c.link.close()
	} else {
		c.orphaned.Add(-c.pendingCost())
	}
	c.link, c.connection, c.unread = l, greeting.GetConnection(), nil
	wanted := make(map[int64]bool, len(greeting.Unanswered))
	for _, id := range greeting.Unanswered {
		wanted[id] = true
	}
	for id, r := range c.recent {
		if !wanted[id] {
			c.forget(r)
		}
	}
}

// admit gives a request that is to be answered, or nil if the frame repeats one. crowded says why it must not run.
func (c *Caller) admit(l *link, f *frame) (r *Request, overload, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.link != l {
		return nil, nil, errSuperseded
	}
	for len(c.unread) > 0 && c.unread[0].frame <= f.meta.GetRepliesRead() {
		c.forgetOldest()
	}
	r = &Request{Body: f.body, Caller: c, id: f.meta.GetCorrelationId(), size: f.body.size(), link: l}
	if c.ours && !f.meta.GetRepeatable() {
		if r.id <= c.highestID {
			f.body.Release()
			return nil, nil, c.repeat(r)
		}
		c.highestID, c.recent[r.id] = r.id, r
	}
	// Our client stays below this, unless it abandons calls that are still owed.
	if c.pendingCalls >= 2*transport.MaxCalls || c.pendingBytes+r.size > 2*c.settings.QueueSize {
		overload = fmt.Errorf("%d calls of %d bytes from this caller await their replies", c.pendingCalls, c.pendingBytes)
	}
	// Or else callers that come and go could leave any amount.
	if orphaned := c.orphaned.Load(); !c.admitted && orphaned > int64(2*c.settings.QueueSize) {
		overload = fmt.Errorf("calls of %d bytes from callers that have gone await their replies", orphaned)
	}
	c.admitted = c.admitted || overload == nil
	c.pendingCalls, c.pendingBytes = c.pendingCalls+1, c.pendingBytes+r.size
	return r, overload, nil
}

// checkRoom refuses a large reply for a caller that asks faster than it reads.
func (c *Caller) checkRoom(size int) error {
	if size <= callOverhead {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.link != nil && c.link.unwritten()+size > 2*c.settings.QueueSize {
		return fmt.Errorf("%w: the caller has yet to read %d bytes of replies", transport.ErrOvercrowded, c.link.unwritten())
	}
	return nil
}

func (c *Caller) pendingCost() int64 { return int64(c.pendingBytes + c.pendingCalls*callOverhead) }

// repeat has the first copy of a call answered on the connection of the second.
func (c *Caller) repeat(second *Request) error {
	first := c.recent[second.id]
	switch {
	case first == nil:
		code, cause := transport.ErrInternal, errForgotten
		if second.id <= c.previousServerID {
			code, cause = transport.ErrBroken, errRestarted
		}
		second.reply.response.ErrorCode, second.reply.response.ErrorText = new(int32(code)), new(cause.Error())
		second.sendReply()
	case first.link == second.link:
		return fmt.Errorf("%w: call %d came twice on one connection", errProtocol, second.id)
	default:
		first.link = second.link
		if first.answered {
			first.sendReply()
			c.unread = append(c.unread, first)
		}
	}
	return nil
}

func (c *Caller) answer(r *Request, code transport.Code, text string, compression transport.Compression, body *Body) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if r.answered {
		return
	}
	r.answered, c.pendingCalls, c.pendingBytes = true, c.pendingCalls-1, c.pendingBytes-r.size
	if c.link == nil {
		c.orphaned.Add(-int64(r.size + callOverhead))
	}
	r.reply.response.ErrorCode, r.reply.compression, r.reply.body = (*int32)(&code), compression, body
	if code != 0 {
		r.reply.response.ErrorText = &text
	}
	r.sendReply()
	if c.recent[r.id] != r {
		body.Release()
		return
	}
	c.keptBytes += body.size() + callOverhead
	if r.link == c.link {
		c.unread = append(c.unread, r)
	}
	for c.keptBytes > c.settings.QueueSize+transport.MaxCalls*callOverhead {
		if len(c.unread) > 0 {
			c.forgetOldest()
		} else if !c.forget(r) {
			return
		}
	}
}

func (c *Caller) forgetOldest() {
	c.forget(c.unread[0])
	c.unread[0], c.unread = nil, c.unread[1:]
}

// forget is false if it had been.
func (c *Caller) forget(r *Request) bool {
	if c.recent[r.id] != r {
		return false
	}
	delete(c.recent, r.id)
	if r.answered {
		c.keptBytes -= r.reply.body.size() + callOverhead
		r.reply.body.Release()
	}
	return true
}

// leave is false if l was no longer the connection that counts.
func (c *Caller) leave(l *link) bool {
	c.mu.Lock()
	current, left := c.link == l, c.onLeave
	if current {
		c.link, c.unread = nil, nil
		c.orphaned.Add(c.pendingCost())
	}
	c.mu.Unlock()
	if current && left != nil {
		left()
	}
	return current
}

// forgetReplies keeps only what stops a call from running again.
func (c *Caller) forgetReplies() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range c.recent {
		if r.answered && c.link == nil {
			c.forget(r)
		}
	}
}
