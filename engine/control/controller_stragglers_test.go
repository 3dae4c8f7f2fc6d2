package control

import (
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"rankcall/engine/control/internal/wire"
)

// trainWaiting has rank 0 work for a time in each step, and then wait for rank 1, which takes extra more.
func (j *pacedJob) trainWaiting(steps int, work, extra time.Duration) {
	for range steps {
		j.workers[0].setProgress(j.step, "")
		j.workers[1].setProgress(j.step, "")
		j.pass(work)
		j.workers[0].setProgress(j.step, WaitPhase)
		j.pass(extra)
		j.workers[1].setProgress(j.step, WaitPhase)
		j.step++
	}
}

func TestAStragglerIsNamedWhetherStepsAreQuickOrSlow(t *testing.T) {
	for _, work := range []time.Duration{10 * ms, 300 * ms, 10 * time.Second} {
		j := newPacedJob(t, 0, 0)
		j.trainWaiting(30, work, 0)
		j.trainWaiting(20, work, work/5)
		j.pass(slack)
		text := "rank 1 on node is a straggler: it works 20% longer on a step than the others"
		assert.Equal(t, []Event{{Kind: EventStraggler, Rank: 1, Step: 44, Text: text}}, j.events())
		named := j.core.status().Stragglers
		require.Len(t, named, 1)
		assert.Equal(t, Straggler{Rank: 1, Host: "node", Slowdown: named[0].Slowdown, SinceStep: 44}, named[0])
		assert.InDelta(t, 0.2, named[0].Slowdown, 0.001)

		j.trainWaiting(20, work, 0)
		j.pass(slack)
		assert.Empty(t, j.events())
		assert.Empty(t, j.core.status().Stragglers)
		assert.EqualValues(t, 1, j.core.status().Totals.Stragglers)
	}
}

func TestARestartedStragglerIsNoLongerNamed(t *testing.T) {
	j := newPacedJob(t, 0, 0)
	j.trainWaiting(30, time.Second, time.Second)
	j.workers[1].cutOff()
	j.worker(1, "")
	assert.Equal(t, []EventKind{EventStraggler, EventLost, EventReturned}, j.kinds())
	assert.Empty(t, j.core.status().Stragglers)
}

func TestTheLastStepsOfAJobAreJudged(t *testing.T) {
	j := newPacedJob(t, 0, 0)
	j.trainWaiting(20, 10*ms, 10*ms)
	for _, w := range j.workers {
		w.leave()
	}
	j.settle()
	assert.Equal(t, []EventKind{EventStraggler}, j.kinds())
}

func TestAPhaseWithALimitIsNotWork(t *testing.T) {
	j := newPacedJob(t, 0, 0)
	for range 30 {
		j.trainWaiting(1, 100*ms, 0)
		j.workers[1].setProgressWithLimit(j.now, j.step-1, "evaluation", time.Minute)
		j.pass(time.Second)
	}
	assert.Empty(t, j.events())
}

func TestAStallNamesTheRankThatDoesNotWaitHoweverOftenItHas(t *testing.T) {
	j := newPacedJob(t, 10*time.Second, 0)
	j.train(3, time.Second)
	j.workers[0].setProgress(j.step, WaitPhase)
	for range 5 {
		j.workers[1].setProgress(j.step, WaitPhase)
		j.workers[1].setProgress(j.step, "")
	}
	assert.Equal(t, Event{Kind: EventStalled, Rank: -1, Ranks: []int32{1}, Step: 3}, j.eventAfter(10*time.Second, EventStalled))
}

func TestALoopThatOnlyRepeatsItsWaitsStalls(t *testing.T) {
	j := newPacedJob(t, 10*time.Second, 0)
	for turn := range 10 {
		for _, w := range j.workers {
			w.setProgress(0, []string{"", WaitPhase}[turn%2])
		}
		j.pass(1500 * ms)
	}
	assert.Equal(t, []EventKind{EventStalled}, j.kinds())
}

func TestABeatWithTooManyTimingsOrOnlyPartOfOneIsIgnored(t *testing.T) {
	j := newPacedJob(t, 0, 0)
	progress, timings := wire.Progress{Step: 9}, make([]wire.Timing, wire.MaxTimings+1)
	for _, body := range [][]byte{progress.EncodePaced(timings...), progress.EncodePaced(timings[:2]...)[:50]} {
		j.workers[0].link.write(wire.TypePacedBeat, body)
		assert.Zero(t, j.core.members[0].progress)
	}
	j.workers[0].link.write(wire.TypePacedBeat, progress.EncodePaced(timings[1:]...))
	assert.Equal(t, progress, j.core.members[0].progress)
}

func TestTheMeterSeesAThreadThatSharesItsCPU(t *testing.T) {
	var allowed, one unix.CPUSet
	require.NoError(t, unix.SchedGetaffinity(0, &allowed))
	for cpu := 0; one.Count() == 0; cpu++ {
		if allowed.IsSet(cpu) {
			one.Set(cpu)
		}
	}
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	const spin = 200 * ms
	waits := make(chan time.Duration)
	for range 2 {
		go func() {
			runtime.LockOSThread() // The thread ends with the goroutine, and its affinity with it.
			assert.NoError(t, unix.SchedSetaffinity(0, &one))
			var meter cpuWaitMeter
			defer meter.close()
			assert.Zero(t, meter.sinceLastCall())
			for start := time.Now(); time.Since(start) < spin; {
			}
			waits <- meter.sinceLastCall()
		}()
	}
	assert.Greater(t, <-waits+<-waits, spin/10)
}
