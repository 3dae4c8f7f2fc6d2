package control

import (
	"cmp"
	"io"
	"maps"
	"slices"
	"syscall"
	"time"
)

// chaosSocket is one end of a TCP connection. What is sent to it arrives whole and in order, or not at all.
type chaosSocket struct {
	*chaos
	owner    *process // Nil at a controller's end until the dial arrives.
	other    *chaosSocket
	rank     int32
	address  int
	closed   bool
	inFlight []packet // Towards this end.

	received func([]byte)
	broken   func(error)
}

type packet struct {
	at   time.Duration
	data []byte
	end  error  // Instead of data.
	left func() // Unless nil, tells the sender that its buffer is empty.
}

// dial returns the worker's end.
func (c *chaos) dial(w *chaosWorker, address int) *chaosSocket {
	near := &chaosSocket{chaos: c, rank: w.core.rank, address: address}
	near.other = &chaosSocket{chaos: c, rank: near.rank, address: address, other: near}
	w.own(near)
	return near
}

func (p *process) own(s *chaosSocket) {
	s.owner = p
	p.opened++
	p.sockets[s] = p.opened
}

func (s *chaosSocket) send(p packet) {
	to := s.other
	p.at = max(s.now, s.ranks[s.rank].delayedUntil) + s.between(20*time.Microsecond, 2*time.Millisecond)
	to.inFlight = append(to.inFlight, p)
	if len(to.inFlight) == 1 {
		s.after(p.at-s.now, to.arrive)
	}
}

// write now and then cuts the bytes in two.
func (s *chaosSocket) write(data []byte, left func()) {
	if s.chance(0.1) {
		n := s.rand.IntN(len(data))
		s.send(packet{data: data[:n]})
		data = data[n:]
	}
	s.send(packet{data: data, left: left})
}

func (s *chaosSocket) close() {
	if !s.closed {
		s.vanish()
		s.send(packet{end: io.EOF})
	}
}

// vanish closes the socket and tells nobody.
func (s *chaosSocket) vanish() {
	s.closed = true
	if s.owner != nil {
		delete(s.owner.sockets, s)
	}
}

// reset loses all that is in flight, and breaks both ends.
func (s *chaosSocket) reset() {
	for _, end := range []*chaosSocket{s, s.other} {
		for i := range end.inFlight {
			end.inFlight[i] = packet{end: syscall.ECONNRESET}
		}
		end.other.send(packet{end: syscall.ECONNRESET})
	}
}

// arrive hands over the first packet in flight, or waits for what holds it up to pass.
func (s *chaosSocket) arrive() {
	p := s.inFlight[0]
	due := max(p.at, s.ranks[s.rank].cutUntil[s.address])
	if listener := s.controllers[s.address]; s.owner == nil && !s.closed && !listener.dead {
		due = max(due, listener.stoppedUntil)
	} else if s.owner != nil && !s.closed {
		due = max(due, s.owner.stoppedUntil)
	}
	if due > s.now {
		s.after(due-s.now, s.arrive)
		return
	}
	s.inFlight = s.inFlight[1:]
	if len(s.inFlight) > 0 {
		s.after(max(s.inFlight[0].at-s.now, 0), s.arrive)
	}
	if s.owner == nil && !s.closed {
		s.controllers[s.address].accept(s)
	}
	switch {
	case s.closed && p.end == nil:
		s.send(packet{end: syscall.ECONNRESET})
	case s.closed:
	case p.end != nil:
		s.broken(p.end)
	case len(p.data) > 0:
		s.received(p.data)
	}
	if p.left != nil {
		p.left()
	}
}

// kill ends a process. If its host goes with it, its peers learn only when they next write.
func (p *process) kill(withHost bool) {
	p.dead = true
	inOrder := func(a, b *chaosSocket) int { return cmp.Compare(p.sockets[a], p.sockets[b]) }
	for _, s := range slices.SortedFunc(maps.Keys(p.sockets), inOrder) {
		if withHost {
			s.vanish()
		} else {
			s.close()
		}
	}
}
