package brpc

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"rankcall/engine/internal/pb"
	"rankcall/engine/internal/testnet"
	"rankcall/engine/transport"
)

func TestMain(m *testing.M) { testnet.Main(m) }

type options = transport.Options

var (
	echo  = Method{"test.pkg.Service", "Echo"}
	hold  = Method{"test.pkg.Service", "Hold"}
	crash = Method{"test.pkg.Service", "Crash"}

	smallest = options{MaxBodySize: 1024, QueueSize: 1024}
)

func settle(t require.TestingT, o options) *Settings {
	settings, err := NewSettings(o)
	require.NoError(t, err)
	return settings
}

// testServer leaves the requests of hold to the test.
type testServer struct {
	*Server
	held chan *Request
}

func serve(t testing.TB, o options) testServer { return serveAt(t, "127.0.0.1:0", o) }

func serveAt(t testing.TB, address string, o options) testServer {
	held := make(chan *Request, 1024)
	s, err := Listen(address, settle(t, o), map[Method]Handler{
		echo:  func(r *Request) { _ = r.Reply(r.Body) },
		hold:  func(r *Request) { held <- r },
		crash: func(*Request) { panic("on purpose") },
	})
	require.NoError(t, err)
	t.Cleanup(s.Close)
	return testServer{s, held}
}

func dial(t testing.TB, address string, o options) *Client {
	c := NewClient(Peer{"rank", 7, address}, settle(t, o))
	t.Cleanup(c.Close)
	return c
}

func bodyOf(message, attachment string) *Body {
	body := NewBody(len(message), len(attachment))
	copy(body.Message, message)
	copy(body.Attachment, attachment)
	return body
}

type outcome struct {
	reply *Body
	err   error
}

func start(ctx context.Context, t testing.TB, c *Client, method Method, message string) <-chan outcome {
	ended := make(chan outcome, 1)
	require.NoError(t, c.Start(ctx, &Call{
		Method: method, Body: bodyOf(message, ""), Done: func(reply *Body, err error) { ended <- outcome{reply, err} },
	}))
	return ended
}

func call(t testing.TB, c *Client, method Method, message string) error {
	_, err := c.Do(testnet.Context(t), &Call{Method: method, Body: bodyOf(message, "")})
	return err
}

func requireEcho(t testing.TB, c *Client, message, attachment string) {
	t.Helper()
	reply, err := c.Do(testnet.Context(t), &Call{Method: echo, Body: bodyOf(message, attachment)})
	require.NoError(t, err)
	require.True(t, message == string(reply.Message) && attachment == string(reply.Attachment), "the echo differs")
	reply.Release()
}

func request(method Method, id int64) *pb.Meta {
	return testnet.Request(method.Service, method.Name, id)
}
