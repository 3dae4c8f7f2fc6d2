package snapshot

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/action"
	"rankcall/engine/snapshot/internal/parity"
)

func TestStateOutlivesAllRanks(t *testing.T) {
	for _, machines := range [][]int{{0}, {0, 0, 0}, {0, 1}, {0, 1, 2, 1, 0}} {
		t.Run(fmt.Sprint(machines), func(t *testing.T) {
			j := newJob(t, slices.Max(machines)+1, KeeperConfig{})
			j.startRanks(machines...)
			_, err := j.ranks[0].Newest(patient(t))
			require.ErrorIs(t, err, ErrEmpty)
			j.each(func(rank int32, _ *Rank) {
				for step := range int64(20) {
					recorded, err := j.saveOne(rank, step, false)
					assert.NoError(t, err)
					assert.True(t, recorded, "small state is recorded in every step")
				}
			})
			j.commit(20)
			slices.Reverse(machines)
			j.startRanks(machines...)
			j.resumesFrom(20)
			j.finish()
			for _, keeper := range j.keepers {
				assert.NoError(t, awaitEnd(t, keeper))
				assert.Zero(t, keeper.Status().MemoryBytes)
			}
		})
	}
}

func TestEveryMachineMayBeLostInTurn(t *testing.T) {
	for _, machines := range [][]int{{0, 1}, {0, 1, 2, 3, 3}} {
		t.Run(fmt.Sprint(machines), func(t *testing.T) {
			j := newJob(t, slices.Max(machines)+1, KeeperConfig{})
			j.ownSize = func(rank int32, _ int64) int64 { return 1_200_001 * int64(rank) }
			j.startRanks(machines...)
			j.commit(3)
			for machine := range j.keepers {
				j.startKeeper(machine)
				j.startRanks(machines...)
			}
			j.resumesFrom(3)
		})
	}
}

func TestAKeeperIsReplacedAtTheSameAddress(t *testing.T) {
	j := newJob(t, 3, KeeperConfig{})
	j.startRanks(0, 1, 2)
	for machine, keeper := range j.keepers {
		j.commit(int64(machine))
		j.config.Listen = keeper.Address()
		j.startKeeper(machine)
		j.startRanks(0, 1, 2)
		j.resumesFrom(int64(machine))
	}
}

func TestAJobGoesOnWithoutItsLostMachine(t *testing.T) {
	for _, machines := range []int{2, 3} {
		j := newJob(t, machines, KeeperConfig{})
		j.startRanks([]int{0, 1, 2}[:machines]...)
		j.commit(1)
		require.NoError(t, j.keepers[machines-1].Close())
		j.keepers = j.keepers[:machines-1]
		j.startRanks([]int{0, 1}[:machines-1]...)
		j.resumesFrom(1)
		j.commit(2)
		j.resumesFrom(2)
	}
}

func TestAReaderNeedsNeitherRanksNorTheControllersMachine(t *testing.T) {
	for lost := range 3 {
		j := newJob(t, 3, KeeperConfig{})
		j.startRanks(0, 1, 2)
		j.commit(1)
		j.killRanks()
		require.NoError(t, j.keepers[lost].Close())
		j.check(j.newest((lost+1)%3), 1)
	}
}

func TestTwoLostMachinesAreNamedAndNeverTakenForAFirstStart(t *testing.T) {
	j := newJob(t, 3, KeeperConfig{})
	j.startRanks(0, 1, 2)
	j.commit(5)
	j.startKeeper(0)
	j.startKeeper(2)
	j.startRanks(0, 1, 2)
	j.each(func(_ int32, r *Rank) {
		_, err := r.Newest(patient(t))
		assert.ErrorIs(t, err, ErrLost)
		assert.ErrorContains(t, err, "step 5 lacks the pieces of ranks 0,2")
		_, err = r.Begin(patient(t), 0, false)
		assert.ErrorIs(t, err, ErrLost)
		r.Discard()
	})
	j.commit(0)
	j.resumesFrom(0)
}

func TestAJobThatForgetsToResumeIsRefused(t *testing.T) {
	j := newJob(t, 1, KeeperConfig{})
	j.startRanks(0)
	j.commit(5)
	j.startRanks(0)
	_, err := j.saveOne(0, 0, false)
	require.ErrorIs(t, err, action.ErrState)
	j.resumesFrom(5)
}

