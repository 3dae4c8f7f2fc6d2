package rpc

import (
	"context"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/action"
	"rankcall/engine/internal/testnet"
	"rankcall/engine/transport"
)

func closed(s *Server) bool {
	select {
	case <-s.Done():
		return true
	default:
		return false
	}
}

func awaitCollective(t *testing.T, s *Server) {
	testnet.Until(t, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.collective != ""
	})
}

func TestBadConfigs(t *testing.T) {
	table := testnet.Table(2)
	for _, config := range []Config{
		{}, {Table: []string{""}}, {Table: []string{table[0], ""}}, {Table: table, Rank: 2}, {Table: table, Threads: -1},
		{Table: table, Connections: -1}, {Table: table, Connections: MaxConnections + 1}, {Table: table, ConnectionType: "long"},
		{Table: table, Options: transport.Options{Compression: 4}}, {Table: []string{table[0], testnet.Exposed(table[1])}},
	} {
		_, err := NewServer(config)
		assert.ErrorIs(t, err, action.ErrArgument, "%+v", config)
	}
}

func TestInitializeIsCounted(t *testing.T) {
	g := initialise(t, 2, Config{})
	services := g.add(t, echo, true)
	require.NoError(t, g[1].Initialize(testnet.AtOnce(t)))
	require.NoError(t, g[1].Finalize(testnet.AtOnce(t)))
	assert.False(t, closed(g[1]))
	requireEcho(t, services[0], 1)
	g.all(t, (*Server).Finalize)

	assert.True(t, closed(g[0]) && closed(g[1]))
	_, adding := g[0].AddService(t.Context(), echo, true)
	_, calling := call(t, services[0], 1, "")
	for _, err := range []error{adding, calling, g[0].Initialize(t.Context()), g[0].Finalize(t.Context()), services[0].IncreaseRequest()} {
		assert.ErrorIs(t, err, action.ErrClosed)
	}
}

func TestInitializeMayBeTriedAgain(t *testing.T) {
	table := testnet.Table(2)
	g := group{newServer(t, Config{Table: table}), newServer(t, Config{Rank: 1, Table: table})}
	_, err := g[0].AddService(t.Context(), echo, true)
	assert.ErrorIs(t, err, action.ErrState)
	assert.ErrorIs(t, g[0].Finalize(t.Context()), action.ErrState)

	occupant := newServer(t, Config{Table: table[:1]})
	require.NoError(t, occupant.Initialize(t.Context()))
	assert.ErrorIs(t, g[0].Initialize(t.Context()), syscall.EADDRINUSE)
	require.NoError(t, occupant.Close())
	assert.ErrorContains(t, g[0].Initialize(testnet.Briefly(t)), "lacks rank 1")
	g.all(t, (*Server).Initialize)
	g.all(t, (*Server).Finalize)
	assert.True(t, closed(g[0]), "only the call that succeeded counts")
}

func TestTheConnectTimeoutEndsInitialize(t *testing.T) {
	s := newServer(t, Config{Rank: 1, Table: testnet.Table(2), Options: transport.Options{ConnectTimeout: 10 * time.Millisecond}})
	err := s.Initialize(testnet.Context(t))
	assert.ErrorIs(t, err, transport.ErrUnreachable)
	assert.ErrorContains(t, err, "lacks rank 0")
}

func TestServicesAreAddedAndRemoved(t *testing.T) {
	g := initialise(t, 2, Config{})
	_, err := g[0].AddService(t.Context(), nil, true)
	assert.ErrorIs(t, err, action.ErrArgument)
	_, err = g[0].AddService(testnet.Briefly(t), echo, true)
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	first, held := g.addHolding(t)
	second := g.add(t, echo, true)
	handle, err := second[0].RemoteHandle(1)
	require.NoError(t, err)
	assert.EqualValues(t, 2, handle)
	assert.Same(t, second[1], g[1].Service(handle))
	_, err = second[0].RemoteHandle(2)
	assert.ErrorIs(t, err, action.ErrArgument)
	assert.ErrorIs(t, g[0].RemoveService(t.Context(), first[1]), action.ErrArgument)
	assert.ErrorIs(t, g[0].RemoveService(t.Context(), nil), action.ErrArgument)

	ended := send(t.Context(), t, first[1], 0)
	assert.ErrorContains(t, g[1].RemoveService(testnet.Briefly(t), first[1]), "1 outstanding calls")
	assert.ErrorContains(t, g[0].RemoveService(testnet.Briefly(t), first[0]), "lacks rank 1")
	_, err = g[0].AddService(t.Context(), echo, true)
	assert.ErrorContains(t, err, "remove_service 1 has not finished")
	assert.Nil(t, g[0].Service(3))
	require.NoError(t, testnet.Take(t, held).Reply())
	g.all(t, func(s *Server, ctx context.Context) error { return s.RemoveService(ctx, first[s.config.Rank]) })
	require.NoError(t, testnet.Take(t, ended).err)

	assert.Nil(t, g[0].Service(1))
	_, err = call(t, first[0], 1, "")
	assert.ErrorIs(t, err, action.ErrArgument)
	assert.ErrorIs(t, g[0].RemoveService(t.Context(), first[0]), action.ErrArgument)
	requireEcho(t, second[0], 1)
	assert.EqualValues(t, 3, g.add(t, echo, true)[0].Handle())
}

