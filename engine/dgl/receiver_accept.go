package dgl

import (
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	"rankcall/engine/internal/endpoint"
	"rankcall/engine/internal/errs"
	"rankcall/engine/internal/monitor"
)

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
		r.inboxes[id] = inbox{id: id, memory: r.config.Memory, failures: r.failures, room: sync.Cond{L: &r.mu}}
		r.free = append(r.free, id)
	}
	r.silenceTimer = time.AfterFunc(math.MaxInt64, r.mu.Announce)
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
// come. If ctx ends, the receiver goes on listening. A [*PeerError] names a slot that stayed empty past the
// SlotTimeout.
func (r *Receiver) Wait(ctx context.Context, address string, senders int) error {
	if err := r.Listen(address, senders); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	complete := r.mu.Await(ctx, func() bool {
		return r.ending || r.expiredErr != nil || r.settled == senders ||
			len(r.free) == 0 && time.Since(r.lastAccept) >= minSilentAge
	})
	switch {
	case !complete:
		return monitor.Unfinished(ctx, fmt.Errorf("%d of %d senders have connected", senders-len(r.free), senders))
	case r.ending:
		return ErrClosed
	}
	return r.expiredErr
}
