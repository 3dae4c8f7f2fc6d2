package snapshot

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"rankcall/engine/action"
)

func TestATrialOnANewMachineDoesNotReplaceTheJobsState(t *testing.T) {
	j := newJob(t, 3, KeeperConfig{})
	j.startRanks(0, 1, 2)
	j.commit(10000)
	j.killRanks()
	j.startKeeper(2)

	trial := &job{T: t, name: j.name, ownSize: j.ownSize}
	trial.startRanks(2)
	trial.commit(3)
	trial.killRanks()

	for rank := range int32(3) {
		j.ranks = append(j.ranks, j.newRank(rank, 3, int(rank)))
	}
	j.each(func(_ int32, r *Rank) {
		err := r.WaitJoined(patient(t))
		assert.ErrorIs(t, err, action.ErrArgument)
		assert.ErrorContains(t, err, "step 10000 is on the keepers at ")
		assert.ErrorContains(t, err, "step 3 is on the keeper at "+j.keepers[2].Address())
	})
	j.killRanks()

	j.startKeeper(2)
	j.startRanks(0, 1, 2)
	j.resumesFrom(10000)
}
