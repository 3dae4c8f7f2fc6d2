package main

import (
	"context"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// listenGRPC serves one unary method, as generated code would, with gRPC's default settings.
func listenGRPC[Request any](address string, handle func(*Request) any) {
	server := grpc.NewServer()
	server.RegisterService(&grpc.ServiceDesc{ServiceName: "bench.Bench", Methods: []grpc.MethodDesc{{
		MethodName: "Call",
		Handler: func(_ any, _ context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
			request := new(Request)
			if err := decode(request); err != nil {
				return nil, err
			}
			return handle(request), nil
		},
	}}}, nil)
	listener := must(net.Listen("tcp", address))
	go func() { check(server.Serve(listener)) }()
}

func dialGRPC(address string) (call func(request, reply any)) {
	conn := must(grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy()))
	return func(request, reply any) { check(conn.Invoke(ctx, "/bench.Bench/Call", request, reply)) }
}

func serveGRPC(j job) {
	listenGRPC(j.table()[1], func(request *wrapperspb.BytesValue) any { return request })
}

func connectGRPC(j job) func(int) {
	call, payload := dialGRPC(j.table()[1]), j.payload()
	return func(int) {
		var reply wrapperspb.BytesValue
		call(wrapperspb.Bytes(payload), &reply)
		checkEcho(payload, reply.Value)
	}
}

// grpcBus is a rank that queues what it is sent, and then acknowledges it.
func grpcBus(j job, rank int) (send func(scope int64), inbox <-chan int64) {
	queue := make(chan int64, 16)
	listenGRPC(j.table()[rank], func(message *wrapperspb.Int64Value) any {
		queue <- message.Value
		return wrapperspb.Bool(true)
	})
	call := dialGRPC(j.table()[1-rank])
	return func(scope int64) { call(wrapperspb.Int64(scope), new(wrapperspb.BoolValue)) }, queue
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
