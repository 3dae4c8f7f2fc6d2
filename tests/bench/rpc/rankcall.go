package main

import (
	"context"
	"log"

	"rankcall/engine/bus"
	"rankcall/engine/rpc"
)

var ctx = context.Background()

func echoService(j job, rank int) *rpc.Service {
	server := must(rpc.NewServer(rpc.Config{Rank: rank, Table: j.table()}))
	check(server.Initialize(ctx))
	return must(server.AddService(ctx, func(r *rpc.Request) {
		check(r.Reply(r.Payload))
		r.Release()
	}, true))
}

func serveRPC(j job) { go echoService(j, 1) }

func connectRPC(j job) func(int) {
	service, payload := echoService(j, 0), j.payload()
	return func(int) {
		response := must(service.Call(ctx, 1, 0, payload))
		checkEcho(payload, response.Payload)
		response.Release()
	}
}

func newBus(rank int, table []string) *bus.Bus {
	b := must(bus.New(bus.Config{}))
	check(b.AddInterceptor(int64(rank)))
	check(b.Init(rank, table, ""))
	return b
}

func serveBus(j job) {
	b := newBus(1, j.table())
	go func() {
		for {
			m := must(b.Recv(ctx, 1))
			check(b.Send(ctx, 0, &bus.Message{SrcID: 1, Type: bus.DataIsUseless, ScopeIdx: m.ScopeIdx}))
		}
	}()
}

func connectBus(j job) func(int) {
	b, scope := newBus(0, j.table()), int64(0)
	return func(int) {
		scope++
		check(b.Send(ctx, 1, &bus.Message{DstID: 1, Type: bus.DataIsReady, ScopeIdx: scope}))
		checkScope(scope, must(b.Recv(ctx, 0)).ScopeIdx)
	}
}

func checkScope(sent, received int64) {
	if sent != received {
		log.Fatalf("message %d was answered with %d", sent, received)
	}
}

func serveBarrier(j job) {
	table := j.table()
	for rank := 1; rank < j.ranks; rank++ {
		b := newBus(rank, table)
		go func() {
			for {
				check(b.Barrier(ctx))
			}
		}()
	}
}

func connectBarrier(j job) func(int) {
	b := newBus(0, j.table())
	return func(int) { check(b.Barrier(ctx)) }
}
