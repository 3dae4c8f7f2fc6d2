package control

// This file decides whether a connection gets the rank that it asks for, and gives it that rank.

import (
	"fmt"
	"net/netip"
	"time"

	"go.uber.org/zap"

	"rankcall/engine/control/internal/liveness"
	"rankcall/engine/control/internal/once"
	"rankcall/engine/control/internal/wire"
	"rankcall/engine/control/mindio"
	"rankcall/engine/internal/acclink"
)

// join admits or refuses a peer by its first frame. Only our workers begin with an introduction.
func (p *peer) join(f acclink.Frame) {
	hasRank := p.provisional
	p.provisional = false
	if f.Type == wire.TypeIntroduction {
		p.joinWorker(f.Body, hasRank)
	} else {
		p.joinProcessor(f, hasRank)
	}
}

// joinProcessor admits or refuses a MindIO processor. hasRank says that the peer was admitted on its hello.
func (p *peer) joinProcessor(f acclink.Frame, hasRank bool) {
	if err := wire.CheckFirstFrame(p.rank, f); err != nil {
		p.Broken(fmt.Errorf("its first frame, of type %d: %w", f.Type, err))
		return
	}
	c := p.core
	registers := f.Type == mindio.TypeRegister // Only a new process registers.
	switch {
	case c.role() == RoleSuperseded:
		p.Broken(errSteppedDown)
	case hasRank && !registers:
		// It is the process that reconnected, as its hello suggested.
	case !hasRank && c.detector.State(p.rank) == liveness.Connected:
		p.Broken(c.rankTaken(p.rank))
	default:
		c.restarts.Admit(p.rank, once.Process{})
		c.admit(p, nil, registers || c.members[p.rank].isWorker())
	}
}

// joinWorker admits or refuses one of our workers, or answers its probe. hasRank says that the peer was admitted on
// its hello, in the belief that it was a MindIO processor.
func (p *peer) joinWorker(body []byte, hasRank bool) {
	intro, records, err := wire.DecodeIntroduction(body)
	if err != nil {
		p.Broken(err)
		return
	}
	c, m := p.core, &p.core.members[p.rank]
	if c.isOfAnotherJob(&intro) {
		p.refuse(&intro, fmt.Errorf("it belongs to job %q, not to this one", intro.Job), false)
		return
	}
	if intro.Standbys {
		c.election.ObserveStandbys()
	}
	if c.election.ObserveFence(intro.Fence) {
		c.stepDown(p.rank)
	}
	newProcess := !m.isWorker() || m.intro.Incarnation != intro.Incarnation
	switch {
	case !hasRank && c.role() == RoleSuperseded:
		p.sendWelcome(wire.Welcome{Refusal: errSteppedDown.Error(), Retry: true, Successor: c.election.NewestFence()})
		p.close()
	case !hasRank && intro.Probe:
		c.answerProbe(p, intro.Fence)
	case intro.Probe || !hasRank && newProcess && c.detector.State(p.rank) == liveness.Connected:
		// The process that has the rank may be dead without the controller knowing yet, so this one may try again.
		p.refuse(&intro, c.rankTaken(p.rank), true)
	default:
		p.acceptWorker(&intro, records, newProcess)
	}
}

// isOfAnotherJob is true for a worker that does not state the configured job id. A probe can supersede the
// controller, so it must also state the same job id as the workers that have joined.
func (c *controllerCore) isOfAnotherJob(intro *wire.Introduction) bool {
	if c.config.Job != "" && intro.Job != c.config.Job {
		return true
	}
	return intro.Probe && c.detector.Present() > 0 && intro.Job != c.joinedJob
}

func (c *controllerCore) rankTaken(rank int32) error {
	return fmt.Errorf("rank %d is already connected from %v", rank, c.members[rank].address)
}

// acceptWorker welcomes a worker and, unless that breaks the link, admits it.
func (p *peer) acceptWorker(intro *wire.Introduction, records []wire.Record, newProcess bool) {
	c := p.core
	claimed := once.Process{Incarnation: intro.Incarnation, FirstJoined: intro.FirstJoined}
	process := c.restarts.AssignFirstJoined(p.rank, claimed, c.position())
	welcome := wire.Welcome{
		HeartbeatMS:      c.config.heartbeatInterval().Milliseconds(),
		SilenceTimeoutMS: c.config.workerSilenceTimeout().Milliseconds(),
		Standing:         c.standingFor(p.rank, process),
	}
	if !newProcess {
		welcome.Faults = c.members[p.rank].faults
	}
	p.sendWelcome(welcome)
	if p.link == nil {
		return
	}
	c.joinedJob = intro.Job
	c.rankLogs[p.rank].Joined(records)
	c.restarts.Admit(p.rank, process)
	c.admit(p, intro, newProcess)
}

