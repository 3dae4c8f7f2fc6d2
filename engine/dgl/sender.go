package dgl

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"rankcall/engine/action"
	"rankcall/engine/internal/errs"
	"rankcall/engine/internal/monitor"
)

// Sender sends to receivers, in order for each. It is safe for concurrent use.
type Sender struct {
	config  Config
	ctx     context.Context // Ends with Close.
	stop    context.CancelFunc
	running sync.WaitGroup
	// failures tells the sender's node of the first receiver that went away before it was sent the end signal.
	failures firstFailure
	hasNode  atomic.Bool

	// mu guards the fields below and the outboxes. dialling counts the outboxes that are being dialled. Once ending is
	// set, it stays set and no new send starts.
	mu       monitor.Monitor
	outboxes map[int]*outbox
	queues   map[int]*queueUsage
	dialling int
	// tries is the argument of the ConnectReceiverFinalize whose result has not been returned yet, or 0. A call with
	// the same argument resumes that round of dials, and does not dial a failed receiver again.
	tries  int
	ending bool
}

func NewSender(config Config) (*Sender, error) {
	config, err := config.checked()
	if err != nil {
		return nil, err
	}
	s := &Sender{config: config, outboxes: map[int]*outbox{}, queues: map[int]*queueUsage{}, failures: make(firstFailure, 1)}
	s.mu.Hook = config.Changed
	s.ctx, s.stop = context.WithCancel(context.Background())
	return s, nil
}

// ids lists the ids of the matching receivers, folded into ranges.
func (s *Sender) ids(matches func(*outbox) bool) string {
	var ids []int32
	for id, o := range s.outboxes {
		if matches(o) {
			ids = append(ids, int32(id))
		}
	}
	return action.FoldRanks(ids)
}

// failure returns the error of the first receiver for which failed is true, and names any other such receivers.
func (s *Sender) failure(failed func(*outbox) bool) error {
	ids := slices.DeleteFunc(slices.Sorted(maps.Keys(s.outboxes)), func(id int) bool { return !failed(s.outboxes[id]) })
	switch len(ids) {
	case 0:
		return nil
	case 1:
		return s.outboxes[ids[0]].err
	default:
		return fmt.Errorf("receivers %s failed; %w", s.ids(failed), s.outboxes[ids[0]].err)
	}
}

// Send queues a copy of data, and waits while there is no room. If ctx ends first, nothing was queued and the
// error wraps [ErrFull]. A [*PeerError] says that the receiver has gone.
func (s *Sender) Send(ctx context.Context, data []byte, id int) error {
	if len(data) == 0 {
		return ErrNoBytes
	}
	return s.send(ctx, []frame{{data}}, nil, id)
}

// SendMessage is [Sender.Send] for a message. Its frames are never interleaved with those of another send.
func (s *Sender) SendMessage(ctx context.Context, message *Message, id int) error {
	frames, err := message.frames()
	if err != nil {
		return err
	}
	return s.send(ctx, frames, nil, id)
}

// send sends the frames, and then last unless that is nil.
func (s *Sender) send(ctx context.Context, frames []frame, last *selection, id int) error {
	var framesSize int64
	for _, f := range frames {
		framesSize += f.size()
	}
	size := framesSize
	if last != nil {
		size += last.size()
	}
	limit := s.config.QueueSize
	if size > limit {
		return fmt.Errorf("%w: it has %d bytes, and the queue %d", ErrTooLarge, size, limit)
	}
	var wasPut bool
	defer func() {
		if wasPut && (size >= blockSize || last != nil) { // put released the lock, so other sends may be waiting for it to finish.
			s.mu.Announce()
		}
	}()
	s.mu.Lock()
	defer s.mu.Unlock()
	o := s.outboxes[id]
	switch {
	case s.ending:
		return ErrClosed
	case o == nil:
		return errs.Argument("no receiver has the id %d", id)
	case o.conn == nil:
		return errs.State("receiver %d is not connected", id)
	}
	hasRoom := s.mu.Await(ctx, func() bool {
		b, wanted := o.usage, o.usage.reserved+size
		return s.ending || o.err != nil || !o.filling && b.payload+wanted <= limit && b.wire+wanted <= limit+queueSlack
	})
	switch {
	case !hasRoom:
		return monitor.Unfinished(ctx, ErrFull)
	case s.ending:
		return ErrClosed
	case o.err != nil:
		return o.err
	}
	o.filling, o.usage.reserved = true, o.usage.reserved+size
	if size >= blockSize {
		s.awaitEmptyQueue(o)
	}
	o.put(frames, framesSize)
	if last != nil {
		s.putSelection(o, last)
	}
	o.filling, o.usage.reserved, wasPut = false, o.usage.reserved-size, true
	if s.ending {
		o.end()
	}
	if o.err != nil && s.ctx.Err() != nil {
		return ErrClosed
	}
	return o.err
}

// awaitEmptyQueue waits briefly for a short queue to empty. A large message can then be written directly, whereas
// behind queued bytes it would have to be copied.
func (s *Sender) awaitEmptyQueue(o *outbox) {
	if o.unsent == 0 || o.unsent > batchBlocks*blockSize {
		return
	}
	ctx, cancel := context.WithTimeout(s.ctx, directWriteTimeout)
	defer cancel()
	s.mu.Await(ctx, func() bool { return o.unsent == 0 })
}

// Drain refuses further sends, and waits until every receiver's host has acknowledged the queued bytes and the end
// signal. A [*PeerError] names a receiver that went away before that. If ctx ends, sending goes on in the background.
func (s *Sender) Drain(ctx context.Context) error {
	s.mu.Lock()
	first := !s.ending
	s.ending = true
	for _, o := range s.outboxes {
		o.end()
	}
	s.mu.Unlock()
	if first {
		s.mu.Announce()
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	sending := func(o *outbox) bool { return o.conn != nil && !o.finished }
	if !s.mu.Await(ctx, func() bool { return !slices.ContainsFunc(slices.Collect(maps.Values(s.outboxes)), sending) }) {
		var unsent int64
		for _, b := range s.queues {
			unsent += b.payload
		}
		return monitor.Unfinished(ctx, fmt.Errorf("receivers %s have yet to take %d bytes", s.ids(sending), unsent))
	}
	err := s.failure(func(o *outbox) bool { return o.lost })
	if errors.Is(err, ErrClosed) {
		return ErrClosed // Close interrupted the drain, so no receiver is to blame.
	}
	return err
}

// Finalize calls [Sender.Drain] and then, even if that failed, [Sender.Close].
func (s *Sender) Finalize(ctx context.Context) error { return errors.Join(s.Drain(ctx), s.Close()) }

// Close ends every wait and connection at once. Without a Drain before it, receivers take the sender for dead.
func (s *Sender) Close() error {
	s.stop()
	s.mu.Change(func() {
		s.ending = true
		for _, o := range s.outboxes {
			if o.conn != nil {
				o.fail(ErrClosed)
			}
		}
	})
	s.running.Wait()
	return nil
}
