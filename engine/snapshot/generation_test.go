package snapshot

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/action"
)

// located returns a machine's newest generation, once it has been read so often that it knows where all pieces are.
func (j *job) located(machine int) *Generation {
	generation := j.newest(machine)
	for range readsBeforeLocating {
		j.check(generation, generation.Step())
	}
	return generation
}

func TestLocatedPiecesAreReadWithoutTheKeepersHelp(t *testing.T) {
	j := newJob(t, 2, KeeperConfig{})
	j.startRanks(0, 0, 1)
	j.commit(1)
	generation := j.located(0)
	j.commit(2)
	j.commit(3)
	j.check(generation, 1)

	j.keepers[0].mu.Lock() // The keeper answers no reader meanwhile.
	defer j.keepers[0].mu.Unlock()
	model, shard := make([]byte, 5000), make([]byte, j.ownSize(1, 1))
	assert.NoError(t, generation.Read(patient(t), 2, "model", model), "this machine has a replica")
	assert.Equal(t, content(5000, 1), model)
	assert.NoError(t, generation.Read(patient(t), 1, "shard", shard))
	assert.Equal(t, content(j.ownSize(1, 1), 1, 1), shard)
}

func TestALocatedPieceThatIsDamagedComesFromAnotherMachine(t *testing.T) {
	j := newJob(t, 2, KeeperConfig{})
	j.startRanks(0, 1)
	j.commit(1)
	generation := j.located(0)
	j.damage(0)
	j.check(generation, 1)
}

func TestLocatedPiecesFailAsOthersDo(t *testing.T) {
	j := newJob(t, 1, KeeperConfig{})
	j.startRanks(0)
	j.commit(1)
	generation := j.located(0)
	assert.ErrorIs(t, generation.Read(patient(t), 0, "model", make([]byte, 4999)), action.ErrArgument)
	assert.ErrorIs(t, generation.Read(patient(t), 0, "other", nil), action.ErrArgument)
	j.damage(0)
	assert.ErrorIs(t, generation.Read(patient(t), 0, "model", make([]byte, 5000)), ErrLost)
	require.NoError(t, generation.Close())
	assert.ErrorIs(t, generation.Read(patient(t), 0, "empty", nil), action.ErrClosed)
}

func TestLocatingOpensEachBufferOnceAndUntilTheClose(t *testing.T) {
	j := newJob(t, 1, KeeperConfig{})
	j.startRanks(0, 0, 0)
	j.commit(1)
	openBuffers := func() (count int) {
		entries, err := os.ReadDir("/proc/self/fd")
		require.NoError(t, err)
		for _, entry := range entries {
			if target, _ := os.Readlink("/proc/self/fd/" + entry.Name()); target == "/memfd:rankcall-snapshot (deleted)" {
				count++
			}
		}
		return count
	}
	before := openBuffers()
	generation := j.located(0)
	eventually(t, func() bool { return openBuffers() == before+3 }, "there is one file for each rank's buffer")
	require.NoError(t, generation.Close())
	assert.Equal(t, before, openBuffers())
}
