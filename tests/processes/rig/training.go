package rig

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"rankcall/engine/snapshot"
)

// Training is one start of a job's ranks, each a trainer in a process of its own.
type Training struct {
	t          *testing.T
	Ranks      []*Program
	shardSizes []int
}

// StartTraining starts a rank for each shard size, with the keeper at the same place. The ranks join in [Training.Resume].
func StartTraining(t *testing.T, shardSizes []int, keepers ...*Keeper) *Training {
	t.Helper()
	var addresses []string
	for _, keeper := range keepers {
		if keeper.Address != "" && !slices.Contains(addresses, keeper.Address) {
			addresses = append(addresses, keeper.Address)
		}
	}
	run := &Training{t: t, shardSizes: shardSizes}
	for rank, keeper := range keepers {
		run.Ranks = append(run.Ranks, startTrainer(t, keeper.Host, trainerConfig{snapshot.RankConfig{
			Job: keeper.Job, Machine: keeper.Machine, Rank: int32(rank), WorldSize: len(keepers), Keepers: addresses,
		}, shardSizes[rank]}))
	}
	return run
}

func startTrainer(t *testing.T, h Host, config trainerConfig) *Program {
	t.Helper()
	text, err := json.Marshal(config)
	require.NoError(t, err)
	return h.Program(t, trainerVariable+"="+string(text))
}

// value reads the result of a trainer's command, which must succeed.
func value(p *Program) string {
	p.t.Helper()
	result, isValue := strings.CutPrefix(p.Answer(), valuePrefix)
	require.True(p.t, isValue, result)
	require.Equal(p.t, "ok", p.Answer())
	return result
}

// Tell gives all ranks a command, and does not wait.
func (r *Training) Tell(words ...any) {
	r.t.Helper()
	for _, p := range r.Ranks {
		p.Tell(words...)
	}
}

// Do gives all ranks a command that has no result, and waits for it to succeed.
func (r *Training) Do(command string) {
	r.t.Helper()
	r.Tell(command)
	r.RequireOK()
}

// RequireOK waits for the last command to succeed on all ranks.
func (r *Training) RequireOK() {
	r.t.Helper()
	for rank, p := range r.Ranks {
		require.Equal(r.t, "ok", p.Answer(), "rank %d", rank)
	}
}

// agreed reads the result of the last command, which must be the same on all ranks.
func (r *Training) agreed() string {
	r.t.Helper()
	first := value(r.Ranks[0])
	for rank := 1; rank < len(r.Ranks); rank++ {
		require.Equal(r.t, first, value(r.Ranks[rank]), "ranks 0 and %d disagree", rank)
	}
	return first
}

// Resume has the ranks join and load their state, checks that state, and returns its step. A first start is at step 0.
func (r *Training) Resume() int {
	r.t.Helper()
	r.Tell("resume")
	return r.Resumed()
}

// Resumed is the second half of [Training.Resume].
func (r *Training) Resumed() int {
	r.t.Helper()
	step, err := strconv.Atoi(r.agreed())
	require.NoError(r.t, err)
	r.RequireStep(step)
	return step
}

// Train takes some steps, and returns those that were recorded, on which all ranks must agree.
func (r *Training) Train(steps int) []int {
	r.t.Helper()
	r.Tell("train", steps)
	return r.Recorded()
}

// Recorded is the second half of [Training.Train].
func (r *Training) Recorded() (steps []int) {
	r.t.Helper()
	require.NoError(r.t, json.Unmarshal([]byte(r.agreed()), &steps))
	return steps
}

// RequireStep checks that every rank has the bytes that an uninterrupted run has at a step.
func (r *Training) RequireStep(step int) {
	r.t.Helper()
	r.Tell("digest")
	for rank, p := range r.Ranks {
		require.Equal(r.t, uninterrupted(rank, r.shardSizes[rank], step), value(p))
	}
}

// RequireNewest checks that a program which is no rank reads, through one keeper, every rank's bytes of a step.
func (r *Training) RequireNewest(keeper *Keeper, step int) {
	r.t.Helper()
	reader := startTrainer(r.t, keeper.Host, trainerConfig{RankConfig: snapshot.RankConfig{Job: keeper.Job, Machine: keeper.Machine}})
	defer reader.Kill()
	for rank, size := range r.shardSizes {
		reader.Tell("read", rank)
		require.Equal(r.t, uninterrupted(rank, size, step), value(reader))
	}
}

// Kill returns once all ranks are dead. Some may be dead already.
func (r *Training) Kill() {
	r.t.Helper()
	for _, p := range r.Ranks {
		_ = p.cmd.Process.Kill()
	}
	for _, p := range r.Ranks {
		p.ExitCode()
	}
}
