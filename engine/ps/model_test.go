package ps

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"rankcall/engine/internal/testnet"
	"rankcall/engine/transport"
)

var modelScripts = flag.Int("model.scripts", 16, "how many scripts the model test plays")

// Random scripts of calls and faults are played on real servers, and every result must be possible in the model. Each
// script is a subtest that is named after its seed, and those count up from -rapid.seed. A seed fixes the calls and the
// faults but not how they interleave, so give -count to see a failure again.
//
// The scripts are played side by side and not by rapid.Check, because a server waits a second for a client that is gone.
func TestRandomCallsAndFaultsAgreeWithTheModel(t *testing.T) {
	first := int(flag.Lookup("rapid.seed").Value.(flag.Getter).Get().(uint64))
	var running sync.WaitGroup
	slots := make(chan struct{}, 16)
	for seed := first; seed < first+*modelScripts; seed++ {
		slots <- struct{}{}
		running.Go(func() {
			defer func() { <-slots }()
			t.Run(fmt.Sprint(seed), func(t *testing.T) { playScript(t, scripts.Example(seed)) })
		})
	}
	running.Wait()
}

// play is a script in progress.
type play struct {
	*faultyJob
	worlds   []world
	trainers [modelTrainers]trainerMemory
	pushes   [modelTables]int
	saves    int
}

// trainerMemory is what one client has been told, which is the same in all worlds.
type trainerMemory struct {
	// acknowledged has its own pushes since the last load or clear.
	acknowledged [modelTables]cells
	// owed has all trainers' pushes that its geo pulls must bring, and seen has what they have brought.
	owed, seen cells
	// outdated says that a server has restarted since the client was made, and not all tables have been replaced since.
	outdated bool
}

func playScript(t *testing.T, s script) {
	t.Logf("%d servers, with a shared directory: %v", s.placement, s.sharedDir)
	layout := apart
	if s.sharedDir {
		layout = shared
	}
	p := &play{faultyJob: newFaultyJob(t, s.placement, layout(t, int(s.placement))), worlds: []world{{placement: s.placement}}}
	p.newTrainers()
	for _, scene := range s.scenes {
		t.Logf("scene: %s", scene.kind)
		switch scene.kind {
		case callsScene:
			p.calls(scene.fault, scene.calls...)
		case barrierScene, retryScene, deathScene:
			p.synchronousStep(scene)
		case newClientScene:
			p.newTrainer(scene.trainer)
		case newJobScene:
			p.newJob(scene.fault.load)
		}
		p.narrow(scene.trainer)
	}
	t.Log("the end")
	for id := range modelTrainers {
		p.pullAll(id)
		for server := range int(p.placement) {
			p.call(plannedCall{by: id, verb: doGeoPull, table: geoID, from: server})
		}
	}
	p.loadAll()
}

func (p *play) newTrainer(id int) {
	p.replaceClient(id)
	p.trainers[id] = trainerMemory{}
}

func (p *play) newTrainers() {
	for id := range modelTrainers {
		p.newTrainer(id)
	}
}

func (p *play) newJob(path int) {
	p.closeClients()
	r := p.restart(p.all(), path)
	r.newJob = true
	p.newTrainers()
	p.observe(eventsOf(p.placement, nil, r))
}

// observe fails the test if no world explains the events.
func (p *play) observe(events []event) {
	next := advance(p.worlds, events)
	if len(next) == 0 {
		for _, w := range p.worlds[:min(len(p.worlds), 8)] {
			p.t.Log("a world before: ", w)
		}
		p.t.Fatalf("none of %d worlds explains the last results", len(p.worlds))
	}
	p.worlds = next
}

// narrow keeps the number of worlds small.
func (p *play) narrow(trainer int) {
	if len(p.worlds) > 8 {
		p.pullAll(trainer)
	}
	if len(p.worlds) > 32 {
		p.loadAll()
	}
}

func (p *play) pullAll(trainer int) {
	for _, id := range tablesIn(AllTables) {
		pull := plannedCall{by: trainer, verb: doPull, table: id}
		for cell := range modelCells {
			if p.serverOf(id, cell) >= 0 {
				pull.cells = append(pull.cells, cell)
			}
		}
		p.call(pull)
	}
}

// loadAll looks at every table of every path.
func (p *play) loadAll() {
	for path := range modelPaths {
		by := path % modelTrainers
		if p.call(plannedCall{by: by, verb: doLoad, table: AllTables, path: path}) != nil {
			p.call(plannedCall{by: by, verb: doClear, table: AllTables})
			for _, id := range tablesIn(AllTables) {
				if slices.ContainsFunc(p.worlds, func(w world) bool { return w.paths[path].now[id].number != 0 }) {
					p.call(plannedCall{by: by, verb: doLoad, table: id, path: path})
				}
			}
		}
		p.pullAll(1 - by)
	}
}

