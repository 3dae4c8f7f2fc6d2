package snapshot

import (
	"context"
	"crypto/rand"
	"fmt"
	"hash/fnv"
	mathrand "math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// patience only keeps a failing test from hanging.
const patience = time.Minute

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// briefly is for a call that is expected to go on waiting.
func briefly(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

func eventually(t *testing.T, condition func() bool, message string) {
	t.Helper()
	require.Eventually(t, condition, patience, 2*time.Millisecond, message)
}

// job is some keepers in this process, each of which stands for a machine.
type job struct {
	*testing.T
	name    string
	config  KeeperConfig
	keepers []*Keeper
	ranks   []*Rank
	// ownSize is the size of a rank's own piece. It differs from rank to rank and from step to step.
	ownSize func(rank int32, step int64) int64
}

func newJob(t *testing.T, machines int, config KeeperConfig) *job {
	j := &job{T: t, name: rand.Text(), config: config, keepers: make([]*Keeper, machines)}
	j.ownSize = func(rank int32, step int64) int64 { return 1000*int64(rank+1) + 7*step }
	if machines > 1 && config.Listen == "" {
		j.config.Listen = "127.0.0.1:0"
	}
	for machine := range machines {
		j.startKeeper(machine)
	}
	return j
}

// startKeeper replaces a machine with an empty one.
func (j *job) startKeeper(machine int) {
	if j.keepers[machine] != nil {
		require.NoError(j, j.keepers[machine].Close())
	}
	config := j.config
	config.Job, config.Machine = j.name, fmt.Sprint(machine)
	keeper, err := NewKeeper(config)
	require.NoError(j, err)
	j.Cleanup(func() { _ = keeper.Close() })
	j.keepers[machine] = keeper
}

func (j *job) newRank(rank int32, world, machine int) *Rank {
	config := RankConfig{Job: j.name, Machine: fmt.Sprint(machine), Rank: rank, WorldSize: world}
	for _, keeper := range j.keepers {
		config.Keepers = append(config.Keepers, keeper.Address())
	}
	r, err := NewRank(config)
	require.NoError(j, err)
	j.Cleanup(func() { _ = r.Close() })
	return r
}

func (j *job) killRanks() {
	for _, r := range j.ranks {
		require.NoError(j, r.Close())
	}
	j.ranks = nil
}

// startRanks starts the job again, with each rank on the machine that is given for it.
func (j *job) startRanks(machines ...int) {
	j.killRanks()
	for rank, machine := range machines {
		j.ranks = append(j.ranks, j.newRank(int32(rank), len(machines), machine))
	}
	j.each(func(_ int32, r *Rank) { assert.NoError(j, r.WaitJoined(patient(j.T))) })
}

// each runs all ranks at once, and ends the test if one has failed.
func (j *job) each(do func(rank int32, r *Rank)) {
	var ranks sync.WaitGroup
	for rank, r := range j.ranks {
		ranks.Go(func() { do(int32(rank), r) })
	}
	ranks.Wait()
	if j.Failed() {
		j.FailNow()
	}
}

func content(size int64, key ...any) []byte {
	hash := fnv.New64a()
	fmt.Fprintln(hash, key...)
	var seed [32]byte
	copy(seed[:], hash.Sum(nil))
	bytes := make([]byte, size)
	_, _ = mathrand.NewChaCha8(seed).Read(bytes)
	return bytes
}

// state returns a rank's pieces, in the order of their names.
func (j *job) state(rank int32, step int64) ([]Piece, [][]byte) {
	size := j.ownSize(rank, step)
	return []Piece{{Name: "empty"}, {Name: "model", Size: 5000, Everyone: true}, {Name: "shard", Size: size}},
		[][]byte{{}, content(5000, step), content(size, step, rank)}
}

func (j *job) saveOne(rank int32, step int64, force bool) (bool, error) {
	pieces, data := j.state(rank, step)
	return j.ranks[rank].Save(patient(j.T), step, force, pieces, data)
}

// commit records a step on all ranks, and waits until it is committed.
func (j *job) commit(step int64) {
	j.each(func(rank int32, r *Rank) {
		_, err := j.saveOne(rank, step, true)
		if !assert.NoError(j, err) {
			return
		}
		generation, err := r.Hold(patient(j.T))
		if assert.NoError(j, err) {
			assert.NoError(j, generation.Wait(patient(j.T)))
			assert.NoError(j, generation.Close())
		}
	})
}

// check reads all that any rank held in a generation.
func (j *job) check(generation *Generation, step int64) {
	assert.Equal(j, step, generation.Step())
	for rank := range int32(generation.WorldSize()) {
		pieces, data := j.state(rank, step)
		listed, err := generation.Pieces(patient(j.T), rank)
		if !assert.NoError(j, err) || !assert.Len(j, listed, len(pieces)) {
			return
		}
		for i, piece := range pieces {
			assert.Equal(j, PieceInfo{piece.Name, piece.Size}, listed[i])
			got := make([]byte, piece.Size)
			assert.NoError(j, generation.Read(patient(j.T), rank, piece.Name, got))
			assert.True(j, string(got) == string(data[i]), "piece %q of rank %d", piece.Name, rank)
		}
	}
}

// resumesFrom checks that every rank gets this step, and can read all of it.
func (j *job) resumesFrom(step int64) {
	j.each(func(_ int32, r *Rank) {
		generation, err := r.Newest(patient(j.T))
		if assert.NoError(j, err) {
			j.check(generation, step)
			assert.NoError(j, generation.Close())
		}
	})
}

func (j *job) newest(machine int) *Generation {
	generation, err := Newest(patient(j.T), j.name, fmt.Sprint(machine))
	require.NoError(j, err)
	j.Cleanup(func() { _ = generation.Close() })
	return generation
}

func (j *job) finish() {
	j.each(func(_ int32, r *Rank) { assert.NoError(j, r.Finish(patient(j.T))) })
}

func awaitEnd(t *testing.T, keeper *Keeper) error {
	select {
	case <-keeper.Done():
	case <-patient(t).Done():
		require.Fail(t, "the keeper has not ended", "%+v", keeper.Status())
	}
	return keeper.Err()
}
