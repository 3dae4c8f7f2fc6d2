package rpc

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"rankcall/engine/internal/testnet"
)

func TestMain(m *testing.M) { testnet.Main(m) }

func newServer(t testing.TB, config Config) *Server {
	s, err := NewServer(config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

// group is all the ranks of a table.
type group []*Server

func initialise(t testing.TB, ranks int, config Config) (g group) {
	config.Table = testnet.Table(ranks)
	for config.Rank = range ranks {
		g = append(g, newServer(t, config))
	}
	g.all(t, (*Server).Initialize)
	return g
}

func (g group) all(t testing.TB, call func(*Server, context.Context) error) {
	t.Helper()
	testnet.All(t, len(g), func(rank int) error { return call(g[rank], testnet.Context(t)) })
}

func (g group) add(t testing.TB, handler Handler, simplex bool) []*Service {
	services := make([]*Service, len(g))
	g.all(t, func(s *Server, ctx context.Context) (err error) {
		services[s.config.Rank], err = s.AddService(ctx, handler, simplex)
		return err
	})
	return services
}

// addHolding leaves the requests to the test.
func (g group) addHolding(t testing.TB) ([]*Service, <-chan *Request) {
	held := make(chan *Request, 100)
	return g.add(t, func(r *Request) { held <- r }, true), held
}

func echo(r *Request) { _ = r.Reply(r.Payload) }

type outcome struct {
	*Message
	err error
}

func send(ctx context.Context, t testing.TB, v *Service, rank int, parts ...[]byte) <-chan outcome {
	ended := make(chan outcome, 1)
	require.NoError(t, v.SendRequest(ctx, rank, 0, func(m *Message, err error) { ended <- outcome{m, err} }, parts...))
	return ended
}

func call(t testing.TB, v *Service, rank int, payload string) (string, error) {
	response, err := v.Call(testnet.Context(t), rank, 0, []byte(payload))
	if err != nil {
		return "", err
	}
	return string(response.Payload), nil
}

func requireEcho(t testing.TB, v *Service, rank int) {
	t.Helper()
	reply, err := call(t, v, rank, "well")
	require.NoError(t, err)
	require.Equal(t, "well", reply)
}
