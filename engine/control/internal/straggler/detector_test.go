package straggler

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/control/internal/wire"
)

const ms = time.Millisecond

// job feeds a detector with the steps of ranks that all wait for the slowest.
type job struct {
	Detector
	size     int
	step     int64
	usual    time.Duration
	transfer time.Duration            // What a step takes beyond the slowest rank's work.
	slow     map[int32]float64        // The slowdowns of some ranks.
	noise    func(rank int32) float64 // A factor on one step's work.
	named    []int32
}

func newJob(size int) *job {
	return &job{Detector: NewDetector(size, time.Second), size: size, usual: 100 * ms, noise: func(int32) float64 { return 1 }}
}

func (j *job) train(steps int) {
	works := make([]time.Duration, j.size)
	for range steps {
		var longest time.Duration
		for rank := range int32(j.size) {
			works[rank] = time.Duration(float64(j.usual) * (1 + j.slow[rank]) * j.noise(rank))
			longest = max(longest, works[rank])
		}
		for rank, work := range works {
			j.Add(0, int32(rank), []wire.Timing{{Step: j.step, Work: work, Total: longest + j.transfer}})
		}
		for _, finding := range j.Judge(0, j.size) {
			j.named = append(j.named, finding.Rank)
		}
		j.step++
	}
}

// busyMachine has jitter of 3% in every step, and for each rank a burst of up to 8 far longer steps every 200 or so.
func busyMachine(seed uint64, size int) func(rank int32) float64 {
	random, bursts := rand.New(rand.NewPCG(seed, 0)), make([]int, size)
	return func(rank int32) float64 {
		factor := math.Exp(0.03 * random.NormFloat64())
		if bursts[rank] > 0 {
			bursts[rank]--
			return factor * (1 + random.ExpFloat64())
		}
		if random.IntN(200) == 0 {
			bursts[rank] = 1 + random.IntN(4)*random.IntN(3)
		}
		return factor
	}
}

func TestOnABusyMachineOnlyTheSlowRankIsNamed(t *testing.T) {
	for _, size := range []int{2, 3, 4, 64} {
		misses := 0
		for seed := range uint64(50) {
			j := newJob(size)
			j.noise = busyMachine(seed, size)
			j.train(1000)
			require.Empty(t, j.named, "%d ranks, seed %d", size, seed)
			rank := int32(seed) % int32(size)
			j.slow = map[int32]float64{rank: 0.2}
			j.train(20)
			if j.named == nil {
				misses++
			} else {
				require.Equal(t, []int32{rank}, j.named, "%d ranks, seed %d", size, seed)
			}
		}
		assert.LessOrEqual(t, misses, 2, "of %d ranks; a burst on the others can hide a slow rank", size)
	}
}

// A starved virtual machine makes work vary by a quarter from step to step. Counting slow steps is not enough there.
func TestOnAVeryNoisyMachineChanceRarelyNamesARankAndAFarSlowerRankIsNamed(t *testing.T) {
	byChance := 0
	for seed := range uint64(100) {
		j, random := newJob(2), rand.New(rand.NewPCG(seed, 0))
		j.noise = func(int32) float64 { return math.Exp(0.25 * random.NormFloat64()) }
		j.train(1000)
		byChance += len(j.named)
		j.named, j.slow = nil, map[int32]float64{1: 1}
		j.train(30)
		require.Equal(t, []int32{1}, j.named, "seed %d", seed)
	}
	assert.LessOrEqual(t, byChance, 2, "in 100,000 steps")
}

// The recording has the work of two healthy DDP ranks in microseconds, on a virtual machine with two cores and a
// load of 9. Rank 0 happens to be slow in 16 of 20 steps.
func TestARecordingOfAnOverloadedMachineNamesNobody(t *testing.T) {
	data, err := os.ReadFile("testdata/healthy_ddp.json")
	require.NoError(t, err)
	var works [2][]float64
	require.NoError(t, json.Unmarshal(data, &works))
	j := newJob(2)
	j.usual, j.noise = time.Microsecond, func(rank int32) float64 { return works[rank][j.step] }
	j.train(1000)
	assert.Empty(t, j.named)
}

// The recording has four healthy DDP ranks beside two busy loops, on two virtual cores: for each step and rank, the work
// and the wait for a CPU in microseconds. Twice, the ranks on one core work a quarter longer for over 20 steps.
func TestUnevenCoresOfABusyMachineNameNobody(t *testing.T) {
	data, err := os.ReadFile("testdata/uneven_cores.json")
	require.NoError(t, err)
	var steps [][4][2]time.Duration
	require.NoError(t, json.Unmarshal(data, &steps))
	namedIf := func(queuedUnit time.Duration) []Finding {
		d := NewDetector(4, time.Second)
		for step, ranks := range steps {
			for rank, times := range ranks {
				timing := wire.Timing{Step: int64(step), Work: times[0] * time.Microsecond, Queued: times[1] * queuedUnit}
				d.Add(0, int32(rank), []wire.Timing{timing})
			}
		}
		return d.Judge(0, 4)
	}
	assert.Empty(t, namedIf(time.Microsecond))
	assert.NotEmpty(t, namedIf(0), "on a machine with CPUs to spare, such ranks are stragglers")
}

