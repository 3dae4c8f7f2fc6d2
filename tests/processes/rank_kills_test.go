package processes

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/tests/processes/rig"
)

func forEachSystemAndVictim(t *testing.T, test func(t *testing.T, ranks []*rig.Program, victim int)) {
	t.Parallel()
	for _, system := range []string{"bus", "rpc"} {
		for _, victim := range []int{0, 2} {
			t.Run(fmt.Sprint(system, " rank ", victim), func(t *testing.T) {
				t.Parallel()
				test(t, startRanks(t, system, 4), victim)
			})
		}
	}
}

func TestARankKilledDuringASendOrACallIsNamed(t *testing.T) {
	forEachSystemAndVictim(t, func(t *testing.T, ranks []*rig.Program, victim int) {
		require.Equal(t, "held", ranks[1].Ask("hang", victim))
		ranks[victim].Kill()
		gone := fmt.Sprintf(`^rank %d at \S+: gone: `, victim)
		assert.Regexp(t, gone, ranks[1].Answer())
		assert.Regexp(t, gone, ranks[3].Ask("ping", victim), "a rank that had never called it")
		assert.Equal(t, "ok", ranks[1].Ask("ping", 3))
	})
}

func TestARankKilledDuringABarrierIsNamed(t *testing.T) {
	forEachSystemAndVictim(t, func(t *testing.T, ranks []*rig.Program, victim int) {
		early, late := ranks[:3], ranks[3]
		rig.Await(t, "all but the last to come", func() bool {
			waiting := 0
			for _, p := range early {
				if strings.Contains(p.Ask("look"), "lacks rank 3:") {
					waiting++
				}
			}
			return waiting == len(early)
		})
		for _, p := range early {
			p.Tell("meet")
		}
		ranks[victim].Kill()
		gone := fmt.Sprintf(`^the barrier lacks rank %d: rank %[1]d at \S+: gone: `, victim)
		for _, p := range slices.Concat(early[:victim], early[victim+1:]) {
			assert.Regexp(t, gone, p.Answer())
		}
		assert.Regexp(t, gone, late.Ask("meet"))
	})
}
