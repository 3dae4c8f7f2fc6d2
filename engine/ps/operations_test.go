package ps

import (
	"cmp"
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/internal/testnet"
	"rankcall/engine/transport"
)

func TestSavesAndLoadsAtOnceLeaveOneWholeModel(t *testing.T) {
	tables := declare(t, Table{ID: 0, Kind: Dense, Size: 8}, Table{ID: 1, Kind: Dense, Size: 8})
	dirs, ctx := shared(t, 3), testnet.Context(t)
	first, second := serve(t, tables, dirs...), serve(t, tables, dirs...) // Two jobs, with one path.
	for i, j := range []*job{first, second} {
		ok(t, j.PushDenseParam(ctx, 0, repeat(float32(i), 8)), j.PushDenseParam(ctx, 1, repeat(float32(i), 8)))
		j.save([]string{"first", "second"}[i])
	}
	clients := []*Client{first.Client, first.trainer(1), second.Client, first.trainer(2)}
	for round := range 10 {
		testnet.All(t, len(clients), func(i int) error {
			if i == 3 {
				return clients[i].Load(ctx, AllTables, []string{"first", "second"}[round%2]).Wait()
			}
			return clients[i].Save(ctx, AllTables, "s", Checkpoint).Wait()
		})
		require.NoError(t, first.load("s"))
		require.Len(t, slices.Compact(append(first.dense(0), first.dense(1)...)), 1)
	}
}

func TestAClientThatDiesInALoadLeavesNoMixedModel(t *testing.T) {
	for name, c := range map[string]struct {
		steps func(manual)
		lost  bool
	}{
		"while reading":  {func(m manual) { m.take(readSave, 0, 1) }, false},
		"while applying": {func(m manual) { m.take(readSave, 0, 1).take(beginReplacing, 0, 1).take(applyLoad, 0) }, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			j := pair(t, everyKind(t))
			j.train(1)
			j.save("s")
			saved := j.content()
			j.train(2)
			trained, load := j.content(), j.lockAll(t, "DIES")
			c.steps(load)
			require.NoError(t, load.Close())
			if c.lost {
				j.requireLost(1)
			} else {
				assert.Equal(t, trained, j.content())
			}
			require.NoError(t, j.load("s"))
			assert.Equal(t, saved, j.content())
		})
	}
}

func TestAStepWithoutTheLockIsRefused(t *testing.T) {
	j := pair(t, everyKind(t))
	late := j.lockAll(t, "LATE").take(stageSave, 0, 1).take(releaseLock, 0, 1)
	assert.ErrorContains(t, late.try(commitSave, 0), "has lost its turn")
}

func TestACallThatTimesOutBeforeItsTurnIsNotSent(t *testing.T) {
	j, ctx := serve(t, synchronous(t, 2), "", ""), t.Context()
	barrier := j.held(j.Client)
	late := j.PushSparse(testnet.Briefly(t), geoID, []uint64{1}, []float32{1})
	assert.ErrorIs(t, wait(t, late), transport.ErrTimeout)
	ok(t, j.trainer(1).Barrier(ctx, barrierID, SendBarrier), barrier)
	assert.Equal(t, []float32{0}, j.rows(geoID, 1))
}

func TestCallsThatWaitTheirTurnFillTheQueue(t *testing.T) {
	j := launch(t, ServerConfig{Tables: synchronous(t, 2), Options: transport.Options{MaxBodySize: 1024}}, "")
	barrier, taken := j.held(j.Client), 0
	for j.PushSparse(t.Context(), geoID, []uint64{1}, []float32{1}).Refused() == nil {
		taken++
		require.Less(t, taken, 4096/12)
	}
	ok(t, j.trainer(1).Barrier(t.Context(), barrierID, SendBarrier), barrier, j.Flush(t.Context()))
	assert.Equal(t, []float32{float32(taken)}, j.rows(geoID, 1))
}

func TestCallsTakeEffectInTheirOrderWithoutAWait(t *testing.T) {
	j, ctx := pair(t, declare(t, Table{Kind: Dense, Size: 4, Rule: "sum"})), t.Context()
	loaded, last := repeat(stale, 4), repeat(stale, 4)
	ok(t, j.PushDense(ctx, 0, repeat(1, 4)), j.Save(ctx, 0, "s", Checkpoint), j.PushDense(ctx, 0, repeat(10, 4)),
		j.Load(ctx, 0, "s"), j.PullDense(ctx, 0, loaded), j.PushDense(ctx, 0, repeat(100, 4)), j.PullDense(ctx, 0, last))
	assert.Equal(t, repeat(1, 4), loaded)
	assert.Equal(t, repeat(101, 4), last)
}

