package processes

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/tests/processes/rig"
)

func TestStatusAndMetricsDuringAnAction(t *testing.T) {
	t.Parallel()
	c := rig.Listen(t, 4, "--progress-limit", "500ms")
	rig.Worker(t, c.Address, "0-3", "--delay", rig.Forever, "--slow-ranks", "2", "--step-interval", "20ms", "--stall-ranks", "2")
	c.Send(checkpoint)
	var status rig.Status
	rig.Await(t, "all but rank 2 to answer and advance", func() bool {
		status = c.Status()
		return slices.Equal(status.Action.States(), []string{"ok", "ok", "pending", "ok"}) &&
			min(status.Ranks[0].Step, status.Ranks[1].Step, status.Ranks[3].Step) > 0
	})
	c.AwaitLog(`training has stalled\s+{"ranks": "[^"]*", "step": 0`)

	text := rig.Local.Output(t, "status", "--connect", c.StatusAddress)
	assert.Contains(t, text, "World of 4: 4 connected\n")
	assert.Regexp(t, `Action checkpoint has run for \S+ of 1h0m0s\n  waiting for 2 on \S+\n  ok 0-1,3\n`, text)
	assert.Regexp(t, `RANKS\nconnected +\S+ +0 +train .* 2\n`, text, "the stalled rank comes first")

	var served rig.Status
	require.NoError(t, json.Unmarshal([]byte(rig.Local.Output(t, "status", "--json", "--connect=http://"+c.StatusAddress+"/")), &served))
	assert.Equal(t, status.Action.States(), served.Action.States())

	metrics := c.Get("/metrics")
	for _, line := range []string{`rankcall_ranks{state="connected"} 4`, "rankcall_awaited_ranks 1", "rankcall_lowest_step 0"} {
		assert.Contains(t, metrics, "\n"+line+"\n")
	}
}
