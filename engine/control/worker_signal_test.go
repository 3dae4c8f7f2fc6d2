package control

import (
	"os"
	"os/signal"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/action"
	"rankcall/engine/internal/testnet"
)

func TestASignalsReplyIsWhatWasWrittenAfterIt(t *testing.T) {
	reading, writing, err := os.Pipe()
	require.NoError(t, err)
	defer reading.Close()
	defer writing.Close()
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGUSR2)
	defer signal.Stop(signals)
	handler, err := SignalHandler(syscall.SIGUSR2, reading)
	require.NoError(t, err)

	_, _ = writing.WriteString("stale")
	go func() {
		<-signals
		_, _ = writing.WriteString("fresh")
	}()
	data, err := handler(testnet.Context(t), Request{})
	require.NoError(t, err)
	assert.Equal(t, "fresh", string(data))

	require.NoError(t, writing.Close())
	_, err = handler(testnet.Context(t), Request{})
	assert.ErrorContains(t, err, "nothing was written")
	<-signals
}

func TestABadSignalOrOutputIsRefused(t *testing.T) {
	for _, number := range []syscall.Signal{-1, 0, 65} {
		_, err := SignalHandler(number, nil)
		assert.ErrorIs(t, err, action.ErrArgument)
	}
	folder, err := os.Open(t.TempDir())
	require.NoError(t, err)
	defer folder.Close()
	_, err = SignalHandler(syscall.SIGUSR2, folder)
	assert.ErrorContains(t, err, "pipe")
}
