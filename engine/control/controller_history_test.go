package control

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/internal/history"
)

func TestStepTimesDoNotDependOnTheHeartbeat(t *testing.T) {
	for _, each := range []time.Duration{30 * ms, 1500 * ms, time.Minute} {
		j := newPacedJob(t, 0, 0)
		j.step = 5000 // The jump to the step that is resumed is no step.
		j.train(int(max(4, 5*time.Second/each)), each)
		j.pass(time.Second)
		status := j.core.status()
		require.NotEmpty(t, status.StepTimes)
		for _, point := range status.StepTimes {
			assert.InDelta(t, each.Seconds(), point.Seconds, 1e-9)
		}
		assert.Equal(t, j.step, status.StepTimes[len(status.StepTimes)-1].Step)
		assert.Equal(t, 1.0, status.TimeUse.UsefulShare)
	}
}

func TestALostRankIsAnIncidentThatCostsItsWaitAndTheRepeatedSteps(t *testing.T) {
	j := newPacedJob(t, 0, 0)
	j.train(51, 2*time.Second)
	j.pass(time.Second)
	for _, w := range j.workers {
		w.cutOff()
	}
	j.workers = nil
	j.pass(59 * time.Second)
	status := j.core.status()
	require.Len(t, status.Incidents, 1, "the second loss echoes the first")
	assert.True(t, status.Incidents[0].Ongoing)
	assert.InDelta(t, 60, status.Incidents[0].LostSeconds, 1)
	assert.InDelta(t, 100.0/160, status.TimeUse.UsefulShare, 0.02)

	j.worker(0, "")
	j.worker(1, "")
	j.step = 40
	j.train(1, 0)
	j.train(60, 2*time.Second)
	j.pass(time.Second)
	status = j.core.status()
	incident := status.Incidents[0]
	assert.InDelta(t, 60+10*2, incident.LostSeconds, 1.5)
	incident.Time, incident.LostSeconds = time.Time{}, 0
	assert.Equal(t, Incident{Kind: "lost", Cause: "rank 0 was lost (the peer closed the connection)", Step: 51, LostSteps: 10}, incident)
	assert.InDelta(t, 200.0/280, status.TimeUse.UsefulShare, 0.01)

	var metrics strings.Builder
	writeMetrics(&metrics, status)
	for _, line := range []string{"incidents_total 1", "last_incident_lost_steps 10", "step_seconds 2", "stragglers 0"} {
		assert.Contains(t, metrics.String(), "\nrankcall_"+line+"\n")
	}
	assert.NotContains(t, metrics.String(), "checkpoint", "what is not known has no series")
}

func TestAStepThatWasHeldUpIsUsefulOnlyForAUsualStepsTime(t *testing.T) {
	j := newPacedJob(t, 0, 0)
	j.train(51, time.Second)
	j.train(1, 101*time.Second)
	j.train(49, time.Second)
	j.pass(time.Second)
	assert.Equal(t, &TimeUse{TotalSeconds: 200, UsefulSeconds: 100, UsefulShare: 0.5}, j.core.status().TimeUse)
}

func TestTheTimeBetweenAttemptsCountsUnlessTheJobWasPaused(t *testing.T) {
	for paused, want := range map[bool]float64{false: 1200, true: 200} {
		j := newPacedJob(t, 0, 0)
		// The steps' numbers count tokens. The last report is ten steps before the attempt's end.
		last := StepTime{Time: j.core.wallTime().Add(-1000 * time.Second), Step: 90_000, Steps: 1, Seconds: 1}
		j.core.history.Continue(history.Past{StepTimes: []StepTime{last}, TotalSeconds: 100, UsefulSeconds: 100, Paused: paused})
		for step := int64(100); step <= 200; step++ {
			j.workers[0].setProgress(1000*step, "")
			j.pass(time.Second)
		}
		use := j.core.status().TimeUse
		assert.InDelta(t, want, use.TotalSeconds, 1.5)
		assert.InDelta(t, min(want, 210), use.UsefulSeconds, 1.5)
	}
}

func TestTheHistoryOfALongJobStaysSmall(t *testing.T) {
	var r history.Recorder
	now := time.Unix(0, 0)
	for step := range int64(100_000) {
		now = now.Add(10 * time.Second)
		r.Trouble(now, "fault", "again")
		r.Add(now, history.Steps{From: step, To: step + 1, Count: 1, Took: 10 * time.Second})
	}
	incidents, count := r.Incidents(now)
	assert.Len(t, incidents, history.MaxIncidents)
	assert.EqualValues(t, 100_000, count)
	assert.Len(t, r.Past().StepTimes, history.MaxStepTimes)
}
