package bus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"rankcall/engine/action"
	"rankcall/engine/internal/brpc"
	"rankcall/engine/internal/errs"
	"rankcall/engine/internal/monitor"
	"rankcall/engine/internal/pb"
	"rankcall/engine/transport"
)

// entryOverhead is what a message, and each of its variables, counts for in a queue besides its bytes.
const entryOverhead = 192

var errNoMessage = errors.New("no message has come")

// carrier holds the queues of a rank's interceptors. The name is Paddle's.
//
// A queue is in nonEmpty exactly while it has entries. Both maps are nil once the carrier is closed.
type carrier struct {
	limit int

	mu       monitor.Monitor
	queues   map[int64]*queue
	nonEmpty map[int64]*queue // The queues that have entries.
	arrived  uint64
	closed   bool
}

// queue holds one interceptor's messages, oldest first. It applies backpressure by delaying replies: a remote message
// past the limit is queued, but its sender gets no reply until the message is within the limit. Until then the
// sender may withdraw it.
//
// The first accepted entries have been answered, and every later entry has an unanswered request. The oldest entry is
// always accepted, however large it is.
type queue struct {
	entries       []entry
	accepted      int // How many of the first entries are within the limit.
	acceptedBytes int
}

type entry struct {
	message *Message
	number  uint64 // In the order of arrival at the carrier.
	size    int
	request *brpc.Request // Nil once it is answered, and for a message from this rank.
}

func (c *carrier) init(limit int, changed func()) {
	c.limit, c.mu.Hook, c.queues, c.nonEmpty = limit, changed, map[int64]*queue{}, map[int64]*queue{}
}

// AddInterceptor makes a queue for the messages with this DstID.
func (b *Bus) AddInterceptor(id int64) error {
	c := &b.carrier
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.closed:
		return action.ErrClosed
	case c.queues[id] != nil:
		return errs.Argument("this rank has an interceptor %d already", id)
	}
	c.queues[id] = new(queue)
	return nil
}

// Recv takes the next message of one interceptor. If ctx has already ended, Recv polls without waiting.
func (b *Bus) Recv(ctx context.Context, interceptor int64) (*Message, error) {
	c := &b.carrier
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, err := c.find(interceptor); err != nil {
		return nil, err
	}
	return c.take(ctx, func() *queue { return c.nonEmpty[interceptor] })
}

// RecvAny takes the oldest message of any interceptor.
func (b *Bus) RecvAny(ctx context.Context) (*Message, error) {
	c := &b.carrier
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.take(ctx, func() (oldest *queue) {
		for _, q := range c.nonEmpty {
			if oldest == nil || q.entries[0].number < oldest.entries[0].number {
				oldest = q
			}
		}
		return oldest
	})
}

// HasMessages reports whether RecvAny would return a message at once.
//
// Unstable: exported for this module's own use, and may change in any release.
func (b *Bus) HasMessages() bool {
	c := &b.carrier
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.nonEmpty) > 0
}

// find returns an interceptor's queue. The caller holds c.mu.
func (c *carrier) find(interceptor int64) (*queue, error) {
	if c.closed {
		return nil, action.ErrClosed
	}
	if q := c.queues[interceptor]; q != nil {
		return q, nil
	}
	return nil, errs.Argument("there is no interceptor %d", interceptor)
}

// take waits until choose returns a queue, and removes that queue's first message. The caller holds c.mu.
func (c *carrier) take(ctx context.Context, choose func() *queue) (*Message, error) {
	var q *queue
	if !c.mu.Await(ctx, func() bool { q = choose(); return q != nil || c.closed }) {
		return nil, monitor.Unfinished(ctx, errNoMessage)
	}
	if c.closed {
		return nil, action.ErrClosed
	}
	first := q.entries[0]
	q.entries[0], q.entries = entry{}, q.entries[1:]
	q.accepted, q.acceptedBytes = q.accepted-1, q.acceptedBytes-first.size
	q.accept(c.limit)
	if len(q.entries) == 0 {
		delete(c.nonEmpty, first.message.DstID)
	}
	return first.message, nil
}

func (q *queue) hasRoom(size, limit int) bool {
	return q.accepted == 0 || q.acceptedBytes+size <= limit
}

// accept answers the senders whose messages have come within the limit.
func (q *queue) accept(limit int) {
	for q.accepted < len(q.entries) && q.hasRoom(q.entries[q.accepted].size, limit) {
		e := &q.entries[q.accepted]
		q.accepted, q.acceptedBytes = q.accepted+1, q.acceptedBytes+e.size
		if e.request != nil {
			_ = e.request.Reply(brpc.Marshal(&pb.BusReply{Accepted: new(true)}, 0))
			e.request = nil
		}
	}
}

// put queues a message. A remote message comes with its request and is always queued. A local message has no request
// whose reply could be delayed, so it is refused if the queue is full.
func (c *carrier) put(message *Message, size int, request *brpc.Request) (err error) {
	if message.Control {
		return errs.Argument("a control message is not for an interceptor")
	}
	size += entryOverhead * (1 + len(message.Vars))
	c.mu.Change(func() {
		var q *queue
		if q, err = c.find(message.DstID); err != nil {
			return
		}
		if request == nil && (q.accepted < len(q.entries) || !q.hasRoom(size, c.limit)) {
			err = fmt.Errorf("interceptor %d: %w", message.DstID, transport.ErrOvercrowded)
			return
		}
		c.arrived++
		q.entries, c.nonEmpty[message.DstID] = append(q.entries, entry{message, c.arrived, size, request}), q
		q.accept(c.limit)
		if q.accepted < len(q.entries) {
			number := c.arrived
			request.OnWithdraw(func() { c.withdraw(q, number) })
		}
	})
	return err
}

// withdraw removes the entry with this number, unless it has been accepted.
func (c *carrier) withdraw(q *queue, number uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	at, found := slices.BinarySearchFunc(q.entries, number, func(e entry, number uint64) int { return cmp.Compare(e.number, number) })
	if !found || at < q.accepted || c.closed {
		return
	}
	q.entries[at].request.ConfirmWithdrawal()
	q.entries = slices.Delete(q.entries, at, at+1)
	q.accept(c.limit)
}

func (c *carrier) serve(r *brpc.Request) {
	message, err := parseMessage(r.Body.Message)
	size := len(r.Body.Message)
	r.Body.Release()
	r.Body = nil
	if err == nil {
		err = c.put(message, size, r)
	}
	switch {
	case err == action.ErrClosed:
		r.Fail(transport.ErrStopping, errClosing)
	case err != nil:
		r.Refuse(transport.ErrBadRequest, err)
	}
}

var errClosing = errors.New("its bus is closing")

func (c *carrier) close() {
	c.mu.Change(func() {
		for _, q := range c.nonEmpty {
			for _, held := range q.entries[q.accepted:] {
				held.request.Fail(transport.ErrStopping, errClosing)
			}
		}
		c.closed, c.queues, c.nonEmpty = true, nil, nil
	})
}
