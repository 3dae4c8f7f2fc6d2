package control

import (
	"slices"
	"unique"

	"rankcall/engine/internal/errs"
)

// ledger is the hub's copy of one rank's history, the id last asked for at the end.
type ledger []entry

type entry struct {
	deed   unique.Handle[deed] // Most ranks have the same.
	status int32
}

// statusUnknown marks a deed that the rank was asked for, but that its present process has not run.
const statusUnknown = statusRunning - 1

func (l ledger) index(id string) int {
	for i := len(l) - 1; i >= 0; i-- {
		if l[i].deed.Value().id == id {
			return i
		}
	}
	return -1
}

func (l ledger) find(id string) (d deed, known bool) {
	if i := l.index(id); i >= 0 {
		return l[i].deed.Value(), true
	}
	return deed{}, false
}

// put replaces the entry with the same id, or else the oldest if there is no room.
func (l *ledger) put(e entry) {
	if i := l.index(e.deed.Value().id); i >= 0 || len(*l) == RememberedIDs {
		*l = slices.Delete(*l, max(i, 0), max(i, 0)+1)
	}
	*l = append(*l, e)
}

// learn takes what a worker says of itself when it joins. Other entries stay, for what they tell of their ids.
func (l *ledger) learn(records []record) {
	for i := range *l {
		(*l)[i].status = statusUnknown
	}
	for _, r := range records {
		l.put(entry{unique.Make(r.deed), r.status})
	}
}

func (l *ledger) asked(d unique.Handle[deed]) {
	e := entry{d, statusRunning}
	if i := l.index(d.Value().id); i >= 0 && (*l)[i].status != statusUnknown {
		e.status = (*l)[i].status
	}
	l.put(e)
}

func (l *ledger) answered(a answer) {
	if i := l.index(a.id); i >= 0 && a.source == declined {
		*l = slices.Delete(*l, i, i+1)
	} else if i >= 0 {
		(*l)[i].status = a.status
	}
}

func (l ledger) blank() bool {
	return !slices.ContainsFunc(l, func(e entry) bool { return e.status != statusUnknown })
}

// checkReuse refuses a call whose id has had another name, or on any of its ranks another payload.
// Otherwise the call takes over the moments of the id, if it has any.
func (h *hub) checkReuse(c *call) error {
	for i, group := range c.groups {
		for _, rank := range group.Ranks {
			if earlier, known := h.members[rank].ledger.find(c.id); known {
				if err := earlier.conflict(c.messages[i].deed); err != nil {
					return errs.Argument("%v, on rank %d", err, rank)
				}
			}
		}
	}
	first, known := h.firstDeed(c.id)
	if known && first.name != c.messages[0].deed.name {
		return errs.Argument("%v", first.conflict(c.messages[0].deed))
	}
	c.called, c.origin = first.called, first.origin
	return nil
}

// firstDeed finds the one with the earliest origin among those of an id.
func (h *hub) firstDeed(id string) (first deed, known bool) {
	for rank := range h.members {
		if d, found := h.members[rank].ledger.find(id); found && (!known || d.origin.compare(first.origin) < 0) {
			first, known = d, true
		}
	}
	return first, known
}

// originOf is when the id of the action that is beginning may first have been called, if nobody remembers it.
func (h *hub) originOf(c *call) moment {
	// A process that came late and has had no id yet may have replaced the only one that knew of this.
	origin := moment{h.term.Epoch, h.serial}
	for _, group := range c.groups {
		for _, rank := range group.Ranks {
			m := &h.members[rank]
			if m.who == nil || !m.isPresent() || !m.ledger.blank() {
				continue
			}
			if born := m.who.Born; born.compare(moment{Epoch: h.firstEpoch}) > 0 && born.compare(origin) < 0 {
				origin = born
			}
		}
	}
	return origin
}
