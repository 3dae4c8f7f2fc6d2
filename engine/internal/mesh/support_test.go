package mesh

import (
	"testing"

	"github.com/stretchr/testify/require"

	"rankcall/engine/internal/brpc"
	"rankcall/engine/internal/testnet"
	"rankcall/engine/transport"
)

func TestMain(m *testing.M) { testnet.Main(m) }

func defaults(t testing.TB) *brpc.Settings {
	settings, err := brpc.NewSettings(transport.Options{})
	require.NoError(t, err)
	return settings
}

func join(t testing.TB, rank int, table []string) *Mesh {
	m, err := New(rank, table, defaults(t))
	require.NoError(t, err)
	t.Cleanup(m.Close)
	require.NoError(t, m.Listen(map[brpc.Method]brpc.Handler{}))
	return m
}

func joinAll(t testing.TB, ranks int) (all []*Mesh) {
	table := testnet.Table(ranks)
	for rank := range ranks {
		all = append(all, join(t, rank, table))
	}
	return all
}

func enter(t testing.TB, m *Mesh) <-chan error {
	return testnet.Go(func() error { return m.Barrier(testnet.Context(t), "test") })
}

func pass(t testing.TB, all ...*Mesh) {
	t.Helper()
	testnet.All(t, len(all), func(i int) error { return <-enter(t, all[i]) })
}

// awaitArrivals takes rank 0.
func awaitArrivals(t testing.TB, m *Mesh, count int) {
	testnet.Until(t, func() bool {
		m.barrier.mu.Lock()
		defer m.barrier.mu.Unlock()
		return len(m.barrier.arrivals) == count
	})
}

func awaitWaiting(t testing.TB, m *Mesh) {
	testnet.Until(t, func() bool {
		m.barrier.mu.Lock()
		defer m.barrier.mu.Unlock()
		return m.barrier.waiting
	})
}

func requireLacks(t testing.TB, err, cause error, ranks ...int32) {
	t.Helper()
	var failure *transport.BarrierError
	require.ErrorAs(t, err, &failure)
	require.Equal(t, ranks, failure.Ranks, err)
	require.ErrorIs(t, err, cause)
}
