package brpc

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/action"
	"rankcall/engine/internal/endpoint"
	"rankcall/engine/internal/testcert"
	"rankcall/engine/internal/testnet"
	"rankcall/engine/mtls"
	"rankcall/engine/transport"
)

func TestSettings(t *testing.T) {
	s := settle(t, options{CallTimeout: -1})
	assert.Equal(t, []int{64 << 20, 256 << 20, 10}, []int{s.MaxBodySize, s.QueueSize, s.MaxRetry})
	assert.Equal(t, []time.Duration{Forever, Forever, time.Hour}, []time.Duration{s.ConnectTimeout, s.CallTimeout, s.IdleTimeout})
	for _, bad := range []options{
		{MaxBodySize: 1023}, {MaxBodySize: transport.MaxBodySize + 1}, {QueueSize: 1024}, {QueueSize: -1},
		{Compression: 4}, {Compression: -1}, {TLS: &mtls.Config{}},
	} {
		_, err := NewSettings(bad)
		assert.ErrorIs(t, err, action.ErrArgument, "%+v", bad)
	}
}

func TestOnlyLoopbackIsInClearUnlessAllowed(t *testing.T) {
	exposed := testnet.Exposed(serve(t, options{}).Address())
	_, err := Listen(exposed, settle(t, options{}), nil)
	assert.ErrorIs(t, err, endpoint.ErrExposed)
	assert.ErrorIs(t, call(t, dial(t, exposed, options{}), echo, ""), endpoint.ErrExposed)
	requireEcho(t, dial(t, exposed, options{Insecure: true}), "allowed", "")
	assert.NoError(t, settle(t, options{TLS: new(testcert.New(t).Valid())}).CheckAddress(exposed))
}

func TestTLS(t *testing.T) {
	ca := testcert.New(t)
	ours, foreign := options{TLS: new(ca.Valid())}, options{TLS: new(testcert.New(t).Valid())}
	distrusted := options{TLS: new(*foreign.TLS)}
	distrusted.TLS.CAFiles = append(distrusted.TLS.CAFiles, ca.CertFile)
	distrusted.TLS.CRLFiles = append(distrusted.TLS.CRLFiles, ca.CRLFile)
	requireEcho(t, dial(t, serve(t, ours).Address(), ours), "message", string(make([]byte, 1<<20)))

	for name, ends := range map[string][2]options{
		"a client in clear": {{}, ours}, "a server in clear": {ours, {}},
		"a foreign server": {ours, foreign}, "a foreign client": {distrusted, ours},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			logger, awaitLog := testnet.Log(t)
			ends[1].Logger = logger
			s := serve(t, ends[1])
			for _, peerStarted := range []bool{false, true} {
				c := dial(t, s.Address(), ends[0])
				if peerStarted {
					c.MarkStarted()
				}
				err := call(t, c, hold, "")
				require.ErrorContains(t, err, "rank 7")
				assert.NotErrorIs(t, err, transport.ErrTimeout)
			}
			awaitLog("closed a connection")
			assert.Empty(t, s.held)
		})
	}
}

func TestARevokedEndLosesItsLink(t *testing.T) {
	for _, revoked := range []string{"server", "client"} {
		t.Run(revoked, func(t *testing.T) {
			t.Parallel()
			ca := testcert.New(t)
			ends := map[string]options{"server": {TLS: new(ca.Valid())}, "client": {TLS: new(ca.Valid())}}
			c := dial(t, serve(t, ends["server"]).Address(), ends["client"])
			requireEcho(t, c, "trusted", "")
			ca.Revoke(ends[revoked].TLS.CertFile)
			require.ErrorContains(t, c.Watch(testnet.Context(t)), "certificate")
			assert.ErrorContains(t, call(t, c, echo, ""), "certificate")
		})
	}
}

func TestABreakWithinAHandshakeIsRetried(t *testing.T) {
	secure := options{TLS: new(testcert.New(t).Valid())}
	proxy := testnet.NewProxy(t, serve(t, secure).Address(),
		testnet.Cut{Up: 10, Down: testnet.Whole}, testnet.Cut{Up: testnet.Whole, Down: 10})
	defer proxy.Close()
	c := dial(t, proxy.Address, secure)
	c.MarkStarted()
	requireEcho(t, c, "through", "")
}