func (p *peer) sendWelcome(w wire.Welcome) {
	w.Version, w.Incarnation = wire.Version, p.core.incarnation
	p.core.transmit(p, wire.TypeWelcome, p.nextSeq(), wire.EncodeJSON(w))
}

func (p *peer) refuse(intro *wire.Introduction, cause error, retry bool) {
	p.sendWelcome(wire.Welcome{Refusal: cause.Error(), Retry: retry})
	p.Broken(fmt.Errorf("process %d on %q: %w", intro.PID, intro.Host, cause))
}

// admit makes a peer the connection of its rank. intro is nil for a MindIO processor. A new process does not inherit
// the running action: the process that it replaces is declared lost first.
func (c *controllerCore) admit(p *peer, intro *wire.Introduction, newProcess bool) {
	m, now := &c.members[p.rank], c.clock.Now()
	if p.pending != nil {
		c.pendingConns.Remove(p.pending)
		p.pending = nil
	}
	if newProcess && c.detector.IsPresent(p.rank) {
		if m.peer == p { // The peer was admitted on its hello. Detach it, or declareLost would close it.
			c.swapPeer(m, nil)
		}
		m.causeLogged = false
		c.declareLost(p.rank, "another process took its place")
	}
	if newProcess {
		m.progress, m.fault, m.faults, m.serial = wire.Progress{}, mindIOFault{}, 0, 0
		m.unanswered = false
		c.stalls.ProcessStarted()
		c.slowRanks.Forget(p.rank)
	}

	before := c.detector.State(p.rank)
	c.replacePeer(m, p)
	m.intro, m.address = intro, p.link.Address()
	m.cause, m.causeLogged, m.leaving = "", false, false
	c.detector.Joined(p.rank, now, c.config.heartbeatTimeoutOf(m))
	if !before.IsPresent() || c.running == nil || m.serial != c.serial {
		c.withdraw(p.rank) // The action ended, or gave the rank up, while the rank was away.
	}
	if before.IsPresent() {
		c.resend(p.rank)
		return
	}
	m.movedAt = now
	if c.watchesProgress {
		c.detector.CheckBy(now) // The rank may be the slowest now.
	}
	c.table.DeclareBack(p.rank)
	if before == liveness.Absent {
		c.stalls.RankJoined(now)
		c.events.push(Event{Kind: EventJoined, Rank: p.rank})
		return
	}
	c.log.Info("rank returned", zap.Int32("rank", p.rank), zap.Bool("restarted", newProcess))
	c.events.push(Event{Kind: EventReturned, Rank: p.rank})
}

// swapPeer sets a member's peer, and returns the old peer without closing it. Either may be nil.
func (c *controllerCore) swapPeer(m *member, p *peer) (old *peer) {
	old, m.peer = m.peer, p
	if old != nil {
		c.connected--
	}
	if p != nil {
		c.connected++
	}
	return old
}

// replacePeer sets a member's peer, and closes the old peer.
func (c *controllerCore) replacePeer(m *member, p *peer) {
	if old := c.swapPeer(m, p); old != nil && old != p {
		old.close()
	}
}

// countRejection counts a connection that ended before it joined, and logs it unless it is a repeat.
func (c *controllerCore) countRejection(from netip.AddrPort, cause error) {
	c.totals.Rejected++
	if c.rejections.isNew(c.clock.Now(), rejection{from.Addr(), wire.Truncate(rootCause(cause), MaxName)}) {
		c.log.Warn("rejected a connection", zap.Stringer("from", from), zap.Error(cause))
	}
}

// A rejectionLog starts afresh after this long, or when it holds this many rejections.
const (
	rejectionLogInterval = 10 * time.Minute
	maxLoggedRejections  = 1024
)

// rejectionLog remembers what has been logged, so that a worker that keeps trying does not flood the log.
type rejectionLog struct {
	logged    map[rejection]bool
	expiresAt time.Duration
}

type rejection struct {
	from  netip.Addr
	cause string
}

// isNew remembers a rejection, and reports whether it is to be logged.
func (l *rejectionLog) isNew(now time.Duration, r rejection) bool {
	if now >= l.expiresAt || len(l.logged) >= maxLoggedRejections {
		l.logged, l.expiresAt = map[rejection]bool{}, now+rejectionLogInterval
	}
	if l.logged[r] {
		return false
	}
	l.logged[r] = true
	return true
}
