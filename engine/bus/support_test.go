package bus

import (
	"testing"

	"github.com/stretchr/testify/require"

	"rankcall/engine/internal/testnet"
)

func TestMain(m *testing.M) { testnet.Main(m) }

// newBus has the interceptors 1 and 2.
func newBus(t testing.TB, config Config) *Bus {
	b, err := New(config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, b.Close()) })
	require.NoError(t, b.AddInterceptor(1))
	require.NoError(t, b.AddInterceptor(2))
	return b
}

func join(t testing.TB, config Config, rank int, table []string) *Bus {
	b := newBus(t, config)
	require.NoError(t, b.Init(rank, table, table[rank]))
	return b
}

func pair(t testing.TB, config Config) (first, second *Bus) {
	table := testnet.Table(2)
	return join(t, config, 0, table), join(t, config, 1, table)
}

func recv(t testing.TB, b *Bus, interceptor int64) *Message {
	t.Helper()
	message, err := b.Recv(testnet.Context(t), interceptor)
	require.NoError(t, err)
	return message
}

func startSend(t testing.TB, b *Bus, rank int, message *Message) <-chan error {
	sent := make(chan error, 1)
	require.NoError(t, b.StartSend(t.Context(), rank, message, func(err error) { sent <- err }))
	return sent
}

func carrying(size int) *Message {
	return &Message{DstID: 1, Type: DataWithVars, Vars: []Var{{Name: "x", Type: Uint8, Shape: []int64{int64(size)}, Data: make([]byte, size)}}}
}
