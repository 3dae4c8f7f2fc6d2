package dgl

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"rankcall/engine/internal/endpoint"
)

// A receiver has one slot for each sender, and this file assigns them. DGL's senders send nothing when they connect, so
// every connection gets a slot, and keeps it for good once it has sent a valid frame or the end signal. If it closes or
// sends bad bytes before that, as a port probe or a health check does, the slot is released. A sender that dies early
// looks the same, so a released slot expires if it stays empty.
//
// The wire has no acknowledgement but TCP's, which the kernel gives for any connection that it has let in. A sender
// without a slot would therefore believe that its frames had arrived. So no connection is let in while no slot is free.

const (
	// minSilentAge is how long a connection that has sent nothing must stay open to count as a sender.
	minSilentAge = 100 * time.Millisecond
	// maxSurplus bounds the connections that are accepted without a slot.
	maxSurplus = 16
)

// accept takes connections until the listener closes. Those that the kernel let in just before the last slot was taken
// wait in r.surplus, because a slot may yet be released.
func (r *Receiver) accept() {
	defer r.listener.Close()
	for {
		r.mu.Until(r.accepting, func() bool { return len(r.surplus) < maxSurplus })
		conn := r.listener.Next(r.accepting, zap.NewNop())
		if conn == nil {
			return
		}
		setAdmission(conn, true) // It has inherited the listener's settings, if they changed during its handshake.
		r.mu.Change(func() {
			switch {
			case r.accepting.Err() != nil:
				r.dropSurplus(conn)
			case len(r.free) == 0:
				r.surplus = append(r.surplus, conn)
			default:
				r.assignSlot(conn)
			}
		})
	}
}

// assignSlot gives a connection the lowest free slot. The caller holds r.mu.
func (r *Receiver) assignSlot(conn *endpoint.Conn) {
	in := &r.inboxes[r.free[0]]
	r.free, r.lastAccept = r.free[1:], time.Now()
	in.conn, in.accepted = conn, r.lastAccept
	in.stopTimer()
	r.updateAdmission()
	if len(r.free) == 0 {
		r.silenceTimer.Reset(minSilentAge)
	}
	r.running.Go((&connReader{Receiver: r, in: in, conn: conn}).run)
}

// settleSlot records that a slot can never be free again. The caller holds r.mu.
func (r *Receiver) settleSlot(in *inbox) {
	in.cutErr = nil
	r.settled++
	if r.settled == len(r.inboxes) {
		r.stopAccepting()
	}
}

// releaseSlot frees the slot of a connection that ended without a valid frame. The caller holds r.mu.
func (r *Receiver) releaseSlot(in *inbox, cause error) {
	if r.closed {
		return
	}
	departure := senderError(in.id, in.conn, cause)
	if in.bytes > 0 { // It sent a valid length, so it was a sender and no probe.
		in.cutErr = departure
	}
	at, _ := slices.BinarySearch(r.free, in.id)
	in.conn, in.bytes, r.free = nil, 0, slices.Insert(r.free, at, in.id)
	if r.ending {
		return
	}
	r.startExpiry(in, *departure)
	if len(r.surplus) == 0 {
		r.updateAdmission()
		return
	}
	next := r.surplus[0]
	r.surplus = slices.Delete(r.surplus, 0, 1)
	r.assignSlot(next)
}

// startExpiry arranges for a released slot to fail with its last connection's error. The caller holds r.mu.
func (r *Receiver) startExpiry(in *inbox, departure PeerError) {
	timeout := r.config.SlotTimeout
	if timeout < 0 {
		return
	}
	// A brief connection does not restart the time, or periodic health checks would put off the expiry for ever.
	if in.expiry.IsZero() || time.Since(in.accepted) >= minSilentAge {
		in.expiry = time.Now().Add(timeout)
	}
	departure.Cause = fmt.Errorf("%w; it sent no valid frame, and no sender took its slot within %v", departure.Cause, timeout)
	var timer *time.Timer
	timer = time.AfterFunc(time.Until(in.expiry), func() {
		r.mu.Change(func() {
			if in.timer == timer {
				r.expireSlot(in, &departure)
			}
		})
	})
	in.timer = timer
}

// expireSlot ends a free slot as if its sender had died. The caller holds r.mu.
func (r *Receiver) expireSlot(in *inbox, err *PeerError) {
	r.failures.report(err)
	in.timer, in.ended, in.err = nil, true, err
	r.free = slices.DeleteFunc(r.free, func(id int) bool { return id == in.id })
	if r.expiredErr == nil {
		r.expiredErr = err
	}
	r.updateAdmission()
	r.settleSlot(in)
}

func (in *inbox) stopTimer() {
	if in.timer != nil {
		in.timer.Stop()
		in.timer = nil
	}
}

// updateAdmission lets connections in only while a slot is free. The caller holds r.mu.
func (r *Receiver) updateAdmission() { setAdmission(r.listener, len(r.free) > 0) }

// stopAccepting closes the listener and the connections that have no slot. The caller holds r.mu.
func (r *Receiver) stopAccepting() {
	r.endAccepting()
	if r.listener == nil {
		return
	}
	_ = r.listener.Close()
	for id := range r.inboxes {
		r.inboxes[id].stopTimer()
	}
	for _, conn := range r.surplus {
		r.dropSurplus(conn)
	}
	r.surplus = nil
}

// dropSurplus resets a connection that will get no slot. Its sender may have finished already, so if it has sent a
// frame, Drain reports the loss. The caller holds r.mu.
func (r *Receiver) dropSurplus(conn *endpoint.Conn) {
	defer conn.Abort()
	raw, err := conn.SyscallConn()
	if err != nil {
		return
	}
	var length [lengthSize]byte
	var peeked int
	_ = raw.Control(func(fd uintptr) { peeked, _, _ = unix.Recvfrom(int(fd), length[:], unix.MSG_PEEK|unix.MSG_DONTWAIT) })
	if size := int64(le.Uint64(length[:])); peeked == lengthSize && size > 0 && size <= r.config.QueueSize {
		r.surplusErr = senderError(len(r.inboxes), conn, errors.New("it got no slot, and its frames were dropped"))
	}
}
