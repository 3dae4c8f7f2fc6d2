package ps

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"rankcall/engine/action"
	"rankcall/engine/internal/brpc"
	"rankcall/engine/internal/pb"
	"rankcall/engine/ps/internal/table"
	"rankcall/engine/transport"
)

// BarrierType has Paddle's numbers. The first two are the same to a server.
type BarrierType int32

const (
	SendBarrier BarrierType = iota
	RecvBarrier
	// Leave takes a trainer out of all later barriers of the table, and does not wait.
	Leave
)

// deathGrace is how long a trainer may be without a connection. Our client dials again within milliseconds.
const deathGrace = time.Second

// barriers has a server's barrier tables, and knows which of our trainers are alive.
//
// A trainer becomes dead when the last of its clients in presence has had no connection for deathGrace. Any later
// request from that trainer makes it alive again. Paddle's trainers show no presence, so they are never declared dead.
type barriers struct {
	timeout time.Duration
	mu      sync.Mutex
	tables  map[uint32]*barrierTable
	step    trainingStep
	// presence has the unanswered calls by which clients show that they are there. A trainer may have several clients.
	presence map[int32]map[*brpc.Caller]*brpc.Request
	dead     map[int32]bool
	anyDead  atomic.Bool // False if dead is empty. It keeps most requests off mu, which a large push holds for long.
	closed   bool
}

// barrierTable is the state of one barrier table. No trainer is in both left and waiting, so the barrier is complete
// when their sizes add up to trainers.
type barrierTable struct {
	trainers int
	left     map[int32]bool
	waiting  map[int32][]*brpc.Request // A trainer that asks twice counts once.
	// confirmers has the waiting calls' clients, or is nil if any of them will not confirm the barrier.
	confirmers []*brpc.Caller
	timer      *time.Timer // Runs while anyone waits.
}

func newBarriers(specs *Tables, timeout time.Duration, synchronous synchronousTables) *barriers {
	b := &barriers{
		timeout: timeout, step: newTrainingStep(synchronous), tables: map[uint32]*barrierTable{},
		presence: map[int32]map[*brpc.Caller]*brpc.Request{}, dead: map[int32]bool{},
	}
	for id, spec := range specs.specs {
		if spec.Kind == table.BarrierKind {
			b.tables[id] = &barrierTable{trainers: spec.Trainers, left: map[int32]bool{}, waiting: map[int32][]*brpc.Request{}}
		}
	}
	return b
}

func (s *Server) barrier(r request) (*brpc.Body, error) {
	spec, err := s.specs.find(r.GetTable(), table.BarrierKind)
	if err != nil {
		return nil, err
	}
	if len(r.Params) == 0 {
		return nil, errors.New("params lacks the type of the barrier")
	}
	kind, err := strconv.Atoi(string(r.Params[0]))
	if err != nil || kind < int(SendBarrier) || kind > int(Leave) {
		return nil, fmt.Errorf("the type of a barrier is 0, 1 or 2, not %.20q", r.Params[0])
	}
	if r.GetClient() < 0 || int(r.GetClient()) >= spec.Trainers {
		return nil, fmt.Errorf("client %d is not one of the table's %d trainers", r.GetClient(), spec.Trainers)
	}
	return s.barriers.arrive(spec.ID, r.GetClient(), BarrierType(kind), r)
}

func (b *barriers) arrive(id uint32, trainer int32, kind BarrierType, r request) (*brpc.Body, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	m, call := b.tables[id], r.call
	failure := b.step.arrive(trainer, call.Caller)
	switch {
	case b.closed:
		return nil, errStopping
	case kind == Leave:
		m.left[trainer] = true
		for _, earlier := range m.waiting[trainer] {
			_ = earlier.Reply(marshalReply(refusal(errors.New("the trainer has left")), 0))
		}
		delete(m.waiting, trainer)
		b.finishIfDecided(m)
		return done(nil)
	case m.left[trainer]:
		return nil, fmt.Errorf("trainer %d has left the barrier for good", trainer)
	case failure != nil:
		return marshalReply(failure, 0), nil
	case r.GetWillConfirm() && (len(m.waiting) == 0 || m.confirmers != nil):
		m.confirmers = append(m.confirmers, call.Caller)
	default:
		m.confirmers = nil
	}
	m.waiting[trainer] = append(m.waiting[trainer], call)
	if m.timer == nil && b.timeout > 0 {
		var timer *time.Timer
		timer = time.AfterFunc(b.timeout, func() {
			b.mu.Lock()
			defer b.mu.Unlock()
			if m.timer == timer {
				b.fail(m, fmt.Errorf("waited for %v", b.timeout), m.missing(), false)
			}
		})
		m.timer = timer
	}
	b.finishIfDecided(m)
	return nil, nil
}

