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

// This file is the part of a receiver that gives out its places. DGL's senders say nothing when they connect, so
// every connection gets a place. One that closes before it has sent a byte gives it back.

// minSilentAge is how long a silent connection must have lasted before a wait counts on it.
const minSilentAge = 100 * time.Millisecond

// Listen binds "tcp://HOST:PORT" for this many senders, unless an earlier call with the same arguments has.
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

// accept leaves connections with the kernel while no place is free, in case one is given back.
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

// stopAccepting is called with the lock.
func (r *Receiver) stopAccepting() {
	r.endAccepting()
	if r.listener != nil {
		_ = r.listener.Close()
	}
}

func (r *Receiver) confirmSlot() {
	r.confirmed++
	if r.confirmed == len(r.inboxes) {
		r.stopAccepting()
	}
}

func (r *Receiver) releaseSlot(in *inbox) {
	at, _ := slices.BinarySearch(r.free, in.id)
	in.conn, r.free = nil, slices.Insert(r.free, at, in.id)
}
