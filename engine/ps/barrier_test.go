package ps

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/internal/testnet"
	"rankcall/engine/transport"
)

func synchronous(t *testing.T, trainers int) *Tables {
	return declare(t, Table{ID: denseID, Kind: Dense, Size: 3, Rule: "sum", Sync: true},
		Table{ID: geoID, Kind: Geo, Size: 1, Trainers: trainers}, Table{ID: barrierID, Kind: Barrier, Trainers: trainers})
}

// held enters the barrier, and returns once every server has the trainer waiting.
func (j *job) held(c *Client) *Future {
	j.t.Helper()
	f := c.Barrier(j.t.Context(), barrierID, SendBarrier)
	j.awaitArrival(c.id)
	require.False(j.t, f.hasEnded())
	return f
}

func (j *job) awaitArrival(trainer int32) {
	for _, server := range j.running {
		testnet.Until(j.t, func() bool {
			server.barriers.mu.Lock()
			defer server.barriers.mu.Unlock()
			return server.barriers.tables[barrierID].waiting[trainer] != nil
		})
	}
}

func requireBlames(t *testing.T, f *Future, cause transport.Code, trainers ...int32) {
	t.Helper()
	failure, found := errors.AsType[*transport.BarrierError](wait(t, f))
	require.True(t, found, f.Wait())
	assert.Equal(t, trainers, failure.Ranks)
	assert.ErrorIs(t, failure, cause)
}

func TestABarrierAppliesTheMeanOfThePushes(t *testing.T) {
	j, ctx := serve(t, synchronous(t, 2), "", ""), t.Context()
	other := j.trainer(1)
	ok(t, j.PushDense(ctx, denseID, repeat(1, 3)), other.PushDense(ctx, denseID, repeat(4, 3)))
	first, early, late := j.held(j.Client), repeat(stale, 3), repeat(stale, 3)
	behind := j.PullDense(ctx, denseID, late)
	ok(t, other.PullDense(ctx, denseID, early), other.Barrier(ctx, barrierID, RecvBarrier), first, behind)
	assert.Equal(t, repeat(0, 3), early)
	assert.Equal(t, repeat(2.5, 3), late, "a pull waits for the barrier before it")
	assert.Equal(t, repeat(2.5, 3), j.dense(denseID))
	ok(t, j.held(other), j.Barrier(ctx, barrierID, RecvBarrier))
	assert.Equal(t, repeat(2.5, 3), j.dense(denseID), "nothing was pushed")
}

func TestQuickReentryStrandsNobody(t *testing.T) {
	j, ctx := serve(t, synchronous(t, 3), "", ""), testnet.Context(t)
	trainers := []*Client{j.Client, j.trainer(1), j.trainer(2)}
	testnet.All(t, 3, func(id int) error {
		c, pulled := trainers[id], make([]float32, 3)
		for round := range 50 {
			c.PushDense(ctx, denseID, repeat(float32(id), 3))
			if err := errors.Join(c.Barrier(ctx, barrierID, SendBarrier).Wait(), c.PullDense(ctx, denseID, pulled).Wait()); err != nil {
				return err
			}
			if want := float32(round + 1); pulled[0] != want || pulled[2] != want {
				return fmt.Errorf("round %d gave %v", round, pulled)
			}
		}
		return nil
	})
}

func TestATrainerLeavesForGood(t *testing.T) {
	j, ctx := serve(t, synchronous(t, 3), "", ""), t.Context()
	second, third := j.trainer(1), j.trainer(2)
	staying, leaving := j.held(j.Client), j.held(second)
	twin := j.trainer(1)
	ok(t, twin.Barrier(ctx, barrierID, Leave), second.Barrier(ctx, barrierID, Leave))
	assert.ErrorContains(t, wait(t, leaving), "has left")
	ok(t, third.Barrier(ctx, barrierID, Leave), staying, j.Barrier(ctx, barrierID, SendBarrier))
	assert.ErrorContains(t, wait(t, third.Barrier(ctx, barrierID, SendBarrier)), "trainer 2 has left")
}

