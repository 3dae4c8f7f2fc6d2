package control

import (
	"fmt"
	"math"
	"strings"
	"time"

	"rankcall/engine/action"
	"rankcall/engine/control/mindio"
)

// Call is one action. It has a Name, or else each of its groups has a MindIO request for the same op.
type Call struct {
	Name string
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
	name    string
	op      action.Op
	groups  []action.Group // With their bodies encoded.
	noReply bool
	// quoted is what an answer must quote: the serial, or for one of MindIO's ops the sn.
	quoted uint64
	done   func(*action.Report, error)

	stalledBefore time.Duration
	cancelled     bool
	// The machine is stepped again when the bell has rung more than this, or this time has come.
	rings uint32
	until time.Duration
}

// begin starts an action, or refuses it and changes nothing. done may be called before it returns.
func (h *hub) begin(c Call, done func(*action.Report, error)) error {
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
	h.serial++
	if request := c.Groups[0].MindIO; request != nil && hasRepairID(request.Op) {
		h.repairID = request.RepairID
	}
	next.done, next.stalledBefore = done, h.clock.stalled
	h.call = next
	h.step()
	return nil
}

func (h *hub) prepare(c Call, serial uint64) (*call, error) {
	next := &call{name: c.Name, op: opNamed, quoted: serial}
	if err := checkName("action's name", c.Name); err != nil {
		return nil, err
	}
	switch {
	case len(c.Groups) == 0:
		return nil, badArgument("an action needs at least one group")
	case strings.HasPrefix(c.Name, MindIOPrefix):
		return nil, badArgument("names that begin with %q stand for MindIO's ops", MindIOPrefix)
	case c.Name == "" && c.Groups[0].MindIO == nil:
		return nil, badArgument("an action needs a name or one of MindIO's ops")
	case c.Name == "":
		info, _ := mindio.Describe(c.Groups[0].MindIO.Op)
		next.name, next.op, next.noReply, next.quoted = info.Name, info.Op, info.ReplyType == 0, serial&math.MaxUint16
	}
	if err := h.checkRanks(c.Groups, next.op != opNamed && serial > math.MaxUint16); err != nil {
		return nil, err
	}
	for i, group := range c.Groups {
		encoded, err := h.encode(next, group, serial)
		if err != nil {
			return nil, fmt.Errorf("group %d: %w", i, err)
		}
		next.groups = append(next.groups, encoded)
	}
	return next, nil
}

func (h *hub) encode(c *call, g Group, serial uint64) (encoded action.Group, err error) {
	encoded.Ranks = h.ranksOf(g)
	switch {
	case c.op == opNamed && g.MindIO != nil:
		err = badArgument("a named action takes a payload, not a MindIO request")
	case c.op == opNamed && len(g.Payload) > MaxPayload:
		err = badArgument("the payload has %d bytes, and the limit is %d", len(g.Payload), MaxPayload)
	case c.op == opNamed:
		encoded.Type, encoded.Body = typeCall, namedCall{serial, c.name, g.Payload}.encode()
	case g.MindIO == nil || len(g.Payload) > 0:
		err = badArgument("one of MindIO's ops takes a MindIO request, not a payload")
	default:
		info, _ := mindio.Describe(g.MindIO.Op)
		encoded.Type = info.RequestType
		if encoded.Body, err = g.MindIO.Encode(uint16(serial), len(h.members)); err == nil && info.Op != c.op {
			err = badArgument("its op is %s, and the first group's is %s", info.Name, c.name)
		}
	}
	return encoded, err
}

func (h *hub) ranksOf(g Group) []int32 {
	if g.Ranks != nil {
		return g.Ranks
	}
	return h.everyone
}

// checkRanks is told whether the sn has wrapped, since a MindIO processor drops one that is below its last.
func (h *hub) checkRanks(groups []Group, wrapped bool) error {
	if len(groups) == 1 && !wrapped {
		return nil
	}
	// A worker takes a second message with the same sn for a repeat of the first.
	groupOf := map[int32]int{}
	for i, group := range groups {
		for _, rank := range h.ranksOf(group) {
			if rank < 0 || int(rank) >= len(h.members) {
				return badArgument("rank %d of group %d is outside the world of %d", rank, i, len(h.members))
			}
			if m := &h.members[rank]; wrapped && m.who == nil && m.isPresent() {
				return fmt.Errorf("%w: rank %d is a MindIO processor, which takes no more than %d actions",
					action.ErrState, rank, math.MaxUint16)
			}
			if len(groups) == 1 {
				continue
			}
			if other, seen := groupOf[rank]; seen && other != i {
				return badArgument("rank %d is in groups %d and %d", rank, other, i)
			}
			groupOf[rank] = i
		}
	}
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
	if c := h.call; c != nil && (c.rings != h.board.Rings() || asOf >= c.until) {
		h.step()
	}
}

// step runs the machine until it waits or finishes.
func (h *hub) step() {
	for c := h.call; ; {
		c.rings = h.board.Rings()
		switch command := h.machine.Step(action.Input{Now: h.clock.now(), Cancelled: c.cancelled}); command.Kind {
		case action.Send:
			h.offerAll(command.Offer)
		case action.Wait:
			if c.until = command.Until; c.rings == h.board.Rings() {
				return
			}
		case action.Finish:
			report := h.liveReport()
			h.totals.count(report.Result)
			for i := range report.Ranks {
				h.payCallback(report.Ranks[i].Rank, false) // What has not left by now is no later action's.
			}
			h.call, h.last = nil, withoutData(report)
			c.done(report, command.Err)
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
	h.clock.now() // A long offer is work, not a stall.
	if m.peer != nil {
		h.deliver(rank)
	}
}

// resume sends the running action again to a rank that has reconnected, since the request or its reply may have
// gone down with the old link. The rank answers a repeat without running it.
func (h *hub) resume(rank int32) {
	m, word := &h.members[rank], h.board.Load(rank)
	if h.call != nil && m.serial == h.serial && !word.Lost() && (m.owed || !h.call.noReply && !word.Answered()) {
		h.deliver(rank)
	}
}

func (h *hub) deliver(rank int32) {
	m := &h.members[rank]
	group := &h.call.groups[m.group]
	if group.Type == typeCall && m.who == nil {
		h.payCallback(rank, true)
		_ = h.receiveAnswer(rank, answer{
			serial: h.serial, rank: rank, status: 1, text: "a MindIO processor has no named actions",
		})
	} else if h.transmit(m.peer, group.Type, m.peer.nextSeq(), group.Body) {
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
