package mesh

import (
	"context"
	"errors"
	"time"

	"rankcall/engine/internal/brpc"
	"rankcall/engine/internal/pb"
	"rankcall/engine/transport"
)

// queryTimeout is how much longer than its timeout a barrier may take, to learn who is missing.
const queryTimeout = time.Second

var errMissingUnknown = errors.New("it has not said who is missing")

// follower is the barrier's state at every rank but 0.
type follower struct {
	// Both are false until rank 0 has answered.
	leaderIsOurs, leaderIsPaddle bool
}

// arrive tells rank 0 that this rank has arrived. The caller holds b.mu.
func (b *barrier) arrive() {
	round := b.round
	arrival := &pb.Arrival{Round: &round, Life: &b.incarnation, Purpose: new(b.purpose), Ranks: new(uint32(len(b.mesh.Table)))}
	b.sendControl(0, arrival, func(reply *pb.BusReply, err error) {
		switch state := reply.GetBarrier(); {
		case b.round != round || b.broken != nil:
		case err != nil:
			b.stage, b.failure = outside, &transport.BarrierError{Ranks: []int32{0}, Cause: err}
		case state == nil:
			b.leaderIsPaddle = true
		case state.Fault != nil:
			b.markBroken(remoteFault{brpc.PeerText(state.GetFault()), state.GetOutOfStep()}, state.Ranks...)
		default:
			b.round, b.stage, b.leaderIsOurs = round+1, released, true
		}
	})
}

// remoteFault is the reason that rank 0 gave for breaking the barrier.
type remoteFault struct {
	error
	outOfStep bool
}

func (f remoteFault) Unwrap() error {
	if f.outOfStep {
		return transport.ErrOutOfStep
	}
	return transport.ErrBroken
}

// countUnnumberedRelease handles a release by a rank 0 that is Paddle's. If this rank is not waiting, the release is a
// duplicate and is ignored. The caller holds b.mu.
func (b *barrier) countUnnumberedRelease() {
	if b.stage == entered && !b.leaderIsOurs {
		b.round, b.stage = b.round+1, released
	}
}

// askWhoIsMissing asks rank 0 which ranks have not arrived. It returns nil if rank 0 cannot say.
func (b *barrier) askWhoIsMissing() []int32 {
	b.mu.Lock()
	leaderIsPaddle := b.leaderIsPaddle
	b.mu.Unlock()
	client, err := b.mesh.Client(0, 0)
	if err != nil || leaderIsPaddle || !client.Connected() {
		return nil
	}
	body, err := client.Do(context.Background(), &brpc.Call{Method: missingMethod, Repeatable: true, Urgent: true, Timeout: queryTimeout})
	reply, _ := ReadReply(client.Peer, body, err)
	return reply.GetBarrier().GetRanks()
}
