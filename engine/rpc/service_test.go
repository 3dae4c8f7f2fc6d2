package rpc

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/action"
	"rankcall/engine/internal/brpc"
	"rankcall/engine/internal/testcert"
	"rankcall/engine/internal/testnet"
	"rankcall/engine/transport"
)

func TestEveryRankCallsEveryRank(t *testing.T) {
	for name, config := range map[string]Config{
		"defaults": {}, "pooled": {Connections: 3}, "short": {ConnectionType: "short"},
		"TLS": {Options: transport.Options{TLS: new(testcert.New(t).Valid()), Compression: transport.Gzip}},
	} {
		t.Run(name, func(t *testing.T) {
			g := initialise(t, 3, config)
			services := [][]*Service{g.add(t, echo, true), g.add(t, func(r *Request) { _ = r.Reply([]byte("1:"), nil, r.Payload) }, false)}
			testnet.All(t, 9, func(i int) error {
				from, to := i/3, i%3
				for n := range 10 {
					v, part := services[n%2][from], bytes.Repeat([]byte{byte(i)}, 1000*n)
					response, err := v.Call(testnet.Context(t), to, int32(-n), part, nil, part)
					if err != nil {
						return err
					}
					assert.Equal(t, Head{v.Handle(), response.Request, from, to, int32(-n)}, response.Head)
					assert.True(t, bytes.Equal(slices.Concat([]byte([]string{"", "1:"}[n%2]), part, part), response.Payload))
					response.Release()
					response.Release()
				}
				return nil
			})
			g.all(t, (*Server).Finalize)
		})
	}
}

func TestRepliesComeLateAndInAnyOrder(t *testing.T) {
	services, held := initialise(t, 2, Config{}).addHolding(t)
	var ends []<-chan outcome
	var requests []*Request
	for i := range 30 { // More than there are threads.
		ends = append(ends, send(t.Context(), t, services[0], 1, []byte(fmt.Sprint(i))))
		requests = append(requests, testnet.Take(t, held))
	}
	assert.Equal(t, []int{30, 0}, []int{services[0].Outstanding(), services[1].Outstanding()})
	for i, r := range slices.Backward(requests) {
		r.Head = Head{} // The handler's copy is not the reply's.
		require.NoError(t, r.Reply(r.Payload))
		assert.ErrorIs(t, r.Reply(), action.ErrState)
		assert.ErrorIs(t, r.Fail(errors.New("too late")), action.ErrState)
		assert.Equal(t, fmt.Sprint(i), string(testnet.Take(t, ends[i]).Payload))
	}
	testnet.Until(t, func() bool { return services[0].Outstanding() == 0 })
}

func TestHandlersThatFail(t *testing.T) {
	logger, awaitLog := testnet.Log(t)
	g := initialise(t, 1, Config{Threads: 1, Options: transport.Options{MaxBodySize: 1024, Logger: logger}})
	for _, c := range []struct {
		text    string
		simplex bool
		handler Handler
	}{
		{"the handler panicked: on purpose", true, func(*Request) { panic("on purpose") }},
		{"the handler panicked: on purpose", false, func(*Request) { panic("on purpose") }},
		{"without an answer", false, func(*Request) {}},
		{"without an answer", true, func(*Request) { runtime.Goexit() }},
		{"no such key", true, func(r *Request) {
			assert.ErrorIs(t, r.Fail(nil), action.ErrArgument)
			assert.NoError(t, r.Fail(errors.New("no such key")))
		}},
		{"the handler panicked", true, func(r *Request) { _ = r.Fail((*transport.PeerError)(nil)) }},
		{"past the limit of 1024", true, func(r *Request) { assert.ErrorIs(t, r.Reply(make([]byte, 1024)), action.ErrArgument) }},
	} {
		_, err := call(t, g.add(t, c.handler, c.simplex)[0], 0, "")
		require.ErrorIs(t, err, transport.ErrInternal)
		assert.ErrorContains(t, err, c.text)
	}
	awaitLog("on purpose")
	requireEcho(t, g.add(t, echo, true)[0], 0)
	g.all(t, (*Server).Finalize) // No request is left unanswered.
}

