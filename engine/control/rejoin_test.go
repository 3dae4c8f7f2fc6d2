package control

import (
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/action"
	"rankcall/engine/control/internal/wire"
	"rankcall/engine/control/mindio"
)

var errReset = os.NewSyscallError("send", syscall.ECONNRESET)

func TestAnActionRunsOnceWheneverItsLinkBreaks(t *testing.T) {
	call := Named("save", []byte("x"))
	for name, breakAndBegin := range map[string]func(*simulation, *fakeWorker) *outcome{
		"before the send": func(s *simulation, w *fakeWorker) *outcome {
			w.cutOff()
			return s.begin(call)
		},
		"in the send": func(s *simulation, w *fakeWorker) *outcome {
			w.link.failure = errReset
			return s.begin(call)
		},
		"with the request queued": func(s *simulation, w *fakeWorker) *outcome {
			w.link.full = true
			defer w.cutOff()
			return s.begin(call)
		},
		"with the request unread": func(s *simulation, w *fakeWorker) *outcome {
			w.stopped = true
			defer w.cutOff()
			return s.begin(call)
		},
		"while it runs": func(s *simulation, w *fakeWorker) *outcome {
			w.slow = true
			o := s.begin(call)
			w.cutOff()
			w.dial()
			w.complete([]byte("x"), nil)
			return o
		},
		"with the reply on its way": func(s *simulation, w *fakeWorker) *outcome {
			w.slow = true
			defer w.cutOff()
			o := s.begin(call)
			w.complete([]byte("x"), nil)
			return o
		},
		"unseen by the controller": func(s *simulation, w *fakeWorker) *outcome {
			w.disconnect()
			return s.begin(call)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, workers := populated(t, ControllerConfig{WorldSize: 2})
			w := workers[0]
			o := breakAndBegin(s, w)
			s.pass(DefaultGrace / 2)
			w.stopped = false
			if !w.connected {
				require.Nil(t, o.report)
				w.dial()
			}
			s.pass(2 * DefaultGrace)
			require.Equal(t, []string{"ok", "ok"}, o.states())
			assert.Equal(t, "x", string(o.report.Ranks[0].Data))
			assert.Len(t, w.requests, 1)
			assert.ElementsMatch(t, []callbackMade{{0, 1, action.Sent}, {1, 1, action.Sent}}, s.callbacks)
			assert.Empty(t, s.events())
		})
	}
}

func TestASendThatFailsWhileARankRejoinsCostsOnlyThatLink(t *testing.T) {
	for failing, name := range []string{"the welcome", "the repeated request", "the registration's answer"} {
		t.Run(name, func(t *testing.T) {
			s, workers := populated(t, ControllerConfig{WorldSize: 1})
			w := workers[0]
			w.cutOff()
			o := s.begin(Named("save", nil))
			l, sends := s.hello(0), 0
			l.onSend = func() {
				sends++
				if sends > failing {
					l.failure = errReset
				}
			}
			l.peer.Received(append(encodeFrame(wire.TypeIntroduction, wire.EncodeJSON(w.introduction())), encodeFrame(mindio.TypeRegister, mindio.EncodeRegister(0))...))
			assert.True(t, l.closed)
			assert.Zero(t, s.core.pendingConns.Len())

			w.dial()
			assert.Equal(t, []string{"ok"}, o.states())
			assert.Len(t, s.callbacks, 1)
		})
	}
}

func TestARestartedRankDoesNotInheritTheAction(t *testing.T) {
	s, workers := populated(t, ControllerConfig{WorldSize: 1})
	workers[0].slow = true
	workers[0].setProgress(9, "")
	s.pass(defaultHeartbeat)
	o := s.begin(Named("save", nil))
	workers[0].cutOff()

	successor := s.worker(0, "")
	assert.Equal(t, []string{"lost"}, o.states())
	assert.Empty(t, successor.requests)
	assert.Equal(t, []Event{{Kind: EventLost, Text: "another process took its place"}, {Kind: EventReturned}}, s.events())
	assert.Zero(t, s.core.status().Ranks[0].Step)
	assert.Equal(t, []string{"ok"}, s.begin(Named("save", nil)).states())
}

func TestANewControllersActionIsNoRepeat(t *testing.T) {
	s, workers := populated(t, ControllerConfig{WorldSize: 1})
	w := workers[0]
	w.slow = true
	s.begin(Named("save", nil))
	old := w.running
	w.cutOff()
	s.startController(s.core.config)
	w.dial()

	o := s.begin(Named("save", nil))
	w.finish(old, resultOf(old, 0, []byte("old"), nil))
	s.settle()
	require.Len(t, w.requests, 2)
	require.Nil(t, o.report)
	w.complete([]byte("new"), nil)
	s.settle()
	assert.Equal(t, "new", string(o.report.Ranks[0].Data))
}

func TestAWorkerBeatsBeforeItsRegistrationIsAnswered(t *testing.T) {
	s, workers := populated(t, ControllerConfig{WorldSize: 1, HeartbeatTimeout: 100 * ms})
	w := workers[0]
	w.cutOff()
	o := s.begin(Named("save", nil))
	w.link = s.hello(0)
	w.link.onSend = func() { w.link.full = len(w.link.sent) > 0 } // All behind the welcome is slow to arrive.
	w.connect(w.sim.now)
	s.pass(1000 * ms)
	assert.Empty(t, s.events())
	w.link.flush()
	s.settle()
	assert.Equal(t, []string{"ok"}, o.states())
}
