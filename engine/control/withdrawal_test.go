package control

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/action"
	"rankcall/engine/control/internal/wire"
	"rankcall/engine/control/mindio"
	"rankcall/engine/internal/acclink"
	"rankcall/engine/internal/testcert"
	"rankcall/engine/internal/testnet"
)

func TestAHandlerThatHasNotBegunWhenItsActionEndsNeverBegins(t *testing.T) {
	for name, end := range map[string]func(*simulation, *fakeWorker){
		"cancelled": func(s *simulation, _ *fakeWorker) { s.core.cancel() },
		"timed out": func(s *simulation, _ *fakeWorker) { s.pass(11 * time.Second) },
		"given up": func(s *simulation, w *fakeWorker) {
			w.cutOff()
			s.pass(time.Second)
			w.dial()
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, workers := populated(t, ControllerConfig{WorldSize: 1, Timeout: 10 * time.Second})
			w, save := workers[0], withID("a", Named("save", nil))
			w.polling = true
			o := s.begin(save)
			end(s, w)
			s.settle()
			require.Error(t, o.err)
			assert.False(t, w.poll())
			assert.Empty(t, s.core.recent()[0].Running)

			w.polling = false
			assert.Equal(t, []string{""}, marks(s.begin(save).report), "the id can be called again")
			assert.Len(t, w.requests, 1)
		})
	}
}

func TestAWorkerThatIsCutOffBeginsNothingUntilItIsAskedAgain(t *testing.T) {
	s, workers := populated(t, ControllerConfig{WorldSize: 1})
	w := workers[0]
	w.polling = true
	s.begin(Named("save", nil))
	s.pass(time.Minute)
	assert.True(t, w.poll(), "keepalives let a handler begin however late")
	s.settle()

	o := s.begin(Named("save", nil))
	w.stopped = true // Nothing passes either way.
	s.pass(4 * time.Second)
	assert.False(t, w.poll())
	w.stopped = false
	s.settle()
	assert.True(t, w.poll())
	s.settle()
	assert.Equal(t, []string{"ok"}, o.states())
	assert.Len(t, w.requests, 2)
}

func TestACallThatWasHeldUpOnItsWayWaitsForFresherBytes(t *testing.T) {
	for name, withdrawn := range map[string]bool{"withdrawn meanwhile": true, "still awaited": false} {
		t.Run(name, func(t *testing.T) {
			s, workers := populated(t, ControllerConfig{WorldSize: 1})
			w := workers[0]
			w.stopped = true
			o := s.begin(Named("rollback", nil))
			call := w.link.frames(t)
			require.Len(t, call, 1)
			s.pass(4 * time.Second)
			if withdrawn {
				s.core.cancel()
			}
			w.heard(s.now)
			require.NoError(t, w.receive(call[0]))
			w.dispatch()
			assert.Empty(t, w.requests)

			w.stopped = false
			s.pass(2 * time.Second)
			assert.Equal(t, withdrawn, o.err != nil)
			assert.Equal(t, withdrawn, len(w.requests) == 0)
		})
	}
}

func TestALeaseSurvivesTheWrapOfItsStamps(t *testing.T) {
	const wrap = (1 << 32) * time.Millisecond
	l := newLease(wrap - time.Second)
	l.heardAt = wrap + time.Second
	assert.True(t, l.holds(wrap+2*time.Second, time.Second))
	assert.False(t, l.holds(wrap+3*time.Second, time.Second))
}

func TestARunningHandlerIsCancelledByItsActionsEndAndNotByItsControllers(t *testing.T) {
	s, workers := populated(t, ControllerConfig{WorldSize: 1})
	w, save := workers[0], withID("a", Named("save", nil))
	w.slow = true
	s.begin(save)
	s.core.abandon()
	s.settle()
	s.replaceController(w)
	s.begin(Named("other", nil))
	w.complete(nil, nil)
	s.settle()
	s.begin(save)
	assert.Zero(t, w.cancels)

	w.cutOff()
	s.core.cancel()
	w.dial()
	assert.Equal(t, 1, w.cancels, "a worker that was away is told on its return")
}

func TestTheNextCallEndsThoseOfAControllerThatSendsNoWithdrawals(t *testing.T) {
	a := joinedToMindIO(t)
	hung := a.ask(action.OpPause)
	require.Nil(t, a.ask(action.OpPause), "it waits for the first")
	a.end(a.ask(action.OpExit), nil)
	a.end(hung, nil)
	assert.Nil(t, a.queue.Next())
}