func TestASlowHostAmongManyRanksIsNamedTheSlowestFirst(t *testing.T) {
	j := newJob(16384)
	j.noise, j.slow = busyMachine(1, j.size), map[int32]float64{800: 0.3, 801: 0.9, 802: 0.6}
	j.train(40)
	assert.ElementsMatch(t, []int32{800, 801, 802}, j.named)
	named := j.Named()
	require.Len(t, named, 3)
	for i, rank := range []int32{801, 802, 800} {
		assert.Equal(t, rank, named[i].Rank)
		assert.InDelta(t, j.slow[rank], named[i].Slowdown, 0.05)
	}
}

func TestHalfOfTheRanksCanBeNamedButNotMore(t *testing.T) {
	j := newJob(4)
	j.slow = map[int32]float64{1: 0.5, 2: 0.5, 3: 0.5}
	j.train(100)
	assert.Empty(t, j.named)
	delete(j.slow, 1)
	j.train(20)
	assert.Equal(t, []int32{2, 3}, j.named)
}

func TestARankStaysNamedUntilItIsNearlyAsQuickAsTheOthers(t *testing.T) {
	j := newJob(2)
	for _, slowdown := range []float64{0.2, 0.07, 0.2} {
		j.slow = map[int32]float64{1: slowdown}
		j.train(100)
		require.Len(t, j.Named(), 1)
		assert.InDelta(t, slowdown, j.Named()[0].Slowdown, 0.001)
		assert.EqualValues(t, slowSteps-1, j.Named()[0].Step)
	}
	j.slow[1] = 0.03
	j.train(20)
	assert.Empty(t, j.Named())
	j.slow[1] = 0.2
	j.train(20)
	assert.Equal(t, []int32{1, 1}, j.named)
}

func TestWhatCostsTheJobLittleOrOnlyNowAndThenNamesNobody(t *testing.T) {
	for name, change := range map[string]func(*job){
		"a little slower":         func(j *job) { j.slow = map[int32]float64{0: 0.09} },
		"under a millisecond":     func(j *job) { j.slow, j.usual = map[int32]float64{0: 0.9}, ms },
		"little of a step":        func(j *job) { j.slow, j.transfer = map[int32]float64{0: 0.5}, 6*time.Second },
		"all slower at some time": func(j *job) { j.noise = func(int32) float64 { return float64(1 + j.step/50) } },
		"logging every other step": func(j *job) {
			j.noise = func(rank int32) float64 { return float64(1 + 10*(j.step%2)*int64(1-rank)) }
		},
	} {
		j := newJob(2)
		change(j)
		j.train(200)
		assert.Empty(t, j.named, name)
	}
}

func TestAForgottenRankStartsAfresh(t *testing.T) {
	j := newJob(2)
	j.slow = map[int32]float64{1: 0.2}
	j.train(20)
	j.Forget(1)
	j.train(slowSteps - 1)
	assert.Empty(t, j.Named())
}

func timings(steps int, work time.Duration) (all []wire.Timing) {
	for step := range int64(steps) {
		all = append(all, wire.Timing{Step: step, Work: work, Total: time.Second})
	}
	return all
}

func TestAStepThatSomeRanksLeaveOutCountsLateAndOnlyWithAMajority(t *testing.T) {
	for present, want := range map[int]int{3: 1, 4: 0} {
		d := NewDetector(4, time.Second)
		d.Add(0, 0, timings(20, 100*ms))
		d.Add(0, 1, timings(20, 200*ms))
		assert.Empty(t, d.Judge(time.Second-1, present))
		assert.Len(t, d.Judge(time.Second, present), want)
		assert.Empty(t, d.byNumber)
	}
}

func TestARankIsNotComparedWithItself(t *testing.T) {
	d := NewDetector(2, time.Second)
	d.Add(0, 0, timings(20, 100*ms))
	d.Add(0, 0, timings(20, 200*ms))
	assert.Empty(t, d.Judge(time.Second, 2))
}

func TestOneRankCannotFillTheMemory(t *testing.T) {
	d := NewDetector(2, time.Second)
	for step := range int64(10 * maxOpenTimings) {
		d.Add(0, 0, []wire.Timing{{Step: step}})
	}
	assert.Len(t, d.open, maxOpenTimings)
	d.Judge(time.Second, 2)
	d.Add(time.Second, 0, timings(1, ms))
	assert.Len(t, d.open, 1)
}

func BenchmarkAStepOf16384Ranks(b *testing.B) {
	j := newJob(16384)
	for b.Loop() {
		j.train(1)
	}
}
