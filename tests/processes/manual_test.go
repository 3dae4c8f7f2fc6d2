package processes

import (
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/tests/processes/rig"
)

// The example runs on a free port in place of its own, and its times may differ.
func TestTheManualsFirstExample(t *testing.T) {
	t.Parallel()
	manual, err := os.ReadFile("../../docs/command.md")
	require.NoError(t, err)
	example := regexp.MustCompile("(?s)```sh\nrankcall worker --connect \\S+ --ranks (\\S+)(.*?) &\n" +
		"rankcall controller --listen \\S+ --world (\\d+) <<'EOF'\n(.*?)\nEOF\n```\\s+```json\n(.*?)```").FindStringSubmatch(string(manual))
	require.NotNil(t, example)
	ranks, workerFlags, input, want := example[1], strings.Fields(example[2]), example[4], example[5]
	world, err := strconv.Atoi(example[3])
	require.NoError(t, err)

	c := rig.Listen(t, world, "--timeout", "180s")
	worker := rig.Worker(t, c.Address, ranks, workerFlags...)
	c.Send(input)
	require.NoError(t, c.Input.Close())
	var got string
	for line := c.NextLine(); line != ""; line = c.NextLine() {
		got += line
	}

	times := regexp.MustCompile(`"(elapsed|reply)_ms":[\d.]+`)
	assert.Equal(t, times.ReplaceAllString(want, "$1"), times.ReplaceAllString(got, "$1"))
	assert.Zero(t, c.ExitCode())
	assert.Zero(t, worker.ExitCode())
}
