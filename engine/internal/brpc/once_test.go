package brpc

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"rankcall/engine/internal/pb"
	"rankcall/engine/internal/testnet"
	"rankcall/engine/transport"
)

func greeting(meta *pb.Meta, connection uint64, unanswered ...int64) *pb.Meta {
	meta.Greeting = &pb.Greeting{Caller: new(uint64(42)), Connection: &connection, Unanswered: unanswered}
	return meta
}

func (c *Caller) kept() (calls, bytes, pendingCalls int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.recent), c.keptBytes, c.pendingCalls
}

func drawCut(t *rapid.T) testnet.Cut {
	cut := testnet.Cut{Up: testnet.Whole, Down: testnet.Whole, Unnoticed: rapid.Bool().Draw(t, "unnoticed")}
	at := rapid.Int64Range(0, 30_000).Draw(t, "at")
	if rapid.Bool().Draw(t, "up") {
		cut.Up = at
	} else {
		cut.Down = at
	}
	return cut
}

func TestEveryCallRunsOnceAndInOrderThroughCuts(t *testing.T) {
	var reconnections int64
	rapid.Check(t, func(t *rapid.T) {
		cuts := rapid.SliceOfN(rapid.Custom(drawCut), 1, 5).Draw(t, "cuts")
		sizes := rapid.SliceOfN(rapid.SampledFrom([]int{0, 100, 3000, 9000}), 10, 40).Draw(t, "sizes")
		window, late := rapid.IntRange(1, 16).Draw(t, "window"), rapid.Bool().Draw(t, "late")
		settings := settle(t, options{Compression: transport.Compression(rapid.IntRange(0, 1).Draw(t, "compression"))})

		ran := make(chan string, 10*len(sizes))
		var caller atomic.Pointer[Caller]
		var replying sync.WaitGroup
		defer replying.Wait()
		s, err := Listen("127.0.0.1:0", settings, map[Method]Handler{echo: func(r *Request) {
			caller.Store(r.Caller)
			ran <- string(r.Body.Message)
			if late {
				replying.Go(func() { _ = r.Reply(r.Body) })
			} else {
				_ = r.Reply(r.Body)
			}
		}})
		require.NoError(t, err)
		defer s.Close()
		proxy := testnet.NewProxy(t, s.Address(), cuts...)
		defer proxy.Close()
		c := NewClient(Peer{Address: proxy.Address}, settings)
		defer c.Close()

		message := func(i int) string { return strings.Repeat(fmt.Sprintf("%4d", i), 1+sizes[i]/4) }
		ended := make(chan error, 10*len(sizes))
		for i := range len(sizes) + window {
			if i >= window {
				require.NoError(t, testnet.Take(t, ended))
			}
			if i < len(sizes) {
				require.NoError(t, c.Start(context.Background(), &Call{Method: echo, Body: bodyOf(message(i), message(i)), Done: func(reply *Body, err error) {
					if err == nil && (string(reply.Message) != message(i) || string(reply.Attachment) != message(i)) {
						err = fmt.Errorf("call %d got another's reply", i)
					}
					reply.Release()
					ended <- err
				}}))
			}
		}
		for i := range sizes {
			require.Equal(t, message(i), testnet.Take(t, ran))
		}
		_, err = c.Do(context.Background(), &Call{Method: echo, Body: bodyOf("last", "")})
		require.NoError(t, err)
		require.Equal(t, "last", testnet.Take(t, ran))
		calls, bytes, pendingCalls := caller.Load().kept()
		require.Equal(t, []int{1, len("last") + callOverhead, 0}, []int{calls, bytes, pendingCalls})
		c.Close()
		require.Empty(t, ended)
		reconnections += proxy.Connections.Load() - 1
	})
	assert.Positive(t, reconnections)
}

func TestACallThatComesAgainIsAnsweredWhereItCameLast(t *testing.T) {
	s := serve(t, options{})
	first, second, third := testnet.Dial(t, s.Address()), testnet.Dial(t, s.Address()), testnet.Dial(t, s.Address())
	first.Send(testnet.Frame(greeting(request(hold, 1), 1, 1)))
	r := testnet.Take(t, s.held)
	second.Send(testnet.Frame(greeting(request(hold, 1), 2, 1)))
	first.RequireClosed()
	require.NoError(t, r.Reply(bodyOf("once", "")))
	_, body := second.Next()
	assert.Equal(t, "once", string(body))
	_, body = third.Call(greeting(request(hold, 1), 3, 1))
	assert.Equal(t, "once", string(body))
	assert.Empty(t, s.held)
}

func TestAnOvertakenConnectionRunsNothing(t *testing.T) {
	s := serve(t, options{})
	older, newer := testnet.Dial(t, s.Address()), testnet.Dial(t, s.Address())
	newer.Call(greeting(request(echo, 1), 2, 1))
	older.Send(testnet.Frame(greeting(request(hold, 2), 1, 2)))
	older.RequireClosed()
	newer.Call(request(echo, 3))
	assert.Empty(t, s.held)
}

func TestAForgottenReplyIsAnErrorAndNoSecondRun(t *testing.T) {
	s := serve(t, options{})
	conn := testnet.Dial(t, s.Address())
	conn.Send(testnet.Frame(greeting(request(hold, 1), 1, 1)))
	r := testnet.Take(t, s.held)
	r.Fail(transport.ErrStopping, errors.New("the first answer"))
	require.NoError(t, conn.Close())
	testnet.Until(t, func() bool { return !r.Caller.Connected() })
	r.Caller.forgetReplies()

	response, _ := testnet.Dial(t, s.Address()).Call(greeting(request(hold, 1), 2, 1))
	assert.EqualValues(t, 2001, response.GetErrorCode())
	assert.Equal(t, errForgotten.Error(), response.GetErrorText())
	assert.Empty(t, s.held)
}

func TestRepliesThatAreNeverAcknowledgedAreBounded(t *testing.T) {
	const size = 1 << 20
	s := serve(t, options{MaxBodySize: size})
	conn := testnet.Dial(t, s.Address())
	conn.Send(testnet.Frame(greeting(request(hold, 1), 1, 1)))
	caller := testnet.Take(t, s.held).Caller
	for id := range int64(30) {
		conn.Call(request(echo, id+2), make([]byte, size))
	}
	_, bytes, _ := caller.kept()
	assert.LessOrEqual(t, bytes, 4*size+transport.MaxCalls*callOverhead)
}

func TestARepeatableCallIsNotRemembered(t *testing.T) {
	s := serve(t, options{})
	require.NoError(t, dial(t, s.Address(), options{}).Start(t.Context(), &Call{Method: hold, Repeatable: true, Done: func(*Body, error) {}}))
	calls, _, pendingCalls := testnet.Take(t, s.held).Caller.kept()
	assert.Equal(t, []int{0, 1}, []int{calls, pendingCalls})
}
