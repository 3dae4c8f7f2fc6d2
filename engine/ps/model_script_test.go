package ps

// This file draws the scripts that the model test plays.

import (
	"fmt"
	"slices"
	"time"

	"pgregory.net/rapid"
)

type verb string

const (
	doPush    verb = "push"
	doPull    verb = "pull"
	doGeoPull verb = "geo pull"
	doSave    verb = "save"
	doLoad    verb = "load"
	doMerge   verb = "merge"
	doClear   verb = "clear"
)

func (v verb) replaces() bool    { return v == doLoad || v == doMerge || v == doClear }
func (v verb) isOperation() bool { return v == doSave || v.replaces() }

// byPaddle stands for Paddle's client where a trainer's id is expected.
const byPaddle = modelTrainers

// plannedCall is a call that a script makes.
type plannedCall struct {
	by    int
	verb  verb
	table uint32
	cells []int // Of a push or a pull.
	from  int   // The server of a geo pull.
	path  int
	mode  SaveMode
	// timeout is zero for a call that has none. late says that it is made right after the scene's fault.
	timeout time.Duration
	late    bool
}

func (c plannedCall) String() string {
	text := fmt.Sprintf("%s of table %d by %d", c.verb, int32(c.table), c.by)
	switch c.verb {
	case doPush, doPull:
		text += fmt.Sprint(", cells ", c.cells)
	case doGeoPull:
		text += fmt.Sprint(", server ", c.from)
	case doSave:
		text += fmt.Sprintf(", path %d, mode %d", c.path, c.mode)
	case doLoad, doMerge:
		text += fmt.Sprint(", path ", c.path)
	}
	return fmt.Sprintf("%s, timeout %v, late %v", text, c.timeout, c.late)
}

type faultKind string

const (
	noFault      faultKind = ""
	cancelCall   faultKind = "cancel"  // The first call is cancelled.
	cutLinks     faultKind = "cut"     // Its client's connections break, and can be made again at once.
	severLinks   faultKind = "sever"   // They stay broken until the servers have given up on the client.
	closeClient  faultKind = "close"   // Its client is closed, and a new one takes its place.
	restartFault faultKind = "restart" // Servers die, and are started again.
)

const noPath = -1

// fault strikes while a frame of the first call's client is on its way, or else after the calls.
type fault struct {
	kind  faultKind
	frame int
	// inLastStep counts frames from the last step of a save, a load or a clear, where a fault can do most harm.
	inLastStep bool
	servers    []int
	load       int // The path that restarted servers start from, or noPath.
}

type sceneKind string

const (
	callsScene     sceneKind = "calls"     // Calls that do not wait for each other, and perhaps a fault.
	barrierScene   sceneKind = "barrier"   // A step of the synchronous table.
	retryScene     sceneKind = "retry"     // The same, with a barrier that times out and is made again.
	deathScene     sceneKind = "death"     // The same, with a trainer that dies before the barrier.
	newClientScene sceneKind = "newClient" // A trainer is replaced.
	newJobScene    sceneKind = "newJob"    // All servers and all trainers are.
)

type scene struct {
	kind    sceneKind
	trainer int
	calls   []plannedCall
	fault   fault
}

type script struct {
	placement
	sharedDir bool
	scenes    []scene
}

// pick draws evenly, where rapid's own generators prefer the first choices and the last. Repeat a choice to weight it.
func pick[T any](t *rapid.T, choices ...T) T { return choices[below(t, len(choices))] }

func below(t *rapid.T, limit int) (number int) {
	for range 12 {
		if number *= 2; rapid.Bool().Draw(t, "bit") {
			number++
		}
	}
	return number % limit
}

var drawers = append(slices.Repeat([]func(*rapid.T, placement) []scene{drawAny}, 14), drawTornOperation, drawTornOperation, drawLostGeoPull)

var scripts = rapid.Custom(func(t *rapid.T) script {
	s := script{placement: pick[placement](t, 1, 2, 2, 2, 3, 3), sharedDir: pick(t, false, true)}
	for len(s.scenes) < 16 {
		s.scenes = append(s.scenes, pick(t, drawers...)(t, s.placement)...)
	}
	return s
})

func drawAny(t *rapid.T, p placement) []scene { return []scene{drawScene(t, p)} }

func oneCall(c plannedCall, f fault) scene {
	c.late, c.timeout = false, 0
	return scene{kind: callsScene, calls: []plannedCall{c}, fault: f}
}

// drawAs draws a trainer's call with this verb.
func drawAs(t *rapid.T, p placement, v verb, id uint32) plannedCall {
	c := drawCall(t, p, id)
	c.verb, c.table, c.by = v, id, below(t, modelTrainers)
	return c
}

