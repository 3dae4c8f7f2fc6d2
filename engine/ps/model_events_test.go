package ps

// This file turns the results of calls into events of the model.

import "slices"

// madeCall is a call, and what came of it.
type madeCall struct {
	plannedCall
	number int     // Of a save.
	update updates // Of a push.
	done   chan struct{}
	err    error
	got    map[int]updates // What a pull has returned, by cell.

	// acknowledged has its client's earlier pushes that must not have vanished.
	acknowledged [modelTables]cells
	// The reasons for a failure that do not lie in the tables. The call's context has ended; a fault has hit the call;
	// or its client has known a server that has since restarted.
	interrupted, broken, outdated bool
	beforeFault                   bool // It had ended when the fault struck.
}

// mayHaveRun says whether all of a call may have taken effect.
func (c *madeCall) mayHaveRun() bool { return c.err == nil || c.interrupted || c.broken }

// part is an event on one server, or on all of them at once.
type part struct {
	server   int
	outcomes func(world) []world
}

const allServers = -1

func (c *madeCall) parts(p placement) (parts []part) {
	if c.err != nil && !c.interrupted && !c.broken {
		parts = append(parts, part{allServers, func(w world) []world { return only(&w, c.mayBeRefused(&w)) }})
	}
	switch {
	case c.verb == doSave && c.mayHaveRun():
		parts = append(parts, part{allServers, c.save})
	case c.verb.replaces() && c.mayHaveRun():
		parts = append(parts, part{allServers, c.replace})
	case c.verb == doGeoPull && c.err == nil:
		parts = append(parts, c.pull(c.from, nil))
		for cell := range c.got {
			parts = append(parts, c.pull(c.from, []int{cell}))
		}
	case c.verb == doPush, c.verb == doPull && c.err == nil:
		for _, server := range p.all() {
			own := slices.DeleteFunc(slices.Clone(c.cells), func(cell int) bool { return p.serverOf(c.table, cell) != server })
			if len(own) > 0 && c.verb == doPush {
				parts = append(parts, c.push(server, own))
			} else if len(own) > 0 {
				parts = append(parts, c.pull(server, own))
			}
		}
	}
	return parts
}

// mayBeRefused has all the reasons for which a call that nothing has disturbed may fail.
func (c *madeCall) mayBeRefused(w *world) bool {
	switch saved := w.paths[c.path].now; c.verb {
	case doClear:
		return false
	case doLoad, doMerge:
		ids := tablesIn(c.table)
		return !saved.has(ids) || slices.ContainsFunc(ids, func(id uint32) bool {
			return (saved[id].partial || c.verb == doMerge && c.by != byPaddle) && w.isDoubtful(id)
		})
	case doSave:
		return c.outdated || w.isDoubtful(c.table) || w.protects(c.table, c.path, c.mode)
	}
	return c.outdated || w.isDoubtful(c.table)
}

// orNothing adds the world in which a call that has failed had no effect.
func (c *madeCall) orNothing(before world, outcomes []world) []world {
	if c.err != nil {
		return append(outcomes, before)
	}
	return outcomes
}

func (c *madeCall) push(server int, own []int) part {
	return part{server, func(before world) []world {
		w := before
		w.use(server)
		for _, cell := range own {
			w.tables[c.table].cells[cell] |= c.update
		}
		return c.orNothing(before, only(&w, w.serves(c.table, server, c.acknowledged[c.table])))
	}}
}

func (c *madeCall) pull(server int, own []int) part {
	return part{server, func(w world) []world {
		w.use(server)
		wrong := slices.ContainsFunc(own, func(cell int) bool { return c.got[cell] != w.tables[c.table].cells[cell] })
		return only(&w, !wrong && w.serves(c.table, server, c.acknowledged[c.table]))
	}}
}

// save takes effect wholly or not at all, whatever befalls it.
func (c *madeCall) save(before world) []world {
	w := before
	possible := w.save(c.table, c.path, c.mode, c.number, c.acknowledged)
	if c.err == nil {
		w.paths[c.path].before = w.paths[c.path].now
	}
	return c.orNothing(before, only(&w, possible))
}

// replace reaches all servers or none, unless a fault has hit it.
func (c *madeCall) replace(before world) (outcomes []world) {
	var with savedModel
	if c.verb != doClear {
		if with = before.paths[c.path].now; !with.has(tablesIn(c.table)) {
			return c.orNothing(before, nil)
		}
	}
	all, cutShort := 1<<before.placement-1, c.err != nil && c.broken
	for reached := all; reached == all || cutShort && reached > 0; reached-- {
		for _, merged := range c.mayMerge(&before) {
			w := before
			if c.verb != doClear {
				w.paths[c.path].before = with
			}
			outcomes = append(outcomes, only(&w, w.replace(c.table, with, merged, reached))...)
		}
	}
	for _, id := range tablesIn(c.table) {
		before.tables[id].doubtful = before.tables[id].doubtful || cutShort
	}
	return c.orNothing(before, outcomes)
}

// mayMerge returns each set of tables whose other rows the call may keep. Paddle's client can only merge, so it gets an
// exact load of a table that a server may have lost.
func (c *madeCall) mayMerge(w *world) [][]uint32 {
	if c.verb != doMerge {
		return [][]uint32{nil}
	}
	sets := [][]uint32{{sparseID, geoID}}
	for _, id := range []uint32{sparseID, geoID} {
		for _, set := range sets {
			if c.by == byPaddle && w.isDoubtful(id) {
				sets = append(sets, slices.DeleteFunc(slices.Clone(set), func(each uint32) bool { return each == id }))
			}
		}
	}
	return sets
}

// restarted is what came of a restart. loaded says for each of its servers whether it could start from the path.
type restarted struct {
	path   int
	loaded map[int]bool
	// newJob says that all servers have restarted, and that no client is left of the old job.
	newJob bool
}

func (r *restarted) outcomes(before world) (outcomes []world) {
	var path savedPath
	if r.path != noPath {
		path = before.paths[r.path]
	}
	for behind := range 1 << before.placement { // The servers that find the save before the last.
		w, starts, possible := before, map[int]savedModel{}, true
		for server, loaded := range r.loaded {
			found := path.now
			if behind&(1<<server) != 0 {
				found = path.before
			}
			isDelta := found[sparseID].partial && !found[sparseID].base
			if possible = possible && loaded == (found.has(tablesIn(AllTables)) && !isDelta); !loaded {
				found = savedModel{}
			}
			starts[server] = found
		}
		w.restart(starts)
		for id := range w.tables {
			w.tables[id].doubtful = !r.newJob || path.now != path.before
		}
		outcomes = append(outcomes, only(&w, possible)...)
	}
	return outcomes
}

// eventsOf orders the parts of calls, which are listed in the order in which they were made. One of our clients' calls
// take effect in that order on each server. restart may be nil.
func eventsOf(p placement, calls []*madeCall, restart *restarted) (events []event) {
	type source struct {
		*madeCall
		server int
	}
	var sources []source
	var beforeFault int
	for _, c := range calls {
		for _, part := range c.parts(p) {
			e := event{outcomes: part.outcomes}
			for i, earlier := range sources {
				meets := earlier.server == part.server || earlier.server == allServers || part.server == allServers
				if earlier.madeCall != c && earlier.by == c.by && c.by != byPaddle && meets {
					e.after |= 1 << i
				}
			}
			if c.beforeFault && c.err == nil {
				beforeFault |= 1 << len(events)
			}
			events, sources = append(events, e), append(sources, source{c, part.server})
		}
	}
	if restart != nil {
		events = append(events, event{beforeFault, restart.outcomes})
	}
	return events
}
