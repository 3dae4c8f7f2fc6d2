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

// Caller is what a server knows about one client. One of our clients keeps its Caller across connections. Any other
// client gets a new Caller for each connection.
//
// Our client numbers its calls in the order in which it sends them. After a connection breaks, it sends the unanswered
// calls again, in order. A call that is not repeatable runs at most once, because of these invariants:
//   - Only the newest connection, link, has its requests admitted.
//   - A call is new exactly if its id is above highestID, which never falls.
//   - A repeated call is never run. It gets the reply of its entry in recent, or an error if that entry is gone.
type Caller struct {
	settings *Settings
	address  net.Addr // Of its first connection.
	ours     bool
	// orphaned is shared by all the server's callers. It is the sum of pendingCost over those without a connection.
	orphaned *atomic.Int64
	// handlerMu is held from a request's admission until its handler returns, which keeps requests in order across
	// connections. It is taken before mu.
	handlerMu sync.Mutex

	mu         sync.Mutex
	link       *link // Nil between connections.
	connection uint64
	highestID  int64
	// previousServerID is the highest id that the client sent to an earlier server at this address.
	previousServerID int64
	// recent has the calls that the client may send again, running or answered, by id.
	recent       map[int64]*Request
	unread       []*Request // The recent calls whose replies were sent on link and may be unread, in order.
	keptBytes    int        // The size of the replies in recent.
	pendingCalls int        // Requests without an answer.
	pendingBytes int
	moreRequests bool // The bytes of a further request have been read already.
	admitted     bool // At least one request has been admitted.
	onLeave      func()
}

// Ours reports whether the client is one of our own. Such a client keeps a connection while it has a call.
func (c *Caller) Ours() bool { return c.ours }

// Connected reports whether the caller has a connection now.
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

// greet makes l the caller's current connection, unless a newer connection has already greeted. It withdraws and
// forgets the calls that the client no longer waits for.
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
			r.markWithdrawn()
			c.forget(r)
		}
	}
}

// admit returns the request in a frame, which must then be answered. It returns no request if the frame repeats an
// earlier call. If overload is not nil, the request must be refused for that reason and not run.
func (c *Caller) admit(l *link, f *frame) (r *Request, overload, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.link != l {
		return nil, nil, errSuperseded
	}
	c.moreRequests = l.reader.Buffered() > 0
	for len(c.unread) > 0 && c.unread[0].frame <= f.meta.GetRepliesRead() {
		c.forgetOldest()
	}
	r = &Request{Body: f.body, Caller: c, id: f.meta.GetCorrelationId(), logID: f.meta.Request.GetLogId(), size: f.body.size(), link: l}
	if c.ours && !f.meta.GetRepeatable() {
		if r.id <= c.highestID {
			f.body.Release()
			return nil, nil, c.repeat(r)
		}
		c.highestID, c.recent[r.id] = r.id, r
	}
	// Our client stays below this, unless it abandons calls that are still unanswered here.
	if c.pendingCalls >= 2*transport.MaxCalls || c.pendingBytes+r.size > 2*c.settings.QueueSize {
		overload = fmt.Errorf("%d calls of %d bytes from this caller await their replies", c.pendingCalls, c.pendingBytes)
	}
	// Without this limit, callers that connect, send and disconnect could leave any amount of work behind.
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

// pendingCost is what the unanswered requests count for in orphaned. The caller holds c.mu.
func (c *Caller) pendingCost() int64 { return int64(c.pendingBytes + c.pendingCalls*callOverhead) }

// repeat handles a call that has arrived a second time: the reply to the first copy goes to the connection of the
// second. The caller holds c.mu.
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

// answer sends a request's first answer and ignores later ones. It keeps the reply in case the call is repeated, and
// drops the oldest replies when too many bytes are kept.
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

// forget removes a call from recent. It returns false if the call was not there.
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

// leave records that connection l has ended. It returns false if l was no longer the current connection.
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

// forgetReplies frees the replies that are kept for a caller that has not come back. highestID still stops those calls
// from running again.
func (c *Caller) forgetReplies() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range c.recent {
		if r.answered && c.link == nil {
			c.forget(r)
		}
	}
}
