package processes

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/control/mindio"
	"rankcall/tests/processes/rig"
)

func TestALeftoverFromAnotherJobIsRefused(t *testing.T) {
	t.Parallel()
	c := rig.Listen(t, 2, "--job", "new")
	leftover := rig.Worker(t, c.Address, "1", "--job", "old")
	assert.Equal(t, 1, leftover.ExitCode())
	assert.Regexp(t, `rankcall worker: rank 1: .*refused.*belongs to job .*old`, leftover.Log())
	assert.Equal(t, "absent", c.Status().Ranks[1].State)

	rig.Worker(t, c.Address, "0-1", "--job", "new")
	assert.Equal(t, []string{"ok", "ok"}, c.Call(checkpoint).States())
}

func TestAWorkerAnswersEveryOpAndExits(t *testing.T) {
	t.Parallel()
	c := rig.Listen(t, 2)
	worker := rig.Worker(t, c.Address, "0-1", "--mindio-world", "2", "--names", "checkpoint")
	const repair = `,"step":5,"op_ranks":[0],"units":[{"source":0,"destination":1}]`
	for op, fields := range map[string]string{
		"broadcast_ip": `,"text":"1:127.0.0.1"`, "collection": "", "prelock": `,"step":5`, "pause": `,"step":5`,
		"continue": "", "device_stop": "", "device_clean": "", "repair": repair, "rollback": `,"step":5`,
		"notify_normal": "", "saveckpt": `,"step":5,"groups":[{"index":0,"ranks":[0,1]}]`, "rename": `,"rank":1`,
		"destroy_notify": "", "downgrade_rebuild": "", "upgrade_rebuild": "", "pt_comm": `,"op_ranks":[0,1]`,
		"upgrade_repair": repair, "upgrade_rollback": `,"step":5`, "launch_store_server": "",
	} {
		report := c.Call(fmt.Sprintf(`{"op":%q,"timeout_ms":600000%s}`, op, fields))
		assert.True(t, report.OK, "%s: %+v", op, report)
	}

	c.Send(`{"op":"exit","ranks":[0]}`)
	c.NextLine()
	c.AwaitLog(`rank lost\s+{"rank": 0`)
	assert.Equal(t, []string{"lost", "ok"}, c.Call(checkpoint).States(), "the other rank stays")
	c.Send(`{"op":"exit","ranks":[1]}`)
	require.NoError(t, c.Input.Close())
	assert.Zero(t, worker.ExitCode())
}

func TestRanksForAMindIOControllerHaveAStepToSave(t *testing.T) {
	t.Parallel()
	c := rig.Listen(t, 2)
	rig.Worker(t, c.Address, "0", "--mindio-world", "2")
	rig.Worker(t, c.Address, "1", "--mindio-world", "2", "--step-interval", "1ms")
	steps := func(line string) (steps []int64) {
		for _, rank := range c.Call(line).Ranks {
			reply, _, err := mindio.DecodeReply(rank.Data)
			require.NoError(t, err)
			steps = append(steps, reply.State.Step)
		}
		return steps
	}
	const collect = `{"op":"collection","timeout_ms":600000}`
	first := steps(collect)
	assert.Equal(t, int64(1), first[0])
	assert.Positive(t, first[1])

	assert.Equal(t, []int64{900000, 900000}, steps(`{"op":"prelock","step":900000}`))
	time.Sleep(20 * time.Millisecond) // A rank that was not locked would advance.
	assert.Equal(t, []int64{900000, 900000}, steps(collect))

	c.Call(`{"op":"notify_normal"}`)
	rig.Await(t, "the step to change again", func() bool { return steps(collect)[1] != 900000 })
}

func TestDrillsOfFailureAndUnknownNames(t *testing.T) {
	t.Parallel()
	c := rig.Listen(t, 3)
	rig.Worker(t, c.Address, "0-1", "--names", "dump, checkpoint", "--fail-ranks", "1", "--fail-status", "7")
	rig.Worker(t, c.Address, "2", "--fail-status", "9")

	report := c.Call(checkpoint)
	require.Equal(t, []string{"ok", "failed", "failed"}, report.States())
	assert.Equal(t, "step-1200", string(report.Ranks[0].Data))
	assert.Equal(t, 7, report.Ranks[1].Status)
	assert.Equal(t, 9, report.Ranks[2].Status)

	report = c.Call(`{"name":"other","ranks":[0]}`)
	require.Equal(t, []string{"failed"}, report.States())
	assert.Equal(t, `no handler for "other"`, report.Ranks[0].Error)
}

func TestAWorkerOfManyRanksLogsAndEchoesLittle(t *testing.T) {
	t.Parallel()
	c := rig.Listen(t, 512)
	worker := rig.Worker(t, c.Address, "0-511")
	require.True(t, c.Call(checkpoint).OK)

	report := c.Call(`{"name":"load","ranks":[7],"payload":"` + strings.Repeat("x", 1<<20) + `"}`)
	require.True(t, report.OK)
	assert.Regexp(t, "^1048576 bytes, sha256 [0-9a-f]{64}$", string(report.Ranks[0].Data))
	assert.Equal(t, "513", worker.HandlersRun())
	assert.Less(t, strings.Count(worker.Log(), "\n"), 256)
}

func TestTheRunLog(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "runs")
	require.NoError(t, os.WriteFile(path, []byte("earlier\n"), 0o600))
	c := rig.Listen(t, 2)
	rig.Worker(t, c.Address, "0", "--run-log", path)
	rig.Worker(t, c.Address, "1", "--run-log", "/dev/full")

	report := c.Call(save)
	require.Equal(t, []string{"ok", "failed"}, report.States())
	assert.Regexp(t, "--run-log: .*no space", report.Ranks[1].Error)
	written, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, `earlier
{"event":"began","rank":0,"name":"checkpoint","id":"save"}
{"event":"ended","rank":0,"name":"checkpoint","id":"save"}
`, string(written))
	assert.Equal(t, 2, rig.Worker(t, c.Address, "0", "--run-log", t.TempDir()).ExitCode())
}
