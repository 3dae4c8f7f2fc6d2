package main

import (
	"context"
	"encoding/binary"
	"net"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/mem"
)

// gRPC is tuned as for a data path: its windows never hold a sender back, and its buffers take many frames at once.
const (
	grpcWindowSize = 16 << 20
	grpcBufferSize = 512 << 10
	// Each call in flight finds a worker whose stack has grown already.
	grpcStreamWorkers = 64
)

// framePool keeps buffers for the frames that gRPC receives. Unlike gRPC's own pool, it does not zero them.
type framePool struct{ sync.Pool }

const grpcFrameSize = 16 << 10

func (p *framePool) Get(size int) *[]byte {
	buffer, found := p.Pool.Get().(*[]byte)
	if !found || cap(*buffer) < size {
		buffer = new(make([]byte, max(size, grpcFrameSize)))
	}
	*buffer = (*buffer)[:size]
	return buffer
}

func (p *framePool) Put(buffer *[]byte) { p.Pool.Put(buffer) }

// rawCodec passes gRPC's pooled buffers through as they are, so that no payload is encoded or copied.
type rawCodec struct{}

func (rawCodec) Name() string { return "raw" }

// Marshal takes over the message's reference to its buffers.
func (rawCodec) Marshal(message any) (mem.BufferSlice, error) {
	return *message.(*mem.BufferSlice), nil
}

// Unmarshal gives the message a reference of its own, which the receiver must free or send on.
func (rawCodec) Unmarshal(data mem.BufferSlice, message any) error {
	data.Ref()
	*message.(*mem.BufferSlice) = data
	return nil
}

// listenGRPC serves one unary method.
func listenGRPC(address string, handle func(request *mem.BufferSlice) (reply *mem.BufferSlice)) {
	server := grpc.NewServer(
		grpc.ForceServerCodecV2(rawCodec{}), experimental.BufferPool(new(framePool)),
		grpc.NumStreamWorkers(grpcStreamWorkers),
		grpc.StaticStreamWindowSize(grpcWindowSize), grpc.StaticConnWindowSize(grpcWindowSize),
		grpc.ReadBufferSize(grpcBufferSize), grpc.WriteBufferSize(grpcBufferSize),
	)
	server.RegisterService(&grpc.ServiceDesc{ServiceName: "bench.Bench", Methods: []grpc.MethodDesc{{
		MethodName: "Call",
		Handler: func(_ any, _ context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
			request := new(mem.BufferSlice)
			if err := decode(request); err != nil {
				return nil, err
			}
			return handle(request), nil
		},
	}}}, nil)
	listener := must(net.Listen("tcp", address))
	go func() { check(server.Serve(listener)) }()
}

func dialGRPC(address string) (call func(request []byte) (reply mem.BufferSlice)) {
	conn := must(grpc.NewClient("passthrough:///"+address,
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(rawCodec{})), experimental.WithBufferPool(new(framePool)),
		grpc.WithStaticStreamWindowSize(grpcWindowSize), grpc.WithStaticConnWindowSize(grpcWindowSize),
		grpc.WithReadBufferSize(grpcBufferSize), grpc.WithWriteBufferSize(grpcBufferSize),
	))
	return func(request []byte) (reply mem.BufferSlice) {
		check(conn.Invoke(ctx, "/bench.Bench/Call", &mem.BufferSlice{mem.SliceBuffer(request)}, &reply))
		return reply
	}
}

func serveGRPC(j job) {
	listenGRPC(j.table()[1], func(request *mem.BufferSlice) *mem.BufferSlice { return request })
}

func connectGRPC(j job) func(int) {
	call, payload := dialGRPC(j.table()[1]), j.payload()
	return func(int) {
		reply, rest := call(payload), payload
		defer reply.Free()
		for _, piece := range reply {
			size := min(piece.Len(), len(rest))
			checkEcho(rest[:size], piece.ReadOnlyData())
			rest = rest[size:]
		}
		checkEcho(rest, nil)
	}
}

// grpcBus is a rank that queues what it is sent, and then acknowledges it with an empty reply.
func grpcBus(j job, rank int) (send func(scope int64), inbox <-chan int64) {
	queue := make(chan int64, 16)
	listenGRPC(j.table()[rank], func(message *mem.BufferSlice) *mem.BufferSlice {
		defer message.Free()
		var scope [8]byte
		message.CopyTo(scope[:])
		queue <- int64(binary.LittleEndian.Uint64(scope[:]))
		return new(mem.BufferSlice)
	})
	call := dialGRPC(j.table()[1-rank])
	return func(scope int64) { call(binary.LittleEndian.AppendUint64(nil, uint64(scope))).Free() }, queue
}

func serveGRPCBus(j job) {
	send, inbox := grpcBus(j, 1)
	go func() {
		for scope := range inbox {
			send(scope)
		}
	}()
}

func connectGRPCBus(j job) func(int) {
	send, inbox := grpcBus(j, 0)
	scope := int64(0)
	return func(int) {
		scope++
		send(scope)
		checkScope(scope, <-inbox)
	}
}
