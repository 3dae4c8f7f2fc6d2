package control

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/action"
	"rankcall/engine/control/mindio"
	"rankcall/engine/internal/endpoint"
	"rankcall/engine/internal/testcert"
	"rankcall/engine/internal/testnet"
	"rankcall/engine/mtls"
)

func TestAJobFromJoiningToALoss(t *testing.T) {
	plainAndTLS(t, func(t *testing.T, ca *testcert.CA) {
		c := listen(t, ca, 3, func(c *ControllerConfig) { c.Grace = 50 * time.Millisecond })
		workers := []*Worker{c.join(0), c.join(1), c.join(2)}
		require.NoError(t, c.WaitForWorld(testnet.Context(t)))

		for _, rank := range c.mustCall(Named("echo", []byte("step-1200"))).Ranks {
			assert.Equal(t, "step-1200", string(rank.Data))
		}
		c.mustCall(MindIO(mindio.Request{Op: action.OpCollection}))

		require.NoError(t, workers[1].RaiseFault("loss is NaN"))
		assert.Equal(t, Event{Kind: EventFault, Rank: 1, Text: "loss is NaN"}, c.next(EventFault))

		require.NoError(t, workers[0].Handle("save", echo))
		require.NoError(t, workers[1].Handle("save", func(context.Context, Request) ([]byte, error) {
			return nil, errors.New("disk full")
		}))
		require.NoError(t, workers[2].Handle("save", func(ctx context.Context, _ Request) ([]byte, error) {
			return nil, workers[2].Close()
		}))
		report, err := c.Call(testnet.Context(t), Named("save", nil))
		require.ErrorIs(t, err, action.ErrFailed)
		assert.Equal(t, []string{"ok", "failed", "lost"}, states(report))
		assert.Equal(t, "disk full", report.Ranks[1].ErrorText)
		assert.EqualValues(t, 2, c.next(EventLost).Rank)

		c.join(2)
		assert.EqualValues(t, 2, c.next(EventReturned).Rank)
		c.mustCall(Named("echo", nil))
	})
}

func TestTheLargestPayloadAndReply(t *testing.T) {
	payload := make([]byte, MaxPayload)
	_, _ = rand.Read(payload)
	name := strings.Repeat("n", MaxName)
	plainAndTLS(t, func(t *testing.T, ca *testcert.CA) {
		c := listen(t, ca, 2)
		c.join(0).HandleOthers(echo)
		c.join(1).HandleOthers(echo)
		// The middle sizes are round those at which a send changes its path.
		for _, size := range []int{MaxPayload, 64<<10 - 280, 64<<10 - 279, 16 << 10, 1} {
			for _, rank := range c.mustCall(Named(name, payload[:size])).Ranks {
				assert.True(t, bytes.Equal(payload[:size], rank.Data), "%d bytes", size)
			}
		}
	})
}

func TestAReplacedCertificateIsUsedWithoutARestart(t *testing.T) {
	ca := testcert.New(t)
	own := ca.Valid()
	c := listen(t, ca, 2, func(c *ControllerConfig) { c.TLS = &own })
	c.join(0)
	next := ca.Valid(func(c *x509.Certificate) { c.Subject.CommonName = "renewed" })
	require.NoError(t, os.Rename(next.CertFile, own.CertFile))
	require.NoError(t, os.Rename(next.KeyFile, own.KeyFile))

	state := c.answered(c.sayHello(1)).(*tls.Conn).ConnectionState()
	assert.Equal(t, "renewed", state.PeerCertificates[0].Subject.CommonName)
	c.mustCall(Named("echo", nil).OnRanks(0))
}

func TestARevokedEndLosesItsLink(t *testing.T) {
	for _, revoked := range []string{"controller", "worker"} {
		t.Run(revoked, func(t *testing.T) {
			t.Parallel()
			ca := testcert.New(t)
			files := map[string]*mtls.Config{"controller": new(ca.Valid()), "worker": new(ca.Valid())}
			c := listen(t, ca, 1, func(c *ControllerConfig) { c.TLS, c.Grace = files["controller"], 50*time.Millisecond })
			c.join(0, func(c *WorkerConfig) { c.TLS = files["worker"] })
			c.mustCall(Named("echo", nil))
			ca.Revoke(files[revoked].CertFile)
			assert.EqualValues(t, 0, c.next(EventLost).Rank)
		})
	}
}