func TestMismatchedCollectivesFailEverywhere(t *testing.T) {
	for name, other := range map[string]func(*Server, context.Context) error{
		"finalize":         (*Server).Finalize,
		"remove_service 2": func(s *Server, ctx context.Context) error { return s.RemoveService(ctx, s.Service(2)) },
		"add_service 3":    func(s *Server, ctx context.Context) error { _, err := s.AddService(ctx, echo, true); return err },
	} {
		g := initialise(t, 3, Config{})
		services := g.add(t, echo, true)
		g.add(t, echo, true)
		for _, err := range testnet.Each(3, func(rank int) error {
			if rank == 2 {
				return other(g[rank], testnet.Context(t))
			}
			return g[rank].RemoveService(testnet.Context(t), services[rank])
		}) {
			assert.ErrorIs(t, err, transport.ErrOutOfStep)
			assert.Regexp(t, "lacks rank 2.*"+name, err)
		}
	}
}

func TestFinalizeWaitsForCallsAndOwedReplies(t *testing.T) {
	g := initialise(t, 2, Config{})
	services, held := g.addHolding(t)
	ctx, cancel := context.WithCancel(t.Context())
	send(ctx, t, services[0], 1)
	abandoned := testnet.Take(t, held)
	cancel()
	ended := send(t.Context(), t, services[0], 1)
	var finalized []<-chan error
	for _, s := range g {
		finalized = append(finalized, testnet.Go(func() error { return s.Finalize(testnet.Context(t)) }))
		awaitCollective(t, s)
		assert.ErrorIs(t, s.Finalize(t.Context()), action.ErrState, "a second thread")
	}
	require.NoError(t, testnet.Take(t, held).Reply([]byte("in time")))
	require.NoError(t, testnet.Take(t, finalized[0]))
	assert.Equal(t, "in time", string(testnet.Take(t, ended).Payload))
	assert.Never(t, func() bool { return closed(g[1]) }, 20*time.Millisecond, time.Millisecond)
	require.NoError(t, abandoned.Reply())
	require.NoError(t, testnet.Take(t, finalized[1]))
}

func TestFinalizeClosesAtItsDeadline(t *testing.T) {
	for finalizing, c := range []struct {
		text    string
		callEnd error
	}{
		{"1 calls are outstanding", action.ErrClosed},
		{"lacks rank 0.*1 replies are owed to ranks 0", transport.ErrStopping},
	} {
		g := initialise(t, 2, Config{})
		services, held := g.addHolding(t)
		ended, r := send(t.Context(), t, services[0], 1), testnet.Take(t, held)
		err := g[finalizing].Finalize(testnet.Briefly(t))
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Regexp(t, c.text, err)
		assert.True(t, closed(g[finalizing]))
		assert.ErrorIs(t, testnet.Take(t, ended).err, c.callEnd)
		require.NoError(t, g[1].Close())
		assert.ErrorIs(t, r.Reply(), action.ErrClosed)
	}
}

func TestClosingWaitsForNoHandler(t *testing.T) {
	g, running, proceed := initialise(t, 2, Config{Threads: 2}), make(chan bool, 3), make(chan struct{})
	defer close(proceed)
	services := g.add(t, func(*Request) { running <- true; <-proceed }, false)
	ends := []<-chan outcome{send(t.Context(), t, services[0], 1), send(t.Context(), t, services[0], 1)}
	testnet.Take(t, running)
	testnet.Take(t, running)
	finalized := testnet.Go(func() error { return g[1].Finalize(t.Context()) })
	awaitCollective(t, g[1])
	require.NoError(t, g[1].Close())
	assert.ErrorIs(t, testnet.Take(t, finalized), action.ErrClosed)
	for _, ended := range ends {
		assert.ErrorIs(t, testnet.Take(t, ended).err, transport.ErrStopping)
	}
}
