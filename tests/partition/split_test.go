//go:build partition

package partition

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestASplitJobRunsAnIDOnceAndEndsAtTheNewerController(t *testing.T) {
	t.Parallel()
	const save = `{"name":"checkpoint","payload":"step-1200","id":"save"}`
	j := startJob(t, "--join-grace", "1s")
	older, newer := j.current, j.standby

	j.isolate(older.host, j.minority)
	older.Send(save)
	newer.Send(save)
	last := older.NextReport()
	require.Equal(t, []string{"lost", "lost", "lost", "lost", "lost", "ok", "ok", "ok"}, last.States())
	require.Equal(t, []string{"ok", "ok", "ok", "ok", "ok", "lost", "lost", "lost"}, newer.NextReport().States())
	assert.Equal(t, "commanding", older.Status().Role)
	assert.Equal(t, "commanding", newer.Status().Role)
	j.runs.RequireOnce(world, "save")

	// The older controller's message to the majority is still in its sockets.
	j.heal()
	older.RequireFenced(last)
	j.awaitRanks(newer, "connected", world)
	assert.JSONEq(t, `[{"id":"save","name":"checkpoint","ok":[0,1,2,3,4,5,6,7],"failed":[],"running":[]}]`, newer.Get("/recent"))
	report := newer.Call(save)
	assert.True(t, report.OK)
	assert.Len(t, report.Recalled(), world)
	assert.Empty(t, report.Restarted())
	j.runs.RequireOnce(world, "save")
}
