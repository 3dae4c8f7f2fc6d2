package main

import (
	"crypto/rand"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// stream is an open loopback connection, and the bytes that it carries in each turn.
type stream struct {
	sender, receiver net.Conn
	from, into       []byte
	file             *os.File // Unless nil, it has the same bytes as from, and they are sent without a copy.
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
			all = append(all, stream{sender, must(listener.Accept()), state[begin:end], targets[machine][begin:end], nil})
		}
	}
	return all
}

func (s stream) send() {
	if s.file == nil {
		must(s.sender.Write(s.from))
		return
	}
	must(s.file.Seek(0, io.SeekStart))
	must(io.CopyN(s.sender, s.file, int64(len(s.from))))
}

// withSendfile returns the same streams, sending from shared memory as keepers do, and a function that frees that.
func (all streams) withSendfile() (lending streams, free func()) {
	for _, s := range all {
		s.file = os.NewFile(uintptr(must(unix.MemfdCreate("baseline", unix.MFD_CLOEXEC))), "baseline")
		must(s.file.Write(s.from))
		lending = append(lending, s)
	}
	return lending, func() {
		for _, s := range lending {
			check(s.file.Close())
		}
	}
}

// move measures the time to send all the bytes, on a number of streams at a time. It includes only the writes and the
// reads: the connections are open, the memory at both ends is faulted in, and there is no framing, checksum or parity.
func (all streams) move(atOnce int) time.Duration {
	return timed(func() {
		var moving sync.WaitGroup
		slots := make(chan struct{}, atOnce)
		for _, s := range all {
			slots <- struct{}{}
			moving.Go(s.send)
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
