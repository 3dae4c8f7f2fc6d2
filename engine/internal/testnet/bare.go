package testnet

import (
	"encoding/binary"
	"encoding/hex"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"rankcall/engine/internal/pb"
)

// Hex decodes digits, with spaces anywhere.
func Hex(digits string) []byte {
	bytes, err := hex.DecodeString(strings.Join(strings.Fields(digits), ""))
	if err != nil {
		panic(err)
	}
	return bytes
}

// Frame frames a meta and a body, whether or not they agree.
func Frame(meta *pb.Meta, body ...[]byte) []byte {
	head, _ := proto.MarshalOptions{AllowPartial: true}.Marshal(meta)
	rest := slices.Concat(body...)
	sizes := binary.BigEndian.AppendUint32([]byte("PRPC"), uint32(len(head)+len(rest)))
	return slices.Concat(binary.BigEndian.AppendUint32(sizes, uint32(len(head))), head, rest)
}

// Request is the meta that brpc itself would send.
func Request(service, method string, id int64) *pb.Meta {
	return &pb.Meta{
		Request:     &pb.RequestMeta{Service: &service, Method: &method, LogId: new(int64(0))},
		Compression: new(int32(0)), CorrelationId: &id,
	}
}

// Success is the meta of the reply to a request.
func Success(request *pb.Meta) *pb.Meta {
	return &pb.Meta{Response: &pb.ResponseMeta{}, CorrelationId: request.CorrelationId}
}

// Conn is a connection whose bytes the test writes and reads.
type Conn struct {
	*net.TCPConn
	t testing.TB
}

func adopt(t testing.TB, conn net.Conn, err error) Conn {
	t.Helper()
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(Timeout)))
	return Conn{conn.(*net.TCPConn), t}
}

func Dial(t testing.TB, address string) Conn {
	conn, err := net.Dial("tcp", address)
	return adopt(t, conn, err)
}

// Listen is a server whose connections the test takes.
func Listen(t testing.TB, address string) (accept func() Conn) {
	listener, err := net.Listen("tcp", address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	require.NoError(t, listener.(*net.TCPListener).SetDeadline(time.Now().Add(Timeout)))
	return func() Conn {
		conn, err := listener.Accept()
		return adopt(t, conn, err)
	}
}

func (c Conn) Send(wire []byte) {
	c.t.Helper()
	_, err := c.Write(wire)
	require.NoError(c.t, err)
}

// Bytes reads exactly so many.
func (c Conn) Bytes(size int) []byte {
	c.t.Helper()
	bytes := make([]byte, size)
	_, err := io.ReadFull(c, bytes)
	require.NoError(c.t, err)
	return bytes
}

// Next reads a frame. Its body is the message and the attachment.
func (c Conn) Next() (meta *pb.Meta, body []byte) {
	c.t.Helper()
	head := c.Bytes(12)
	require.Equal(c.t, "PRPC", string(head[:4]))
	rest, metaSize := c.Bytes(int(binary.BigEndian.Uint32(head[4:]))), binary.BigEndian.Uint32(head[8:])
	meta = new(pb.Meta)
	require.NoError(c.t, proto.Unmarshal(rest[:metaSize], meta))
	return meta, rest[metaSize:]
}

// Call sends a request, and reads its reply.
func (c Conn) Call(request *pb.Meta, body ...[]byte) (*pb.ResponseMeta, []byte) {
	c.t.Helper()
	c.Send(Frame(request, body...))
	meta, reply := c.Next()
	require.Equal(c.t, request.GetCorrelationId(), meta.GetCorrelationId())
	return meta.Response, reply
}

// RequireClosed waits for the peer to hang up without another byte.
func (c Conn) RequireClosed() {
	c.t.Helper()
	rest, err := io.ReadAll(c)
	require.NotErrorIs(c.t, err, os.ErrDeadlineExceeded)
	require.Empty(c.t, rest)
}
