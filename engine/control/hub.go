package control

import (
	"container/list"
	"net/netip"
	"time"

	"go.uber.org/zap"

	"rankcall/engine/action"
	"rankcall/engine/action/statustable"
	"rankcall/engine/internal/acclink"
)

// link is a connection as the hub sees it. reactor.Conn documents the methods.
type link interface {
	Send(head, body []byte) (queued bool, err error)
	Secure(early []byte)
	Close()
	Address() netip.AddrPort
}

// hub is the controller's protocol: who is connected, who is lost, and the running action. It does no I/O but
// through its links, reads no clock but the one it is given, and is not safe for concurrent use.
type hub struct {
	config      ControllerConfig
	log         *zap.Logger
	incarnation string
	clock       patientClock

	members   []member // By rank.
	everyone  []int32
	present   int       // Members that are connected or within their grace.
	connected int       // Members that have a link.
	strangers list.List // Peers that are no member's yet, oldest first.
	events    eventQueue
	totals    Totals
	judge
	succession
	rear rearguard
	// quietUntil is when a lack of descriptors may be logged again.
	quietUntil time.Duration
	// rejected is what has been logged, and is forgotten at rejectedUntil.
	rejected      map[rejection]bool
	rejectedUntil time.Duration

	table   *statustable.Table
	machine *action.Machine
	// callback is the board's. Tests count its calls.
	callback func(rank int32, sn uint16, result int32) statustable.Outcome
	repairID int32  // Of the last op that had one.
	serial   uint64 // Of the last action.
	call     *call  // Nil between actions.
	last     *action.Report

	head []byte // Scratch for a frame's header.
}

// newHub takes a checked config, and a clock that counts from startedAt.
func newHub(config ControllerConfig, incarnation string, startedAt time.Time, now func() time.Duration) *hub {
	h := &hub{
		config:      config,
		log:         sampled(config.Logger),
		incarnation: incarnation,
		clock:       patientClock{read: now, longestGap: config.longestGap(), last: now()},
		succession:  succession{role: RoleWaiting, startedAt: startedAt},
		members:     make([]member, config.WorldSize),
		events:      eventQueue{room: 1<<20 + 4*eventSize*config.WorldSize},
		table:       statustable.New(config.WorldSize),
	}
	h.callback = h.table.Callback
	h.machine = action.NewMachine(h.table, action.Config{Protocol: protocol(config.Timeout), Policy: config.Policy, Logger: h.log}, "")
	for rank := range int32(config.WorldSize) {
		h.everyone = append(h.everyone, rank)
		h.table.DeclareLost(rank) // Until it joins.
	}
	return h
}

// caughtUp says that all that had arrived by its previous call has been handed over. Only now may time convict.
func (h *hub) caughtUp() {
	asOf := h.caughtUpAt
	h.caughtUpAt = h.clock.now()
	h.dismissStrangers(asOf)
	h.judgeMembers(asOf)
	if h.role == RoleWaiting && 2*h.connected > len(h.members) {
		h.takeCommand()
	}
	h.advance(asOf)
}

// transmit sends a frame. It is false if the frame is not yet, or will never be, with the kernel.
func (h *hub) transmit(p *peer, t action.MessageType, seq uint32, body []byte) (sent bool) {
	h.head = acclink.Frame{Type: t, Seq: seq, Body: body}.AppendHeader(h.head[:0])
	return p.send(h.head, body)
}
