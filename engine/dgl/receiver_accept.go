package dgl

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"rankcall/engine/internal/endpoint"
	"rankcall/engine/internal/errs"
	"rankcall/engine/internal/monitor"
)

// A receiver has one slot for each sender, and this file assigns them. DGL's senders send nothing when they connect, so
// every connection gets a slot. A connection confirms its slot with its first byte. If it closes before that, as a port
// probe does, the slot is released.

// minSilentAge is how long a connection that has sent nothing must stay open before Wait counts it as a sender.
const minSilentAge = 100 * time.Millisecond

// Listen binds "tcp://HOST:PORT" for this many senders. A second call with the same arguments does nothing.
func (r *Receiver) Listen(address string, senders int) error {
	hostPort, err := parseAddress(address)
	if err != nil {
		return err
	}
	if senders < 1 || senders > MaxPeers {
		return errs.Argument("a receiver has from 1 to %d senders, not %d", MaxPeers, senders)
	}
	r.binding.Lock()
	defer r.binding.Unlock()
	if bound, err := r.boundTo(hostPort, senders); bound || err != nil {
		return err
	}
	if err := endpoint.ReserveFiles(senders); err != nil {
		return err
	}
	listener, err := endpoint.Listen(hostPort, true)
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ending {
		_ = listener.Close()
		return ErrClosed
	}
	r.listener, r.requestedAddress, r.inboxes = listener, hostPort, make([]inbox, senders)
	for id := range r.inboxes {
		r.inboxes[id] = inbox{id: id, memory: r.config.Memory, room: sync.Cond{L: &r.mu}}
		r.free = append(r.free, id)
	}
	r.running.Go(r.accept)
	return nil
}

func (r *Receiver) boundTo(hostPort string, senders int) (bool, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.ending:
		return false, ErrClosed
	case r.listener == nil:
		return false, nil
	case len(r.inboxes) == senders && (hostPort == r.requestedAddress || hostPort == r.listener.Addr().String()):
		return true, nil
	default:
		return false, errs.State("the receiver is at %s for %d senders", r.requestedAddress, len(r.inboxes))
	}
}

// Address is the "tcp://HOST:PORT" that was bound, or "".
func (r *Receiver) Address() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.listener == nil {
		return ""
	}
	return scheme + r.listener.Addr().String()
}

// Wait is [Receiver.Listen], and then waits until all the senders have connected. They are numbered from 0 as they
// come. If ctx ends, the receiver goes on listening.
func (r *Receiver) Wait(ctx context.Context, address string, senders int) error {
	if err := r.Listen(address, senders); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	complete := r.mu.Await(ctx, func() bool {
		return r.ending || r.confirmed == senders || len(r.free) == 0 && time.Since(r.lastAccept) >= minSilentAge
	})
	switch {
	case !complete:
		return monitor.Unfinished(ctx, fmt.Errorf("%d of %d senders have connected", senders-len(r.free), senders))
	case r.ending:
		return ErrClosed
	}
	return nil
}

// accept gives each new connection the lowest free slot. While no slot is free it leaves connections in the kernel's
// backlog, because a slot may yet be released.
func (r *Receiver) accept() {
	defer r.listener.Close()
	silenceTimer := time.AfterFunc(minSilentAge, r.mu.Announce)
	defer silenceTimer.Stop()
	for {
		r.mu.Until(r.accepting, func() bool { return len(r.free) > 0 })
		conn := r.listener.Next(r.accepting, zap.NewNop())
		if conn == nil {
			return
		}
		r.mu.Change(func() {
			if r.ending {
				_ = conn.Close()
				return
			}
			in := &r.inboxes[r.free[0]]
			in.conn, r.free, r.lastAccept = conn, r.free[1:], time.Now()
			r.running.Go((&connReader{Receiver: r, in: in, conn: conn}).run)
		})
		silenceTimer.Reset(minSilentAge)
	}
}

// stopAccepting closes the listener. The caller holds r.mu.
func (r *Receiver) stopAccepting() {
	r.endAccepting()
	if r.listener != nil {
		_ = r.listener.Close()
	}
}

// confirmSlot counts a connection that has sent its first byte. The caller holds r.mu.
func (r *Receiver) confirmSlot() {
	r.confirmed++
	if r.confirmed == len(r.inboxes) {
		r.stopAccepting()
	}
}

// releaseSlot frees the slot of a connection that closed without a byte. The caller holds r.mu.
func (r *Receiver) releaseSlot(in *inbox) {
	at, _ := slices.BinarySearch(r.free, in.id)
	in.conn, r.free = nil, slices.Insert(r.free, at, in.id)
}
