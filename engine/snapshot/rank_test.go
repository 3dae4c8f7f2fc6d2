package snapshot

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/action"
	"rankcall/engine/snapshot/internal/local"
)

func TestBadRankSettingsAreRefused(t *testing.T) {
	for cause, config := range map[string]RankConfig{
		"no name":              {WorldSize: 1},
		"limit is 1024":        {Job: strings.Repeat("j", MaxName+1), WorldSize: 1},
		"not UTF-8":            {Job: "j", WorldSize: 1, Run: "\xff"},
		"world size is 0":      {Job: "j"},
		"outside the world":    {Job: "j", WorldSize: 2, Rank: 2},
		"is not an address":    {Job: "j", WorldSize: 2, Keepers: []string{"host"}},
		"has host:1 twice":     {Job: "j", WorldSize: 2, Keepers: []string{"host:1", " HOST:1"}},
		"and each needs a ran": {Job: "j", WorldSize: 1, Keepers: []string{"a:1, b:1,"}},
	} {
		_, err := NewRank(config)
		assert.ErrorIs(t, err, action.ErrArgument)
		assert.ErrorContains(t, err, cause)
	}
}

func TestBadPiecesCostNoStep(t *testing.T) {
	j := newJob(t, 1, KeeperConfig{})
	j.startRanks(0, 0)
	for cause, pieces := range map[string][]Piece{
		"has no name":           {{}},
		"two pieces are named":  {{Name: "a"}, {Name: "a"}},
		"not among the holders": {{Name: "a", Holders: []int32{1}}},
		"outside the world":     {{Name: "a", Holders: []int32{0, 2}}},
		"also said to be":       {{Name: "a", Holders: []int32{0}, Everyone: true}},
		"and 0 bytes of data":   {{Name: "a", Size: 1}},
	} {
		_, err := j.ranks[0].Save(patient(t), 1, true, pieces, make([][]byte, len(pieces)))
		assert.ErrorIs(t, err, action.ErrArgument)
		assert.ErrorContains(t, err, cause)
	}
	j.commit(1)
}

func TestHoldersMayBeSpelledInAnyWay(t *testing.T) {
	j := newJob(t, 2, KeeperConfig{})
	j.startRanks(0, 0, 1)
	data := content(1000)
	spellings := []Piece{{Everyone: true}, {Holders: []int32{0, 1, 2}}, {Holders: []int32{2, 0, 1, 0}}}
	j.each(func(rank int32, r *Rank) {
		piece := spellings[rank]
		piece.Name, piece.Size = "a", 1000
		for step := range int64(2) { // The second waits until the first is committed.
			_, err := r.Save(patient(t), step, true, []Piece{piece}, [][]byte{data})
			assert.NoError(t, err)
		}
	})
	got := make([]byte, 1000)
	require.NoError(t, j.newest(0).Read(patient(t), 2, "a", got))
	assert.Equal(t, data, got)
	assert.Zero(t, j.keepers[0].Status().SentBytes, "a piece that two machines hold needs no parity")
}

func TestRanksThatDisagreeEndTheRunAndLoseNothing(t *testing.T) {
	for cause, save := range map[string]func(j *job, rank int32, step int64) error{
		"began step": func(j *job, rank int32, step int64) error {
			_, err := j.saveOne(rank, step+int64(rank), true)
			return err
		},
		"other bytes": func(j *job, rank int32, step int64) error {
			_, err := j.ranks[rank].Save(patient(t), step, true, []Piece{{Name: "a", Size: 9, Everyone: true}}, [][]byte{content(9, rank)})
			return err
		},
	} {
		j := newJob(t, 2, KeeperConfig{})
		j.startRanks(0, 1)
		j.commit(1)
		j.each(func(rank int32, _ *Rank) {
			err := errors.Join(save(j, rank, 10), save(j, rank, 20))
			assert.ErrorIs(t, err, ErrRunEnded)
			assert.ErrorContains(t, err, cause)
		})
		j.startRanks(0, 1)
		j.resumesFrom(1)
	}
}

