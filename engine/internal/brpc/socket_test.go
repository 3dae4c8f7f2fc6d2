package brpc

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"rankcall/engine/internal/endpoint"
	"rankcall/engine/internal/testnet"
)

func TestLoneFramesStayWholeAndInOrderWhenTheSocketFills(t *testing.T) {
	address := testnet.Table(1)[0]
	accept := testnet.Listen(t, address)
	tcp, err := endpoint.Dial(testnet.Context(t), address, false, 0)
	require.NoError(t, err)
	require.NoError(t, tcp.SetWriteBuffer(64<<10))
	l, err := openLink(testnet.Context(t), tcp, endpoint.Security{}, true)
	require.NoError(t, err)
	defer l.finish()
	peer := accept()

	message := func(id int64) string { return strings.Repeat(fmt.Sprintf("%7d", id), copiedSize/7) }
	var sent, received int64
	for range 5 {
		for l.unwritten() < 10*copiedSize {
			sent++
			l.send(request(echo, sent), bodyOf(message(sent), ""), true)
		}
		for received < sent {
			received++
			meta, body := peer.Next()
			require.Equal(t, received, meta.GetCorrelationId())
			require.Equal(t, message(received), string(body))
		}
		require.True(t, l.drain(testnet.Context(t), 0))
	}
}

// The server needs a process of its own, in which nothing else wakes the runtime's monitor thread.
func TestAHandlerThatComputesDoesNotHoldUpOtherCallersOfAnIdleServer(t *testing.T) {
	const childVariable = "BRPC_TEST_SERVER"
	if os.Getenv(childVariable) != "" {
		serveWithSpinningHandler(t)
		return
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), childVariable+"=1", "GOMAXPROCS=1")
	_, err := child.StdinPipe()
	require.NoError(t, err)
	output, err := child.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, child.Start())
	t.Cleanup(func() { _ = child.Wait() })
	address, _, err := bufio.NewReader(output).ReadLine()
	require.NoError(t, err)

	first, second := dial(t, string(address), options{}), dial(t, string(address), options{})
	requireEcho(t, first, "connect", "")
	requireEcho(t, second, "connect", "")
	time.Sleep(10 * preemptionDelay) // The server's runtime goes to sleep.
	held := start(context.Background(), t, first, hold, "")
	time.Sleep(2 * preemptionDelay)
	requireEcho(t, second, "release", "")
	require.NoError(t, testnet.Take(t, held).err)
}

// serveWithSpinningHandler makes hold spin, without a system call, until echo is given "release".
func serveWithSpinningHandler(t *testing.T) {
	var released atomic.Bool
	s, err := Listen("127.0.0.1:0", settle(t, options{}), map[Method]Handler{
		echo: func(r *Request) {
			released.Store(string(r.Body.Message) == "release")
			_ = r.Reply(r.Body)
		},
		hold: func(r *Request) {
			for !released.Load() {
			}
			_ = r.Reply(r.Body)
		},
	})
	require.NoError(t, err)
	defer s.Close()
	fmt.Println(s.Address())
	_, _ = io.Copy(io.Discard, os.Stdin) // Until the parent ends.
}
