package mesh

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"rankcall/engine/action"
	"rankcall/engine/internal/brpc"
	"rankcall/engine/internal/errs"
	"rankcall/engine/internal/monitor"
	"rankcall/engine/transport"
)

// watchAfter is how long a barrier waits before it starts to check that the ranks that it waits for are alive.
const watchAfter = 100 * time.Millisecond

// barrier is Paddle's barrier: every rank tells rank 0 that it has arrived, and rank 0 then releases every rank. Our
// own ranks number their arrivals and get their release as the reply, so a duplicate is never counted twice. Paddle's
// ranks send unnumbered arrivals, and are released by a separate call.
//
// Invariants:
//   - stage goes from outside to entered to released, and back to outside when a call of Barrier reports the release or
//     the barrier fails. A timeout leaves the stage as it is, which lets the next call resume.
//   - round rises by one at each release, and at no other time.
//   - Once broken is set, it is never cleared.
//   - mu is taken before Mesh.mu.
type barrier struct {
	mesh        *Mesh
	incarnation uint64 // Random, so that rank 0 can tell when a rank has restarted.

	mu      monitor.Monitor
	round   uint64 // How many barriers have been released.
	stage   stage
	purpose string
	waiting bool  // A call of Barrier is in progress.
	failure error // Why this rank's arrival failed. The next call tries again.
	broken  error // Why no barrier can be passed any more.

	leader   // Used only at rank 0.
	follower // Used at every other rank.
}

// stage says how far this rank is in the current barrier.
type stage int

const (
	outside stage = iota
	entered
	released // Rank 0 has released this rank, but no call of Barrier has returned that yet.
)

func (b *barrier) init(m *Mesh) {
	b.mesh, b.incarnation = m, rand.Uint64()
	b.arrivals, b.incarnations = map[int]arrival{}, map[int]uint64{}
}

// Barrier waits until every rank has called it with the same purpose. If ctx ends first, this rank still counts as
// having arrived, and the next call resumes the same barrier.
func (m *Mesh) Barrier(ctx context.Context, purpose string) error {
	b := &m.barrier
	if absent := slices.Index(m.Table, ""); absent >= 0 && len(m.Table) > 1 {
		return errs.Argument("a barrier needs ranks 0 to %d, and the table lacks rank %d", len(m.Table)-1, absent)
	}
	if err := b.enter(purpose); err != nil {
		return err
	}
	over := b.mu.Until(ctx, b.over)
	var missing []int32
	if !over && m.Rank != 0 && !brpc.Cancelled(ctx) {
		missing = b.askWhoIsMissing()
	}
	err := b.leave(ctx, missing)
	if m.Rank == 0 && m.server != nil {
		m.server.Flush() // The releases must reach the kernel, because this process may exit next.
	}
	if err == nil {
		m.markAllStarted()
	}
	return err
}

func (b *barrier) enter(purpose string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.waiting:
		return errs.State("another thread is in %s", b.purpose)
	case b.stage != outside && purpose != b.purpose:
		return errs.State("%s has not finished; call it again first", b.purpose)
	}
	b.waiting = true
	if b.stage == outside && b.broken == nil {
		b.stage, b.purpose, b.failure = entered, purpose, nil
		round := b.round
		time.AfterFunc(watchAfter, func() { b.watch(round) })
		if b.mesh.Rank == 0 {
			b.releaseIfAllArrived()
		} else {
			b.arrive()
		}
	}
	return nil
}

func (b *barrier) passed() bool { return b.stage == released && b.releasing == 0 }

func (b *barrier) over() bool { return b.passed() || b.broken != nil || b.failure != nil }

func (b *barrier) leave(ctx context.Context, missing []int32) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.waiting = false
	switch {
	case b.passed():
		b.stage = outside
		return nil
	case b.broken != nil:
		b.stage = outside
		return b.broken
	case b.failure != nil:
		return b.failure
	case b.stage == released:
		return monitor.Unfinished(ctx, fmt.Errorf("%d ranks have yet to take their release from the barrier", b.releasing))
	case b.mesh.Rank == 0:
		missing = b.missing()
	case len(missing) == 0:
		return &transport.BarrierError{Ranks: []int32{0}, Cause: monitor.Unfinished(ctx, errMissingUnknown)}
	}
	return &transport.BarrierError{Ranks: missing, Cause: context.Cause(ctx)}
}

// watch breaks the barrier if a rank dies that this rank is waiting for: rank 0 watches all the others, and they watch
// rank 0. It returns when this rank leaves the round.
func (b *barrier) watch(round uint64) {
	left := func() bool { return b.round != round || b.stage != entered || b.broken != nil }
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	b.mu.Lock()
	defer b.mu.Unlock()
	if left() {
		return
	}
	for rank := range b.mesh.Table {
		if (rank == 0) != (b.mesh.Rank == 0) {
			go b.watchRank(ctx, rank, round)
		}
	}
	b.mu.Await(ctx, left)
}

func (b *barrier) watchRank(ctx context.Context, rank int, round uint64) {
	client, err := b.mesh.Client(rank, 0)
	if err != nil {
		return
	}
	if death := client.Watch(ctx); death != nil {
		b.mu.Change(func() {
			if b.round == round {
				b.markBroken(death, int32(rank))
			}
		})
	}
}

// markBroken breaks the barrier for good, and blames these ranks. The caller holds b.mu.
func (b *barrier) markBroken(cause error, ranks ...int32) {
	if b.broken == nil {
		b.broken = &transport.BarrierError{Ranks: ranks, Cause: cause}
		b.broadcastFault(cause, ranks)
	}
}

func (b *barrier) close() {
	b.mu.Change(func() {
		if b.broken == nil && b.mesh.Rank == 0 {
			b.broadcastFault(b.closeCause(), []int32{0})
		}
		b.broken = action.ErrClosed
	})
}

// Count handles an unnumbered control message, as Paddle's ranks send. At rank 0 that is the arrival of another rank,
// and elsewhere it is the release by rank 0.
func (m *Mesh) Count(from int) (err error) {
	if err := m.CheckRank(from); err != nil {
		return err
	}
	if (from == 0) == (m.Rank == 0) {
		return errs.Argument("rank %d has no part in the barrier of rank %d", from, m.Rank)
	}
	b := &m.barrier
	b.mu.Change(func() {
		if m.Rank == 0 {
			b.countUnnumberedArrival(from)
		} else {
			b.countUnnumberedRelease()
		}
	})
	return nil
}
