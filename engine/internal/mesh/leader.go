package mesh

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"rankcall/engine/action"
	"rankcall/engine/internal/brpc"
	"rankcall/engine/internal/pb"
	"rankcall/engine/transport"
)

// leader is the barrier's state at rank 0. The methods in this file are called with b.mu held, except serveMissing.
type leader struct {
	arrivals     map[int]arrival // The ranks that have arrived in this round.
	incarnations map[int]uint64  // By rank. Only our own ranks have an entry.
	releasing    int             // Calls that are releasing Paddle's ranks.
	fault        *pb.BarrierState
}

// arrival is a rank's arrival, with the request whose reply will release it. Both are nil for one of Paddle's ranks.
type arrival struct {
	request *brpc.Request
	*pb.Arrival
}

func (b *barrier) countUnnumberedArrival(rank int) {
	if _, ours := b.incarnations[rank]; !ours && b.broken == nil {
		b.admit(rank, arrival{})
	}
}

func (b *barrier) handleArrival(rank int, a arrival) {
	outOfStep := func(format string, args ...any) {
		b.markBroken(fmt.Errorf("%w: %s", transport.ErrOutOfStep, fmt.Sprintf(format, args...)), int32(rank))
	}
	switch incarnation, known := b.incarnations[rank]; {
	case known && incarnation != a.GetLife():
		outOfStep("it has restarted")
	case int(a.GetRanks()) != len(b.mesh.Table):
		outOfStep("its table has %d ranks, and that of rank 0 has %d", a.GetRanks(), len(b.mesh.Table))
	case known && a.GetRound()+1 == b.round: // Its release was lost.
		answer(a.request, &pb.BarrierState{})
		return
	case b.round == 0 && a.GetRound() > 0: // Only an earlier process of rank 0 can have released it.
		b.markBroken(fmt.Errorf("%w: it has restarted", transport.ErrOutOfStep), 0)
	case a.GetRound() != b.round:
		outOfStep("it has passed %d barriers, and rank 0 has passed %d", a.GetRound(), b.round)
	}
	if b.fault != nil {
		answer(a.request, b.fault)
		return
	}
	if earlier := b.arrivals[rank].request; earlier != nil {
		earlier.Fail(transport.ErrBadRequest, errors.New("a later arrival has taken its place"))
	}
	b.incarnations[rank] = a.GetLife()
	b.admit(rank, a)
}

func (b *barrier) admit(rank int, a arrival) {
	b.arrivals[rank] = a
	if client, err := b.mesh.Client(rank, 0); err == nil {
		client.MarkStarted()
	}
	b.releaseIfAllArrived()
}

func (b *barrier) releaseIfAllArrived() {
	if b.stage != entered || len(b.arrivals) < len(b.mesh.Table)-1 {
		return
	}
	for _, rank := range slices.Sorted(maps.Keys(b.arrivals)) {
		if a := b.arrivals[rank]; a.Arrival != nil && a.GetPurpose() != b.purpose {
			b.markBroken(fmt.Errorf("%w: it is in %.100q, and rank 0 in %q", transport.ErrOutOfStep, a.GetPurpose(), b.purpose), int32(rank))
			return
		}
	}
	arrivals := b.arrivals
	b.round, b.stage, b.arrivals = b.round+1, released, make(map[int]arrival, len(arrivals))
	for rank, a := range arrivals {
		if a.request != nil {
			answer(a.request, &pb.BarrierState{})
			continue
		}
		b.releasing++
		b.sendControl(rank, nil, func(_ *pb.BusReply, err error) {
			b.releasing--
			if err != nil {
				b.stage = outside
				b.markBroken(err, int32(rank))
			}
		})
	}
}

// broadcastFault tells our own ranks that the barrier is broken: those that are waiting now, and later ones as they
// arrive. Paddle's wire has no way to tell Paddle's ranks.
func (b *barrier) broadcastFault(cause error, ranks []int32) {
	b.fault = &pb.BarrierState{Fault: new(cause.Error()), Ranks: ranks, OutOfStep: new(errors.Is(cause, transport.ErrOutOfStep))}
	for _, a := range b.arrivals {
		if a.request != nil {
			answer(a.request, b.fault)
		}
	}
	clear(b.arrivals)
}

// closeCause is what the other ranks are told when rank 0 closes. It names the missing ranks, because the others are
// often about to time out too and could then no longer ask.
func (b *barrier) closeCause() error {
	if b.stage != entered {
		return errors.New("it has closed")
	}
	return fmt.Errorf("it has closed while it waited for ranks %s", action.FoldRanks(b.missing()))
}

func (b *barrier) missing() (ranks []int32) {
	for rank := range b.mesh.Table {
		if _, came := b.arrivals[rank]; !came && (rank != 0 || b.stage != entered) {
			ranks = append(ranks, int32(rank))
		}
	}
	return ranks
}

func (b *barrier) serveMissing(r *brpc.Request) {
	b.mu.Lock()
	defer b.mu.Unlock()
	answer(r, &pb.BarrierState{Ranks: b.missing()})
}
