package control

import (
	"context"
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/action"
	"rankcall/engine/internal/testcert"
	"rankcall/engine/internal/testnet"
)

func TestAHandlersTroubleFailsOnlyItsAction(t *testing.T) {
	c := listen(t, nil, 1)
	w := c.join(0)
	require.NoError(t, w.Handle("panic", func(context.Context, Request) ([]byte, error) { panic("oops") }))
	require.NoError(t, w.Handle("goexit", func(context.Context, Request) ([]byte, error) {
		runtime.Goexit()
		return nil, nil
	}))
	for name, want := range map[string]string{"panic": "panic: oops", "goexit": "ended its goroutine", "unknown": "no handler"} {
		report, err := c.Call(testnet.Context(t), Named(name, nil))
		require.ErrorIs(t, err, action.ErrFailed)
		assert.Contains(t, report.Ranks[0].ErrorText, want)
	}
	c.mustCall(Named("echo", nil))
}

func TestAWorkerBeatsAndReconnectsWhileItsHandlerRuns(t *testing.T) {
	plainAndTLS(t, func(t *testing.T, ca *testcert.CA) {
		c := listen(t, ca, 1, func(c *ControllerConfig) { c.ProgressLimit = 100 * ms }) // For frequent beats.
		w := c.join(0)
		var runs atomic.Int32
		require.NoError(t, w.Handle("save", func(context.Context, Request) ([]byte, error) {
			runs.Add(1)
			for step := range int64(3) {
				c.whileLocked(func() { c.core.members[0].peer.Broken(errReset) })
				assert.NoError(t, w.SetProgress(step+1, "saving"))
				assert.Eventually(t, func() bool { return c.Status().Ranks[0].Step == step+1 }, testnet.Timeout, ms)
			}
			return nil, nil
		}))
		c.mustCall(Named("save", nil))
		assert.EqualValues(t, 1, runs.Load())
	})
}

func TestARefusedWorkerStopsAndSaysWhy(t *testing.T) {
	plainAndTLS(t, func(t *testing.T, ca *testcert.CA) {
		w := listen(t, ca, 1, func(c *ControllerConfig) { c.Job = "new" }).start(0, func(c *WorkerConfig) { c.Job = "old" })
		assert.ErrorIs(t, w.WaitJoined(testnet.Context(t)), ErrRefused)
		assert.ErrorContains(t, w.Err(), "old")
	})
}

func TestAWorkerOutsideTheWorldStopsAndSaysWhy(t *testing.T) {
	plainAndTLS(t, func(t *testing.T, ca *testcert.CA) {
		c := listen(t, ca, 1)
		w := c.start(1)
		assert.ErrorIs(t, w.WaitJoined(testnet.Context(t)), ErrRefused)
		assert.ErrorContains(t, w.Err(), "rank 1 is outside the world")
		assert.EqualValues(t, 1, c.Status().Totals.Rejected)
	})
}

func TestAWorkerThatCannotJoinSaysWhyAndCloses(t *testing.T) {
	w := listen(t, nil, 1).start(0, func(c *WorkerConfig) { c.TLS = new(testcert.New(t).Valid()) })
	expired, cancel := context.WithCancel(t.Context())
	cancel()
	assert.EventuallyWithT(t, func(t *assert.CollectT) {
		assert.ErrorContains(t, w.WaitJoined(expired), "is the rank in its world")
	}, testnet.Timeout, ms)

	waited := make(chan error)
	go func() { waited <- w.WaitJoined(testnet.Context(t)) }()
	require.NoError(t, w.Close())
	assert.ErrorIs(t, <-waited, action.ErrClosed)
	assert.ErrorIs(t, w.Start(), action.ErrClosed)
	assert.ErrorIs(t, w.RaiseFault("late"), action.ErrClosed)
}

func TestAWorkersCloseSendsItsLastFault(t *testing.T) {
	plainAndTLS(t, func(t *testing.T, ca *testcert.CA) {
		c := listen(t, ca, 1)
		w := c.join(0)
		require.NoError(t, w.RaiseFault("last fault"))
		require.NoError(t, w.Close())
		assert.Equal(t, "last fault", c.next(EventFault).Text)
	})
}

func TestAHandlerMayReplyAndThenCloseItsWorker(t *testing.T) {
	c := listen(t, nil, 1)
	w := c.join(0)
	require.NoError(t, w.Handle("quit", func(_ context.Context, request Request) ([]byte, error) {
		w.Reply(request, []byte("bye"), nil)
		return []byte("too late"), w.Close()
	}))
	assert.Equal(t, "bye", string(c.mustCall(Named("quit", nil)).Ranks[0].Data))
}

func TestAReceiverMayReplyAndThenCloseItsWorker(t *testing.T) {
	plainAndTLS(t, func(t *testing.T, ca *testcert.CA) {
		c := listen(t, ca, 1)
		w := c.join(0)
		var closed atomic.Bool
		require.NoError(t, w.Receive("quit", func(request Request) {
			w.Reply(request, []byte("bye"), nil)
			closed.Store(w.Close() == nil)
		}))
		assert.Equal(t, "bye", string(c.mustCall(Named("quit", nil)).Ranks[0].Data))
		eventually(t, "Close to return", closed.Load)
	})
}
