package control

import (
	"fmt"
	"time"
	"unique"

	"rankcall/engine/action"
	"rankcall/engine/control/mindio"
)

// Call is one action. It has a Name, or else each of its groups has a MindIO request for the same op.
type Call struct {
	Name string
	// ID, unless empty, makes the call safe to repeat, on this controller or a later one. A worker that has run or
	// is running an action with this id answers with that result. Only our workers take one.
	ID string
	// Groups gives different ranks different messages. A rank may be in only one.
	Groups []Group
	// Timeout is how long ranks have to answer. Zero takes the controller's, or 5 s for MindIO's collection.
	Timeout time.Duration
	// Policy, unless zero, overrides the controller's.
	Policy action.Policy
}

// Group is one message and the ranks that get it.
type Group struct {
	// Ranks is nil for the whole world.
	Ranks   []int32
	Payload []byte
	MindIO  *mindio.Request
}

// Named is a call of the handler with this name on some ranks, or with none given on all.
func Named(name string, payload []byte, ranks ...int32) Call {
	return Call{Name: name, Groups: []Group{{Ranks: ranks, Payload: payload}}}
}

// MindIO is a call of one of MindIO's ops on some ranks, or with none given on all.
func MindIO(request mindio.Request, ranks ...int32) Call {
	return Call{Groups: []Group{{Ranks: ranks, MindIO: &request}}}
}

// opNamed is the op of every named action. It follows MindIO's.
const opNamed = action.OpLaunchStoreServer + 1

func protocol(timeout time.Duration) *action.Protocol {
	ops := append(action.MindIOProtocol("").Ops, action.OpSpec{})
	for op := range ops {
		if action.Op(op) != action.OpCollection {
			ops[op].Limit = timeout
		}
	}
	return &action.Protocol{Ops: ops}
}

func hasRepairID(op action.Op) bool {
	switch op {
	case action.OpRepair, action.OpRollback, action.OpSaveCkpt, action.OpDowngradeRebuild, action.OpUpgradeRebuild,
		action.OpPtComm, action.OpUpgradeRepair, action.OpUpgradeRollback:
		return true
	default:
		return false
	}
}

// call is the running action.
type call struct {
	name           string
	id             string
	called, origin moment // Of the id, as in a deed.
	op             action.Op
	groups         []action.Group // Without bodies.
	messages       []message      // One for each group.
	noReply        bool
	done           func(*action.Report, error)

	stalledBefore time.Duration
	cancelled     bool
	// The machine is stepped again when the bell has rung more than this, or this time has come.
	rings uint32
	until time.Duration
}

// message is what the ranks of one group are sent.
type message struct {
	deed     deed
	interned unique.Handle[deed] // If it has an id.
	payload  []byte              // All that a MindIO processor gets.
	body     []byte              // What our workers get.
}

// seal encodes the messages of the action that is beginning.
func (h *hub) seal(c *call) {
	if c.id != "" && c.called == (moment{}) {
		c.called, c.origin = moment{h.term.Epoch, h.serial}, h.originOf(c)
	}
	for i := range c.messages {
		m := &c.messages[i]
		if m.deed.called, m.deed.origin = c.called, c.origin; c.id != "" {
			m.interned = unique.Make(m.deed)
		}
		m.body = callBody{h.serial, m.deed, m.payload}.encode()
		m.payload = m.body[len(m.body)-len(m.payload):]
	}
}

// begin starts an action, or refuses it and changes nothing. done may be called before it returns.
func (h *hub) begin(c Call, done func(*action.Report, error)) error {
	if h.role == RoleSuperseded {
		return ErrSuperseded
	}
	if h.call != nil {
		return action.ErrBusy
	}
	next, err := h.prepare(c, h.serial+1)
	if err != nil {
		return err
	}
	err = h.machine.Begin(h.clock.now(), action.Action{
		Op: next.op, Name: next.name, Groups: next.groups, SN: uint16(h.serial + 1), NoReply: next.noReply, Limit: c.Timeout, Policy: c.Policy,
	})
	if err != nil {
		return err
	}
	if h.role == RoleWaiting && h.present > 0 {
		h.takeCommand()
	}
	h.serial++
	h.seal(next)
	if request := c.Groups[0].MindIO; request != nil && hasRepairID(request.Op) {
		h.repairID = request.RepairID
	}
	next.done, next.stalledBefore = done, h.clock.stalled
	h.call = next
	h.step()
	return nil
}

func (h *hub) cancel() {
	if h.call != nil {
		h.call.cancelled = true
		h.step()
	}
}

