package control

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"rankcall/engine/action"
	"rankcall/engine/internal/testcert"
	"rankcall/engine/internal/testnet"
)

func TestMain(m *testing.M) { testnet.Main(m) }

func eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, testnet.Timeout, 2*time.Millisecond, what)
}

// cluster is a controller on loopback. Unless a test says otherwise, it loses no rank by timing.
type cluster struct {
	*Controller
	t    *testing.T
	ca   *testcert.CA // Nil without TLS.
	logs *observer.ObservedLogs
}

func plainAndTLS(t *testing.T, test func(t *testing.T, ca *testcert.CA)) {
	t.Run("plain", func(t *testing.T) { test(t, nil) })
	t.Run("tls", func(t *testing.T) { test(t, testcert.New(t)) })
}

func listen(t *testing.T, ca *testcert.CA, world int, edits ...func(*ControllerConfig)) *cluster {
	core, logs := observer.New(zap.InfoLevel)
	config := ControllerConfig{
		Listen: "127.0.0.1:0", WorldSize: world, Grace: time.Hour, HeartbeatTimeout: time.Hour, Logger: zap.New(core),
	}
	if ca != nil {
		config.TLS = new(ca.Valid())
	}
	for _, edit := range edits {
		edit(&config)
	}
	controller, err := NewController(config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, controller.Close()) })
	return &cluster{controller, t, ca, logs}
}

func echo(_ context.Context, request Request) ([]byte, error) { return request.Payload, nil }

// start starts a worker that handles "echo".
func (c *cluster) start(rank int32, edits ...func(*WorkerConfig)) *Worker {
	config := WorkerConfig{Connect: c.Address(), Rank: rank}
	if c.ca != nil {
		config.TLS = new(c.ca.Valid())
	}
	for _, edit := range edits {
		edit(&config)
	}
	worker, err := NewWorker(config)
	require.NoError(c.t, err)
	c.t.Cleanup(func() { require.NoError(c.t, worker.Close()) })
	require.NoError(c.t, worker.Handle("echo", echo))
	require.NoError(c.t, worker.Start())
	return worker
}

func (c *cluster) join(rank int32, edits ...func(*WorkerConfig)) *Worker {
	worker := c.start(rank, edits...)
	require.NoError(c.t, worker.WaitJoined(testnet.Context(c.t)))
	return worker
}

func (c *cluster) mustCall(call Call) *action.Report {
	c.t.Helper()
	report, err := c.Call(testnet.Context(c.t), call)
	require.NoError(c.t, err)
	return report
}

// whileLocked keeps the controller from reading its links while do runs, and lets do use its core.
func (c *cluster) whileLocked(do func()) {
	c.server.Lock()
	defer c.server.Unlock()
	do()
}

// next skips events of other kinds.
func (c *cluster) next(kind EventKind) Event {
	c.t.Helper()
	for ctx := testnet.Context(c.t); ; {
		event, err := c.NextEvent(ctx)
		require.NoError(c.t, err)
		if event.Kind == kind {
			return event
		}
	}
}

func states(report *action.Report) (all []string) {
	for _, rank := range report.Ranks {
		all = append(all, rank.State.String())
	}
	return all
}
