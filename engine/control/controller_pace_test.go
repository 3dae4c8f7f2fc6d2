package control

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/action"
	"rankcall/engine/control/internal/wire"
)

// pacedJob has two ranks that beat once a second. A verdict comes up to slack after its time.
type pacedJob struct {
	*simulation
	step int64
}

const slack = 4 * time.Second

func newPacedJob(t *testing.T, limit, overdueAfter time.Duration) *pacedJob {
	s, _ := populated(t, ControllerConfig{WorldSize: 2, ProgressLimit: limit, OverdueAfter: overdueAfter})
	return &pacedJob{simulation: s}
}

func (j *pacedJob) train(steps int, each time.Duration) {
	for range steps {
		j.pass(each)
		j.step++
		for _, w := range j.workers {
			w.setProgress(j.step, "")
		}
	}
}

func (j *pacedJob) enter(rank int, phase string, limit time.Duration) {
	j.workers[rank].setProgressWithLimit(j.now, j.step, phase, limit)
}

func (j *pacedJob) leave(rank int) { j.workers[rank].setProgress(j.step, "") }

// eventAfter requires that nothing has happened so far, and that one event comes when the time has passed.
func (j *pacedJob) eventAfter(wait time.Duration, kind EventKind) Event {
	j.t.Helper()
	j.pass(wait)
	require.Empty(j.t, j.events())
	j.pass(slack)
	events := j.events()
	require.Len(j.t, events, 1)
	require.Equal(j.t, kind, events[0].Kind)
	return events[0]
}

func (j *pacedJob) staysQuiet() {
	j.t.Helper()
	j.pass(10 * time.Minute)
	require.Empty(j.t, j.events())
}

func TestAnOverdueStepIsReportedOnceAndThenStalls(t *testing.T) {
	j := newPacedJob(t, time.Minute, 10*time.Second)
	j.train(100, 100*ms)
	j.workers[0].setProgress(j.step, "all_reduce")
	event := j.eventAfter(10*time.Second, EventOverdue)
	assert.Equal(t, Event{Kind: EventOverdue, Rank: -1, Ranks: []int32{1}, Step: 100, Text: event.Text}, event)
	assert.Regexp(t, `^no progress for 1[12](\.\d)?s$`, event.Text)
	j.eventAfter(50*time.Second-slack, EventStalled)
	j.staysQuiet()
}

func TestNothingIsOverdueUnlessAskedFor(t *testing.T) {
	j := newPacedJob(t, time.Hour, 0)
	j.train(100, 100*ms)
	j.staysQuiet()
}

func TestSlowStepsAreOverdueAtTenTimesTheirPace(t *testing.T) {
	j := newPacedJob(t, 0, time.Second)
	j.train(20, 5*time.Second)
	j.eventAfter(50*time.Second, EventOverdue)
}

func TestAResumeAndTheStepsThatCompileAreNeitherOverdueNorThePace(t *testing.T) {
	j := newPacedJob(t, 0, 10*time.Second)
	j.step = 5000
	j.train(1, 0)
	j.train(2, 5*time.Minute)
	j.train(20, 100*ms)
	j.eventAfter(10*time.Second, EventOverdue)
}

func TestStepsWithinOneHeartbeatShowThePace(t *testing.T) {
	j := newPacedJob(t, 0, 10*time.Second)
	j.train(5, 0)
	j.eventAfter(10*time.Second, EventOverdue)
}

func TestARecurringEvaluationIsOverdueOnlyOnce(t *testing.T) {
	j := newPacedJob(t, 0, 10*time.Second)
	for _, evaluation := range []time.Duration{60, 50, 100, 60} {
		j.train(50, 100*ms)
		j.train(1, evaluation*time.Second)
	}
	assert.Equal(t, []EventKind{EventOverdue}, j.kinds())
	j.train(50, 100*ms)
	j.pass(195 * time.Second)
	assert.Empty(t, j.events())
	j.pass(15 * time.Second)
	assert.Equal(t, []EventKind{EventOverdue}, j.kinds())
}

func TestARestartedRankMayCompileAgain(t *testing.T) {
	j := newPacedJob(t, 0, 10*time.Second)
	j.train(100, 100*ms)
	j.workers[1].cutOff()
	j.worker(1, "")
	assert.Equal(t, []EventKind{EventLost, EventReturned}, j.kinds())
	j.staysQuiet()
}

func TestOneRanksPhaseCoversThoseThatWaitAndIsNotThePace(t *testing.T) {
	for _, limit := range []time.Duration{time.Hour, action.Forever} {
		j := newPacedJob(t, 30*time.Second, 10*time.Second)
		j.train(100, 100*ms)
		j.enter(0, "evaluation", limit)
		j.staysQuiet()
		j.leave(0)
		j.eventAfter(10*time.Second, EventOverdue)
		assert.Equal(t, []int32{1}, j.eventAfter(20*time.Second-slack, EventStalled).Ranks)
	}
}