func TestACallThatEndsEarlyGetsOnlyItsError(t *testing.T) {
	services, held := initialise(t, 2, Config{}).addHolding(t)
	ctx, cancel := context.WithCancel(t.Context())
	ended := send(ctx, t, services[0], 1)
	r := testnet.Take(t, held)
	cancel()
	end := testnet.Take(t, ended)
	assert.ErrorIs(t, end.err, transport.ErrCancelled)
	assert.Equal(t, r.Head, end.Head)
	require.NoError(t, r.Reply([]byte("late")))
	next := send(t.Context(), t, services[0], 1)
	require.NoError(t, testnet.Take(t, held).Reply([]byte("next")))
	assert.Equal(t, "next", string(testnet.Take(t, next).Payload))
	assert.Empty(t, ended)

	services, _ = initialise(t, 2, Config{Options: transport.Options{CallTimeout: time.Millisecond}}).addHolding(t)
	_, err := call(t, services[0], 1, "")
	assert.ErrorIs(t, err, transport.ErrTimeout)
	assert.Zero(t, services[0].Outstanding())
}

func TestOutstandingCounts(t *testing.T) {
	v := initialise(t, 1, Config{}).add(t, echo, true)[0]
	assert.ErrorIs(t, v.DecreaseRequest(), action.ErrState)
	inCallback := make(chan int)
	require.NoError(t, v.SendRequest(t.Context(), 0, 0, func(*Message, error) {
		assert.ErrorIs(t, v.DecreaseRequest(), action.ErrState)
		inCallback <- v.Outstanding()
	}))
	assert.Equal(t, 1, testnet.Take(t, inCallback))
	testnet.Until(t, func() bool { return v.Outstanding() == 0 })

	done := make(chan error, 1)
	require.NoError(t, v.IncreaseRequest())
	require.NoError(t, v.StartCall(t.Context(), 0, 0, func(_ *Message, err error) { done <- err }))
	require.NoError(t, testnet.Take(t, done))
	for left := 2; left > 0; left-- {
		assert.Equal(t, left, v.Outstanding())
		require.NoError(t, v.DecreaseRequest())
	}
	assert.ErrorIs(t, v.DecreaseRequest(), action.ErrState)
}

func TestCallsThatCannotStartAreNotCounted(t *testing.T) {
	services, _ := initialise(t, 1, Config{Options: transport.Options{MaxBodySize: 1024, QueueSize: 1024}}).addHolding(t)
	v := services[0]
	send(t.Context(), t, v, 0, make([]byte, 900))
	never := func(*Message, error) { t.Error("the callback ran") }
	assert.ErrorIs(t, v.SendRequest(t.Context(), 1, 0, never), action.ErrArgument)
	assert.ErrorIs(t, v.SendRequest(t.Context(), -1, 0, never), action.ErrArgument)
	assert.ErrorIs(t, v.SendRequest(t.Context(), 0, 0, nil), action.ErrArgument)
	assert.ErrorIs(t, v.SendRequest(t.Context(), 0, 0, never, make([]byte, 1000)), action.ErrArgument)
	assert.ErrorIs(t, v.StartCall(t.Context(), 0, 0, never, make([]byte, 900)), transport.ErrOvercrowded)
	assert.ErrorIs(t, v.SendRequest(testnet.AtOnce(t), 0, 0, never), transport.ErrTimeout)
	assert.Equal(t, 1, v.Outstanding())
	assert.ErrorIs(t, v.DecreaseRequest(), action.ErrState)
}

func TestThreadsBoundTheHandlersThatRunAtOnce(t *testing.T) {
	for threads, limit := range map[int]int{0: 10, 1: 2, 3: 3} {
		g, running, proceed := initialise(t, 2, Config{Threads: threads}), make(chan bool, 100), make(chan struct{})
		services := g.add(t, func(r *Request) { running <- true; <-proceed; echo(r) }, false)
		for range limit + 5 {
			send(t.Context(), t, services[0], 1)
		}
		w := &g[1].workers
		testnet.Until(t, func() bool {
			w.mu.Lock()
			defer w.mu.Unlock()
			return len(w.waiting) == 5 && len(running) == limit
		})
		close(proceed)
		g.all(t, (*Server).Finalize)
		assert.Len(t, running, limit+5)
	}
}

