package control

// This file has the controller's end of one connection, from accepting it to closing it.

import (
	"container/list"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"time"

	"go.uber.org/zap"

	"rankcall/engine/control/internal/liveness"
	"rankcall/engine/control/internal/wire"
	"rankcall/engine/internal/acclink"
)

const (
	// sparePendingConns is how many connections may be pending beyond one for each missing rank.
	sparePendingConns = 1024
	// starvedLogInterval is the least time between two warnings about a lack of descriptors.
	starvedLogInterval = 10 * time.Second
)

var (
	errDropped = errors.New("dropped")
	errHungUp  = errors.New("the peer closed the connection")
)

// link is a connection as the core sees it. reactor.Conn documents the methods.
type link interface {
	Send(head, body []byte) (queued bool, err error)
	Secure(early []byte)
	Drain(cause error)
	Close()
	Address() netip.AddrPort
}

// peer is one connection to the controller. Its exported methods implement reactor.Peer.
//
// Invariant: an open peer is either pending, and in controllerCore.pendingConns, or it is the peer of its rank's
// member. The end of a pending peer starts no rank's grace.
type peer struct {
	core *controllerCore
	link link  // Nil once closed.
	rank int32 // -1 until the hello has come.
	seq  uint32
	// stamp is that of the worker's last frame. Every frame to the worker echoes it, which dates that frame.
	stamp uint32

	hello        []byte // As much of the hello as has come.
	outsideWorld error  // Why the hello is to be refused. The answer has to wait for the TLS handshake.
	decoder      acclink.Decoder

	pending      *list.Element // The peer's place in pendingConns. Nil once it has joined.
	acceptedAt   time.Duration
	pendingBytes int // How many bytes of frames have come while it was pending.
	// provisional marks a MindIO processor that was given back its rank on its hello, and has sent no frame yet.
	provisional bool

	loggedBadFrame bool
	nextKeepalive  time.Duration
	backlogged     bool // The link has queued bytes that the kernel would not take.
}

// accepted makes a pending peer of a new connection.
func (c *controllerCore) accepted(l link) *peer {
	if c.pendingConns.Len() >= len(c.members)-c.detector.Present()+sparePendingConns {
		c.dropOldestPendingConn(errors.New("too many connections are waiting to join"))
	}
	p := &peer{core: c, link: l, rank: -1, acceptedAt: c.clock.Now(), decoder: acclink.Decoder{ReleasePages: true}}
	p.pending = c.pendingConns.PushBack(p)
	return p
}

// starved is called when a connection could not be accepted. It frees the descriptor of a pending peer, if any.
func (c *controllerCore) starved(cause error) {
	if now := c.clock.Now(); now >= c.nextStarvedLog {
		c.nextStarvedLog = now + starvedLogInterval
		c.log.Warn("cannot accept connections", zap.Error(cause))
	}
	c.dropOldestPendingConn(cause)
}

func (c *controllerCore) expirePendingConns(asOf time.Duration) {
	for c.pendingConns.Len() > 0 && c.pendingConns.Front().Value.(*peer).acceptedAt+wire.JoinTimeout <= asOf {
		c.dropOldestPendingConn(fmt.Errorf("it did not finish joining within %v", wire.JoinTimeout))
	}
}

func (c *controllerCore) dropOldestPendingConn(cause error) {
	if oldest := c.pendingConns.Front(); oldest != nil {
		oldest.Value.(*peer).Broken(cause)
	}
}

// Received takes the hello and then frames, in pieces of any size.
func (p *peer) Received(data []byte) {
	if p.rank < 0 {
		data = p.takeHello(data)
		if len(data) == 0 || p.link == nil {
			return
		}
	}
	if p.pending == nil {
		p.core.detector.Heard(p.rank, p.core.clock.Now())
	}
	if err := p.decoder.Feed(data, acclink.MaxBody, p.receivedFrame); err != nil {
		p.Broken(err)
		return
	}
	if p.pending == nil {
		p.sendKeepalive()
		return
	}
	p.pendingBytes += len(data)
	if p.pendingBytes > wire.MaxFirstFrame {
		p.Broken(fmt.Errorf("its first frame has more than %d bytes", wire.MaxFirstFrame))
	}
}