func TestADeadTrainerIsNamedAndMayComeBack(t *testing.T) {
	t.Parallel()
	j, ctx := serve(t, synchronous(t, 3), "", ""), t.Context()
	dying := j.trainer(1)
	ok(t, dying.PushSparse(ctx, geoID, []uint64{0}, []float32{1})) // That is for server 0 alone.
	valueOf(t, dying.TableStat(ctx, geoID))
	waiting := j.held(j.Client)
	require.NoError(t, dying.Close())
	requireBlames(t, waiting, transport.ErrBroken, 1)
	requireBlames(t, j.Barrier(ctx, barrierID, SendBarrier), transport.ErrBroken, 1)
	ok(t, j.held(j.trainer(1)), j.held(j.trainer(2)), j.Barrier(ctx, barrierID, SendBarrier))
}

func TestATrainerLivesWhileAnyOfItsClientsDoes(t *testing.T) {
	t.Parallel()
	j, ctx := serve(t, synchronous(t, 3), ""), t.Context()
	for _, c := range []*Client{j.trainer(1), j.trainer(1), j.trainer(2)} {
		ok(t, c.PushDense(ctx, denseID, repeat(1, 3)))
	}
	extra := j.trainer(1)
	ok(t, extra.PushDense(ctx, denseID, repeat(1, 3)))
	waiting, b := j.held(j.Client), j.running[0].barriers
	require.NoError(t, extra.Close())
	testnet.Until(t, func() bool {
		b.mu.Lock()
		defer b.mu.Unlock()
		return len(b.presence[1]) == 2
	})
	ok(t, j.held(j.trainer(1)), j.trainer(2).Barrier(ctx, barrierID, SendBarrier), waiting)
}

func TestABarrierNamesLateTrainers(t *testing.T) {
	j := launch(t, ServerConfig{Tables: synchronous(t, 3), BarrierTimeout: 20 * time.Millisecond}, "", "")
	requireBlames(t, j.Barrier(t.Context(), barrierID, SendBarrier), transport.ErrTimeout, 1, 2)
	requireBlames(t, j.trainer(1).Barrier(t.Context(), barrierID, SendBarrier), transport.ErrTimeout, 0, 2)
}

func TestAServerThatStopsEndsItsBarrier(t *testing.T) {
	j := serve(t, synchronous(t, 2), "")
	waiting := j.held(j.Client)
	require.NoError(t, j.running[0].Close())
	assert.ErrorContains(t, wait(t, waiting), "the server is stopping")
}

func TestClearingBringsBackTrainersThatHaveLeft(t *testing.T) {
	j := pair(t, synchronous(t, 1))
	for _, id := range []uint32{barrierID, AllTables} {
		ok(t, j.Barrier(t.Context(), barrierID, Leave))
		require.ErrorContains(t, wait(t, j.Barrier(t.Context(), barrierID, SendBarrier)), "has left")
		ok(t, j.Clear(t.Context(), id), j.Barrier(t.Context(), barrierID, SendBarrier))
	}
}

func TestARestartedTrainerThatHasOnlyPulledIsWaitedFor(t *testing.T) {
	j := pair(t, synchronous(t, 2))
	other := j.trainer(1)
	ok(t, other.PushDense(t.Context(), denseID, repeat(1, 3)))
	require.NoError(t, other.Close())
	require.ErrorIs(t, wait(t, j.Barrier(t.Context(), barrierID, SendBarrier)), transport.ErrBroken)
	other = j.trainer(1)
	ok(t, other.PullDense(t.Context(), denseID, repeat(0, 3)))
	ok(t, j.held(j.Client), other.Barrier(t.Context(), barrierID, SendBarrier))
}

// timedOut enters the barrier, and gives up the wait once the trainer has arrived.
func (j *job) timedOut(c *Client) {
	ctx, expire := context.WithCancelCause(j.t.Context())
	f := c.Barrier(ctx, barrierID, SendBarrier)
	j.awaitArrival(c.id)
	expire(context.DeadlineExceeded)
	require.ErrorIs(j.t, wait(j.t, f), transport.ErrTimeout)
}

