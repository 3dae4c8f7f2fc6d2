package brpc

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/action"
	"rankcall/engine/internal/pb"
	"rankcall/engine/internal/testnet"
	"rankcall/engine/transport"
)

// dialBare gives a client of a server whose bytes the test writes.
func dialBare(t *testing.T, o options) (*Client, func() testnet.Conn) {
	address := testnet.Table(1)[0]
	accept := testnet.Listen(t, address)
	return dial(t, address, o), accept
}

func TestBodiesOfEverySize(t *testing.T) {
	c := dial(t, serve(t, options{}).Address(), options{})
	noise := make([]byte, 3<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	sizes := []int{0, 1, 2048, 2049, 4095, 4096, 4097, 70_000, len(noise)}
	testnet.All(t, len(sizes), func(i int) error {
		all := string(noise[len(noise)-sizes[i]:])
		for _, border := range []int{0, len(all) / 3, len(all)} {
			reply, err := c.Do(testnet.Context(t), &Call{Method: echo, Body: bodyOf(all[:border], all[border:])})
			if err != nil {
				return err
			}
			assert.True(t, all[:border] == string(reply.Message) && all[border:] == string(reply.Attachment), "%d of %d", border, len(all))
			reply.Release()
		}
		return nil
	})
}

func TestCallsFinishInAnyOrder(t *testing.T) {
	const calls = 500
	s := serve(t, options{})
	c := dial(t, s.Address(), options{})
	var ends []<-chan outcome
	var requests []*Request
	for i := range calls {
		ends = append(ends, start(t.Context(), t, c, hold, fmt.Sprint(i)))
	}
	for range calls {
		requests = append(requests, testnet.Take(t, s.held))
	}
	assert.Len(t, s.allLinks(), 1)
	for _, i := range rand.New(rand.NewPCG(1, 1)).Perm(calls) {
		require.NoError(t, requests[i].Reply(requests[i].Body))
		assert.Equal(t, fmt.Sprint(i), string(testnet.Take(t, ends[i]).reply.Message))
	}
}

func TestCallsEndWithTheirTimeOrContext(t *testing.T) {
	s := serve(t, options{})
	c := dial(t, s.Address(), options{})
	requireEcho(t, c, "connected", "")
	_, err := c.Do(t.Context(), &Call{Method: hold, Timeout: time.Millisecond})
	assert.ErrorIs(t, err, transport.ErrTimeout)
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.ErrorContains(t, err, "rank 7 at "+s.Address())
	require.NoError(t, testnet.Take(t, s.held).Reply(bodyOf("too late", "")))

	reason := errors.New("a reason of the user's")
	for cause, code := range map[error]transport.Code{
		context.Canceled: transport.ErrCancelled, reason: transport.ErrCancelled, context.DeadlineExceeded: transport.ErrTimeout,
	} {
		ctx, cancel := context.WithCancelCause(t.Context())
		ended := start(ctx, t, c, hold, "")
		r := testnet.Take(t, s.held)
		cancel(cause)
		err := testnet.Take(t, ended).err
		assert.ErrorIs(t, err, code)
		assert.ErrorIs(t, err, cause)
		assert.ErrorIs(t, c.Start(ctx, &Call{Method: hold}), code)
		require.NoError(t, r.Reply(bodyOf("too late", "")))
	}
	requireEcho(t, c, "its own reply", "")
	assert.Empty(t, s.held)

	ctx, cancel := context.WithTimeoutCause(t.Context(), 10*time.Millisecond, reason)
	defer cancel()
	_, err = c.Do(ctx, &Call{Method: hold})
	assert.ErrorIs(t, err, transport.ErrTimeout)
	assert.ErrorIs(t, call(t, dial(t, s.Address(), options{CallTimeout: time.Millisecond}), hold, ""), transport.ErrTimeout)
}

func TestWhatAForeignServerMayReply(t *testing.T) {
	c, accept := dialBare(t, smallest)
	ended := start(t.Context(), t, c, echo, "question")
	conn := accept()
	meta, body := conn.Next()
	assert.Equal(t, echo, Method{meta.Request.GetService(), meta.Request.GetMethod()})
	assert.Equal(t, "question", string(body))
	assert.Nil(t, meta.AttachmentSize)
	conn.Send(testnet.Frame(testnet.Success(request(echo, 99)), []byte("for nobody")))
	conn.Send(testnet.Frame(testnet.Success(meta), []byte("answer")))
	assert.Equal(t, "answer", string(testnet.Take(t, ended).reply.Message))

	for text, reply := range map[string]func(*pb.Meta) []byte{
		`error 22: "two\nlines"`: func(meta *pb.Meta) []byte {
			meta.Response = &pb.ResponseMeta{ErrorCode: new(int32(22)), ErrorText: new("two\nlines")}
			return testnet.Frame(meta)
		},
		"bad response: a body of 1025 bytes": func(meta *pb.Meta) []byte { return testnet.Frame(meta, make([]byte, 1025)) },
	} {
		ended := start(t.Context(), t, c, echo, "")
		meta, _ := conn.Next()
		conn.Send(reply(testnet.Success(meta)))
		assert.ErrorContains(t, testnet.Take(t, ended).err, text)
	}
}

func TestAServerThatSpeaksSomethingElse(t *testing.T) {
	for text, wire := range map[string][]byte{
		`begins with "HTTP"`:                 []byte("HTTP/1.1 400 Bad Request\r\n"),
		"a request came in place of a reply": testnet.Frame(request(echo, 1)),
	} {
		c, accept := dialBare(t, options{})
		ended := start(t.Context(), t, c, echo, "")
		accept().Send(wire)
		err := testnet.Take(t, ended).err
		assert.ErrorIs(t, err, transport.ErrBadResponse)
		assert.ErrorContains(t, err, text)
	}
}

func TestRetriesAreCounted(t *testing.T) {
	for maxRetry, sends := range map[int]int{-1: 1, 2: 3} {
		c, accept := dialBare(t, options{MaxRetry: maxRetry})
		ended := start(t.Context(), t, c, echo, "")
		for range sends {
			conn := accept()
			conn.Next()
			require.NoError(t, conn.Close())
		}
		assert.ErrorIs(t, testnet.Take(t, ended).err, transport.ErrBroken)
	}
}

func TestAForeignServerIsSentAgainOnlyWhatMayRunTwice(t *testing.T) {
	c, accept := dialBare(t, options{})
	once := start(t.Context(), t, c, echo, "once")
	startRepeatable := func(message string, onlyAtOurs bool) <-chan error {
		ended := make(chan error, 1)
		require.NoError(t, c.Start(t.Context(), &Call{
			Method: echo, Body: bodyOf(message, ""), Repeatable: true, RepeatableOnlyAtOurs: onlyAtOurs,
			Done: func(_ *Body, err error) { ended <- err },
		}))
		return ended
	}
	numbered, harmless := startRepeatable("numbered", true), startRepeatable("harmless", false)
	conn := accept()
	for range 3 {
		conn.Next()
	}
	require.NoError(t, conn.Close())

	conn = accept()
	probe, _ := conn.Next()
	require.Equal(t, withdrawMethod.Name, probe.Request.GetMethod())
	refusal := testnet.Success(probe)
	refusal.Response = &pb.ResponseMeta{ErrorCode: new(int32(transport.ErrNoMethod))}
	conn.Send(testnet.Frame(refusal))
	assert.ErrorIs(t, testnet.Take(t, once).err, transport.ErrBroken)
	assert.ErrorIs(t, testnet.Take(t, numbered), transport.ErrBroken)
	meta, body := conn.Next()
	assert.Equal(t, "harmless", string(body))
	conn.Send(testnet.Frame(testnet.Success(meta)))
	assert.NoError(t, testnet.Take(t, harmless))
}

func TestAServerThatStartsLateOrNever(t *testing.T) {
	address := testnet.Table(1)[0]
	err := call(t, dial(t, address, options{ConnectTimeout: 20 * time.Millisecond}), echo, "")
	assert.ErrorIs(t, err, transport.ErrUnreachable)

	c := dial(t, address, options{})
	ended := start(t.Context(), t, c, echo, "early")
	testnet.Until(t, func() bool {
		_, err := c.Do(t.Context(), &Call{Method: echo, Timeout: time.Millisecond})
		return strings.Contains(err.Error(), "connection refused")
	})
	serveAt(t, address, options{})
	assert.Equal(t, "early", string(testnet.Take(t, ended).reply.Message))
}

func TestAServerThatGoesIsDeadUntilItReturns(t *testing.T) {
	address := testnet.Table(1)[0]
	s, c := serveAt(t, address, options{}), dial(t, address, options{})
	assert.NoError(t, c.Watch(testnet.Briefly(t)))
	ended := start(t.Context(), t, c, hold, "")
	testnet.Take(t, s.held)
	s.Close()
	assert.ErrorIs(t, c.Watch(testnet.Context(t)), transport.ErrBroken)
	err := testnet.Take(t, ended).err
	assert.ErrorIs(t, err, transport.ErrBroken)
	assert.ErrorIs(t, err, syscall.ECONNREFUSED)
	serveAt(t, address, options{})
	requireEcho(t, c, "again", "")
}

func TestClosingEndsCallsAndWatches(t *testing.T) {
	for _, address := range []string{serve(t, options{}).Address(), testnet.Table(1)[0]} {
		c := dial(t, address, options{})
		ended, watched := start(t.Context(), t, c, hold, ""), testnet.Go(func() error { return c.Watch(t.Context()) })
		c.Close()
		assert.Equal(t, action.ErrClosed, testnet.Take(t, ended).err)
		assert.NoError(t, testnet.Take(t, watched))
		assert.Equal(t, action.ErrClosed, call(t, c, echo, ""))
	}
}

func TestTheQueueIsBounded(t *testing.T) {
	// What the server must hold counts, however small it is on the wire.
	for _, kind := range []transport.Compression{transport.Uncompressed, transport.Snappy} {
		s := serve(t, smallest)
		c := dial(t, s.Address(), options{MaxBodySize: 1024, QueueSize: 1024, Compression: kind})
		assert.ErrorIs(t, call(t, c, echo, strings.Repeat("x", 1025)), action.ErrArgument)
		ended := start(t.Context(), t, c, hold, strings.Repeat("x", 1000))
		assert.ErrorIs(t, call(t, c, echo, strings.Repeat("x", 25)), transport.ErrOvercrowded)
		requireEcho(t, c, strings.Repeat("x", 24), "")
		require.NoError(t, testnet.Take(t, s.held).Reply(nil))
		require.NoError(t, testnet.Take(t, ended).err)
		for range 200 {
			requireEcho(t, c, strings.Repeat("x", 1024), "")
		}
	}
}

func TestTheNumberOfCallsIsBounded(t *testing.T) {
	c := dial(t, testnet.Table(1)[0], options{})
	for range transport.MaxCalls {
		require.NoError(t, c.Start(context.Background(), &Call{Method: echo, Done: func(*Body, error) {}}))
	}
	assert.ErrorIs(t, call(t, c, echo, ""), transport.ErrOvercrowded)
}

func TestAbandonedCallsCountUntilTheyAreWritten(t *testing.T) {
	const size, beyondKernel = 1 << 20, 128 << 20
	c, accept := dialBare(t, options{MaxBodySize: size})
	start(t.Context(), t, c, echo, "")
	accept().Next()
	for sent := 0; ; sent += size {
		require.Less(t, sent, beyondKernel)
		_, err := c.Do(t.Context(), &Call{Method: echo, Body: NewBody(0, size), Timeout: time.Millisecond})
		if !errors.Is(err, transport.ErrTimeout) {
			assert.ErrorIs(t, err, transport.ErrOvercrowded)
			return
		}
	}
}

func TestAnIdleConnectionIsClosedAndMadeAgain(t *testing.T) {
	for _, idle := range []time.Duration{time.Nanosecond, 5 * time.Millisecond} {
		s := serve(t, options{})
		c := dial(t, s.Address(), options{IdleTimeout: idle, MaxRetry: -1})
		ended := start(t.Context(), t, c, hold, "")
		r := testnet.Take(t, s.held)
		assert.Never(t, func() bool { return !c.Connected() }, 20*time.Millisecond, time.Millisecond)
		require.NoError(t, r.Reply(nil))
		require.NoError(t, testnet.Take(t, ended).err)
		testnet.Until(t, func() bool { return !c.Connected() && len(s.allLinks()) == 0 })
		for range 30 {
			requireEcho(t, c, "closing for idleness costs no retry", "")
		}
	}
}

func TestARestartedServerDoesNotRunItsPredecessorsCalls(t *testing.T) {
	address := testnet.Table(1)[0]
	first, client := serveAt(t, address, options{}), dial(t, address, options{})
	requireEcho(t, client, "a", "")
	ended := start(testnet.Context(t), t, client, hold, "once")
	testnet.Take(t, first.held)
	client.mu.Lock() // It must not find the address unserved.
	first.Close()
	second := serveAt(t, address, options{})
	client.mu.Unlock()
	err := testnet.Take(t, ended).err
	require.ErrorIs(t, err, transport.ErrBroken)
	assert.ErrorContains(t, err, "it has restarted")
	requireEcho(t, client, "b", "")
	assert.Empty(t, second.held)
}

func TestEachCallHasItsOwnTimeToConnect(t *testing.T) {
	const connectTimeout = 200 * time.Millisecond
	client := dial(t, testnet.Table(1)[0], options{ConnectTimeout: connectTimeout})
	early := start(testnet.Context(t), t, client, echo, "early")
	time.Sleep(connectTimeout / 2)
	began := time.Now()
	require.ErrorIs(t, call(t, client, echo, "late"), transport.ErrUnreachable)
	assert.GreaterOrEqual(t, time.Since(began), connectTimeout)
	assert.ErrorIs(t, testnet.Take(t, early).err, transport.ErrUnreachable)
}

func TestACallThatWasRefusedCanBeStartedAgain(t *testing.T) {
	snappy := options{Compression: transport.Snappy}
	client, message := dial(t, serve(t, snappy).Address(), snappy), strings.Repeat("a", 2000)
	call := &Call{Method: echo, Body: bodyOf(message, "")}
	_, err := client.Do(testnet.AtOnce(t), call)
	require.ErrorIs(t, err, transport.ErrTimeout)
	reply, err := client.Do(testnet.Context(t), call)
	require.NoError(t, err)
	assert.Equal(t, message, string(reply.Message))
}