// sendKeepalive shows that this controller is alive, to a worker that has standbys or may have a handler yet to begin.
// It answers any bytes and not only beats, because a beat may be stuck behind a long reply.
func (p *peer) sendKeepalive() {
	c := p.core
	m, heardAt := &c.members[p.rank], c.detector.HeardAt(p.rank)
	if m.isWorker() && (m.intro.Standbys || m.unanswered) && !p.backlogged && heardAt >= p.nextKeepalive {
		p.nextKeepalive = heardAt + c.config.heartbeatInterval()/2
		c.transmit(p, wire.TypeBeat, p.nextSeq(), nil)
	}
}

// takeHello consumes the bytes of the hello. It returns the bytes after it, unless they begin a TLS handshake.
func (p *peer) takeHello(data []byte) (rest []byte) {
	n := min(len(data), acclink.HelloSize-len(p.hello))
	p.hello = append(p.hello, data[:n]...)
	if len(p.hello) < acclink.HelloSize {
		return nil
	}
	rank, err := acclink.ParseHello(p.hello)
	if err != nil {
		p.Broken(err)
		return nil
	}
	if world := len(p.core.members); rank >= uint64(world) {
		p.outsideWorld = fmt.Errorf("rank %d is outside the world of %d", rank, world)
	} else {
		p.rank = int32(rank)
	}
	p.hello = nil
	if p.core.config.TLS != nil {
		p.link.Secure(data[n:])
		return nil
	}
	p.Secured()
	return data[n:]
}

// Secured answers the hello. Without TLS it is called as soon as the hello has come.
func (p *peer) Secured() {
	if p.outsideWorld != nil {
		p.send(acclink.AppendOutside(nil), nil)
		p.Broken(p.outsideWorld)
		return
	}
	p.send(acclink.AppendAnswer(nil), nil)
	// A MindIO processor that reconnects says nothing more until its next heartbeat, which may come after its grace.
	c := p.core
	if p.link != nil && c.detector.State(p.rank) == liveness.Reconnecting && !c.members[p.rank].isWorker() {
		p.provisional = true
		c.admit(p, nil, false)
	}
}

func (p *peer) receivedFrame(f acclink.Frame) error {
	if f.Type >= wire.TypeIntroduction {
		p.stamp = f.Stamp
	}
	if p.pending != nil || p.provisional {
		p.join(f)
	}
	if p.link != nil {
		if err := p.core.receive(p, f); err != nil && !p.loggedBadFrame {
			p.loggedBadFrame = true
			p.core.log.Warn("ignored a frame, and will not log this link's next",
				zap.Int32("rank", p.rank), zap.Int32("type", int32(f.Type)), zap.Error(err))
		}
	}
	if p.link == nil {
		return errDropped // This stops the decoder.
	}
	return nil
}

func (p *peer) nextSeq() uint32 {
	p.seq++
	return p.seq - 1
}

// send returns true only if the kernel has taken all the bytes. If it fails, a pending peer is closed at once. Any
// other is read to its end first, because its rank may have sent an answer or a fault just before it exited.
func (p *peer) send(head, body []byte) (sent bool) {
	if p.link == nil {
		return false
	}
	queued, err := p.link.Send(head, body)
	switch {
	case err == nil:
	case p.pending != nil:
		p.Broken(err)
	default:
		p.link.Drain(err)
	}
	p.backlogged = queued
	return !queued && err == nil
}

// Flushed is called when the kernel has taken all the bytes that were queued.
func (p *peer) Flushed() {
	p.backlogged = false
	if p.pending == nil {
		p.core.reportSend(p.rank, true)
	}
}

// Broken closes the connection. A pending peer counts as rejected, and the rank of any other starts its grace.
func (p *peer) Broken(cause error) {
	if p.link == nil {
		return
	}
	if cause == io.EOF {
		cause = errHungUp
	}
	if p.pending != nil {
		p.core.countRejection(p.link.Address(), cause)
	} else {
		p.core.linkBroke(p.rank, cause)
	}
	p.close()
}

func (p *peer) close() {
	if p.link == nil {
		return
	}
	p.link.Close()
	p.link = nil
	if p.pending != nil {
		p.core.pendingConns.Remove(p.pending)
	}
}