func TestFinalizeFinishesASaveAndReportsOneThatNobodySawFail(t *testing.T) {
	j, ctx := pair(t, everyKind(t)), t.Context()
	c := j.trainer(0)
	require.Error(t, wait(t, c.Load(ctx, AllTables, "absent")))
	c.Save(ctx, AllTables, "s", Checkpoint)
	require.NoError(t, c.Finalize(ctx))
	require.NoError(t, j.load("s"))

	j.Save(ctx, AllTables, "../outside", Checkpoint)
	assert.ErrorContains(t, j.Finalize(ctx), "not within the server's data directory")
}

func TestEachFlushReportsTheFailedPushesBeforeIt(t *testing.T) {
	j, ctx := pair(t, declare(t, Table{Kind: GlobalStep})), t.Context()
	ok(t, j.PushGlobalStep(ctx, 0, 1<<63-1))
	before := j.Flush(ctx)
	j.PushGlobalStep(ctx, 0, 1)
	unread := j.Flush(ctx)
	testnet.Take(t, unread.Done())
	first, second := j.Flush(ctx), j.Flush(ctx)
	ok(t, before)
	for _, flush := range []*Future{first, second, unread} {
		assert.ErrorContains(t, wait(t, flush), "no room")
	}
	ok(t, j.Flush(ctx))
}

func TestAGeoPullThatTimesOutLosesNoUpdate(t *testing.T) {
	j, ctx := serve(t, declare(t, Table{Kind: Geo, Size: 1, Trainers: 1}), ""), t.Context()
	j.push(0, 1, 1)
	require.Len(t, valueOf(t, j.PullGeoParam(ctx, 0, 0)).Keys, 1)
	j.push(0, 2, 2)

	replies := &j.running[0].geoReplies
	replies.mu.Lock() // The server has the pull, and answers it too late.
	expiring, expire := context.WithCancelCause(ctx)
	lost := j.PullGeoParam(expiring, 0, 0)
	expire(context.DeadlineExceeded)
	err := wait(t, lost.future)
	replies.mu.Unlock()
	require.ErrorIs(t, err, transport.ErrTimeout)

	j.push(0, 3, 3)
	assert.Equal(t, Rows{[]uint64{2, 3}, []float32{2, 3}}, valueOf(t, j.PullGeoParam(ctx, 0, 0)))
	assert.Empty(t, valueOf(t, j.PullGeoParam(ctx, 0, 0)).Keys)
}

func TestABodyAsLargeAsPaddlesIsTaken(t *testing.T) {
	j := serve(t, declare(t, Table{Kind: GlobalStep}), "")
	assert.NoError(t, cmp.Or(j.settings.CheckSize(300<<20), j.running[0].settings.CheckSize(300<<20)))
}

func TestALoadBesideAnotherJobsSavesGivesOneOfThem(t *testing.T) {
	tables := declare(t, Table{ID: 0, Kind: Dense, Size: 8}, Table{ID: 1, Kind: Dense, Size: 8})
	saver := pair(t, tables)
	saver.save("s")
	loader, saving := serve(t, tables, saver.dirs...), saver.lockAll(t, "HALF")
	ok(t, saver.PushDenseParam(t.Context(), 0, repeat(1, 8)), saver.PushDenseParam(t.Context(), 1, repeat(1, 8)))
	saving.take(stageSave, 0, 1)
	assert.ErrorIs(t, wait(t, loader.Load(testnet.Briefly(t), AllTables, "s")), transport.ErrTimeout)
	load := loader.Load(t.Context(), AllTables, "s")
	saving.take(commitSave, 0, 1).take(releaseLock, 0, 1)
	ok(t, load)
	assert.Equal(t, repeat(1, 16), append(loader.dense(0), loader.dense(1)...))
}

func TestAbandonedSavesDoNotPileUp(t *testing.T) {
	j := pair(t, everyKind(t))
	j.lockAll(t, "FIRST").take(stageSave, 0, 1).take(releaseLock, 0, 1)
	j.lockAll(t, "SECOND").take(stageSave, 0, 1)
	assert.Empty(t, namesWith(filesIn(t, j.dirs[0]), "s/.rankcall/FIRST"))
}
