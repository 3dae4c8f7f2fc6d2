package brpc

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"rankcall/engine/action"
	"rankcall/engine/internal/monitor"
	"rankcall/engine/internal/pb"
	"rankcall/engine/transport"
)

// Client calls one server over one connection, which it dials when a call or a watcher needs it. It is safe for
// concurrent use.
//
// Invariants:
//   - A call is in calls from Start until it ends. Whoever removes it, with take, ends it, so Done runs exactly once.
//   - Done is called without mu.
//   - On each link, calls are sent in the order of their ids, and a new link first resends every unanswered call
//     that the server will not wrongly run twice.
//   - At most one linkLoop runs, and one does run while there is a call or a watcher.
type Client struct {
	Peer
	settings    *Settings
	identity    uint64
	lifetime    context.Context
	endLifetime context.CancelFunc
	running     sync.WaitGroup

	mu monitor.Monitor // Guards the fields below. Watch waits on it for the peer's death.
	// calls are the unanswered calls, by id.
	calls     map[int64]*Call
	callBytes int
	abandoned int // An upper bound on the bytes of abandoned calls that the link has yet to write.
	lastID    int64
	lastSent  int64
	ours      bool // A server at this address has sent a welcome.
	watchers  int
	// linkLoopRunning says that a goroutine is in linkLoop.
	linkLoopRunning bool
	link            *link
	links           uint64  // How many links there have been.
	unsent          []int64 // The calls that blocker holds back on this link.
	blocker         *Call   // An Ordered call that holds back later calls until it ends or a welcome comes.
	welcomed        bool    // A welcome has come on this link.
	greeted         bool    // The greeting has been sent on this link.
	repliesRead     uint64  // How many frames have been read on this link.
	idleTimer       *time.Timer
	peerStarted     bool  // The peer is known to have started, so a refused connection means that it died.
	dialError       error // The error of the last dial, while there is no link.
	deaths          int
	death           error // The cause of the latest death.
}

func NewClient(peer Peer, settings *Settings) *Client {
	c := &Client{Peer: peer, settings: settings, identity: rand.Uint64(), calls: map[int64]*Call{}}
	c.lifetime, c.endLifetime = context.WithCancel(context.Background())
	return c
}

// Start sends or queues a call, and never waits. If it fails, nothing was sent and Done is not called. A call that
// times out or is cancelled may still run, as its Withdrawal says, but not after a later call has started.
func (c *Client) Start(ctx context.Context, call *Call) error {
	call.size = call.Body.size()
	if err := c.settings.CheckSize(call.size); err != nil {
		return err
	}
	packed, kind := compress(call.Body, c.settings.Compression)
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.checkAdmission(ctx, call.size, call.Urgent); err != nil {
		return err
	}
	call.compression = kind
	if kind != transport.Uncompressed {
		call.Body.Message = packed
	}
	c.enqueue(ctx, call)
	return nil
}

// enqueue numbers a call, and sends it or leaves it for the next link. The caller holds c.mu.
func (c *Client) enqueue(ctx context.Context, call *Call) {
	c.lastID++
	call.id = c.lastID
	c.calls[call.id], c.callBytes = call, c.callBytes+call.size
	c.armDeadline(ctx, call)
	if c.link != nil {
		c.unsent = append(c.unsent, call.id)
		c.sendUnsent()
	} else {
		call.began = time.Now()
	}
	c.startLinkLoop()
}

// CheckRoom returns nil if Start would accept this body. That stays true until another call is started.
func (c *Client) CheckRoom(ctx context.Context, body *Body, urgent bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return cmp.Or(c.settings.CheckSize(body.size()), c.checkAdmission(ctx, body.size(), urgent))
}

// checkAdmission says why a call of this size cannot start now. The caller holds c.mu.
func (c *Client) checkAdmission(ctx context.Context, size int, urgent bool) error {
	switch {
	case c.lifetime.Err() != nil:
		return action.ErrClosed
	case ctx.Err() != nil:
		return c.interrupted(codeOf(ctx), context.Cause(ctx))
	case !urgent && (len(c.calls) >= transport.MaxCalls || c.queued()+size > c.settings.QueueSize):
		return c.Error(transport.ErrOvercrowded, fmt.Errorf("%d calls of %d bytes await their replies, and the limits are %d and %d",
			len(c.calls), c.queued(), transport.MaxCalls, c.settings.QueueSize))
	}
	return nil
}

// queued returns the bytes that count against the queue's size: those of the unanswered calls, and those of abandoned
// calls that the link has yet to write. The link's backlog alone would overcount, because a reply can arrive before the
// writer has subtracted its call from the backlog.
func (c *Client) queued() int {
	if c.link == nil || c.abandoned == 0 {
		return c.callBytes
	}
	unwritten := c.link.unwritten()
	c.abandoned = min(c.abandoned, unwritten)
	return max(c.callBytes, min(c.callBytes+c.abandoned, unwritten))
}

// Do starts a call and waits for its result.
func (c *Client) Do(ctx context.Context, call *Call) (reply *Body, err error) {
	var answered sync.WaitGroup
	answered.Add(1)
	call.Done = func(body *Body, failure error) {
		reply, err = body, failure
		answered.Done()
	}
	if err := c.Start(ctx, call); err != nil {
		return nil, err
	}
	answered.Wait()
	return reply, err
}

