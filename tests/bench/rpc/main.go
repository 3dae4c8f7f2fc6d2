// Command rpc times calls between itself and a child on loopback, and prints the nanoseconds of one, and its CPU time.
//
//	rpc rankcall|grpc|socket call BYTES IN_FLIGHT   an echo
//	rpc rankcall|grpc        bus                    a message each way, each queued and acknowledged
//	rpc rankcall|socket      barrier RANKS          rank 0 here, and all others in the child
//
// A further number is how many calls to measure, in place of a fixed time. CPU_PROFILE names a file for a profile of the parent.
package main

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime/pprof"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"rankcall/tests/bench/cputime"
)

const (
	warmUp, measured = 100 * time.Millisecond, 300 * time.Millisecond
	subnetVariable   = "BENCH_SUBNET" // It is set only in the child.
)

// job is what both processes know.
type job struct {
	subnet   string // Within loopback. Each rank has its own address there, so no port need be looked for.
	ranks    int
	size     int
	inFlight int
	times    int // How many calls to measure. If 0, as many as fit in the time.
}

func (j job) table() (table []string) {
	for rank := range j.ranks {
		table = append(table, fmt.Sprintf("%s.%d.%d:20000", j.subnet, rank/250, rank%250+1))
	}
	return table
}

// A contender's serve returns once the child listens. Its connect gives what is timed, which inFlight goroutines call.
type contender struct {
	serve   func(job)
	connect func(job) (once func(worker int))
}

var contenders = map[[2]string]contender{
	{"rankcall", "call"}:    {serveRPC, connectRPC},
	{"rankcall", "bus"}:     {serveBus, connectBus},
	{"rankcall", "barrier"}: {serveBarrier, connectBarrier},
	{"grpc", "call"}:        {serveGRPC, connectGRPC},
	{"grpc", "bus"}:         {serveGRPCBus, connectGRPCBus},
	{"socket", "call"}:      {serveSocket, connectSocket},
	{"socket", "barrier"}:   {serveSocketBarrier, connectSocketBarrier},
}

func main() {
	c, j := parse(os.Args[1:])
	if j.subnet = os.Getenv(subnetVariable); j.subnet != "" {
		c.serve(j)
		fmt.Println("ready")
		_, _ = io.Copy(io.Discard, os.Stdin) // Until the parent ends.
		return
	}
	j.subnet = fmt.Sprint("127.", 1+rand.IntN(254))
	child := exec.Command(must(os.Executable()), os.Args[1:]...)
	child.Env, child.Stderr = append(os.Environ(), subnetVariable+"="+j.subnet), os.Stderr
	lifeline, ready := must(child.StdinPipe()), must(child.StdoutPipe())
	check(child.Start())
	must(bufio.NewReader(ready).ReadString('\n'))

	once := c.connect(j)
	once(0)
	repeat(once, j.inFlight, warmUp, 0)
	if path := os.Getenv("CPU_PROFILE"); path != "" {
		check(pprof.StartCPUProfile(must(os.Create(path))))
		repeat(once, j.inFlight, 10*measured, 0)
		pprof.StopCPUProfile()
	}
	cpuBegan := cputime.With(child.Process)
	elapsed, calls := repeat(once, j.inFlight, measured, int64(j.times))
	fmt.Println(elapsed.Nanoseconds()/calls, (cputime.With(child.Process)-cpuBegan).Nanoseconds()/calls)
	check(lifeline.Close())
	check(child.Wait())
}

func parse(args []string) (contender, job) {
	j := job{ranks: 2, inFlight: 1}
	numbers := map[string][]*int{"call": {&j.size, &j.inFlight}, "barrier": {&j.ranks}}
	if len(args) > 2 && len(args) == 3+len(numbers[args[1]]) {
		numbers[args[1]] = append(numbers[args[1]], &j.times)
	}
	if len(args) < 2 || len(args) != 2+len(numbers[args[1]]) || contenders[[2]string(args)].serve == nil {
		log.Fatal("usage: rpc rankcall|grpc|socket call BYTES IN_FLIGHT, rpc rankcall|grpc bus, rpc rankcall|socket barrier RANKS; each may end in TIMES")
	}
	for i, number := range numbers[args[1]] {
		*number = must(strconv.Atoi(args[2+i]))
	}
	return contenders[[2]string(args)], j
}

// repeat goes on for the span, or else so many times. It gives the time that has passed, and the calls made in it.
func repeat(once func(worker int), workers int, span time.Duration, times int64) (time.Duration, int64) {
	var calls atomic.Int64
	var running sync.WaitGroup
	began := time.Now()
	for worker := range workers {
		running.Go(func() {
			for more := true; more; {
				once(worker)
				more = calls.Add(1) < times || times == 0 && time.Since(began) < span
			}
		})
	}
	running.Wait()
	return time.Since(began), calls.Load()
}

func (j job) payload() []byte {
	payload := make([]byte, j.size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(payload)
	return payload
}

func checkEcho(sent, received []byte) {
	if !bytes.Equal(sent, received) {
		log.Fatal("an echo differs from what was sent")
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
