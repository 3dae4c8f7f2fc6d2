package control

// This file has the Call that a user makes, and the checks that it must pass before anything is sent.

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"rankcall/engine/action"
	"rankcall/engine/control/internal/once"
	"rankcall/engine/control/internal/wire"
	"rankcall/engine/control/mindio"
	"rankcall/engine/internal/errs"
)

// Call is one action. It has a Name, or else each of its groups has a MindIO request for the same op.
type Call struct {
	Name string
	// ID, unless empty, makes the call safe to repeat, on this controller or a later one. A worker that has run or
	// is running an action with this id answers with that result. MindIO processors cannot take an id.
	ID string
	// Groups gives different ranks different messages. A rank may be in only one group.
	Groups []Group
	// Timeout is how long ranks have to answer. Zero takes the controller's, or 5 s for MindIO's collection.
	Timeout time.Duration
	// Policy, unless zero, overrides the controller's.
	Policy action.Policy
	// MinRanks matters only where workers list several controllers. It is how many ranks of the world must be
	// connected, whichever ranks the call is for. Zero means more than half, so that only one side of a partition acts.
	MinRanks int
}

// Group is one message and the ranks that get it. It needs either Ranks or Everyone.
type Group struct {
	Ranks []int32
	// Everyone stands for the whole world. An empty Ranks never does, because a filter that matches no rank leaves that.
	Everyone bool
	Payload  []byte
	MindIO   *mindio.Request
}

// Named is a call of the handler with this name, on every rank.
func Named(name string, payload []byte) Call {
	return Call{Name: name, Groups: []Group{{Everyone: true, Payload: payload}}}
}

// MindIO is a call of one of MindIO's ops, on every rank.
func MindIO(request mindio.Request) Call {
	return Call{Groups: []Group{{Everyone: true, MindIO: &request}}}
}

// OnRanks returns a copy of a call of one group that is for these ranks only. With no ranks, the call is refused.
func (c Call) OnRanks(ranks ...int32) Call {
	c.Groups = slices.Clone(c.Groups)
	for i := range c.Groups {
		c.Groups[i].Ranks, c.Groups[i].Everyone = ranks, false
	}
	return c
}

// opNamed is the op of every named action. It is the first number after MindIO's ops.
const opNamed = action.OpLaunchStoreServer + 1

// protocol is MindIO's ops and opNamed, each with this timeout. Only collection keeps its own.
func protocol(timeout time.Duration) *action.Protocol {
	ops := append(action.MindIOProtocol("").Ops, action.OpSpec{})
	for op := range ops {
		if action.Op(op) != action.OpCollection {
			ops[op].Limit = timeout
		}
	}
	return &action.Protocol{Ops: ops}
}

// prepare checks a call, and returns the action that would run it under this serial. It changes nothing.
func (c *controllerCore) prepare(call Call, serial uint64) (*runningAction, error) {
	a := &runningAction{name: call.Name, id: call.ID, op: opNamed}
	if err := cmp.Or(wire.CheckName("action's name", call.Name), wire.CheckName("action's id", call.ID)); err != nil {
		return nil, err
	}
	switch {
	case !utf8.ValidString(call.ID):
		return nil, errs.Argument("the action's id is not UTF-8")
	case len(call.Groups) == 0:
		return nil, errs.Argument("an action needs at least one group")
	case call.MinRanks < 0 || call.MinRanks > len(c.members):
		return nil, errs.Argument("the minimum of ranks must be from 1 to the world's %d, not %d", len(c.members), call.MinRanks)
	case strings.HasPrefix(call.Name, MindIOPrefix):
		return nil, errs.Argument("names that begin with %q stand for MindIO's ops", MindIOPrefix)
	case call.Name == "" && call.Groups[0].MindIO == nil:
		return nil, errs.Argument("an action needs a name or one of MindIO's ops")
	case call.Name == "":
		info, _ := mindio.Describe(call.Groups[0].MindIO.Op)
		a.name, a.op, a.noReply = info.Name, info.Op, info.ReplyType == 0
	}
	if err := c.checkRanks(call.Groups, a.whyNotForProcessors(serial)); err != nil {
		return nil, err
	}
	for i, group := range call.Groups {
		if err := c.addGroup(a, group, serial); err != nil {
			return nil, errs.Wrap(err, "group %d", i)
		}
	}
	if call.ID != "" {
		return a, c.recallID(a)
	}
	return a, nil
}

