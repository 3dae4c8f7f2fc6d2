package control

// The chaos files run the production cores of the controller and the worker, with the engine, on fake time and a
// fake network, under faults that are drawn from a seed. docs/testing.md says what they check.

import (
	"cmp"
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	chaosSeed = flag.Uint64("seed", 0, "replay this seed of the simulation, with a trace")
	chaosFrom = flag.Uint64("from", 0, "the first seed of a soak, in place of one from the clock")
	chaosSoak = flag.Duration("soak", 0, "simulate fresh seeds for this long, after one job of 100,000 ranks")
)

const (
	quickSeeds = 120
	// A seed with this bit has a job of hugeWorld ranks.
	hugeSeed  = 1 << 62
	hugeWorld = 100_000
)

func runSeed(t *testing.T, seed uint64, total chaosTally) {
	t.Helper()
	if err := newChaos(seed, total, nil).run(); err != nil {
		t.Fatalf("%v\nreplay with: go test ./engine/control -run TestChaos/replay -v -seed %d", err, seed)
	}
}

func TestChaos(t *testing.T) {
	total := chaosTally{}
	switch {
	case *chaosSeed != 0:
		t.Run("replay", func(t *testing.T) {
			require.NoError(t, newChaos(*chaosSeed, total, func(line string) { fmt.Println(line) }).run())
		})
	case *chaosSoak > 0:
		first := cmp.Or(*chaosFrom, uint64(time.Now().UnixNano())%hugeSeed)
		runSeed(t, first|hugeSeed, total)
		t.Logf("%d ranks: %v", hugeWorld, total)
		clear(total)
		for seed, began := first, time.Now(); time.Since(began) < *chaosSoak; seed++ {
			runSeed(t, seed, total)
		}
	default:
		for seed := range uint64(quickSeeds) {
			runSeed(t, seed+1, total)
		}
		runSeed(t, 1798272487836130751, total) // A restarted rank that is away when its action begins.
		for _, name := range []string{
			"recalled replies", "restarted ranks", "refused reuses", "superseded controllers", "moves", "repeated sns",
			"ok ranks", "failed ranks", "silent ranks", "lost ranks", "ranks that must not be blamed",
			"dropped runs", "cancelled runs", "calls without a quorum",
		} {
			assert.Positive(t, total[name], "no seed had any %s", name)
		}
	}
	t.Log(total)
}

func TestChaosReplaysExactly(t *testing.T) {
	trace := func(seed uint64) (lines []string) {
		require.NoError(t, newChaos(seed, chaosTally{}, func(line string) { lines = append(lines, line) }).run())
		return lines
	}
	first := trace(7)
	assert.Equal(t, first, trace(7))
	assert.NotEqual(t, first, trace(8))
}
