package ps

// This file is the plain model of the tables and their saves. It says what a user may see, and uses no code of the
// servers. After a call whose outcome is unknown several worlds are possible, and later results rule them out.

import (
	"fmt"
	"slices"
)

// The model's tables. The first four have the ids that they have in everyKind.
const (
	syncID        = stepID + 1
	modelBarrier  = syncID + 1
	modelTables   = int(syncID) + 1 // Those that have content.
	modelCells    = 5
	modelPaths    = 2
	modelServers  = 3
	modelTrainers = 2
)

// updates is a set of pushes. Each push to a table adds another power of two, so a value says which pushes it has had.
type updates uint32

// cells is a table's elements, the rows of its keys from 0, or each server's sum of steps.
type cells [modelCells]updates

// placement is a number of servers.
type placement int

// serverOf follows Paddle's rules. It returns -1 for a cell that the table does not have.
func (p placement) serverOf(id uint32, cell int) int {
	servers := int(p)
	switch id {
	case sparseID:
		const shards = 3
		return cell % shards / ((shards + servers - 1) / servers)
	case geoID:
		return cell % servers
	case stepID:
		if cell >= servers {
			return -1
		}
		return cell
	}
	return cell / (modelCells/servers + 1)
}

func (p placement) cellsOf(id uint32, server int) (own []int) {
	for cell := range modelCells {
		if p.serverOf(id, cell) == server {
			own = append(own, cell)
		}
	}
	return own
}

// share returns one server's cells, with zeros for the others.
func (p placement) share(id uint32, server int, all cells) (own cells) {
	for cell := range all {
		if p.serverOf(id, cell) == server {
			own[cell] = all[cell]
		}
	}
	return own
}

// isServed says whether a sparse key is clicked often enough for a delta or a base to have it.
func isServed(key int) bool { return key%2 == 0 }

// savedTable is one table at one path.
type savedTable struct {
	number  int // Of the save. Zero means that there is none.
	partial bool
	base    bool
	cells   cells
}

type savedModel [modelTables]savedTable

func (m savedModel) has(ids []uint32) bool {
	return !slices.ContainsFunc(ids, func(id uint32) bool { return m[id].number == 0 })
}

// savedPath is what a load finds. Until a save has been acknowledged or loaded, a server that starts by itself may
// still find the one before it.
type savedPath struct{ now, before savedModel }

type liveTable struct {
	cells cells
	// lost marks the servers that must refuse the table. doubtful says that any server may.
	lost     [modelServers]bool
	doubtful bool
}

// world is one possible state of a job.
type world struct {
	placement
	tables [modelTables]liveTable
	paths  [modelPaths]savedPath
	// used is false for a server that has served nothing since it started, and start is what it started with.
	used  [modelServers]bool
	start [modelServers]savedModel
}

func (w world) String() string {
	return fmt.Sprintf("tables %v\n  path 0 %v\n  path 1 %v\n  used %v", w.tables, w.paths[0].now, w.paths[1].now, w.used)
}

func tablesIn(id uint32) []uint32 {
	if id == AllTables {
		return []uint32{denseID, sparseID, geoID, stepID, syncID}
	}
	return []uint32{id}
}

func (w *world) use(server int) { w.used[server], w.start[server] = true, savedModel{} }

// serves says whether a server may serve a table to a client that has been told that these updates were made.
func (w *world) serves(id uint32, server int, acknowledged cells) bool {
	for cell, own := range w.share(id, server, acknowledged) {
		if own&^w.tables[id].cells[cell] != 0 {
			return false
		}
	}
	return !w.tables[id].lost[server]
}

func (w *world) isDoubtful(id uint32) bool {
	return slices.ContainsFunc(tablesIn(id), func(id uint32) bool { return w.tables[id].doubtful })
}

func isPartial(id uint32, mode SaveMode) bool {
	return id == sparseID && (mode == Delta || mode == Base)
}

// protects says whether a save must be refused, because it would take the place of one of a kind that has more rows.
func (w *world) protects(id uint32, path int, mode SaveMode) bool {
	return slices.ContainsFunc(tablesIn(id), func(id uint32) bool {
		old := w.paths[path].now[id]
		return isPartial(id, mode) && old.number != 0 && (!old.partial || old.base && mode == Delta)
	})
}

