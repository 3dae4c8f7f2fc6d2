package dgl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"rankcall/engine/action"
	"rankcall/engine/internal/endpoint"
	"rankcall/engine/internal/errs"
	"rankcall/engine/internal/monitor"
)

// Receiver takes frames from a fixed number of senders. It is safe for concurrent use.
//
// If a receive's context ends, the error wraps [ErrEmpty] and nothing has been taken. [ErrClosed] says that nothing
// more will come. A [*PeerError] names a sender that died or sent bad bytes. That error comes after everything that the
// sender had sent: once to a receive from any sender, and every time to a receive from that sender.
type Receiver struct {
	config       Config
	accepting    context.Context
	endAccepting context.CancelFunc
	running      sync.WaitGroup
	binding      sync.Mutex                 // Held by Listen, whose look-up of a name must hold up nothing else.
	failures     firstFailure               // Tells the receiver's node of the first sender that failed.
	pull         atomic.Pointer[pullResult] // That node's running pull, or nil.
	hasNode      atomic.Bool

	// mu guards the fields below and the inboxes. Listen sets listener and inboxes once. An inbox's id is in free
	// exactly while it has no connection and has not ended. surplus is empty unless free is. ending, drained and closed
	// are never cleared, and the last two imply ending.
	mu               monitor.Monitor
	listener         *endpoint.Listener
	requestedAddress string // The address as it was given.
	inboxes          []inbox
	free             []int            // The ids of the free slots, in ascending order.
	settled          int              // How many slots can never be free again: they have had a valid frame, or have expired.
	surplus          []*endpoint.Conn // The connections that wait for a slot, oldest first.
	surplusErr       error            // Names a surplus sender whose frames were dropped, until Drain has returned it.
	expiredErr       error            // The error of the first slot that expired.
	lastAccept       time.Time
	silenceTimer     *time.Timer // Wakes Wait when the last connection has been silent for minSilentAge.
	nextSender       int         // Where the next receive from any sender starts, so that the senders take turns.
	ending           bool
	drained          bool
	closed           bool
}

func NewReceiver(config Config) (*Receiver, error) {
	config, err := config.checked()
	if err != nil {
		return nil, err
	}
	r := &Receiver{config: config, failures: make(firstFailure, 1)}
	r.mu.Hook = config.Changed
	r.accepting, r.endAccepting = context.WithCancel(context.Background())
	return r, nil
}

// Recv takes one frame from any sender. The senders that have frames are served in turn.
func (r *Receiver) Recv(ctx context.Context) (data []byte, sender int, err error) {
	d := r.receive(ctx, anySender, false)
	return d.frame, d.sender, d.err
}

// RecvFrom takes one sender's next frame.
func (r *Receiver) RecvFrom(ctx context.Context, sender int) ([]byte, error) {
	d := r.receive(ctx, &sender, false)
	return d.frame, d.err
}

// RecvMessage is [Receiver.Recv] for a whole message.
func (r *Receiver) RecvMessage(ctx context.Context) (message *Message, sender int, err error) {
	d := r.receive(ctx, anySender, true)
	return d.message, d.sender, d.err
}

// RecvMessageFrom is [Receiver.RecvFrom] for a whole message.
func (r *Receiver) RecvMessageFrom(ctx context.Context, sender int) (*Message, error) {
	d := r.receive(ctx, &sender, true)
	return d.message, d.err
}

var anySender *int

// delivery is the result of one try at receiving. With neither a frame nor an error, nothing has arrived yet.
type delivery struct {
	sender  int
	frame   []byte
	message *Message
	err     error
	// changed says that this receive took the last frame of a sender that has ended. Other waits, such as Drain, may be
	// waiting for that.
	changed bool
}

func (d *delivery) ready() bool { return d.frame != nil || d.err != nil }

// awaitDelivery waits for the next delivery. It returns an empty one as soon as isNeedless, which runs with r.mu held,
// reports true.
func (r *Receiver) awaitDelivery(ctx context.Context, from *int, asMessage bool, isNeedless func() bool) (d delivery) {
	r.mu.Lock()
	ready := r.mu.Await(ctx, func() bool {
		if isNeedless() {
			return true
		}
		d = r.tryReceive(from, asMessage)
		return d.ready()
	})
	r.mu.Unlock()
	if d.changed {
		r.mu.Announce()
	}
	if !ready {
		d.err = monitor.Unfinished(ctx, ErrEmpty)
	}
	return d
}

func (r *Receiver) receive(ctx context.Context, from *int, asMessage bool) delivery {
	d := r.awaitDelivery(ctx, from, asMessage, func() bool { return false })
	if m := d.message; m != nil {
		m.Data = d.frame[:copy(d.frame, m.Data)] // Memory promises that Data starts where its allocation does.
	}
	return d
}