func TestARetryAfterATimeoutResumesTheBarrier(t *testing.T) {
	j, ctx := serve(t, synchronous(t, 2), "", ""), t.Context()
	other := j.trainer(1)
	j.timedOut(j.Client)
	j.timedOut(j.Client)
	ok(t, other.Barrier(ctx, barrierID, SendBarrier))
	ok(t, j.Barrier(ctx, barrierID, SendBarrier)) // It was passed between the two calls.

	j.timedOut(j.Client)
	ok(t, other.Barrier(ctx, barrierID, SendBarrier))
	j.queue.mu.Until(ctx, func() bool { return !j.queue.running })
	testnet.Take(t, j.unreported[barrierID].Done())
	ok(t, j.PushDense(ctx, denseID, repeat(1, 3)))
	ok(t, j.held(j.Client), other.Barrier(ctx, barrierID, SendBarrier)) // The push began another step.
	assert.Equal(t, repeat(1, 3), j.dense(denseID))
}

func TestAFailedBarrierDropsTheGradientsOfItsStep(t *testing.T) {
	t.Parallel()
	j, ctx := serve(t, synchronous(t, 3), "", ""), t.Context()
	dying, slow := j.trainer(1), j.trainer(2)
	for _, c := range []*Client{j.Client, dying, slow} {
		ok(t, c.PushDense(ctx, denseID, repeat(1000, 3)))
	}
	require.NoError(t, dying.Close())
	requireBlames(t, j.Barrier(ctx, barrierID, SendBarrier), transport.ErrBroken, 1)

	restarted := j.trainer(1)
	ok(t, restarted.PushDense(ctx, denseID, repeat(1, 3)))
	assert.ErrorContains(t, wait(t, slow.PushDense(ctx, denseID, repeat(1000, 3))), "the barrier of this step has failed")
	requireBlames(t, slow.Barrier(ctx, barrierID, SendBarrier), transport.ErrBroken, 1)
	ok(t, j.PushDense(ctx, denseID, repeat(1, 3)), slow.PushDense(ctx, denseID, repeat(4, 3)))
	ok(t, j.held(restarted), j.held(slow), j.Barrier(ctx, barrierID, SendBarrier))
	assert.Equal(t, repeat(2, 3), j.dense(denseID))
}

func TestABarrierThatFailsOnOneServerAppliesNothingOnAny(t *testing.T) {
	t.Parallel()
	j, ctx := serve(t, synchronous(t, 2), "", ""), t.Context()
	dying := j.trainer(1)
	ok(t, j.PushDense(ctx, denseID, repeat(1000, 3)), dying.PushDense(ctx, denseID, repeat(1000, 3)))
	waiting, arrival := j.held(j.Client), dying.request(barrier, barrierID, []byte("0"))
	arrival.WillConfirm = new(true)
	require.NoError(t, dying.exchange(ctx, optionsFor(barrier), partsFor(dying.servers[:1], arrival, nil)))
	require.NoError(t, dying.Close())
	requireBlames(t, waiting, transport.ErrBroken, 1)

	restarted := j.trainer(1)
	ok(t, j.PushDense(ctx, denseID, repeat(1, 3)), restarted.PushDense(ctx, denseID, repeat(1, 3)))
	ok(t, j.held(restarted), j.Barrier(ctx, barrierID, SendBarrier))
	assert.Equal(t, repeat(1, 3), j.dense(denseID))
}

func TestAStepThatWouldOverflowOnOneServerIsAppliedOnNone(t *testing.T) {
	j, ctx := serve(t, synchronous(t, 1), "", ""), t.Context()
	gradient := []float32{1, 1, 3e38}
	ok(t, j.PushDense(ctx, denseID, gradient), j.Barrier(ctx, barrierID, SendBarrier), j.PushDense(ctx, denseID, gradient))
	assert.ErrorContains(t, wait(t, j.Barrier(ctx, barrierID, SendBarrier)), "would overflow")
	ok(t, j.Barrier(ctx, barrierID, SendBarrier))
	assert.Equal(t, gradient, j.dense(denseID))
}
