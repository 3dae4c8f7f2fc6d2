package control

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"unicode/utf8"

	"rankcall/engine/action"
	"rankcall/engine/control/mindio"
	"rankcall/engine/internal/errs"
)

// prepare checks a call, and changes nothing.
func (h *hub) prepare(c Call, serial uint64) (*call, error) {
	next := &call{name: c.Name, id: c.ID, op: opNamed}
	if err := cmp.Or(checkName("action's name", c.Name), checkName("action's id", c.ID)); err != nil {
		return nil, err
	}
	switch {
	case !utf8.ValidString(c.ID):
		return nil, errs.Argument("the action's id is not UTF-8")
	case len(c.Groups) == 0:
		return nil, errs.Argument("an action needs at least one group")
	case strings.HasPrefix(c.Name, MindIOPrefix):
		return nil, errs.Argument("names that begin with %q stand for MindIO's ops", MindIOPrefix)
	case c.Name == "" && c.Groups[0].MindIO == nil:
		return nil, errs.Argument("an action needs a name or one of MindIO's ops")
	case c.Name == "":
		info, _ := mindio.Describe(c.Groups[0].MindIO.Op)
		next.name, next.op, next.noReply = info.Name, info.Op, info.ReplyType == 0
	}
	if err := h.checkRanks(c.Groups, next.beyondProcessors(serial)); err != nil {
		return nil, err
	}
	for i, group := range c.Groups {
		if err := h.addGroup(next, group, serial); err != nil {
			return nil, fmt.Errorf("group %d: %w", i, err)
		}
	}
	if c.ID != "" {
		return next, h.checkReuse(next)
	}
	return next, nil
}

// beyondProcessors says why a MindIO processor must not be sent the call, if it must not.
func (c *call) beyondProcessors(serial uint64) string {
	switch {
	case c.id != "":
		return "cannot keep the promise of an id"
	case c.op != opNamed && serial > math.MaxUint16: // It drops an sn that is below its last.
		return fmt.Sprintf("takes no more than %d actions", math.MaxUint16)
	default:
		return ""
	}
}

func (h *hub) addGroup(c *call, g Group, serial uint64) (err error) {
	group := action.Group{Type: typeCall, Ranks: h.ranksOf(g)}
	m := message{deed: deed{id: c.id, name: c.name}, payload: g.Payload}
	switch {
	case c.op == opNamed && g.MindIO != nil:
		return errs.Argument("a named action takes a payload, not a MindIO request")
	case c.op == opNamed:
	case g.MindIO == nil || len(g.Payload) > 0:
		return errs.Argument("one of MindIO's ops takes a MindIO request, not a payload")
	default:
		if c.id != "" {
			serial = 0 // A repeat must have the same bytes.
		}
		info, _ := mindio.Describe(g.MindIO.Op)
		group.Type, m.deed.name = info.RequestType, MindIOPrefix+c.name
		if m.payload, err = g.MindIO.Encode(uint16(serial), len(h.members)); err != nil {
			return err
		}
		if info.Op != c.op {
			return errs.Argument("its op is %s, and the first group's is %s", info.Name, c.name)
		}
	}
	if len(m.payload) > MaxPayload {
		return errs.Argument("the payload has %d bytes, and the limit is %d", len(m.payload), MaxPayload)
	}
	if c.id != "" {
		m.deed.digest = digestOf(m.payload)
	}
	c.groups, c.messages = append(c.groups, group), append(c.messages, m)
	return nil
}

func (h *hub) ranksOf(g Group) []int32 {
	if g.Ranks != nil {
		return g.Ranks
	}
	return h.everyone
}

// checkRanks leaves a plain call with one group to the machine.
func (h *hub) checkRanks(groups []Group, beyondProcessors string) error {
	if len(groups) == 1 && beyondProcessors == "" {
		return nil
	}
	// A worker takes a second message with the same serial for a repeat of the first.
	groupOf := map[int32]int{}
	for i, group := range groups {
		for _, rank := range h.ranksOf(group) {
			if rank < 0 || int(rank) >= len(h.members) {
				return errs.Argument("rank %d of group %d is outside the world of %d", rank, i, len(h.members))
			}
			if m := &h.members[rank]; beyondProcessors != "" && m.who == nil && m.isPresent() {
				return errs.State("rank %d is a MindIO processor, which %s", rank, beyondProcessors)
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