func TestAWorkerOfTheFirstVersionIsSentNoWithdrawal(t *testing.T) {
	s := simulate(t, ControllerConfig{WorldSize: 1})
	link := s.hello(0)
	link.write(wire.TypeIntroduction, wire.EncodeJSON(wire.Introduction{Version: 1, Incarnation: "x"}))
	s.begin(Named("save", nil))
	link.frames(t)
	s.core.cancel()
	assert.Empty(t, link.frames(t))
}

func TestRunsOfOneNameGoOneAfterAnother(t *testing.T) {
	s, workers := populated(t, ControllerConfig{WorldSize: 1})
	w := workers[0]
	w.slow = true
	for _, payload := range []string{"first", "stale"} {
		s.begin(Named("save", []byte(payload)))
		s.core.cancel()
	}
	o := s.begin(Named("save", []byte("retry")))
	require.Len(t, w.requests, 1)
	w.slow = false
	w.complete(nil, nil)
	s.settle()
	assert.Equal(t, "retry", string(o.report.Ranks[0].Data))
	assert.Len(t, w.requests, 2)
}

func TestStacksGetThroughHoweverManyHandlersHang(t *testing.T) {
	s, workers := populated(t, ControllerConfig{WorldSize: 1})
	workers[0].slow = true
	for i := range maxRunning {
		s.begin(Named(strconv.Itoa(i), nil))
		s.core.cancel()
	}
	workers[0].slow = false
	assert.Contains(t, s.begin(Named("more", nil)).report.Ranks[0].ErrorText, "64 earlier actions")
	assert.Equal(t, []string{"ok"}, s.begin(Named(StacksAction, nil)).states())
}

// whileStopped keeps a worker from reading, as SIGSTOP would, until what do sends has reached its socket.
func (c *cluster) whileStopped(w *Worker, do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do()
	time.Sleep(20 * ms) // Loopback has usually delivered by the time that a write returns.
}

func TestAWorkerThatWakesReadsOnBeforeItBegins(t *testing.T) {
	for name, end := range map[string]func(*controllerCore){
		"withdrawn": (*controllerCore).cancel,
		"closed":    func(c *controllerCore) { c.declareLost(0, "silent"); c.step() },
	} {
		t.Run(name, func(t *testing.T) {
			plainAndTLS(t, func(t *testing.T, ca *testcert.CA) {
				c := listen(t, ca, 1)
				w := c.join(0)
				require.NoError(t, w.Receive("rollback", func(Request) { t.Error("a stale action ran") }))
				c.whileStopped(w, func() {
					_, err := c.Begin(Named("rollback", make([]byte, 4096)), func(*action.Report, error) {})
					require.NoError(t, err)
					c.whileLocked(func() { end(c.core) })
				})
				require.NoError(t, c.WaitForWorld(testnet.Context(t)))
				c.mustCall(Named("echo", nil))
			})
		})
	}
}

func TestAnOpWithoutAReplyRunsAlthoughTheLinkEndsBehindIt(t *testing.T) {
	c := listen(t, nil, 1)
	w := c.join(0)
	require.NoError(t, w.Receive("mindio.exit", func(Request) { _ = w.Close() }))
	c.whileStopped(w, func() {
		c.mustCall(MindIO(mindio.Request{Op: action.OpExit}))
		require.NoError(t, c.Close())
	})
	eventually(t, "the exit", func() bool { return w.Err() != nil })
}

func TestAHandlersContextEndsWithItsActionAndItsRetryWaitsForItToReturn(t *testing.T) {
	c := listen(t, nil, 1)
	w := c.join(0)
	ctx, cancel := context.WithCancel(testnet.Context(t))
	var order []string
	require.NoError(t, w.Handle("save", func(handlerCtx context.Context, request Request) ([]byte, error) {
		if string(request.Payload) == "first" {
			cancel()
			<-handlerCtx.Done()
			assert.ErrorIs(t, context.Cause(handlerCtx), action.ErrCancelled)
			w.Reply(request, nil, nil)
			eventually(t, "the retry", func() bool {
				w.mu.Lock()
				defer w.mu.Unlock()
				return w.core.queue.Len() == 2
			})
		}
		order = append(order, string(request.Payload))
		return nil, nil
	}))
	_, err := c.Call(ctx, Named("save", []byte("first")))
	require.ErrorIs(t, err, action.ErrCancelled)
	c.mustCall(Named("save", []byte("retry")))
	w.update(func(*workerCore) { assert.Equal(t, []string{"first", "retry"}, order) })
}

func TestAMalformedWithdrawalEndsTheConnection(t *testing.T) {
	a := newWorkerCore(0)
	assert.ErrorContains(t, a.receive(acclink.Frame{Type: wire.TypeWithdrawal, Body: []byte{1}}), "malformed")
}