// advance steps the running action if an event has rung the bell or its wait was over by asOf.
func (h *hub) advance(asOf time.Duration) {
	if c := h.call; c != nil && (c.rings != h.table.Wakeups() || asOf >= c.until) {
		h.step()
	}
}

// step runs the machine until it waits or finishes.
func (h *hub) step() {
	for c := h.call; ; {
		c.rings = h.table.Wakeups()
		switch command := h.machine.Step(action.Input{Now: h.clock.now(), Cancelled: c.cancelled}); command.Kind {
		case action.Send:
			h.offerAll(command.Offer)
		case action.Wait:
			if c.until = command.Until; c.rings == h.table.Wakeups() {
				return
			}
		case action.Finish:
			report := h.liveReport()
			h.totals.count(report.Result)
			for i := range report.Ranks {
				h.payCallback(report.Ranks[i].Rank, false) // What has not left by now is no later action's.
			}
			h.call, h.last = nil, withoutData(report)
			if command.Err != nil && h.role == RoleSuperseded {
				report.Cause = ErrSuperseded.Error()
				h.last.Cause = report.Cause
				c.done(report, fmt.Errorf("%w: %w", ErrSuperseded, command.Err))
			} else {
				c.done(report, command.Err)
			}
			return
		}
	}
}

// report copies that of the running action, or else of the last one, without the ranks' attached bytes.
func (h *hub) report() *action.Report {
	switch {
	case h.call != nil:
		return withoutData(h.liveReport())
	case h.last != nil:
		return withoutData(h.last)
	default:
		return nil
	}
}

func (h *hub) liveReport() *action.Report {
	report := h.machine.Report(h.clock.now())
	report.Elapsed += h.clock.stalled - h.call.stalledBefore
	if report.ID = h.call.id; report.ID != "" {
		for i := range report.Ranks {
			line := &report.Ranks[i]
			if m := &h.members[line.Rank]; m.serial == h.serial || line.Status != action.NoStatus {
				line.Restarted, line.Recalled = m.restarted, m.recalled
			} else if m.isPresent() { // It joined during the action.
				line.Restarted = m.bornAfter(h.call.origin)
			}
		}
	}
	return report
}

func (h *hub) offerAll(offer action.Offer) {
	began := h.clock.now()
	for _, rank := range offer.Ranks {
		h.offer(rank, offer.Group)
	}
	if now := h.clock.now(); now-began > tick {
		h.extendGraces(began, now)
	}
}

// offer takes on a message for a rank. It never refuses: a rank within its grace gets it when it is back.
func (h *hub) offer(rank int32, group int) {
	m := &h.members[rank]
	if m.serial == h.serial {
		return // It is listed twice, and a MindIO processor would run some ops twice.
	}
	m.serial, m.group, m.owed = h.serial, int32(group), true
	m.restarted, m.recalled = m.bornAfter(h.call.origin), false
	h.clock.now() // A long offer is work, not a stall.
	if m.peer != nil {
		h.deliver(rank)
	}
}

// resume sends the running action again to a rank that has reconnected, since the request or its reply may have
// gone down with the old link. The rank answers a repeat without running it.
func (h *hub) resume(rank int32) {
	m, word := &h.members[rank], h.table.Load(rank)
	if h.call != nil && m.serial == h.serial && !word.Lost() && (m.owed || !h.call.noReply && !word.Answered()) {
		h.deliver(rank)
	}
}

func (h *hub) deliver(rank int32) {
	m := &h.members[rank]
	message := &h.call.messages[m.group]
	kind, body := typeCall, message.body
	switch {
	case m.who == nil && h.call.op == opNamed:
		h.payCallback(rank, true)
		_ = h.receiveAnswer(rank, answer{
			serial: h.serial, rank: rank, status: 1, text: "a MindIO processor has no named actions",
		})
		return
	case m.who == nil:
		kind, body = h.call.groups[m.group].Type, message.payload
	case h.call.id != "":
		m.ledger.asked(message.interned)
		m.restarted = m.bornAfter(h.call.origin) // If it was away at the offer, that was not known.
	}
	if h.transmit(m.peer, kind, m.peer.nextSeq(), body) {
		h.payCallback(rank, true)
	}
}

// payCallback gives the engine the one callback that it is owed for a rank, if it is.
func (h *hub) payCallback(rank int32, sent bool) {
	m, result := &h.members[rank], action.LinkBroken
	if sent {
		result = action.Sent
	}
	if m.owed {
		m.owed = false
		h.callback(rank, uint16(m.serial), int32(result))
	}
}