func (p *play) call(planned plannedCall) error { return p.calls(fault{}, planned)[0].err }

// nextUpdate returns what the next push to a table adds.
func (p *play) nextUpdate(id uint32) updates {
	p.pushes[id]++
	require.LessOrEqual(p.t, p.pushes[id], 24, "a float has no room for another update")
	return 1 << (p.pushes[id] - 1)
}

func (p *play) launch(ctx context.Context, planned plannedCall) *madeCall {
	c := &madeCall{plannedCall: planned, done: make(chan struct{})}
	switch c.verb {
	case doPush:
		c.update = p.nextUpdate(c.table)
	case doSave:
		p.saves++
		c.number = p.saves
	}
	cancel := func() {}
	if c.timeout > 0 {
		ctx, cancel = context.WithTimeout(ctx, c.timeout)
	}
	wait := p.begin(ctx, c)
	go func() {
		defer close(c.done)
		defer cancel()
		c.err = wait()
		c.interrupted = ctx.Err() != nil && (errors.Is(c.err, transport.ErrTimeout) || errors.Is(c.err, transport.ErrCancelled))
	}()
	return c
}

// allDone is closed once the calls have ended.
func allDone(calls []*madeCall) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		for _, c := range calls {
			<-c.done
		}
		close(done)
	}()
	return done
}

// calls makes calls without waiting for any, lets the fault strike, and checks what comes of them.
func (p *play) calls(f fault, planned ...plannedCall) (made []*madeCall) {
	victim := planned[0].by
	trap := p.links[victim].setTrap(f.frame, f.inLastStep)
	release := sync.OnceFunc(func() { close(trap.released) })
	defer release()
	if f.kind == noFault {
		release()
	}
	firstCtx, cancelFirst := context.WithCancel(p.t.Context())
	defer cancelFirst()
	made = append(made, p.launch(firstCtx, planned[0]))
	for _, c := range planned[1:] {
		if !c.late {
			made = append(made, p.launch(p.t.Context(), c))
		}
	}
	select {
	case <-trap.sprung:
		if f.inLastStep {
			giveTime(nil) // For the other servers to take the step.
		}
	case <-allDone(made):
	case <-time.After(testnet.Timeout):
		p.t.Fatalf("calls hang: %v", planned)
	}
	if f.kind == cancelCall {
		cancelFirst()
	}
	restart, early := p.strike(f, victim, made, release), len(made)
	for _, c := range planned {
		if c.late {
			made = append(made, p.launch(p.t.Context(), c))
		}
	}
	giveTime(allDone(made[early:]))
	release()
	select {
	case <-allDone(made):
	case <-time.After(testnet.Timeout):
		p.t.Fatalf("calls hang after %+v: %v", f, planned)
	}
	for _, c := range made { // Any call may need the servers' locks, to compare them first.
		if (f.kind == cutLinks || f.kind == severLinks) && c.by == victim && c.err != nil {
			c.broken = c.broken || strings.Contains(c.err.Error(), errLockLost.Error())
		}
	}
	p.settle(made)
	p.check(made, restart)
	return made
}

// strike carries out a fault, and marks the calls that it gives a reason to fail.
func (p *play) strike(f fault, victim int, made []*madeCall, release func()) (restart *restarted) {
	if f.kind != noFault {
		p.t.Logf("  fault %+v", f)
	}
	for _, c := range made {
		select {
		case <-c.done:
			c.beforeFault = true
		default:
		}
		running := !c.beforeFault || c.interrupted // The last step of an operation outlasts its context.
		switch f.kind {
		case restartFault:
			c.broken = running
		case cutLinks, severLinks, closeClient: // A push or a pull is sent again. A lock may be lost on a busy machine.
			c.broken = c.by == victim && c.verb.isOperation() && running
		}
	}
	switch links := p.links[victim]; f.kind {
	case cutLinks, severLinks:
		links.dialling.Lock()
		defer links.dialling.Unlock()
		for _, server := range f.servers {
			links.cut(server)
		}
		if f.kind == severLinks {
			p.awaitLocks(f.servers)
		}
	case closeClient:
		p.newTrainer(victim)
		for _, server := range p.all() {
			links.cut(server)
		}
	case restartFault:
		for id := range p.trainers {
			p.trainers[id].outdated, p.trainers[id].owed = true, cells{}
		}
		p.restarting.Lock()
		p.stop(f.servers)
		p.restarting.Unlock()
		if f.load != noPath { // A server's load waits for a save to its path, and so for the frame that is held.
			release()
		}
		return p.restart(f.servers, f.load)
	}
	return nil
}

// settle waits until no call that has failed can still take effect. A client's later call is enough for that.
func (p *play) settle(made []*madeCall) {
	for _, c := range made {
		if c.by != byPaddle && c.err != nil && c.mayHaveRun() {
			_ = wait(p.t, p.clients[c.by].IsInitial(p.t.Context(), denseID).future)
		}
	}
	p.awaitLocks(p.all())
}

