package main

import (
	"io"
	"net"
)

// The floor has no framing, and a connection for each call in flight.

func serveSocket(j job) {
	listener := must(net.Listen("tcp", j.table()[1]))
	go func() {
		for {
			go echo(must(listener.Accept()), j.size)
		}
	}()
}

func echo(conn net.Conn, size int) {
	for buffer := make([]byte, size); ; {
		must(io.ReadFull(conn, buffer))
		must(conn.Write(buffer))
	}
}

func dialSockets(j job, count int) (conns []net.Conn) {
	address := j.table()[1]
	for range count {
		conns = append(conns, must(net.Dial("tcp", address)))
	}
	return conns
}

func connectSocket(j job) func(int) {
	conns, payload, buffers := dialSockets(j, j.inFlight), j.payload(), make([]byte, j.inFlight*j.size)
	return func(worker int) {
		buffer := buffers[worker*j.size:][:j.size]
		must(conns[worker].Write(payload))
		must(io.ReadFull(conns[worker], buffer))
		checkEcho(payload, buffer)
	}
}

// A bare barrier is a byte to every rank, and a byte from it.
func serveSocketBarrier(j job) {
	j.size = 1
	serveSocket(j)
}

func connectSocketBarrier(j job) func(int) {
	conns, token := dialSockets(j, j.ranks-1), []byte{0}
	return func(int) {
		for _, conn := range conns {
			must(conn.Write(token))
		}
		for _, conn := range conns {
			must(conn.Read(token))
		}
	}
}
