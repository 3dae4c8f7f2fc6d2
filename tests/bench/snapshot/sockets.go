package main

import (
	"crypto/rand"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"net"
	"sync"
	"time"
)

// stream is an open loopback connection, and the bytes that it carries in each turn.
type stream struct {
	sender, receiver net.Conn
	from, into       []byte
}

// streams are the baseline of both protect and rebuild, which each move twelve thirds of a rank's state. To protect it,
// each of four machines sends a third to each of the others. To rebuild one, the new keeper gets three thirds for each
// third of its data, and three for its parity.
type streams []stream

func connectStreams(states, targets [][]byte) (all streams) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	for machine, state := range states {
		for stripe := range machines - 1 {
			begin, end := stripe*len(state)/(machines-1), (stripe+1)*len(state)/(machines-1)
			sender := must(net.Dial("tcp", listener.Addr().String()))
			all = append(all, stream{sender, must(listener.Accept()), state[begin:end], targets[machine][begin:end]})
		}
	}
	return all
}

// move measures the time to send all the bytes, on a number of streams at a time. It includes only the writes and the
// reads: the connections are open, the memory at both ends is faulted in, and there is no framing, checksum or parity.
func (all streams) move(atOnce int) time.Duration {
	return timed(func() {
		var moving sync.WaitGroup
		slots := make(chan struct{}, atOnce)
		for _, s := range all {
			slots <- struct{}{}
			moving.Go(func() { must(s.sender.Write(s.from)) })
			moving.Go(func() {
				must(io.ReadFull(s.receiver, s.into))
				<-slots
			})
		}
		moving.Wait()
	})
}

// fastest tries several numbers of streams at a time, since the best depends on the cores, and returns the best move.
func (all streams) fastest() func() time.Duration {
	atOnce, least := len(all), all.move(len(all)) // The first move also lets the sockets' buffers grow.
	for _, candidate := range []int{1, 2, 4, len(all)} {
		if elapsed := all.move(candidate); elapsed < least {
			atOnce, least = candidate, elapsed
		}
	}
	fmt.Printf("bare sockets are fastest with %d of %d streams at a time\n", atOnce, len(all))
	return func() time.Duration { return all.move(atOnce) }
}

func (all streams) close() {
	for _, s := range all {
		_, _ = s.sender.Close(), s.receiver.Close()
	}
}

// randomBytes returns a buffer whose pages have all been written.
func randomBytes(size int) []byte {
	var seed [32]byte
	must(rand.Read(seed[:]))
	data := make([]byte, size)
	must(mathrand.NewChaCha8(seed).Read(data))
	return data
}
