package machine

// This file keeps generations for readers.
//
// A hold travels in the keeper's report. A generation is dropped only by a directive made from reports in which every
// keeper has a newer one. No keeper can add a hold after that, so such a directive lists all holds, however late it comes.

import (
	"slices"

	"rankcall/engine/internal/errs"
	"rankcall/engine/snapshot/internal/coordinator"
	"rankcall/engine/snapshot/internal/layout"
	"rankcall/engine/snapshot/internal/parity"
)

type holdState int

const (
	confirmed holdState = iota
	onDraft             // The generation is not committed yet.
	tentative           // Other keepers may have committed the draft already, and the hold then moves to it.
)

// Hold keeps a generation from being dropped.
type Hold struct {
	keeper     *Keeper
	generation *parity.Generation
	state      holdState
	err        error
}

func (h *Hold) unconfirmed() bool { return h.state == tentative }

func (k *Keeper) hold(generation *parity.Generation, state holdState) *Hold {
	h := &Hold{keeper: k, generation: generation, state: state}
	k.holds = append(k.holds, h)
	return h
}

// HoldNewest holds the newest committed generation.
func (k *Keeper) HoldNewest() (*Hold, error) {
	if settling, local := k.Settling(); settling && local {
		return nil, k.run.waitingFor(k.run.draft)
	}
	switch {
	case k.run != nil && k.run.formed() && !k.run.started:
		// Other keepers may have started from a newer generation, and dropped the one that is newest here.
		return nil, k.run.recovering()
	case k.run != nil && k.run.draft != nil && k.run.draft.stage == coordinator.Stored:
		return k.hold(k.newest, tentative), nil
	case k.newest == nil:
		return nil, k.noNewest()
	default:
		return k.hold(k.newest, confirmed), nil
	}
}

func (k *Keeper) noNewest() error {
	if k.lost != "" {
		return k.lostError()
	}
	return ErrEmpty
}

// HoldNewest is [Keeper.HoldNewest] once the run has started, and unless it has been replaced.
func (m *Member) HoldNewest() (*Hold, error) {
	if _, err := m.Joined(); err != nil {
		return nil, err
	}
	return m.run.keeper.HoldNewest()
}

// HoldLast holds the generation that the rank last committed to. No newer one can have been committed without this rank.
func (m *Member) HoldLast() (*Hold, error) {
	if _, err := m.Joined(); err != nil {
		return nil, err
	}
	switch k, d := m.run.keeper, m.run.draft; {
	case m.last.ID == layout.ID{}:
		return nil, errs.State("the rank has committed no step")
	case d != nil && d.ID == m.last.ID:
		return k.hold(d.Generation, onDraft), nil
	case k.committed.ID == m.last.ID:
		return k.hold(k.newest, confirmed), nil
	default:
		return nil, abandoned(m.last.Step)
	}
}

// Generation returns what is held, once that is settled. It may not be committed yet.
func (h *Hold) Generation() (*parity.Generation, error) {
	if h.err == nil && h.state == tentative {
		return nil, h.keeper.run.waitingFor(h.keeper.run.draft)
	}
	return h.generation, h.err
}

// Committed returns nil once the generation may be read.
func (h *Hold) Committed() error {
	r := h.keeper.run
	if h.err != nil || h.state == confirmed {
		return h.err
	}
	if err := r.ended(r.draft.ID.Turn); err != nil && h.state == onDraft {
		return err
	}
	return r.waitingFor(r.draft)
}

// Release ends the hold. The next directive lets the keepers drop the generation.
func (h *Hold) Release() {
	h.fail(errs.State("the generation has been released"))
}

func (h *Hold) fail(cause error) {
	h.keeper.holds = slices.DeleteFunc(h.keeper.holds, func(other *Hold) bool { return other == h })
	h.err = cause
}

// held returns the generations that this keeper's readers hold.
func (k *Keeper) held() (ids []layout.ID) {
	for _, h := range k.holds {
		if h.generation != nil && !slices.Contains(ids, h.generation.ID) {
			ids = append(ids, h.generation.ID)
		}
	}
	return ids
}

// settleHolds tells the holds that waited for the draft that it is committed, or why it is not.
func (k *Keeper) settleHolds(cause error) {
	for _, h := range slices.Clone(k.holds) {
		switch {
		case h.state == tentative:
			h.confirm(k.newest)
		case h.state == onDraft && cause == nil:
			h.state = confirmed
		case h.state == onDraft:
			h.fail(cause)
		}
	}
}

// confirmHolds settles what it can while the draft stays unresolved.
func (k *Keeper) confirmHolds(d *coordinator.Directive) {
	for _, h := range slices.Clone(k.holds) {
		switch {
		case h.state == confirmed:
		case d.Readable == k.run.draft.ID:
			h.confirm(k.run.draft.Generation)
		case h.state == tentative && (h.generation == nil || slices.Contains(d.Held, h.generation.ID)):
			h.confirm(h.generation)
		}
	}
}

func (h *Hold) confirm(generation *parity.Generation) {
	h.generation, h.state = generation, confirmed
	if generation == nil {
		h.fail(h.keeper.noNewest())
	}
}
