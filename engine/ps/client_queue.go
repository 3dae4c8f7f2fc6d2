package ps

// This file keeps a client's calls in order. A connection does that for calls of one step. But a barrier, a save or a
// load takes longer than its request, and a server must be checked before its first call, so later calls wait here.

import (
	"container/list"
	"context"
	"errors"
	"fmt"

	"rankcall/engine/internal/brpc"
	"rankcall/engine/internal/monitor"
	"rankcall/engine/transport"
)

// callQueue has the calls that wait for their turn. While running is true, one goroutine takes them in order. Otherwise
// there are none, and it is the turn of whoever holds mu.
type callQueue struct {
	mu      monitor.Monitor
	waiting list.List // Of *queuedCall.
	bytes   []int     // Of the bodies that have not been sent, by server.
	running bool
	last    uint64 // The number of the last call that had to wait.
}

// queuedCall is a call of the client. It has either parts or run.
type queuedCall struct {
	ctx   context.Context
	cmd   command
	table uint32
	parts []call
	// run carries out a call of several steps, and later calls wait until it returns. It must call end.
	run func(ctx context.Context, end func(error))
	// observe, unless nil, is told the result before the future has it.
	observe func(error)

	end       func(error)
	number    uint64
	place     *list.Element // Nil once it has left the queue.
	stopWatch func() bool
}

// start sends all the parts of a call, or none.
func (c *Client) start(ctx context.Context, cmd command, id uint32, parts []call) *Future {
	return c.submit(&queuedCall{ctx: ctx, cmd: cmd, table: id, parts: parts})
}

// alone starts a call of several steps, for all servers. Later calls wait until run returns.
func (c *Client) alone(ctx context.Context, cmd command, run func(context.Context) error) *Future {
	return c.submit(&queuedCall{ctx: ctx, cmd: cmd, run: func(ctx context.Context, end func(error)) { end(run(ctx)) }})
}

func (c *Client) submit(next *queuedCall) *Future {
	q := &c.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if err := c.checkRoom(next); err != nil {
		return failed(err)
	}
	f, end := c.open.add(next.cmd)
	next.end = end
	if next.observe != nil {
		next.end = func(err error) {
			next.observe(err)
			end(err)
		}
	}
	if !q.running && next.run == nil && len(c.unchecked(next)) == 0 {
		c.dispatch(next)
		return f
	}
	q.last++
	next.number, next.place = q.last, q.waiting.PushBack(next)
	q.count(next, 1)
	next.stopWatch = context.AfterFunc(next.ctx, func() { c.withdraw(next) })
	if !q.running {
		q.running = true
		go c.runQueue()
	}
	return f
}

// checkRoom refuses a call that would make too much wait, here or in the transport. The caller holds the queue's lock.
func (c *Client) checkRoom(next *queuedCall) error {
	q, parts := &c.queue, next.parts
	if next.run != nil {
		parts = []call{{to: c.servers[0]}}
	}
	for _, part := range parts {
		if err := part.to.CheckRoom(next.ctx, part.body, false); err != nil {
			return err
		}
		if held := q.bytes[part.to.ID]; q.waiting.Len() >= transport.MaxCalls || held+part.size() > c.settings.QueueSize {
			return part.to.Error(transport.ErrOvercrowded, fmt.Errorf("%d calls of %d bytes await their turn, and the limits are %d and %d",
				q.waiting.Len(), held, transport.MaxCalls, c.settings.QueueSize))
		}
	}
	return nil
}

// count adds the bytes of a call to those that wait, or with the sign -1 takes them away.
func (q *callQueue) count(of *queuedCall, sign int) {
	for _, part := range of.parts {
		q.bytes[part.to.ID] += sign * part.size()
	}
}

// targets returns the servers that a call goes to.
func (c *Client) targets(of *queuedCall) (servers []*brpc.Client) {
	if of.run != nil {
		return c.servers
	}
	for _, part := range of.parts {
		servers = append(servers, part.to)
	}
	return servers
}

var errNotSent = errors.New("the call was waiting for an earlier one, and was not sent")

// withdraw ends a call whose context has ended before its turn.
func (c *Client) withdraw(late *queuedCall) {
	q := &c.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if late.place != nil {
		q.waiting.Remove(late.place)
		late.place = nil
		q.count(late, -1)
		late.fail(interrupted(late.ctx, c.targets(late), errNotSent))
	}
}

func (of *queuedCall) fail(err error) {
	for _, part := range of.parts {
		part.body.Release()
	}
	of.end(err)
}

// interrupted is the error of a call to these servers whose context has ended. It is nil if there are no servers.
func interrupted(ctx context.Context, servers []*brpc.Client, what error) error {
	code, failures := transport.ErrTimeout, make([]error, len(servers))
	if brpc.Cancelled(ctx) {
		code = transport.ErrCancelled
	}
	for i, server := range servers {
		failures[i] = server.Error(code, monitor.Unfinished(ctx, what))
	}
	return peerErrors(failures)
}

func (c *Client) runQueue() {
	q := &c.queue
	for next := q.take(); next != nil; next = q.take() {
		err := c.checkServers(next)
		q.mu.Lock()
		q.count(next, -1)
		if err == nil && next.run == nil {
			c.dispatch(next) // Under the lock, so that its bytes always count either here or in the transport.
		}
		q.mu.Unlock()
		if err != nil {
			next.fail(err)
		} else if next.run != nil {
			next.run(next.ctx, next.end)
		}
	}
}

// take returns the call whose turn has come. If there is none, the caller's goroutine must end.
func (q *callQueue) take() *queuedCall {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.waiting.Len() == 0 {
		q.running = false
		q.mu.AnnounceLocked()
		return nil
	}
	next := q.waiting.Remove(q.waiting.Front()).(*queuedCall)
	next.place = nil
	next.stopWatch()
	return next
}

func (q *callQueue) lastNumber() uint64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.last
}
