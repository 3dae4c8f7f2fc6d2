package ps

import (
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

// held enters the barrier, and checks by a later call that the servers have not answered.
func held(t *testing.T, c *Client) *Future {
	t.Helper()
	f := c.Barrier(t.Context(), barrierID, SendBarrier)
	valueOf(t, c.TableStat(t.Context(), barrierID))
	select {
	case <-f.Done():
		require.FailNow(t, "the barrier has ended", "with %v", f.Wait())
	default:
	}
	return f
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
	first, again := held(t, j.Client), held(t, j.Client) // Asking twice counts once.
	assert.Equal(t, repeat(0, 3), j.dense(denseID))
	ok(t, other.Barrier(ctx, barrierID, RecvBarrier), first, again)
	assert.Equal(t, repeat(2.5, 3), j.dense(denseID))
	ok(t, held(t, other), j.Barrier(ctx, barrierID, RecvBarrier))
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
	staying, leaving := held(t, j.Client), held(t, second)
	ok(t, second.Barrier(ctx, barrierID, Leave), second.Barrier(ctx, barrierID, Leave))
	assert.ErrorContains(t, wait(t, leaving), "has left")
	ok(t, held(t, j.Client), third.Barrier(ctx, barrierID, Leave), staying, j.Barrier(ctx, barrierID, SendBarrier))
	assert.ErrorContains(t, wait(t, third.Barrier(ctx, barrierID, SendBarrier)), "trainer 2 has left")
}

func TestADeadTrainerIsNamedAndMayComeBack(t *testing.T) {
	t.Parallel()
	j, ctx := serve(t, synchronous(t, 3), "", ""), t.Context()
	dying := j.trainer(1)
	ok(t, dying.PushSparse(ctx, geoID, []uint64{0}, []float32{1})) // That is for server 0 alone.
	valueOf(t, dying.TableStat(ctx, geoID))
	waiting := held(t, j.Client)
	require.NoError(t, dying.Close())
	requireBlames(t, waiting, transport.ErrBroken, 1)
	requireBlames(t, j.Barrier(ctx, barrierID, SendBarrier), transport.ErrBroken, 1)
	ok(t, held(t, j.trainer(1)), held(t, j.trainer(2)), j.Barrier(ctx, barrierID, SendBarrier))
}

func TestATrainerLivesWhileAnyOfItsClientsDoes(t *testing.T) {
	t.Parallel()
	j, ctx := serve(t, synchronous(t, 3), ""), t.Context()
	for _, c := range []*Client{j.trainer(1), j.trainer(1), j.trainer(2)} {
		ok(t, c.PushDense(ctx, denseID, repeat(1, 3)))
	}
	extra := j.trainer(1)
	ok(t, extra.PushDense(ctx, denseID, repeat(1, 3)))
	waiting, b := held(t, j.Client), j.running[0].barriers
	require.NoError(t, extra.Close())
	testnet.Until(t, func() bool {
		b.mu.Lock()
		defer b.mu.Unlock()
		return len(b.presence[1]) == 2
	})
	ok(t, held(t, j.trainer(1)), j.trainer(2).Barrier(ctx, barrierID, SendBarrier), waiting)
}

func TestABarrierNamesLateTrainers(t *testing.T) {
	j := launch(t, ServerConfig{Tables: synchronous(t, 3), BarrierTimeout: 20 * time.Millisecond}, "", "")
	requireBlames(t, j.Barrier(t.Context(), barrierID, SendBarrier), transport.ErrTimeout, 1, 2)
	requireBlames(t, j.trainer(1).Barrier(t.Context(), barrierID, SendBarrier), transport.ErrTimeout, 0, 2)
}

func TestAServerThatStopsEndsItsBarrier(t *testing.T) {
	j := serve(t, synchronous(t, 2), "")
	waiting := held(t, j.Client)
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
	ok(t, held(t, j.Client), other.Barrier(t.Context(), barrierID, SendBarrier))
}