// finishIfDecided releases a barrier at which every trainer has arrived, and fails a barrier that is waiting for a dead
// trainer. The caller holds b.mu.
func (b *barriers) finishIfDecided(m *barrierTable) {
	if len(m.waiting) == 0 {
		m.answer(nil)
		return
	}
	if len(m.waiting)+len(m.left) == m.trainers {
		m.answer(b.step.pass(m.confirmers))
		return
	}
	var dead []int32
	for trainer := range b.dead {
		if m.lacks(trainer) {
			dead = append(dead, trainer)
		}
	}
	if len(dead) > 0 {
		b.fail(m, errors.New("gone without leaving"), dead, true)
	}
}

func (m *barrierTable) lacks(trainer int32) bool {
	return int(trainer) < m.trainers && m.waiting[trainer] == nil && !m.left[trainer]
}

func (m *barrierTable) missing() (trainers []int32) {
	for trainer := range int32(m.trainers) {
		if m.lacks(trainer) {
			trainers = append(trainers, trainer)
		}
	}
	return trainers
}

// fail ends a round, and drops the gradients of its step. The caller holds b.mu.
func (b *barriers) fail(m *barrierTable, cause error, missing []int32, dead bool) {
	slices.Sort(missing)
	reply := refusal(fmt.Errorf("trainers %s: %w", action.FoldRanks(missing), cause))
	reply.Missing, reply.Dead = missing, &dead
	b.step.fail(reply, m.lacks)
	m.answer(reply)
}

// answer sends the reply to every waiting trainer, which ends the round.
func (m *barrierTable) answer(reply *pb.PsReply) {
	for _, calls := range m.waiting {
		for _, call := range calls {
			_ = call.Reply(marshalReply(reply, 0))
		}
	}
	clear(m.waiting)
	m.confirmers = nil
	if m.timer != nil {
		m.timer.Stop()
		m.timer = nil
	}
}

func (s *Server) showPresence(r request) (*brpc.Body, error) {
	b, trainer, caller := s.barriers, r.GetClient(), r.call.Caller
	if trainer < 0 || trainer >= transport.MaxPeers {
		return nil, fmt.Errorf("%d is not the id of a client", trainer)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.presence[trainer] == nil {
		b.presence[trainer] = map[*brpc.Caller]*brpc.Request{}
	}
	b.endPresence(trainer, caller) // Answer any such call from an earlier connection.
	b.presence[trainer][caller] = r.call
	caller.OnLeave(func() { time.AfterFunc(deathGrace, func() { b.declareDeadIfGone(trainer, r.call) }) })
	return nil, nil
}

// endPresence answers and forgets a client's showPresence call. The caller holds b.mu.
func (b *barriers) endPresence(trainer int32, caller *brpc.Caller) (found bool) {
	call := b.presence[trainer][caller]
	if call != nil {
		_ = call.Reply(marshalReply(new(pb.PsReply), 0))
		delete(b.presence[trainer], caller)
	}
	return call != nil
}

func (b *barriers) declareDeadIfGone(trainer int32, shown *brpc.Request) {
	b.mu.Lock()
	defer b.mu.Unlock()
	caller := shown.Caller
	if b.presence[trainer][caller] != shown { // The client has been back since, so its grace has begun anew.
		return
	}
	if b.closed || caller.Connected() || !b.endPresence(trainer, caller) || len(b.presence[trainer]) > 0 {
		return
	}
	b.dead[trainer] = true
	b.anyDead.Store(true)
	for _, m := range b.tables {
		b.finishIfDecided(m)
	}
}

// markAlive is called for every request, not only for showPresence, because a restarted trainer may pull for a long
// time before it pushes.
func (b *barriers) markAlive(trainer int32) {
	if !b.anyDead.Load() {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.dead, trainer)
	b.anyDead.Store(len(b.dead) > 0)
}

// clear forgets who has left one table, or all, and who has died.
func (b *barriers) clear(id uint32, all bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for each, m := range b.tables {
		if all || each == id {
			clear(m.left)
			clear(b.dead)
			clear(b.step.dropped)
		}
	}
}

var errStopping = errors.New("the server is stopping")

func (b *barriers) close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	for _, m := range b.tables {
		m.answer(refusal(errStopping))
	}
}
