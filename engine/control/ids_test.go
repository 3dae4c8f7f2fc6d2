package control

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/action"
	"rankcall/engine/control/internal/wire"
	"rankcall/engine/control/mindio"
)

func withID(id string, call Call) Call {
	call.ID = id
	return call
}

// replaceController starts another with the same config. Only the workers given come to it.
func (s *simulation) replaceController(workers ...*fakeWorker) {
	s.startController(s.core.config)
	for _, w := range s.workers {
		w.disconnect()
	}
	for _, w := range workers {
		w.dial()
	}
}

func marks(report *action.Report) (all []string) {
	for _, line := range report.Ranks {
		all = append(all, map[[2]bool]string{{true, false}: "recalled", {false, true}: "restarted", {true, true}: "both"}[[2]bool{line.Recalled, line.Restarted}])
	}
	return all
}

func TestANewControllerFinishesAnInterruptedAction(t *testing.T) {
	for _, call := range []Call{Named("save", []byte("x")), MindIO(mindio.Request{Op: action.OpPause, Step: 7})} {
		s, workers := populated(t, ControllerConfig{WorldSize: 4})
		done, failed, running, missed := workers[0], workers[1], workers[2], workers[3]
		failed.slow, running.slow, missed.stopped = true, true, true
		s.begin(withID("a", call))
		failed.complete(nil, errors.New("disk full"))
		missed.stopped = false
		s.replaceController(workers...)

		recent := s.core.recent()
		require.Len(t, recent, 1)
		assert.Equal(t, [][]int32{{0}, {1}, {2}}, [][]int32{recent[0].OK, recent[0].Failed, recent[0].Running})
		assert.Equal(t, done.requests[0].Name, recent[0].Name)

		o := s.begin(withID("a", call))
		running.complete([]byte("late"), nil)
		s.settle()
		assert.Equal(t, []string{"ok", "failed", "ok", "ok"}, o.states())
		assert.Equal(t, []string{"recalled", "recalled", "recalled", ""}, marks(o.report))
		assert.Equal(t, "disk full", o.report.Ranks[1].ErrorText)
		assert.Equal(t, "late", string(o.report.Ranks[2].Data))
		for _, w := range workers {
			require.Len(t, w.requests, 1)
			assert.Equal(t, "a", w.requests[0].CallID)
		}
	}
}

func TestAnIDWhoseResultIsGoneFailsAndDoesNotRunAgain(t *testing.T) {
	s, workers := populated(t, ControllerConfig{WorldSize: 1})
	for id := range RememberedIDs + 1 {
		require.NoError(t, s.begin(withID(strconv.Itoa(id), Named("rollback", nil))).err)
	}
	s.replaceController(workers[0])
	replayed := s.begin(withID("0", Named("rollback", nil)))
	require.Error(t, replayed.err)
	assert.Contains(t, replayed.report.Ranks[0].ErrorText, `the id "0" has already run here`)
	assert.Len(t, workers[0].requests, RememberedIDs+1)
}

func TestAWorkerRemembersItsLast64IDsAndAllThatStillRun(t *testing.T) {
	s, workers := populated(t, ControllerConfig{WorldSize: 1})
	w := workers[0]
	call := func(id int) {
		s.begin(withID(strconv.Itoa(id), Named("save"+strconv.Itoa(id), nil)))
		s.core.cancel()
	}
	w.slow = true
	call(-1)
	w.slow = false
	for range 2 {
		for id := range RememberedIDs {
			call(id)
		}
	}
	assert.Len(t, w.requests, 1+RememberedIDs)
	call(-1)
	assert.Len(t, w.requests, 1+RememberedIDs)

	for id := range 10 * RememberedIDs {
		call(1000 + id)
	}
	assert.Equal(t, 1+RememberedIDs, w.results.Len())
	assert.Len(t, s.core.rankLogs[0], RememberedIDs)
}

func TestTheLongestRecordsFitAFirstFrame(t *testing.T) {
	s, workers := populated(t, ControllerConfig{WorldSize: 1})
	for id := range RememberedIDs {
		s.begin(withID(strings.Repeat("\x01", MaxName-2)+strconv.Itoa(10+id), Named(strings.Repeat("n", MaxName), nil)))
	}
	workers[0].connect(s.now)
	assert.Less(t, len(workers[0].outbox[0].Body), wire.MaxFirstFrame*3/4)
}