func TestConnectionSettings(t *testing.T) {
	for _, c := range []struct {
		config      Config
		connections int
		kept        bool
	}{
		{Config{}, 1, true},
		{Config{Connections: 3, ConnectionType: "pooled"}, 3, true},
		{Config{Connections: 3, ConnectionType: " Single"}, 1, true},
		{Config{Connections: 2, ConnectionType: "short"}, 2, false},
		{Config{Options: transport.Options{IdleTimeout: time.Millisecond}}, 1, false},
	} {
		services, held := initialise(t, 2, c.config).addHolding(t)
		callers := map[*brpc.Caller]bool{}
		for range 6 {
			ended, r := send(t.Context(), t, services[0], 1), testnet.Take(t, held)
			callers[r.call.Caller] = true
			require.NoError(t, r.Reply())
			require.NoError(t, testnet.Take(t, ended).err)
		}
		assert.Len(t, callers, c.connections)
		for caller := range callers {
			testnet.Until(t, func() bool { return caller.Connected() == c.kept })
		}
	}
}

// requestBytes are those of a call of service 1 from rank 0 to rank 1, with the consumer 7.
const requestBytes = "0822 6869 0100000000000000 0900000000000000 00000000 01000000 00000000 07000000"

func TestTheBytesOfACall(t *testing.T) {
	g := initialise(t, 2, Config{})
	g.add(t, echo, true)
	conn := testnet.Dial(t, g[1].config.Table[1])
	request := testnet.Request("paddle.distributed.simple.SimpleRpcService", "handle_request", 1)
	ask := func(old, changed string) (code int32, text string, reply []byte) {
		body := testnet.Hex(strings.Replace(requestBytes, old, changed, 1))
		request.AttachmentSize = new(int32(len(body) - 2))
		response, reply := conn.Call(request, body)
		return response.GetErrorCode(), response.GetErrorText(), reply
	}
	for _, c := range []struct {
		old, changed string
		code         int32
		text         string
	}{
		{"6869 01", "6869 02", 1001, "none has the handle 2"},
		{"0822", "0821", 1003, "said to have 33 bytes and has 34"},
		{"0822 6869 01", "081f", 1003, "its head needs 32"},
		{"0822", "1022", 1003, "required field"},
		{"00000000 01000000", "00000000 00000000", 1003, "a request for rank 0 came to rank 1"},
		{"00000000 01000000", "ffffffff 01000000", 1003, "rank -1 has no address"},
		{"00000000 07", "01000000 07", 1003, "the type 1, not 0"},
	} {
		code, text, _ := ask(c.old, c.changed)
		assert.Equal(t, c.code, code)
		assert.Contains(t, text, c.text)
	}
	_, _, reply := ask("", "")
	assert.Equal(t, testnet.Hex("0822 6869 0100000000000000 0900000000000000 00000000 01000000 01000000 07000000"), reply)
}

func TestAResponseToAnotherRequestIsAnError(t *testing.T) {
	services, held := initialise(t, 1, Config{}).addHolding(t)
	ended, r := send(t.Context(), t, services[0], 0), testnet.Take(t, held)
	r.head.Request++
	require.NoError(t, r.Reply())
	assert.ErrorIs(t, testnet.Take(t, ended).err, transport.ErrBadResponse)
}

func TestAHandlerNeverBeginsForAWithdrawnRequest(t *testing.T) {
	g, began, proceed := initialise(t, 1, Config{Threads: 1}), make(chan *Request, 3), make(chan struct{})
	v := g.add(t, func(r *Request) { began <- r; <-proceed; echo(r) }, false)[0]
	runningCtx, cancelRunning := context.WithCancel(t.Context())
	send(runningCtx, t, v, 0)
	running := testnet.Take(t, began)
	assert.False(t, running.Withdrawn())

	assert.ErrorIs(t, testnet.Take(t, send(testnet.Briefly(t), t, v, 0)).err, transport.ErrTimeout)
	cancelRunning()
	testnet.Until(t, running.Withdrawn) // Withdrawals keep their order, so the waiting request's has come too.
	close(proceed)
	requireEcho(t, v, 0)
	assert.Len(t, began, 1)
	g.all(t, (*Server).Finalize)
}
