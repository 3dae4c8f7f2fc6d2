// Command snapshot times snapshots against the least that the same bytes cost: a memcpy, or bare loopback sockets. The
// keepers are processes of their own, and the ranks are in this one.
//
//	snapshot RANKCALL_COMMAND [MIB_PER_RANK]
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"math"
	"os"
	"slices"
	"strconv"
	"time"
)

// machines is the size of the parity group, with one rank on each machine.
const machines = 4

// ctx ends a benchmark that hangs.
var ctx, cancel = context.WithTimeout(context.Background(), 5*time.Minute)

func main() {
	defer cancel()
	size := 256 << 20
	switch len(os.Args) {
	case 2:
	case 3:
		size = must(strconv.Atoi(os.Args[2])) << 20
	default:
		log.Fatal("usage: snapshot RANKCALL_COMMAND [MIB_PER_RANK]")
	}
	full := measure(os.Args[1], size, 5, "")
	tenth := measure(os.Args[1], size/10, 15, "/tenth")
	for _, r := range slices.Concat(full, tenth) {
		check(json.NewEncoder(os.Stdout).Encode(r))
	}
}

// measure runs all the cases with one size of a rank's state.
func measure(command string, size, rounds int, suffix string) []result {
	var states, targets [machines][]byte
	for i := range machines {
		states[i], targets[i] = randomBytes(size), randomBytes(size)
	}

	alone := startJob(command, states[:1])
	// The baseline is the same copy that the rank makes, into private memory that is faulted in.
	copies := 0
	commit := compare("snapshot/commit"+suffix, "memcpy", 3*rounds, alone.commit, func() time.Duration {
		copies++ // Like the keeper, the baseline has two buffers, so that neither finds more in the cache.
		return timed(func() { copy(targets[copies%2], states[0]) })
	})
	alone.stop()

	group, bare := startJob(command, states[:]), connectStreams(states[:], targets[:])
	defer group.stop()
	defer bare.close()
	sockets := bare.fastest()
	protect := compare("snapshot/protect"+suffix, "sockets", rounds, group.protect, sockets)
	lending, free := bare.withSendfile()
	lent := compare("snapshot/protect-sendfile"+suffix, "sendfile", rounds, group.protect, lending.fastest())
	free()
	memory := group.memory("snapshot/memory" + suffix)
	rebuild := compare("snapshot/rebuild"+suffix, "sockets", rounds, group.rebuild, sockets)
	group.verify(targets[0])
	return []result{commit, protect, lent, rebuild, memory}
}

type result struct {
	Case     string  `json:"case"`
	Baseline string  `json:"baseline"`
	Unit     string  `json:"unit"`
	Ours     float64 `json:"ours"`
	Theirs   float64 `json:"theirs"`
	Ratio    float64 `json:"ratio"`
}

// warmUps is enough rounds to touch the buffers of both generations.
const warmUps = 2

// compare runs two measurements by turns, and swaps which goes first in each round.
func compare(name, baseline string, rounds int, ours, theirs func() time.Duration) result {
	var ourTimes, theirTimes, ratios []float64
	for round := range warmUps + rounds {
		var our, their time.Duration
		if round%2 == 0 {
			our, their = ours(), theirs()
		} else {
			their, our = theirs(), ours()
		}
		if round >= warmUps {
			ourTimes, theirTimes = append(ourTimes, float64(our)), append(theirTimes, float64(their))
			ratios = append(ratios, float64(our)/float64(their))
		}
	}
	fmt.Printf("%s: ratios from %.2f to %.2f in %d rounds\n", name, slices.Min(ratios), slices.Max(ratios), rounds)
	return result{name, baseline, "ns", median(ourTimes), median(theirTimes), roundRatio(median(ratios))}
}

func timed(do func()) time.Duration {
	began := time.Now()
	do()
	return time.Since(began)
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func roundRatio(ratio float64) float64 { return math.Round(1000*ratio) / 1000 }

// check panics, and the keepers end with this process.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