func TestCallsOutOfOrderAreRefused(t *testing.T) {
	j := newJob(t, 1, KeeperConfig{})
	j.startRanks(0)
	r, ctx := j.ranks[0], patient(t)
	refused := func(_ any, err error) { t.Helper(); assert.ErrorIs(t, err, action.ErrState) }
	refused(r.Reserve(ctx, nil))
	refused(nil, r.Commit())
	refused(nil, r.Abort())
	refused(r.Hold(ctx))

	_, err := r.Begin(ctx, 1, false)
	require.NoError(t, err)
	refused(nil, r.Commit())
	refused(r.Begin(ctx, 2, false))
	refused(nil, r.Finish(ctx))
	_, err = r.Reserve(ctx, nil)
	require.NoError(t, err)
	refused(r.Reserve(ctx, nil))
	require.NoError(t, r.Abort())

	_, err = r.Begin(ctx, 1, false)
	assert.ErrorIs(t, err, action.ErrArgument)
	j.commit(2)
	require.NoError(t, r.Close())
	assert.ErrorIs(t, r.WaitJoined(ctx), action.ErrClosed)
}

func TestAWaitSaysWhatItIsForAndGoesOn(t *testing.T) {
	j := newJob(t, 1, KeeperConfig{})
	first := j.newRank(0, 3, 0)
	eventually(t, func() bool {
		err := first.WaitJoined(briefly(t))
		return errors.Is(err, context.DeadlineExceeded) && strings.Contains(err.Error(), "no word from ranks 1-2")
	}, "the missing ranks are named")
	j.newRank(1, 3, 0)
	j.newRank(2, 3, 0)
	assert.NoError(t, first.WaitJoined(patient(t)))
}

func TestARankWaitsForItsKeeper(t *testing.T) {
	config := KeeperConfig{Job: t.Name() + newJob(t, 0, KeeperConfig{}).name}
	r, err := NewRank(RankConfig{Job: config.Job, WorldSize: 1})
	require.NoError(t, err)
	defer r.Close()
	require.ErrorContains(t, r.WaitJoined(briefly(t)), "no keeper on this machine yet")
	keeper, err := NewKeeper(config)
	require.NoError(t, err)
	require.NoError(t, r.WaitJoined(patient(t)))
	require.NoError(t, keeper.Close())
	_, err = r.Begin(patient(t), 0, false)
	assert.ErrorIs(t, err, ErrNoKeeper)
}

func TestARankOutlastsAKeeperFromBefore(t *testing.T) {
	j := newJob(t, 1, KeeperConfig{})
	j.startRanks(0)
	next := j.newRank(0, 1, 0)
	eventually(t, func() bool { return strings.Contains(next.WaitJoined(briefly(t)).Error(), "running already") }, "it waits")
	j.finish()
	j.startKeeper(0)
	assert.NoError(t, next.WaitJoined(patient(t)))
}

func TestAFrozenKeeperHoldsUpNoCallBeyondItsContext(t *testing.T) {
	j := newJob(t, 1, KeeperConfig{})
	j.startRanks(0)
	r := j.ranks[0]
	pieces := make([]Piece, 2000) // Their names are more than a socket holds.
	for i := range pieces {
		pieces[i].Name = fmt.Sprintf("%01000d", i)
	}
	_, err := r.Begin(patient(t), 1, false)
	require.NoError(t, err)
	j.keepers[0].mu.Change(func() {
		require.NoError(t, r.client.Tell(local.Request{Op: local.OpCommit})) // The keeper stops reading at this, and then refuses it.
		_, err = r.Reserve(briefly(t), pieces)
	})
	require.ErrorIs(t, err, context.DeadlineExceeded)
	_, err = r.Reserve(patient(t), pieces)
	assert.NoError(t, err)
}

func TestASaveThatNeverWaitsGetsThereByRepeating(t *testing.T) {
	j := newJob(t, 1, KeeperConfig{})
	j.ranks = []*Rank{j.newRank(0, 1, 0)}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	pieces, data := j.state(0, 1)
	eventually(t, func() bool {
		recorded, err := j.ranks[0].Save(ended, 1, false, pieces, data)
		return assert.Equal(t, !recorded, errors.Is(err, context.Canceled), err) && recorded
	}, "the step is recorded")
	j.resumesFrom(1)
}

func TestGoingOnAfterAnInterruptedSaveGivesUpItsStep(t *testing.T) {
	j := newJob(t, 1, KeeperConfig{})
	j.startRanks(0, 0)
	_, err := j.saveOne(0, 1, true)
	require.NoError(t, err)
	for _, step := range []int64{2, 3, 4} {
		pieces, data := j.state(0, step)
		_, err = j.ranks[0].Save(briefly(t), step, true, pieces, data)
		require.ErrorIs(t, err, context.DeadlineExceeded)
	}

	j.each(func(rank int32, _ *Rank) {
		for _, step := range [][]int64{{5}, {1, 2, 3, 4, 5}}[rank] {
			_, err := j.saveOne(rank, step, true)
			assert.NoError(t, err)
		}
	})
	j.commit(6)
	assert.EqualValues(t, 3, j.keepers[0].Status().Committed)
}