func TestAPhasesLimitCountsWhateverTheGeneralOne(t *testing.T) {
	for _, general := range []time.Duration{0, 5 * time.Second, time.Hour} {
		j := newPacedJob(t, general, 0)
		j.train(7, time.Second)
		j.enter(1, "eval\n", 20*time.Second)
		want := Event{Kind: EventStalled, Rank: -1, Ranks: []int32{1}, Step: 7, Text: `the phase "eval\n" has passed its limit of 20s`}
		assert.Equal(t, want, j.eventAfter(20*time.Second, EventStalled))
		j.staysQuiet()
	}
}

func TestPhasesBetweenTwoHeartbeatsRestartTheTimer(t *testing.T) {
	j := newPacedJob(t, 10*time.Second, 0)
	for range 5 {
		j.pass(9 * time.Second)
		j.enter(0, "evaluation", ms)
		j.leave(0)
	}
	j.eventAfter(10*time.Second, EventStalled)
}

func TestAPhaseThatIsEnteredAgainOrStepsOnHasItsLimitAnew(t *testing.T) {
	j := newPacedJob(t, 5*time.Second, 0)
	for turn := range int64(10) {
		j.step += turn % 2
		j.enter(0, "evaluation", 10*time.Second)
		j.pass(9 * time.Second)
	}
	j.eventAfter(time.Second, EventStalled)
}

func TestTheLongestOfTheRanksPhasesCounts(t *testing.T) {
	j := newPacedJob(t, 0, 0)
	j.enter(0, "evaluation", time.Hour)
	j.enter(1, "epoch", 10*time.Second)
	j.staysQuiet()
	j.enter(0, "epoch", 10*time.Second)
	assert.Equal(t, []int32{0, 1}, j.eventAfter(10*time.Second, EventStalled).Ranks)
}

func TestALostRanksPhaseEndsWithIt(t *testing.T) {
	j := newPacedJob(t, 10*time.Second, 0)
	j.enter(0, "evaluation", action.Forever)
	j.staysQuiet()
	j.workers[0].cutOff()
	j.pass(time.Second)
	assert.Equal(t, []EventKind{EventLost}, j.kinds())
	j.eventAfter(9*time.Second, EventStalled)
}

func TestTheStatusHasAPhasesLimit(t *testing.T) {
	j := newPacedJob(t, 0, 0)
	j.enter(0, "evaluation", time.Minute)
	j.enter(1, "upload", action.Forever)
	j.pass(time.Second)
	ranks := j.core.status().Ranks
	assert.Equal(t, []int64{60_000, -1}, []int64{ranks[0].PhaseLimitMS, ranks[1].PhaseLimitMS})
}

func TestAnOlderControllerGetsPlainBeats(t *testing.T) {
	w := newWorkerCore(0)
	w.setProgressWithLimit(0, 3, "evaluation", time.Minute)
	w.connect(0)
	w.outbox = nil
	require.NoError(t, w.receiveWelcome(wire.EncodeJSON(wire.Welcome{Version: 2, Incarnation: "x"})))
	w.leave()
	require.Len(t, w.outbox, 1)
	assert.Equal(t, wire.TypeBeat, w.outbox[0].Type)
	assert.Equal(t, "\x03\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00evaluation", string(w.outbox[0].Body))
}

func TestTheStatusShowsThePhaseInWhichARankLeft(t *testing.T) {
	j := newPacedJob(t, 0, 0)
	j.enter(1, "saving", action.Forever)
	j.enter(1, "saved", action.Forever)
	j.settle()
	assert.Equal(t, "saving", j.core.status().Ranks[1].Phase, "only one beat comes early")
	j.workers[1].leave()
	j.settle()
	assert.Equal(t, "saved", j.core.status().Ranks[1].Phase)
}

func TestAPacedBeatThatIsShortOrHasABadLimitIsIgnored(t *testing.T) {
	j := newPacedJob(t, 0, 0)
	good := wire.Progress{Step: 9, Limit: time.Second}.EncodePaced()
	bad := [][]byte{good[:15], good[:27]}
	for _, limit := range []time.Duration{-1, action.MaxLimit + 1} {
		bad = append(bad, wire.Progress{Step: 9, Limit: limit}.EncodePaced())
	}
	for _, body := range bad {
		j.workers[0].link.write(wire.TypePacedBeat, body)
		assert.Zero(t, j.core.members[0].progress)
	}
	j.workers[0].link.write(wire.TypePacedBeat, good)
	assert.Equal(t, wire.Progress{Step: 9, Limit: time.Second}, j.core.members[0].progress)
}
