package ps

// This file knows which calls have not ended, and which failures nobody has been told of.

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"rankcall/engine/internal/monitor"
	"rankcall/engine/transport"
)

// maxUnread is how many failed calls of each kind are kept for a later flush or the client's end.
const maxUnread = 64

// openCalls has a client's calls, in batches that each flush ends.
type openCalls struct {
	mu      monitor.Monitor
	current *batch
	// flushed are the earlier batches that have calls left, or a failed push that no flush has passed to its caller.
	flushed []*batch
	// unread are the saves, loads and their like that have failed, and whose futures nobody has waited for.
	unread []*Future
}

type batch struct {
	calls, pushes int   // Those that have not ended. Pushes are calls too.
	err           error // Of the first push that failed.
	reported      bool
}

// add returns the future of a new call, and the function that ends it.
func (o *openCalls) add(cmd command) (*Future, func(error)) {
	f, pushes := newFuture(), 0
	if cmd.isPush() {
		pushes = 1
	}
	if cmd.mustBeNoticed() {
		f.onRead = func() {
			o.mu.Change(func() { o.unread = slices.DeleteFunc(o.unread, func(each *Future) bool { return each == f }) })
		}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	b := o.current
	b.calls, b.pushes = b.calls+1, b.pushes+pushes
	return f, func(err error) {
		o.mu.Change(func() {
			b.calls, b.pushes = b.calls-1, b.pushes-pushes
			if cmd.isPush() {
				b.err = cmp.Or(b.err, err)
			}
			if err != nil && cmd.mustBeNoticed() && !errors.Is(err, transport.ErrCancelled) && len(o.unread) < maxUnread {
				o.unread = append(o.unread, f)
			}
			f.end(err)
		})
	}
}

// cut ends the current batch, and returns all those that a flush made now must wait for or report.
func (o *openCalls) cut() (batches []batchState) {
	o.mu.Lock()
	defer o.mu.Unlock()
	failures := 0
	o.flushed = slices.DeleteFunc(append(o.flushed, o.current), func(b *batch) bool {
		if b.err != nil && !b.reported {
			failures++
		}
		return b.calls == 0 && (b.err == nil || b.reported || failures > maxUnread && b != o.current)
	})
	o.current = new(batch)
	for _, b := range o.flushed {
		batches = append(batches, batchState{b, b.reported})
	}
	return batches
}

// batchState is a batch as a flush found it.
type batchState struct {
	*batch
	wasReported bool
}

// firstFailure returns the error of the first failed push. The caller holds the lock.
func firstFailure(batches []batchState) (err error) {
	for _, b := range batches {
		if !b.wasReported {
			err = cmp.Or(err, b.err)
		}
	}
	return err
}

// Flush waits for the pushes that were made before it. Its error is that of the first of them that has failed, leaving
// out those that a flush had reported before this one was made.
func (c *Client) Flush(ctx context.Context) *Future {
	o, f := &c.open, newFuture()
	batches := o.cut()
	go func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		if !o.mu.Await(ctx, func() bool { return !slices.ContainsFunc(batches, func(b batchState) bool { return b.pushes > 0 }) }) {
			f.end(monitor.Unfinished(ctx, errors.New("pushes are unanswered")))
			return
		}
		f.onRead = func() {
			o.mu.Change(func() {
				for _, b := range batches {
					b.reported = true
				}
			})
		}
		f.end(firstFailure(batches))
	}()
	return f
}

// Drain is [Client.Finalize] without the closing.
//
// Unstable: exported for this module's own use, and may change in any release.
func (c *Client) Drain(ctx context.Context) error {
	o := &c.open
	batches := o.cut()
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.mu.Await(ctx, func() bool { return !slices.ContainsFunc(batches, func(b batchState) bool { return b.calls > 0 }) }) {
		return monitor.Unfinished(ctx, errors.New("calls or pushes are unanswered"))
	}
	if err := firstFailure(batches); err != nil || len(o.unread) == 0 {
		return err
	}
	return o.unread[0].err
}

// Finalize is Paddle's finalize_worker. It waits for all calls that were made before it, and then closes the client.
// Its error is that of a flush, or else of a save, a load, a clear or a shrink whose future nobody has waited for.
func (c *Client) Finalize(ctx context.Context) error {
	defer c.Close()
	return c.Drain(ctx)
}