func TestCloseEndsACallAndAnotherCallIsRefusedMeanwhile(t *testing.T) {
	r := newJob(t, 1, KeeperConfig{}).newRank(0, 2, 0)
	result := make(chan error)
	go func() {
		err := action.ErrBusy
		for errors.Is(err, action.ErrBusy) {
			err = r.WaitJoined(patient(t))
		}
		result <- err
	}()
	eventually(t, func() bool { return errors.Is(r.Commit(), action.ErrBusy) }, "the second call is refused")
	_, err := r.Status(patient(t))
	require.NoError(t, err)
	require.NoError(t, r.Close())
	assert.ErrorIs(t, <-result, action.ErrClosed)
}

func TestASpanCannotChangeAGenerationAfterItsCommit(t *testing.T) {
	j := newJob(t, 1, KeeperConfig{})
	j.startRanks(0)
	r := j.ranks[0]
	_, err := r.Begin(patient(t), 1, false)
	require.NoError(t, err)
	pieces, data := j.state(0, 1)
	spans, err := r.Reserve(patient(t), pieces)
	require.NoError(t, err)
	for i, span := range spans {
		copy(span.Bytes, data[i])
	}
	require.NoError(t, r.Commit())

	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	assert.Panics(t, func() { spans[1].Bytes[0]++ })
	require.NoError(t, r.Leave())
	spans[1].Bytes[0]++
	j.startRanks(0)
	j.resumesFrom(1)
}

func TestCloseLeavesAnOpenSpanWritable(t *testing.T) {
	j := newJob(t, 1, KeeperConfig{})
	j.startRanks(0)
	_, err := j.ranks[0].Begin(patient(t), 1, false)
	require.NoError(t, err)
	spans, err := j.ranks[0].Reserve(patient(t), []Piece{{Name: "a", Size: 1}})
	require.NoError(t, err)
	j.killRanks()
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	assert.NotPanics(t, func() { spans[0].Bytes[0]++ })
}

func TestBadReadsNameTheirCause(t *testing.T) {
	j := newJob(t, 1, KeeperConfig{})
	j.startRanks(0)
	j.commit(1)
	generation := j.newest(0)
	for cause, err := range map[string]error{
		"has no rank 1":         generation.Read(patient(t), 1, "model", nil),
		`had no piece "modle"`:  generation.Read(patient(t), 0, "modle", nil),
		"has 5000 bytes, not 3": generation.Read(patient(t), 0, "model", make([]byte, 3)),
	} {
		assert.ErrorIs(t, err, action.ErrArgument)
		assert.ErrorContains(t, err, cause)
	}
	require.NoError(t, generation.Close())
	assert.ErrorIs(t, generation.Read(patient(t), 0, "empty", nil), action.ErrClosed)
}

func TestASpanStaysReadableAfterItsBufferIsReplaced(t *testing.T) {
	j := newJob(t, 1, KeeperConfig{})
	j.startRanks(0)
	rank := j.ranks[0]
	var kept [][]byte
	record := func(size int64) {
		_, err := rank.Begin(patient(t), int64(len(kept)), true)
		require.NoError(t, err)
		spans, err := rank.Reserve(patient(t), []Piece{{Name: "a", Size: size}})
		require.NoError(t, err)
		mark := byte(len(kept) + 1)
		spans[0].Bytes[size-1] = mark
		require.NoError(t, rank.Commit())
		held, err := rank.Hold(patient(t))
		require.NoError(t, err)
		defer held.Close()
		stored := make([]byte, size)
		require.NoError(t, held.Read(patient(t), 0, "a", stored))
		assert.Equal(t, mark, stored[size-1])
		kept = append(kept, spans[0].Bytes)
		for _, bytes := range kept {
			assert.LessOrEqual(t, bytes[len(bytes)-1], mark)
		}
	}
	for shift := range 5 {
		record(1 << (19 + shift))
	}
	// Each hold takes a third buffer, which is freed after it.
	for range 20 {
		held := j.newest(0)
		record(1000)
		record(1000)
		require.NoError(t, held.Close())
		record(1000)
		record(1000)
	}
	assert.Less(t, len(rank.mappings.retired), 10)
}
