package processes

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/snapshot"
	"rankcall/tests/processes/rig"
)

// startKeepers starts a job's keepers on loopback, each for a machine of its own.
func startKeepers(t *testing.T, count int) (keepers []*rig.Keeper) {
	job := rig.JobName()
	for machine := range count {
		keepers = append(keepers, rig.Local.Keeper(t, job, fmt.Sprint(machine), "--listen", rig.ReserveAddress(t)))
	}
	return keepers
}

func TestStateOutlivesKilledRanksAndKeepers(t *testing.T) {
	t.Parallel()
	sizes, keepers := []int{700_001, 30_000, 250_000, 1}, startKeepers(t, 3)
	start := func() *rig.Training {
		return rig.StartTraining(t, sizes, keepers[0], keepers[1], keepers[2], keepers[0])
	}
	run := start()
	require.Zero(t, run.Resume())
	run.Train(4)
	run.Do("save")
	run.Do("copy-half")
	run.Kill()

	// Each keeper dies in turn, so each but the first is rebuilt with the help of one that was itself rebuilt.
	for i, old := range keepers {
		run = start()
		require.Equal(t, 5+i, run.Resume())
		run.Do("save")
		keepers[i] = old.Replace()
		assert.Contains(t, run.Ranks[i].Ask("save"), snapshot.ErrNoKeeper.Error(), "the rank of the dead keeper")
		run.Kill()
	}

	run = start()
	require.Equal(t, 8, run.Resume())
	run.Train(4)
	run.RequireStep(12)
	run.Do("finish")
	for _, keeper := range keepers {
		assert.Zero(t, keeper.ExitCode(), "the job's normal end")
	}
}

func TestRanksThatAreKilledAtRandomMomentsEndWithTheResultOfAnUninterruptedRun(t *testing.T) {
	t.Parallel()
	for name, job := range map[string]struct{ machines, largestShard int }{
		"one machine": {1, 300_000}, "parity in every step": {3, 300_000}, "bulk parity": {3, 1_200_000},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const batch, leastKills, mostKills = 6, 5, 100
			random, keepers := rig.Random(t), startKeepers(t, job.machines)
			start := func() *rig.Training {
				random.Shuffle(len(keepers), func(i, j int) { keepers[i], keepers[j] = keepers[j], keepers[i] })
				return rig.StartTraining(t, []int{job.largestShard, 1, 50_001, 9000},
					keepers[0], keepers[1%len(keepers)], keepers[2%len(keepers)], keepers[0])
			}
			sleepUpTo := func(limit time.Duration) { time.Sleep(time.Duration(random.Int64N(int64(limit)))) }

			// The moments are drawn from the times that the work really takes, however busy the machine is.
			run := start()
			resumeTime := timeOf(func() { run.Resume() })
			batchTime := timeOf(func() { run.Train(batch); run.Do("save") })
			step := batch + 1

			for kills, withinBatch := 0, 0; kills < leastKills || withinBatch < 2; kills++ {
				require.Less(t, kills, mostKills, "the kills do not land between the steps of a batch")
				run.Tell("train", batch)
				sleepUpTo(batchTime)
				committed := int(keepers[0].Status().Step)
				run.Kill()
				if len(keepers) > 1 && random.IntN(3) == 0 {
					keepers[0] = keepers[0].Replace()
				}
				if random.IntN(3) == 0 {
					run = start()
					run.Tell("resume")
					sleepUpTo(resumeTime)
					run.Kill()
				}

				before := step
				run = start()
				resumeTime = timeOf(func() { step = run.Resume() })
				require.GreaterOrEqual(t, step, max(committed, before))
				require.LessOrEqual(t, step, before+batch)
				switch step {
				case before:
					batchTime += batchTime / 4
				case before + batch:
					batchTime /= 2
				default:
					withinBatch++
				}
			}
			run.Train(batch)
			run.RequireStep(step + batch)
			run.Do("finish")
			for _, keeper := range keepers {
				assert.Zero(t, keeper.ExitCode())
			}
		})
	}
}

func timeOf(work func()) time.Duration {
	began := time.Now()
	work()
	return time.Since(began)
}

func TestTwoLostKeepersOfAGroupGiveAnErrorAndNoFreshStart(t *testing.T) {
	t.Parallel()
	sizes, keepers := []int{1000, 2000, 3000}, startKeepers(t, 3)
	run := rig.StartTraining(t, sizes, keepers...)
	run.Resume()
	run.Do("save")
	run.Kill()
	for i, old := range keepers[:2] {
		keepers[i] = old.Replace()
	}

	run = rig.StartTraining(t, sizes, keepers...)
	run.Tell("resume")
	for _, rank := range run.Ranks {
		assert.Regexp(t, snapshot.ErrLost.Error()+".*ranks 0-1", rank.Answer())
	}
}

func TestARankFromBeforeTheRestartChangesNothing(t *testing.T) {
	t.Parallel()
	// A keeper takes its buffers in turns, so one of these counts puts the newest generation where the late rank writes.
	for generations := range 3 {
		t.Run(fmt.Sprint(generations, " new generations"), func(t *testing.T) {
			t.Parallel()
			sizes, keepers := []int{300_000, 200_000}, startKeepers(t, 2)
			old := rig.StartTraining(t, sizes, keepers...)
			old.Resume()
			old.Do("save")
			old.Do("save")
			old.Do("copy-half")
			late := old.Ranks[0]
			late.Stop()
			old.Ranks[1].Kill()

			run := rig.StartTraining(t, sizes, keepers...)
			require.Equal(t, 2, run.Resume())
			for range generations {
				run.Do("save")
			}
			late.Signal(syscall.SIGCONT)
			late.Ask("scribble") // Commit does not wait for the keeper, so it may or may not fail.
			assert.NotEqual(t, "ok", late.Ask("save"))
			run.RequireNewest(keepers[0], 2+generations)

			// The parity must be as clean as the data.
			run.Kill()
			keepers[0].Kill()
			run.RequireNewest(keepers[1], 2+generations)
		})
	}
}

func TestAJobThatIsRunTwiceAtOnceIsRefused(t *testing.T) {
	t.Parallel()
	keeper := rig.Local.Keeper(t, rig.JobName(), "")
	first := rig.StartTraining(t, []int{1000, 2000}, keeper, keeper)
	first.Resume()
	first.Do("save")

	second := rig.StartTraining(t, []int{3000, 4000}, keeper, keeper)
	second.Tell("resume")
	for _, rank := range second.Ranks {
		assert.Regexp(t, "running", rank.Answer())
	}
	second.Kill()

	first.Do("save")
	first.RequireNewest(keeper, 2)
}