// check compares the results of calls with the model, and notes what the trainers have been told.
func (p *play) check(made []*madeCall, restart *restarted) {
	var replaced [modelTables]bool
	for _, c := range made {
		p.t.Logf("  %v: update %d, got %v, broken %v, error %v", c.plannedCall, c.update, c.got, c.broken, c.err)
		for _, id := range tablesIn(c.table) {
			replaced[id] = replaced[id] || c.verb.replaces() && c.mayHaveRun()
		}
	}
	for trainer := range p.trainers {
		memory := &p.trainers[trainer]
		for id := range replaced {
			if replaced[id] {
				memory.acknowledged[id] = cells{}
			}
		}
		if replaced[geoID] {
			memory.owed = cells{}
		}
	}
	for _, c := range made {
		if c.by != byPaddle {
			c.acknowledged, c.outdated = p.trainers[c.by].acknowledged, p.trainers[c.by].outdated
		}
	}
	p.observe(eventsOf(p.placement, made, restart))
	for _, c := range made {
		if c.verb == doGeoPull && c.err == nil {
			p.checkGeoPull(c)
		}
	}
	for _, c := range made {
		if c.verb == doPush && c.err == nil && !replaced[c.table] {
			p.acknowledge(c, restart == nil)
		}
	}
	p.checkHealed()
}

// checkGeoPull requires that no update has been lost with an earlier pull that failed.
func (p *play) checkGeoPull(c *madeCall) {
	memory := &p.trainers[c.by]
	for _, key := range p.cellsOf(geoID, c.from) {
		memory.seen[key] |= c.got[key]
		require.Zero(p.t, memory.owed[key]&^memory.seen[key], "trainer %d has missed updates of key %d", c.by, key)
	}
}

func (p *play) acknowledge(push *madeCall, owed bool) {
	for _, cell := range push.cells {
		p.trainers[push.by].acknowledged[push.table][cell] |= push.update
		for trainer := range p.trainers {
			if push.table == geoID && owed {
				p.trainers[trainer].owed[cell] |= push.update
			}
		}
	}
}

func (p *play) isDoubtful() bool {
	return slices.ContainsFunc(p.worlds, func(w world) bool { return w.isDoubtful(AllTables) })
}

// checkHealed requires that old clients go on once every table has been loaded or cleared.
func (p *play) checkHealed() {
	for id := range p.trainers {
		if p.trainers[id].outdated && !p.isDoubtful() {
			valueOf(p.t, p.clients[id].IsInitial(p.t.Context(), denseID))
			p.trainers[id].outdated = false
		}
	}
}

// synchronousStep requires that a barrier applies the mean of the gradients once, and that one which fails drops them.
func (p *play) synchronousStep(s scene) {
	if p.isDoubtful() && p.call(plannedCall{by: s.trainer, verb: doLoad, table: AllTables}) != nil || p.isDoubtful() {
		p.call(plannedCall{by: s.trainer, verb: doClear, table: AllTables})
	}
	ctx, update := p.t.Context(), p.nextUpdate(syncID)
	first, second := p.clients[s.trainer], p.clients[1-s.trainer]
	ok(p.t, first.PushDense(ctx, syncID, repeat(-2*float32(update), modelCells)), second.PushDense(ctx, syncID, repeat(0, modelCells)))
	switch s.kind {
	case barrierScene:
		arrived := first.Barrier(ctx, modelBarrier, SendBarrier)
		p.links[s.trainer].cut(s.fault.servers[0])
		ok(p.t, second.Barrier(ctx, modelBarrier, SendBarrier), arrived)
	case retryScene:
		err := wait(p.t, first.Barrier(testnet.Within(p.t, time.Duration(s.fault.frame)*time.Millisecond), modelBarrier, SendBarrier))
		require.ErrorIs(p.t, err, transport.ErrTimeout)
		arrived := second.Barrier(ctx, modelBarrier, SendBarrier)
		if s.fault.load != noPath { // Let the barrier end before the retry, or not.
			giveTime(arrived.Done())
		}
		ok(p.t, first.Barrier(ctx, modelBarrier, SendBarrier), arrived)
	case deathScene:
		p.newTrainer(1 - s.trainer)
		require.ErrorAs(p.t, wait(p.t, first.Barrier(ctx, modelBarrier, SendBarrier)), new(*transport.BarrierError))
		update = 0
	}
	step := &madeCall{plannedCall: plannedCall{by: s.trainer, verb: doPush, table: syncID, cells: []int{0, 1, 2, 3, 4}}, update: update}
	p.check([]*madeCall{step}, nil)
	p.call(plannedCall{by: 1 - s.trainer, verb: doPull, table: syncID, cells: step.cells})
	if s.kind == deathScene { // Gradients that were kept would show only in the next step.
		s.kind = barrierScene
		p.synchronousStep(s)
	}
}
