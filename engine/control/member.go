package control

import (
	"errors"
	"net/netip"
	"os"
	"time"

	"go.uber.org/zap"
)

// member is a rank, with or without a connection.
type member struct {
	presence Presence
	peer     *peer         // Not nil while connected.
	who      *introduction // Nil for a MindIO processor.
	address  netip.AddrPort
	// heardAt is when bytes last came or, while reconnecting, when the link broke.
	heardAt time.Duration
	cause   string // Of the last break or loss.
	// causeLogged says that the break was worth a warning of its own.
	causeLogged bool

	progress progress
	movedAt  time.Duration
	fault    mindIOFault // The last that a MindIO processor's heartbeat showed.
	faults   uint64      // How many of our worker's have come.
	leaving  bool        // A MindIO processor has said that it is shutting down.

	// The rank was offered this group of the action with this serial. owed is true until its callback.
	serial uint64
	group  int32
	owed   bool
	// For the report of that action.
	restarted, recalled bool

	ledger ledger
	// seniority counts the ranks, this one included, that had joined this controller in command when it first did.
	seniority int
}

func (m *member) isPresent() bool { return m.presence == Connected || m.presence == Reconnecting }

// bornAfter says that the member's process first joined after the action at this moment had begun.
func (m *member) bornAfter(at moment) bool {
	return m.who != nil && at.Epoch > 0 && m.who.Born.compare(at) >= 0
}

// setPeer gives back the link that the member had, if any, still open.
func (h *hub) setPeer(m *member, p *peer) (old *peer) {
	if old, m.peer = m.peer, p; old != nil {
		h.connected--
	}
	if p != nil {
		h.connected++
	}
	return old
}

// replacePeer closes the link that the member had, if that is another.
func (h *hub) replacePeer(m *member, p *peer) {
	if old := h.setPeer(m, p); old != nil && old != p {
		old.close()
	}
}

// admit makes a peer its rank's connection. A process that replaces another does not inherit its actions.
func (h *hub) admit(p *peer, who *introduction, restarted bool) {
	m, now := &h.members[p.rank], h.clock.now()
	if p.stranger != nil {
		h.strangers.Remove(p.stranger)
		p.stranger = nil
	}
	if restarted && m.isPresent() {
		if m.peer == p { // It was taken back on its hello, and must outlive the loss.
			h.setPeer(m, nil)
		}
		m.causeLogged = false
		h.lose(p.rank, "another process took its place")
	}
	if restarted {
		m.progress, m.fault, m.faults, m.serial = progress{}, mindIOFault{}, 0, 0
	}

	before := m.presence
	h.replacePeer(m, p)
	m.presence, m.who, m.address, m.heardAt = Connected, who, p.link.Address(), now
	m.cause, m.causeLogged, m.leaving = "", false, false
	h.lookAgain(now + h.config.silenceLimit(m))
	if before == Connected || before == Reconnecting {
		h.resume(p.rank)
		return
	}
	m.movedAt = now
	if h.config.ProgressLimit > 0 {
		h.lookAgain(now)
	}
	h.present++
	h.table.DeclareBack(p.rank)
	if before == Absent {
		h.rear.since = now // The others have been waiting for it.
		h.events.push(Event{Kind: EventJoined, Rank: p.rank})
		return
	}
	h.log.Info("rank returned", zap.Int32("rank", p.rank), zap.Bool("restarted", restarted))
	h.events.push(Event{Kind: EventReturned, Rank: p.rank})
}

func (h *hub) linkBroke(rank int32, cause error) {
	m := &h.members[rank]
	h.replacePeer(m, nil)
	m.presence, m.heardAt, m.cause = Reconnecting, h.clock.now(), cause.Error()
	h.lookAgain(m.heardAt + h.config.Grace)
	if _, failed := errors.AsType[*os.SyscallError](cause); !failed && cause != errHungUp {
		m.causeLogged = true
		h.log.Warn("dropped a rank's link", zap.Int32("rank", rank), zap.Error(cause))
		return
	}
	if m.leaving {
		m.cause = "the processor shut down"
	}
	h.log.Info("link broke", zap.Int32("rank", rank), zap.Error(cause))
}

// release takes a present rank out of the world.
func (h *hub) release(rank int32, cause string) {
	m := &h.members[rank]
	h.replacePeer(m, nil)
	m.presence, m.cause = Lost, cause
	h.present--
	h.table.DeclareLost(rank)
	h.payCallback(rank, false)
}

func (h *hub) lose(rank int32, cause string) {
	h.release(rank, cause)
	h.totals.Losses++
	h.events.push(Event{Kind: EventLost, Rank: rank, Text: cause})
	if h.members[rank].causeLogged {
		cause = "it did not come back after its link was dropped"
	}
	h.log.Warn("rank lost", zap.Int32("rank", rank), zap.String("cause", cause))
}

func (h *hub) raiseFault(rank int32, text string) {
	h.totals.Faults++
	h.log.Warn("rank raised a fault", zap.Int32("rank", rank), zap.String("fault", text))
	h.events.push(Event{Kind: EventFault, Rank: rank, Text: text})
}