func TestHostNamesAndIPv6(t *testing.T) {
	for _, host := range []string{"localhost", "::1"} {
		t.Run(host, func(t *testing.T) {
			address := net.JoinHostPort(host, "0")
			probe, err := net.Listen("tcp", address)
			if err != nil {
				t.Skip("this machine lacks the address:", err)
			}
			require.NoError(t, probe.Close())
			c := listen(t, testcert.New(t), 1, func(c *ControllerConfig) { c.Listen = address })
			_, port, _ := net.SplitHostPort(c.Address())
			c.join(0, func(c *WorkerConfig) { c.Connect = net.JoinHostPort(host, port) })
			c.mustCall(Named("echo", nil))
		})
	}
}

func TestAnAddressOffLoopbackNeedsTLSOrTheInsecureOption(t *testing.T) {
	for _, config := range []ControllerConfig{
		{Listen: "0.0.0.0:0", WorldSize: 1}, {Listen: "[::]:0", WorldSize: 1}, {Listen: "127.0.0.1:0", StatusListen: "0.0.0.0:0", WorldSize: 1},
	} {
		_, err := NewController(config)
		assert.ErrorIs(t, err, endpoint.ErrExposed)
	}
	// These workers are never started.
	const elsewhere = "192.0.2.1:29600"
	_, err := NewWorker(WorkerConfig{Connect: elsewhere})
	assert.ErrorIs(t, err, endpoint.ErrExposed)
	_, err = NewWorker(WorkerConfig{Connect: elsewhere, Insecure: true})
	assert.NoError(t, err)
	_, err = NewWorker(WorkerConfig{Connect: elsewhere, TLS: new(testcert.New(t).Valid())})
	assert.NoError(t, err)
}

func TestABadConfigIsRefused(t *testing.T) {
	const here = "127.0.0.1:0"
	for want, config := range map[string]ControllerConfig{
		"not an address":    {Listen: ":29600", WorldSize: 1},
		"the world has":     {Listen: here},
		"job id":            {Listen: here, WorldSize: 1, Job: strings.Repeat("run", MaxName+1)},
		"grace":             {Listen: here, WorldSize: 1, Grace: -1},
		"heartbeat timeout": {Listen: here, WorldSize: 1, HeartbeatTimeout: 99 * ms},
		"certificate":       {Listen: here, WorldSize: 1, TLS: &mtls.Config{}},
	} {
		_, err := NewController(config)
		assert.ErrorIs(t, err, action.ErrArgument)
		assert.ErrorContains(t, err, want)
	}
}

func TestAWaitForTheWorldNamesTheMissing(t *testing.T) {
	c := listen(t, nil, 4)
	c.join(1)
	ctx, cancel := context.WithTimeout(t.Context(), ms)
	defer cancel()
	assert.EqualError(t, c.WaitForWorld(ctx), "ranks 0,2-3 are missing: context deadline exceeded")
}

func TestCloseEndsEveryWait(t *testing.T) {
	plainAndTLS(t, func(t *testing.T, ca *testcert.CA) {
		c := listen(t, ca, 2)
		c.processor(0)
		c.next(EventJoined)
		handshaking := c.sayHello(1)
		var waits sync.WaitGroup
		ctx := testnet.Context(t)
		waits.Go(func() { assert.ErrorIs(t, c.WaitForWorld(ctx), action.ErrClosed) })
		waits.Go(func() {
			_, err := c.NextEvent(ctx)
			assert.ErrorIs(t, err, action.ErrClosed)
		})
		waits.Go(func() {
			_, err := c.Call(ctx, MindIO(mindio.Request{Op: action.OpContinue}).OnRanks(0))
			assert.ErrorIs(t, err, action.ErrCancelled)
		})
		eventually(t, "the action", func() bool { return c.Report() != nil })
		require.NoError(t, c.Close())
		waits.Wait()
		assert.NoError(t, ctx.Err())
		c.awaitClosed(handshaking)
		_, err := c.Call(ctx, Named("echo", nil))
		assert.ErrorIs(t, err, action.ErrClosed)
	})
}
