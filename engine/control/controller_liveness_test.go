package control

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/action"
	"rankcall/engine/control/internal/liveness"
	"rankcall/engine/control/mindio"
)

const ms = time.Millisecond

func TestABrokenLinkLosesItsRankAfterTheGrace(t *testing.T) {
	for _, policy := range []action.Policy{action.Isolate, action.FailFast, action.MindIO} {
		t.Run(policy.String(), func(t *testing.T) {
			s, workers := populated(t, ControllerConfig{WorldSize: 2, Policy: policy})
			workers[1].slow = true
			o := s.begin(Named("save", nil))
			workers[1].cutOff()

			s.pass(DefaultGrace - ms)
			assert.Empty(t, s.events())
			assert.Nil(t, o.report)
			assert.Equal(t, Reconnecting, s.core.status().Ranks[1].State)

			s.pass(3 * liveness.Tick)
			assert.Equal(t, []Event{{Kind: EventLost, Rank: 1, Text: "the peer closed the connection"}}, s.events())
			assert.Equal(t, []string{"ok", "lost"}, o.states())
			assert.Equal(t, []string{"lost"}, s.begin(Named("save", nil).OnRanks(1)).states(), "later actions do not wait")

			workers[1].slow = false
			workers[1].complete(nil, nil)
			workers[1].dial()
			assert.Equal(t, []Event{{Kind: EventReturned, Rank: 1}}, s.events())
			assert.Equal(t, []string{"ok", "ok"}, s.begin(Named("save", nil)).states())
		})
	}
}

func TestASilentWorkerIsLostAfterTheHeartbeatTimeout(t *testing.T) {
	for _, timeout := range []time.Duration{100 * ms, 300 * ms, DefaultHeartbeatTimeout, time.Minute} {
		t.Run(timeout.String(), func(t *testing.T) {
			s, workers := populated(t, ControllerConfig{WorldSize: 2, HeartbeatTimeout: timeout})
			workers[1].stopped = true
			s.pass(timeout - ms)
			assert.Empty(t, s.events())
			s.pass(3 * liveness.Tick)
			assert.Equal(t, []Event{{Kind: EventLost, Rank: 1, Text: "no heartbeat for " + timeout.String()}}, s.events())
			assert.True(t, workers[1].link.closed)
		})
	}
}

func TestASlowRankIsNeverLost(t *testing.T) {
	s, workers := populated(t, ControllerConfig{WorldSize: 1, HeartbeatTimeout: 100 * ms})
	workers[0].slow = true
	o := s.begin(Named("save", nil))
	s.pass(DefaultTimeout - ms)
	assert.Nil(t, o.report)
	s.pass(3 * liveness.Tick)
	assert.Equal(t, []string{"silent"}, o.states())
	assert.Empty(t, s.events())
}

func TestAMindIOProcessorHasEightSeconds(t *testing.T) {
	s := simulate(t, ControllerConfig{WorldSize: 1, HeartbeatTimeout: 100 * ms})
	l := s.processor(0)
	for range 3 {
		s.pass(8*time.Second - ms)
		l.write(mindio.TypeHeartbeat, mindio.State{}.Encode())
	}
	assert.Equal(t, []EventKind{EventJoined}, s.kinds())
	s.pass(8*time.Second + 3*liveness.Tick)
	assert.Equal(t, []EventKind{EventLost}, s.kinds())
}

func TestAStalledControllerGivesRanksTreplacementTime(t *testing.T) {
	for _, timeout := range []time.Duration{100 * ms, 300 * ms, DefaultHeartbeatTimeout} {
		t.Run(timeout.String(), func(t *testing.T) {
			s, workers := populated(t, ControllerConfig{WorldSize: 3, HeartbeatTimeout: timeout, ProgressLimit: time.Second})
			workers[0].slow = true
			o := s.begin(Named("save", nil).OnRanks(0))
			workers[1].cutOff()
			workers[0].stopped, workers[2].stopped = true, true // The whole machine stands still.

			s.now += time.Hour
			s.pass(timeout / 50)
			s.pass(2 * liveness.Tick)
			workers[0].stopped = false
			workers[1].dial()
			assert.Empty(t, s.events())

			workers[0].complete(nil, nil)
			s.settle()
			require.Equal(t, []string{"ok"}, o.states())
			assert.Greater(t, o.report.Elapsed, time.Hour, "the report has the true time")

			s.pass(timeout)
			assert.Contains(t, s.events(), Event{Kind: EventLost, Rank: 2, Text: "no heartbeat for " + timeout.String()})
		})
	}
}

func TestALongOfferDoesNotUseUpAGrace(t *testing.T) {
	s, workers := populated(t, ControllerConfig{WorldSize: 40})
	for _, w := range workers {
		w.link.onSend = func() { s.now += 10 * ms }
	}
	workers[0].cutOff()
	o := s.begin(Named("save", nil))
	s.pass(DefaultGrace / 2)
	workers[0].dial()
	assert.Empty(t, s.events())
	require.NotNil(t, o.report)
	assert.NoError(t, o.err)
}

func TestALackOfDescriptorsCostsPendingConnsAndOneWarning(t *testing.T) {
	s, workers := populated(t, ControllerConfig{WorldSize: 1})
	pending := s.accept()
	for range 100 {
		s.core.starved(errors.New("too many open files"))
		s.pass(liveness.Tick)
	}
	assert.True(t, pending.closed)
	assert.False(t, workers[0].link.closed)
	assert.Equal(t, 1, s.logs.FilterMessage("cannot accept connections").Len())
}