func TestTheOtherRanksLearnThatOneHasGone(t *testing.T) {
	j := newJob(t, 2, KeeperConfig{})
	j.startRanks(0, 1)
	j.commit(1)
	require.NoError(t, j.ranks[1].Close())
	var err error
	for step := int64(2); err == nil; step++ {
		_, err = j.saveOne(0, step, true)
	}
	assert.ErrorIs(t, err, ErrRunEnded)
	assert.ErrorContains(t, err, "rank 1 has left")
	j.startRanks(0, 1)
	j.resumesFrom(1)
}

func TestAKeeperThatStaysAwayPausesTheRunAndThenEndsIt(t *testing.T) {
	for lost := range 2 {
		j := newJob(t, 2, KeeperConfig{})
		j.startRanks(0, 1)
		j.commit(1)
		require.NoError(t, j.keepers[lost].Close())
		k := j.keepers[1-lost]
		eventually(t, func() bool { return k.Status().State == "paused" }, "the run pauses")
		k.change(func() { k.missingSince = k.missingSince.Add(-absenceLimit) })
		_, err := j.saveOne(int32(1-lost), 2, false)
		assert.ErrorIs(t, err, ErrRunEnded)
		assert.ErrorContains(t, err, "no word from the keeper at ")
		j.check(j.newest(1-lost), 1)
	}
}

func TestAFinishThatFailsKeepsTheState(t *testing.T) {
	j := newJob(t, 1, KeeperConfig{})
	j.startRanks(0, 0)
	j.commit(1)
	_, err := j.saveOne(0, 2, true)
	require.NoError(t, err)
	_, err = j.saveOne(1, 3, true)
	require.ErrorIs(t, err, ErrRunEnded)
	j.each(func(_ int32, r *Rank) { assert.ErrorIs(t, r.Finish(patient(t)), ErrRunEnded) })
	j.startRanks(0, 0)
	j.resumesFrom(1)
}

func TestWhatARankFromBeforeTheRestartWritesGoesNowhere(t *testing.T) {
	j := newJob(t, 1, KeeperConfig{})
	j.startRanks(0, 0)
	j.commit(1)
	j.commit(2)
	frozen := j.ranks[1]
	_, err := frozen.Begin(patient(t), 3, true)
	require.NoError(t, err)
	pieces, _ := j.state(1, 3)
	spans, err := frozen.Reserve(patient(t), pieces)
	require.NoError(t, err)

	j.ranks = j.ranks[:1]
	j.startRanks(0, 0)
	j.commit(3)
	j.commit(4)
	for _, span := range spans {
		clear(span.Bytes)
	}
	require.NoError(t, frozen.Commit())
	_, err = frozen.Begin(patient(t), 4, true)
	assert.ErrorIs(t, err, ErrRunEnded)
	j.resumesFrom(4)
}

// damage flips a bit of a machine's own piece in the newest generation.
func (j *job) damage(machine int) {
	k := j.keepers[machine]
	k.change(func() {
		hold, err := k.core.HoldNewest()
		require.NoError(j, err)
		defer hold.Release()
		generation, err := hold.Generation()
		require.NoError(j, err)
		extents, release, err := k.core.Open(parity.Range{Generation: generation.ID, Role: machine, Size: 1})
		require.NoError(j, err)
		defer release()
		extents[0].Bytes()[0] ^= 1
	})
}

func TestADamagedPieceComesFromParity(t *testing.T) {
	j := newJob(t, 2, KeeperConfig{})
	j.startRanks(0, 1)
	j.commit(1)
	j.damage(1)
	j.resumesFrom(1)
}

func TestADamagedPieceWithoutParityIsAnError(t *testing.T) {
	j := newJob(t, 1, KeeperConfig{})
	j.startRanks(0)
	j.commit(1)
	j.damage(0)
	err := j.newest(0).Read(patient(t), 0, "model", make([]byte, 5000))
	assert.ErrorIs(t, err, ErrLost)
	assert.ErrorContains(t, err, `step 1 lacks piece "model" of rank 0: its checksum is wrong`)
}

func TestAPieceOfSeveralBlocksIsReadFromParity(t *testing.T) {
	j := newJob(t, 3, KeeperConfig{})
	j.ownSize = func(rank int32, _ int64) int64 { return []int64{100, 9<<20 + 1, 3 << 20}[rank] }
	j.startRanks(0, 1, 2)
	j.commit(1)
	generation := j.newest(0)
	require.NoError(t, j.keepers[1].Close())
	j.check(generation, 1)

	require.NoError(t, j.keepers[2].Close())
	err := generation.Read(patient(t), 1, "shard", make([]byte, j.ownSize(1, 1)))
	assert.ErrorIs(t, err, ErrLost)
	assert.ErrorContains(t, err, `piece "shard" of rank 1`)
}