// drawTornOperation draws what chance alone would seldom give: a save, a push, and then an operation whose last step
// reaches only some servers.
func drawTornOperation(t *rapid.T, p placement) []scene {
	by := below(t, modelTrainers)
	torn := plannedCall{by: pick(t, by, by, byPaddle), verb: pick(t, doSave, doSave, doMerge, doClear), table: AllTables}
	f := fault{kind: pick(t, severLinks, restartFault), inLastStep: true, servers: p.all(), load: pick(t, noPath, 0)}
	if torn.by != byPaddle {
		f.kind = pick(t, f.kind, closeClient)
	}
	return []scene{
		oneCall(plannedCall{by: by, verb: doSave, table: AllTables}, fault{}),
		oneCall(drawAs(t, p, doPush, denseID), fault{}),
		oneCall(torn, f),
		oneCall(plannedCall{by: 1 - by, verb: pick(t, doLoad, doSave), table: AllTables}, fault{}),
	}
}

// drawLostGeoPull draws a geo pull that is cancelled while its reply is on the way, and then the next.
func drawLostGeoPull(t *rapid.T, p placement) []scene {
	push := drawAs(t, p, doPush, geoID)
	pull := plannedCall{by: push.by, verb: doGeoPull, table: geoID, from: p.serverOf(geoID, push.cells[0])}
	return []scene{oneCall(push, fault{}), oneCall(pull, fault{kind: cancelCall, frame: 1}), oneCall(pull, fault{})}
}

func drawScene(t *rapid.T, p placement) scene {
	s := scene{kind: callsScene, trainer: below(t, modelTrainers)}
	s.fault = fault{frame: below(t, 4*int(p)), servers: []int{below(t, int(p))}, load: pick(t, noPath, noPath, 0, 0, 0, 1)}
	if below(t, 4) == 0 {
		s.fault.servers = p.all()
	}
	if below(t, 6) == 0 {
		s.kind = pick(t, barrierScene, barrierScene, retryScene, retryScene, deathScene, deathScene, newClientScene, newClientScene, newJobScene, newJobScene)
		return s
	}
	// A scene keeps to one table, because a save does not promise one instant for all of them.
	id := pick(t, denseID, sparseID, sparseID, geoID, geoID, stepID)
	for range pick(t, 1, 2, 2, 3, 3) {
		s.calls = append(s.calls, drawCall(t, p, id))
	}
	first := &s.calls[0]
	first.late = false
	kinds := []faultKind{noFault, noFault, noFault, noFault, cancelCall, cancelCall, cutLinks, cutLinks, restartFault, restartFault}
	if first.verb.isOperation() {
		kinds, s.fault.frame = append(kinds, severLinks, closeClient), below(t, 15*int(p))
		if s.fault.inLastStep = below(t, 3) == 0; s.fault.inLastStep {
			s.fault.frame = below(t, 2*int(p))
		}
	}
	s.fault.kind = pick(t, kinds...)
	if first.by == byPaddle && (s.fault.kind == cancelCall || s.fault.kind == closeClient) {
		s.fault.kind = restartFault
	}
	if victim := first.by; s.fault.kind == closeClient { // Nothing could tell when a dead client's push can no longer arrive.
		s.calls = slices.DeleteFunc(s.calls, func(c plannedCall) bool { return c.by == victim && !c.verb.isOperation() })
	}
	return s
}

func drawCall(t *rapid.T, p placement, id uint32) plannedCall {
	c := plannedCall{
		by: below(t, modelTrainers), table: id, from: below(t, int(p)), path: pick(t, 0, 0, 0, 1), late: below(t, 3) == 0,
		verb: pick(t, doPush, doPush, doPush, doPush, doPush, doPull, doPull, doPull, doSave, doSave, doSave, doLoad, doLoad, doMerge, doClear),
		mode: pick(t, Checkpoint, Checkpoint, Checkpoint, Checkpoint, EndOfDay, Delta, Base),
	}
	if below(t, 6) == 0 {
		c.timeout = time.Microsecond << (4 + below(t, 12))
	}
	if c.verb == doPull && id == geoID && below(t, 3) > 0 {
		c.verb = doGeoPull
	}
	if c.verb.isOperation() {
		c.table = pick(t, id, AllTables, AllTables, AllTables)
		if below(t, 4) == 0 {
			c.by, c.timeout = byPaddle, 0
		}
		if c.by == byPaddle && c.verb == doLoad {
			c.verb = doMerge
		}
	}
	// A call has at most one key for each server, because it does not promise one instant for several rows.
	surely := below(t, int(p))
	for _, server := range p.all() {
		if own := p.cellsOf(id, server); id != sparseID && id != geoID {
			c.cells = append(c.cells, own...)
		} else if server == surely || pick(t, false, true) {
			c.cells = append(c.cells, pick(t, own...))
		}
	}
	return c
}

func (p placement) all() []int { return []int{0, 1, 2}[:p] }
