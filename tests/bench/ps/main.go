// Command ps times our parameter server and Paddle's by turns, each in a process of its own and driven by our client.
//
//	ps RANKCALL_COMMAND PYTHON_WITH_PADDLE
//	ps RANKCALL_COMMAND pull|push|dense SIZE   ours alone: the nanoseconds of a call, and its CPU time
//
// It runs in its own directory, which has the tables and Paddle's script.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"time"

	"rankcall/tests/bench/cputime"
)

const (
	rounds   = 9
	turnTime = 250 * time.Millisecond
)

var ctx = context.Background()

func main() {
	subnet := fmt.Sprint("127.", 1+rand.IntN(254), ".0.")
	if len(os.Args) == 4 && jobs[os.Args[2]] != nil {
		timeAlone(os.Args[1], subnet+"1:20000", os.Args[2], must(strconv.Atoi(os.Args[3])))
		return
	}
	if len(os.Args) != 3 {
		log.Fatal("usage: ps RANKCALL_COMMAND PYTHON_WITH_PADDLE, ps RANKCALL_COMMAND pull|push|dense SIZE")
	}
	setSizes(usualBatchSize, usualDenseSize)
	ours := func(address string) *server {
		return start(address, os.Args[1], "ps-server", "--config", configFile, "--listen", address)
	}
	paddle := start(subnet+"1:20000", os.Args[2], "paddle_server.py", configFile, subnet+"1:20000")
	usual, large := ours(subnet+"2:20000"), ours(subnet+"3:20000")
	for _, s := range []*server{paddle, usual, large} {
		defer s.stop()
	}

	empty := large.residentBytes()
	large.fill(10_000_000)
	fmt.Printf("ten million rows take %.2f times their keys and values\n", float64(large.residentBytes()-empty)/float64(large.rows*rowBytes))
	usual.fill(1_000_000)
	paddle.fill(1_000_000)

	results := []result{
		compare("ps/pull-sparse-10M", "1M rows", large.pullSparse, usual.pullSparse),
		compare("ps/push-sparse-10M", "1M rows", large.pushSparse, usual.pushSparse),
		compare("ps/pull-sparse", "paddle", usual.pullSparse, paddle.pullSparse),
		compare("ps/push-sparse", "paddle", usual.pushSparse, paddle.pushSparse),
		compare("ps/dense", "paddle", usual.pushAndPullDense, paddle.pushAndPullDense),
	}
	for _, r := range results {
		check(json.NewEncoder(os.Stdout).Encode(r))
	}
}

var jobs = map[string]func(*server){"pull": (*server).pullSparse, "push": (*server).pushSparse, "dense": (*server).pushAndPullDense}

// timeAlone keeps the other table empty, so that the memory is the job's own.
func timeAlone(command, address, job string, size int) {
	if job == "dense" {
		setSizes(1, size)
	} else {
		setSizes(size, 1)
	}
	config := must(os.CreateTemp("", "tables"))
	defer os.Remove(config.Name())
	must(config.WriteString(tables()))
	check(config.Close())
	s := start(address, command, "ps-server", "--config", config.Name(), "--listen", address, "--max-body-size", fmt.Sprint(bodyLimit()))
	defer s.stop()
	if job != "dense" {
		s.fill(1_000_000)
	}

	var calls int64
	call := func() { jobs[job](s); calls++ }
	turn(call) // Two turns warm up, since one may be a single call.
	turn(call)
	calls = 0
	cpuBegan := cputime.With(s.process.Process)
	each := turn(call)
	fmt.Println(int64(each), (cputime.With(s.process.Process)-cpuBegan).Nanoseconds()/calls)
}

type result struct {
	Case     string  `json:"case"`
	Baseline string  `json:"baseline"`
	Unit     string  `json:"unit"`
	Ours     float64 `json:"ours"`
	Theirs   float64 `json:"theirs"`
	Ratio    float64 `json:"ratio"`
}

// compare swaps which goes first in each round.
func compare(name, baseline string, ours, theirs func()) result {
	ours()
	theirs()
	var times [2][rounds]float64
	var ratios [rounds]float64
	for round := range rounds {
		for _, side := range []int{round % 2, 1 - round%2} {
			times[side][round] = turn([]func(){ours, theirs}[side])
		}
		ratios[round] = times[0][round] / times[1][round]
	}
	fmt.Printf("%s: ratios from %.2f to %.2f in %d rounds\n", name, slices.Min(ratios[:]), slices.Max(ratios[:]), rounds)
	return result{name, baseline, "ns", median(times[0]), median(times[1]), math.Round(1000*median(ratios)) / 1000}
}

// turn gives the nanoseconds of one call.
func turn(call func()) float64 {
	began, calls := time.Now(), 0
	for ; time.Since(began) < turnTime; calls++ {
		call()
	}
	return float64(time.Since(began).Nanoseconds() / int64(calls))
}

func median(values [rounds]float64) float64 {
	slices.Sort(values[:])
	return values[rounds/2]
}

// check panics, so that the servers are stopped.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