// whyNotForProcessors says why the action must not be sent to a MindIO processor. It is "" if the action may be.
func (a *runningAction) whyNotForProcessors(serial uint64) string {
	switch {
	case a.id != "":
		return "cannot keep the promise of an id"
	case a.op != opNamed && serial > math.MaxUint16: // A processor drops an sn that is below its last.
		return fmt.Sprintf("takes no more than %d actions", math.MaxUint16)
	default:
		return ""
	}
}

// checkRanks refuses a rank that is outside the world, is in two groups, or is a MindIO processor that must not get
// the action. A worker in two groups would take its second message for a repeat of the first.
func (c *controllerCore) checkRanks(groups []Group, whyNotForProcessors string) error {
	if len(groups) == 1 && whyNotForProcessors == "" {
		return nil // Only the range is left to check, and the machine does that.
	}
	groupOf := map[int32]int{}
	for i, group := range groups {
		for _, rank := range c.ranksOf(group) {
			if rank < 0 || int(rank) >= len(c.members) {
				return errs.Argument("rank %d of group %d is outside the world of %d", rank, i, len(c.members))
			}
			if whyNotForProcessors != "" && !c.members[rank].isWorker() && c.detector.IsPresent(rank) {
				return errs.State("rank %d is a MindIO processor, which %s", rank, whyNotForProcessors)
			}
			if len(groups) == 1 {
				continue
			}
			if other, seen := groupOf[rank]; seen && other != i {
				return errs.Argument("rank %d is in groups %d and %d", rank, other, i)
			}
			groupOf[rank] = i
		}
	}
	return nil
}

func (c *controllerCore) ranksOf(g Group) []int32 {
	if g.Everyone {
		return c.allRanks
	}
	return g.Ranks
}

// addGroup checks a group's payload or MindIO request, and adds the group and its message to the action.
func (c *controllerCore) addGroup(a *runningAction, g Group, serial uint64) (err error) {
	group := action.Group{Type: wire.TypeCall, Ranks: c.ranksOf(g)}
	m := message{key: wire.ActionKey{ID: a.id, Name: a.name}, payload: g.Payload}
	switch {
	case !g.Everyone && len(g.Ranks) == 0:
		return errs.Argument("no rank is listed, and Everyone is not set")
	case g.Everyone && len(g.Ranks) > 0:
		return errs.Argument("it has both Ranks and Everyone")
	case a.op == opNamed && g.MindIO != nil:
		return errs.Argument("a named action takes a payload, not a MindIO request")
	case a.op == opNamed:
	case g.MindIO == nil || len(g.Payload) > 0:
		return errs.Argument("one of MindIO's ops takes a MindIO request, not a payload")
	default:
		if a.id != "" {
			serial = 0 // The sn is part of the payload, and every call of an id must have the same payload.
		}
		info, _ := mindio.Describe(g.MindIO.Op)
		group.Type, m.key.Name = info.RequestType, MindIOPrefix+a.name
		m.payload, err = g.MindIO.Encode(uint16(serial), len(c.members))
		if err != nil {
			return err
		}
		if info.Op != a.op {
			return errs.Argument("its op is %s, and the first group's is %s", info.Name, a.name)
		}
	}
	if len(m.payload) > MaxPayload {
		return errs.Argument("the payload has %d bytes, and the limit is %d", len(m.payload), MaxPayload)
	}
	if a.id != "" {
		m.key.Digest = wire.DigestOf(m.payload)
	}
	a.groups, a.messages = append(a.groups, group), append(a.messages, m)
	return nil
}

// recallID looks the action's id up in the rank logs. It refuses an id that has had another name, or another payload
// on one of the action's ranks. Otherwise the action inherits the positions of the id, which are zero if it is new.
func (c *controllerCore) recallID(a *runningAction) error {
	for i, group := range a.groups {
		for _, rank := range group.Ranks {
			if earlier, found := c.rankLogs[rank].Find(a.id); found {
				if err := earlier.Conflict(a.messages[i].key); err != nil {
					return errs.Argument("%v, on rank %d", err, rank)
				}
			}
		}
	}
	earliest, found := once.EarliestKey(c.rankLogs, a.id)
	if found && earliest.Name != a.messages[0].key.Name {
		return errs.Argument("%v", earliest.Conflict(a.messages[0].key))
	}
	a.firstCalled, a.origin = earliest.FirstCalled, earliest.Origin
	return nil
}