// exhausted reports whether the sender has ended and all its frames have been taken.
func (in *inbox) exhausted() bool { return in.ended && len(in.frames) == 0 }

// tryReceive takes a frame or a message without waiting. The caller holds r.mu.
func (r *Receiver) tryReceive(from *int, asMessage bool) delivery {
	switch {
	case r.closed:
		return delivery{sender: -1, err: ErrClosed}
	case r.listener == nil:
		return delivery{sender: -1, err: errs.State("the receiver is not listening")}
	case from == anySender:
		return r.tryReceiveAny(asMessage)
	case *from < 0 || *from >= len(r.inboxes):
		return delivery{sender: -1, err: errs.Argument("sender %d is not one of the %d", *from, len(r.inboxes))}
	}
	in := &r.inboxes[*from]
	d := r.tryReceiveFrom(in, asMessage)
	if !d.ready() && r.isFinished(in) {
		d.err = fmt.Errorf("sender %d has %w", in.id, ErrClosed)
	}
	return d
}

// isFinished reports whether a slot is empty and will stay empty.
func (r *Receiver) isFinished(in *inbox) bool { return in.exhausted() || in.conn == nil && r.ending }

func (r *Receiver) tryReceiveAny(asMessage bool) delivery {
	finished := 0
	for range r.inboxes {
		in := &r.inboxes[r.nextSender]
		r.nextSender = (r.nextSender + 1) % len(r.inboxes)
		if d := r.tryReceiveFrom(in, asMessage); d.ready() && !in.reported {
			in.reported = d.err != nil
			return d
		}
		if r.isFinished(in) {
			finished++
		}
	}
	if finished == len(r.inboxes) {
		return delivery{sender: -1, err: fmt.Errorf("every sender has %w", ErrClosed)}
	}
	return delivery{sender: -1}
}

func (r *Receiver) tryReceiveFrom(in *inbox, asMessage bool) delivery {
	d, hadFrames := delivery{sender: in.id}, len(in.frames) > 0
	var fatal error
	switch {
	case !hadFrames:
		d.err = in.err
	case asMessage:
		d.message, d.frame, fatal = in.popMessage(r.config.QueueSize)
	default:
		d.frame, fatal = in.pop(in.frames[0])
	}
	if fatal != nil {
		if later, ended := errors.AsType[*PeerError](in.err); ended {
			fatal, in.err = fmt.Errorf("%w; then %w", fatal, later.Cause), nil
		}
		in.end(fatal)
		in.discard()
		d.err = in.err
	}
	in.seen, d.changed = in.seen || d.err != nil, hadFrames && in.exhausted()
	return d
}

// Drain accepts no more senders. It waits until the connected senders have ended and everything that they sent has been
// taken. A [*PeerError] names a sender whose failure no receive has reported, or a sender too many whose frames
// were dropped.
func (r *Receiver) Drain(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.ending {
		r.ending = true
		r.stopAccepting()
		r.mu.Unlock()
		r.mu.Announce()
		r.mu.Lock()
	}
	var open []int32
	drained := r.mu.Await(ctx, func() bool {
		open = open[:0]
		for id := range r.inboxes {
			if !r.closed && !r.isFinished(&r.inboxes[id]) {
				open = append(open, int32(id))
			}
		}
		return len(open) == 0
	})
	if !drained {
		return monitor.Unfinished(ctx, fmt.Errorf("senders %s have not ended, or have frames left", action.FoldRanks(open)))
	}
	if r.closed && !r.drained {
		return ErrClosed
	}
	r.drained = true
	for id := range r.inboxes {
		in := &r.inboxes[id]
		if err := cmp.Or(in.err, in.cutErr); err != nil && !in.seen {
			in.seen = true
			return err
		}
	}
	err := r.surplusErr
	r.surplusErr = nil
	return err
}

// Finalize calls [Receiver.Drain] and then, even if that failed, [Receiver.Close].
func (r *Receiver) Finalize(ctx context.Context) error { return errors.Join(r.Drain(ctx), r.Close()) }

// Close ends every wait and connection at once, and drops what is queued.
func (r *Receiver) Close() error {
	r.mu.Change(func() {
		r.ending, r.closed = true, true
		if r.silenceTimer != nil {
			r.silenceTimer.Stop()
		}
		r.stopAccepting()
		for id := range r.inboxes {
			if in := &r.inboxes[id]; in.conn != nil {
				in.end(nil)
				in.discard()
			}
		}
	})
	r.running.Wait()
	return nil
}