func TestAnIDMeansOneThing(t *testing.T) {
	s, workers := populated(t, ControllerConfig{WorldSize: 2})
	s.begin(withID("a", Named("save", []byte("x")).OnRanks(0)))
	s.replaceController(workers...)
	assert.ErrorContains(t, s.core.begin(withID("a", Named("save", []byte("y"))), nil), `"a" has been used with another payload, on rank 0`)
	assert.ErrorContains(t, s.core.begin(withID("a", Named("load", []byte("x")).OnRanks(1)), nil), `used for the action "save"`)
	assert.Empty(t, workers[1].requests)

	s.core.rankLogs[0] = nil // As for an id that has outlived 64 others by still running.
	o := s.begin(withID("a", Named("save", []byte("y")).OnRanks(0)))
	assert.Contains(t, o.report.Ranks[0].ErrorText, "another payload")
	assert.Len(t, workers[0].requests, 1)
}

func TestBadIDsAreRefused(t *testing.T) {
	s := simulate(t, ControllerConfig{WorldSize: 2})
	s.worker(0, "")
	s.processor(1)
	assert.ErrorContains(t, s.core.begin(withID(strings.Repeat("x", 256), Named("save", nil).OnRanks(0)), nil), "the limit is 255")
	assert.ErrorContains(t, s.core.begin(withID("\xff", Named("save", nil).OnRanks(0)), nil), "UTF-8")
	assert.ErrorContains(t, s.core.begin(withID("a", MindIO(collection)), nil), "rank 1 is a MindIO processor")
}

func TestARestartedWorkerShows(t *testing.T) {
	save := Named("save", nil)
	restart := func(s *simulation, w *fakeWorker) *fakeWorker {
		w.cutOff()
		return s.worker(w.rank, "")
	}
	t.Run("to a new controller, by another worker's memory", func(t *testing.T) {
		s, workers := populated(t, ControllerConfig{WorldSize: 2})
		s.begin(withID("a", save))
		s.replaceController(workers[0])
		s.worker(1, "")
		o := s.begin(withID("a", save))
		assert.Equal(t, "ok 0-1; restarted 1", o.report.String())
		assert.Equal(t, []string{"recalled", "both"}, marks(s.begin(withID("a", save)).report))
		assert.Equal(t, []string{"", ""}, marks(s.begin(withID("b", save)).report))
	})
	t.Run("although it alone had the id", func(t *testing.T) {
		s, workers := populated(t, ControllerConfig{WorldSize: 2})
		s.begin(withID("a", Named("save", nil).OnRanks(1)))
		s.replaceController(workers[0])
		s.worker(1, "")
		assert.Equal(t, []string{"", "restarted"}, marks(s.begin(withID("a", save)).report))
	})
	t.Run("without upsetting the order of recent actions", func(t *testing.T) {
		s, workers := populated(t, ControllerConfig{WorldSize: 2})
		s.begin(withID("step-9", save))
		restart(s, workers[1])
		s.begin(withID("step-10", save))
		assert.Equal(t, "step-10", s.core.recent()[1].ID)
	})
	t.Run("to the same controller, for every id that it had", func(t *testing.T) {
		s, workers := populated(t, ControllerConfig{WorldSize: 1})
		s.begin(withID("a", save))
		s.begin(withID("b", save))
		restart(s, workers[0])
		assert.Equal(t, []string{"restarted"}, marks(s.begin(withID("a", save)).report))
		assert.Equal(t, []string{"restarted"}, marks(s.begin(withID("b", save)).report))
	})
}

func TestAReplyFrom65536ActionsAgoIsNotTakenForAFreshOne(t *testing.T) {
	for _, call := range []Call{Named("save", nil), MindIO(collection)} {
		s, workers := populated(t, ControllerConfig{WorldSize: 1})
		w := workers[0]
		w.slow = true
		old := s.begin(call)
		w.complete(nil, nil)
		stale := w.outbox[0]
		s.settle()

		s.core.serial += math.MaxUint16
		o := s.begin(call)
		require.Len(t, w.requests, 2, "nor the call for a repeat")
		w.link.write(stale.Type, stale.Body)
		w.link.write(10, mindio.Reply{SN: old.report.SN}.Encode(true))
		s.settle()
		require.Nil(t, o.report)
		w.complete(nil, nil)
		s.settle()
		assert.Equal(t, old.report.SN, o.report.SN)
	}
}