// armDeadline arranges for a call to be interrupted when its timeout passes or ctx ends.
func (c *Client) armDeadline(ctx context.Context, call *Call) {
	timeout := call.Timeout
	if timeout == 0 {
		timeout = c.settings.CallTimeout
	}
	if timeout < Forever {
		call.timer = time.AfterFunc(timeout, func() {
			c.interrupt(call, transport.ErrTimeout, fmt.Errorf("after %v: %w", timeout, context.DeadlineExceeded))
		})
	}
	if ctx.Done() != nil {
		call.stopContextWatch = context.AfterFunc(ctx, func() { c.interrupt(call, codeOf(ctx), context.Cause(ctx)) })
	}
}

// interrupt handles a call's timeout or cancel. Only the first has an effect.
func (c *Client) interrupt(call *Call, code transport.Code, cause error) {
	c.mu.Lock()
	err := c.interrupted(code, cause)
	ended := c.calls[call.id] == call && call.interruption == nil && !c.withdraw(call, err) && c.abandon(call)
	c.mu.Unlock()
	if ended {
		call.end(nil, err)
	}
}

// abandon takes a call whose reply is no longer awaited, and returns false if the call has ended already. The caller
// holds c.mu.
func (c *Client) abandon(call *Call) bool {
	unanswered := c.take(call.id) != nil
	if unanswered && c.link != nil {
		c.abandoned += call.size + callOverhead
	}
	return unanswered
}

func (c *Client) interrupted(code transport.Code, cause error) error {
	if c.dialError != nil {
		cause = fmt.Errorf("%w (%v)", cause, c.dialError)
	}
	return c.Error(code, cause)
}

// take removes an unanswered call, or returns nil. The caller holds c.mu, and must end the call after releasing it.
func (c *Client) take(id int64) *Call {
	call := c.calls[id]
	if call != nil {
		delete(c.calls, id)
		c.callBytes -= call.size
		if call.withdrawal != nil { // It must go before the blocker does, or a server that is not ours would be sent it.
			delete(c.calls, call.withdrawal.id)
		}
		if call == c.blocker {
			c.blocker = nil
			c.sendUnsent()
		}
		c.noteIdle()
	}
	return call
}

// takeIf takes all the chosen calls, in the order of their ids.
func (c *Client) takeIf(chosen func(*Call) bool) (taken []*Call) {
	for _, id := range c.unanswered() {
		if call := c.calls[id]; call != nil && chosen(call) { // Taking a call may have removed its withdrawal.
			taken = append(taken, c.take(id))
		}
	}
	return taken
}

func (c *Client) unanswered() []int64 { return slices.Sorted(maps.Keys(c.calls)) }

// sendUnsent sends the waiting calls, until one of them becomes the blocker. The caller holds c.mu.
func (c *Client) sendUnsent() {
	sent := 0
	for ; sent < len(c.unsent) && c.blocker == nil && c.link != nil; sent++ {
		if call := c.calls[c.unsent[sent]]; call != nil {
			c.send(call)
		}
	}
	if sent == len(c.unsent) {
		c.unsent = c.unsent[:0]
	} else {
		c.unsent = c.unsent[sent:]
	}
}

// send hands one call to the link. The caller holds c.mu.
func (c *Client) send(call *Call) {
	meta := pb.Meta{
		Request:       &pb.RequestMeta{Service: &call.Method.Service, Method: &call.Method.Name, LogId: &call.LogID},
		Compression:   (*int32)(&call.compression),
		CorrelationId: &call.id,
		RepliesRead:   &c.repliesRead,
	}
	if call.Repeatable && !call.KeepReply {
		meta.Repeatable = &call.Repeatable
	}
	if call.Ordered && !c.welcomed {
		c.blocker = call
	}
	if c.blocker == call || !c.greeted && !c.ours {
		meta.Welcome = new(true)
	}
	if !c.greeted {
		c.greeted, meta.Greeting = true, &pb.Greeting{Caller: &c.identity, Connection: &c.links, Unanswered: c.unanswered()}
		if c.ours {
			meta.Greeting.LastSent = new(c.lastSent)
		}
	}
	call.sent, call.sends, c.lastSent = true, call.sends+1, max(c.lastSent, call.id)
	c.link.send(&meta, call.Body, len(c.calls) == 1)
}

// deliver ends the call that a frame answers. The reply to an abandoned call is dropped.
func (c *Client) deliver(f *frame) {
	c.mu.Lock()
	c.repliesRead++
	if f.meta.GetWelcome() {
		c.ours, c.welcomed, c.blocker = true, true, nil
		c.sendUnsent()
	}
	call := c.take(f.meta.GetCorrelationId())
	var notRetried []*Call
	if c.probing() {
		notRetried = c.endProbeWithoutWelcome()
	}
	c.mu.Unlock()
	for _, failed := range notRetried {
		failed.end(nil, c.Error(transport.ErrBroken, errNotRetried))
	}
	switch response := f.meta.Response; {
	case call == nil:
		f.body.Release()
	case call.interruption != nil && response.GetErrorCode() == int32(transport.ErrCancelled):
		call.end(nil, call.interruption)
	case response.GetErrorCode() != 0:
		call.end(nil, c.Error(transport.Code(response.GetErrorCode()), PeerText(response.GetErrorText())))
	case f.fault != nil:
		call.end(nil, c.Error(transport.ErrBadResponse, f.fault))
	default:
		call.end(f.body, nil)
	}
}

// Close fails the unanswered calls, and waits for no peer.
func (c *Client) Close() {
	c.mu.Change(func() {
		c.endLifetime()
		if c.link != nil {
			c.link.close()
		}
	})
	c.running.Wait()
}
