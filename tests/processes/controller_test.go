package processes

import (
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/control"
	"rankcall/tests/processes/rig"
)

func TestEachLineGetsOneLine(t *testing.T) {
	t.Parallel()
	c := rig.Listen(t, 2)
	rig.Worker(t, c.Address, "0-1")
	c.AwaitWorld()

	assert.True(t, c.Call("\uFEFF"+checkpoint+"\r").OK)
	c.Send(" \n{")
	assert.Regexp(t, `^{"ok":false,"error":"line 3: it is not one JSON object.*"}\n$`, c.NextLine())
	tooLong := `{"name":"load","payload":"` + strings.Repeat("x", control.MaxPayload+1) + `"}`
	assert.Regexp(t, "^line 4: .*the payload has", c.Call(tooLong).Error)
	_, err := c.Input.WriteString(`{"op":"collection"}`)
	require.NoError(t, err)
	require.NoError(t, c.Input.Close())

	assert.True(t, c.NextReport().OK)
	assert.Empty(t, c.NextLine())
	assert.Zero(t, c.ExitCode())
}

func TestASignalCancelsTheRunningAction(t *testing.T) {
	t.Parallel()
	for signal, code := range map[syscall.Signal]int{syscall.SIGINT: 130, syscall.SIGTERM: 143} {
		j := startJob(t, nil, "--delay", rig.Forever)
		j.Send(checkpoint + "\n" + checkpoint)
		j.awaitOnlyVictim()
		j.Signal(signal)

		report := j.NextReport()
		assert.Equal(t, "cancelled", report.Result)
		assert.Equal(t, []string{"ok", "pending", "ok"}, report.States())
		assert.Empty(t, j.NextLine())
		assert.Equal(t, code, j.ExitCode())
	}
}

func TestASignalEndsTheWaitForTheWorld(t *testing.T) {
	t.Parallel()
	c := rig.Listen(t, 2)
	c.Signal(syscall.SIGINT)
	assert.Equal(t, 130, c.ExitCode())
	assert.Contains(t, c.Log(), "ranks 0-1 are missing")
}

func TestAClosedOutputEndsTheController(t *testing.T) {
	t.Parallel()
	j := startJob(t, nil)
	require.NoError(t, j.Output.Close())
	j.Send(checkpoint)
	assert.Equal(t, 1, j.ExitCode())
	assert.Contains(t, j.Log(), "cannot write to standard output")
}

func TestTheJoinTimeoutNamesTheMissing(t *testing.T) {
	t.Parallel()
	c := rig.Listen(t, 4, "--join-timeout", "50ms")
	assert.Equal(t, 1, c.ExitCode())
	assert.Contains(t, c.Log(), "ranks 0-3 are missing: --join-timeout of 50ms has passed")
}
