// Package simulation runs the real core of the keepers, their parity and their coordinator on fake time, under faults
// that are drawn from a seed. It drives the core as package snapshot does, and an oracle judges all that ranks and
// readers are told.
package simulation

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	replaySeed     = flag.Uint64("seed", 0, "replay this seed, with a trace")
	soakRecoveries = flag.Int("recoveries", 0, "simulate fresh seeds until there have been this many recoveries")
	soakFrom       = flag.Uint64("from", 0, "the first seed for -recoveries, in place of one from the clock")
)

const (
	quickRecoveries = 800
	// A recovery is a restart in which every rank has read back its share of a generation.
	recoveries = "recoveries"
)

// tally counts what has happened, by kind.
type tally map[string]int

// expected is what the seeds must reach, or else the checks that concern it have checked nothing.
var expected = []string{
	"deaths of a rank", "deaths of a keeper", "deaths of a machine", "deaths of a keeper or machine during a rebuild",
	"deaths of the controller alone", "deaths of the controller's keeper or machine", "second controllers",
	"rounds of a controller on a later keeper", "keepers cut off from the controller", "late copies of directives",
	"lost directives", "ranks that write late", "ranks refused for a conflict", "flipped bits", "damaged copies passed over",

	"recoveries after the loss of a machine", "recoveries of several parity groups", "recoveries on fewer machines",
	"recoveries on more machines", "recoveries with another world size", "recoveries with renumbered ranks",
	"rebuilds completed", "losses of two machines of a group", "empty starts",
	"restarts from a generation that nobody had seen as committed", "pieces read from parity or a replica",

	"aborted steps", "skipped steps", "steps skipped in a pause", "pauses that ended", "steps given up for a hold",
	"reads of a held generation after a newer commit", "holds that had to be confirmed",
	"drafts read while a keeper was missing", "checks of memory", "launches without faults", "ranks that finished",
	"ranks that could not finish", "ranks refused for unrelated states", "runs ended for a missing keeper",
}

func TestRecoveries(t *testing.T) {
	if *replaySeed != 0 {
		require.NoError(t, newJob(*replaySeed, tally{}, func(line string) { fmt.Println(line) }).simulate())
		return
	}
	first, goal := uint64(1), quickRecoveries
	if *soakRecoveries > 0 {
		first, goal = cmp.Or(*soakFrom, uint64(time.Now().UnixNano())), *soakRecoveries
	}
	defer debug.SetGCPercent(debug.SetGCPercent(1600)) // Little is live, so the collector would run all the time.
	total := simulateFrom(t, first, goal)
	t.Logf("seeds from %d", first)
	for _, kind := range slices.Sorted(maps.Keys(total)) {
		t.Logf("%9d %s", total[kind], kind)
	}
	for _, kind := range expected {
		assert.Positive(t, total[kind], "no seed had any %s", kind)
	}
}

// simulateFrom runs seeds on all cores until there have been enough recoveries. It runs them in batches, so that which
// seeds run does not depend on the machine.
func simulateFrom(t *testing.T, seed uint64, goal int) tally {
	const batch = 32
	total := tally{}
	for ; total[recoveries] < goal; seed += batch {
		var tallies [batch]tally
		var failures [batch]error
		var jobs sync.WaitGroup
		cores := make(chan struct{}, runtime.GOMAXPROCS(0))
		for i := range uint64(batch) {
			cores <- struct{}{}
			jobs.Go(func() {
				tallies[i] = tally{"seeds": 1}
				failures[i] = newJob(seed+i, tallies[i], nil).simulate()
				<-cores
			})
		}
		jobs.Wait()
		for i := range uint64(batch) {
			if failures[i] != nil {
				t.Fatalf("%v\nreplay with: go test ./engine/snapshot/internal/simulation -run TestRecoveries -v -seed %d", failures[i], seed+i)
			}
			for kind, count := range tallies[i] {
				total[kind] += count
			}
		}
	}
	return total
}

func TestASeedReplaysExactly(t *testing.T) {
	t.Parallel()
	trace := func(seed uint64) (lines []string) {
		require.NoError(t, newJob(seed, tally{}, func(line string) { lines = append(lines, line) }).simulate())
		return lines
	}
	first := trace(7)
	assert.True(t, slices.Equal(first, trace(7)))
	assert.False(t, slices.Equal(first, trace(8)))
}