// save returns false if the save cannot have been made.
func (w *world) save(id uint32, path int, mode SaveMode, number int, acknowledged [modelTables]cells) bool {
	if w.protects(id, path, mode) {
		return false
	}
	w.paths[path].before = w.paths[path].now
	for _, id := range tablesIn(id) {
		for server := range int(w.placement) {
			if w.use(server); !w.serves(id, server, acknowledged[id]) {
				return false
			}
		}
		saved := savedTable{number, isPartial(id, mode), mode == Base, w.tables[id].cells}
		for key := range saved.cells {
			if saved.partial && !isServed(key) {
				saved.cells[key] = 0
			}
		}
		w.paths[path].now[id] = saved
	}
	return true
}

// replace loads or clears tables on the servers in reached, which is a bit mask. The other servers are lost, because
// they hold another model. It returns false if some rows would have to make up for a loss.
func (w *world) replace(id uint32, with savedModel, merged []uint32, reached int) bool {
	for _, id := range tablesIn(id) {
		t, saved := &w.tables[id], with[id]
		keepsRows := saved.partial || slices.Contains(merged, id)
		if keepsRows && slices.Contains(t.lost[:], true) {
			return false
		}
		t.doubtful = false
		for server := range int(w.placement) {
			if t.lost[server] = reached&(1<<server) == 0; t.lost[server] {
				t.doubtful = true
				continue
			}
			w.use(server)
			for _, cell := range w.cellsOf(id, server) {
				if !keepsRows || saved.cells[cell] != 0 {
					t.cells[cell] = saved.cells[cell]
				}
			}
		}
	}
	return true
}

// restart gives servers what they start with. A share that has changed is lost, unless it fits the others.
func (w *world) restart(starts map[int]savedModel) {
	for server, start := range starts {
		w.used[server], w.start[server] = false, start
	}
	for _, id := range tablesIn(AllTables) {
		t := &w.tables[id]
		t.doubtful = true
		for server, start := range starts {
			for _, cell := range w.cellsOf(id, server) {
				t.lost[server] = t.lost[server] || t.cells[cell] != start[id].cells[cell]
				t.cells[cell] = start[id].cells[cell]
			}
		}
		for server := range int(w.placement) {
			t.lost[server] = t.lost[server] && (w.used[server] || !w.fits(id, server))
		}
	}
}

// fits says whether a server that has just started holds a share of the same model as the others. Either those that
// have survived still equal its save, or none has survived and none has started from another save.
func (w *world) fits(id uint32, server int) bool {
	start, survivors := w.start[server][id], slices.Contains(w.used[:], true)
	for other := range int(w.placement) {
		number := w.start[other][id].number
		switch {
		case w.used[other] && (start.number == 0 || w.share(id, other, start.cells) != w.share(id, other, w.tables[id].cells)):
			return false
		case !survivors && number != 0 && number != start.number:
			return false
		}
	}
	return true
}

// event is something that takes effect at one instant.
type event struct {
	// after is a bit mask of the events that come before this one.
	after int
	// outcomes returns what may become of a world, which is nothing if the event cannot happen there.
	outcomes func(world) []world
}

// only returns the outcomes of an event that has at most one.
func only(w *world, possible bool) []world {
	if !possible {
		return nil
	}
	return []world{*w}
}

// advance returns the worlds that are possible once the events have happened, in any order that they allow.
func advance(worlds []world, events []event) []world {
	type state struct {
		world
		happened int
	}
	states := map[state]bool{}
	for _, w := range worlds {
		states[state{world: w}] = true
	}
	for range events {
		next := map[state]bool{}
		for s := range states {
			for i, e := range events {
				if s.happened&(1<<i) != 0 || e.after&^s.happened != 0 {
					continue
				}
				for _, w := range e.outcomes(s.world) {
					next[state{w, s.happened | 1<<i}] = true
				}
			}
		}
		states = next
	}
	worlds = nil
	for s := range states {
		worlds = append(worlds, s.world)
	}
	return worlds
}
