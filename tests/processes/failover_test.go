package processes

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/tests/processes/rig"
)

const save = `{"name":"checkpoint","payload":"step-1200","id":"save"}`

func TestAStoppedControllerIsFencedWhenContinued(t *testing.T) {
	t.Parallel()
	for name, lineWaits := range map[string]bool{"with a line waiting": true, "idle": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			runs, next := rig.NewRunLog(t), rig.ReserveAddress(t)
			old := rig.Listen(t, 3, append([]string{"--listen", rig.ReserveAddress(t)}, withBeats...)...)
			rig.Worker(t, old.Address+","+next, "0-2", runs.Flag())
			require.True(t, old.Call(save).OK)
			standby := rig.Listen(t, 3, "--listen", next)
			assert.Equal(t, "waiting", standby.Status().Role)

			old.Stop()
			require.Equal(t, []int{0, 1, 2}, standby.Call(save).Recalled())
			if lineWaits {
				old.Send(`{"op":"rollback","step":1,"id":"stale"}`)
			}
			old.Signal(syscall.SIGCONT)
			var last rig.Report
			if lineWaits {
				last = old.NextReport()
				assert.NotContains(t, last.States(), "ok")
			}
			old.RequireFenced(last)

			assert.True(t, standby.Call(`{"name":"load","id":"load"}`).OK)
			assert.Equal(t, "commanding", standby.Status().Role)
			assert.Zero(t, standby.Status().Totals.Losses)
			runs.RequireOnce(3, "save", "load")
		})
	}
}

func TestARestartedWorkerShows(t *testing.T) {
	t.Parallel()
	for name, controllerToo := range map[string]bool{"alone": false, "with the controller": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			runs, address := rig.NewRunLog(t), rig.ReserveAddress(t)
			c := rig.Listen(t, 3, "--listen", address)
			rig.Worker(t, address, "0,2", runs.Flag())
			victim := rig.Worker(t, address, "1", runs.Flag())
			first := c.Call(save)
			require.True(t, first.OK)
			assert.Empty(t, first.Recalled())
			assert.Empty(t, first.Restarted())

			victim.Kill()
			c.AwaitLog("rank lost")
			if controllerToo {
				c.Kill()
				c = rig.Listen(t, 3, "--listen", address)
			}
			rig.Worker(t, address, "1", runs.Flag())
			rig.Await(t, "the world", func() bool { return c.Status().Count("connected") == 3 })

			again := c.Call(save)
			require.True(t, again.OK)
			assert.Equal(t, []int{0, 2}, again.Recalled())
			assert.Equal(t, []int{1}, again.Restarted())
			assert.Equal(t, []int{0, 1, 1, 2}, runs.Of("save").Began)
			assert.Empty(t, c.Call(`{"name":"load","id":"load"}`).Restarted(), "an id that is younger than the process")
		})
	}
}

func TestAnIDMeansOneThing(t *testing.T) {
	t.Parallel()
	runs := rig.NewRunLog(t)
	s := startFailover(t, 3, 1, []string{"0-2", runs.Flag()})
	const rollback = `{"op":"rollback","step":5,"id":"back"}`
	require.True(t, s.current.Call(save).OK)
	require.True(t, s.current.Call(rollback).OK)

	refusesReuse := func() {
		for line, cause := range map[string]string{
			strings.Replace(save, "1200", "1300", 1):       `the id "save" has been used with another payload`,
			strings.Replace(save, "checkpoint", "load", 1): `the id "save" has been used for the action "checkpoint"`,
			strings.Replace(rollback, "5", "6", 1):         `the id "back" has been used with another payload`,
		} {
			assert.Contains(t, s.current.Call(line).Error, cause)
		}
		assert.True(t, s.current.Call(save).OK)
	}
	refusesReuse()
	s.current.Kill()
	s.advance()
	refusesReuse()
	runs.RequireOnce(3, "save", "back")
}

func TestJoinGraceCountsFromAMajority(t *testing.T) {
	t.Parallel()
	c := rig.Listen(t, 4, "--join-grace", "1ms")
	c.Send(save)
	rig.Worker(t, c.Address, "0-1")
	rig.Await(t, "half of the world", func() bool { return c.Status().Count("connected") == 2 })
	assert.Equal(t, "waiting", c.Status().Role)

	rig.Worker(t, c.Address, "2")
	assert.Equal(t, []string{"ok", "ok", "ok", "lost"}, c.NextReport().States())
	c.AwaitLog(`going on without some ranks\s+{"missing": "3"}`)

	rig.Worker(t, c.Address, "3")
	rig.Await(t, "the last rank", func() bool { return c.Status().Count("connected") == 4 })
	report := c.Call(save)
	assert.True(t, report.OK)
	assert.Equal(t, []int{0, 1, 2}, report.Recalled())
}

func TestMinRanksLetsAControllerActOnFewSurvivors(t *testing.T) {
	t.Parallel()
	c := rig.Listen(t, 4, "--min-ranks", "1")
	c.Send(save)
	rig.Worker(t, c.Address, "2")
	assert.Equal(t, []string{"lost", "lost", "ok", "lost"}, c.NextReport().States())
}

func TestWithStandbysMinRanksIsWhatALineNeeds(t *testing.T) {
	t.Parallel()
	c := rig.Listen(t, 4, "--min-ranks", "1")
	rig.Worker(t, c.Address+","+rig.ReserveAddress(t), "2")
	assert.Contains(t, c.Call(`{"name":"rollback","min_ranks":3}`).Error, "1 of 4, and the call needs 3")
	assert.Equal(t, "waiting", c.Status().Role)
	assert.Equal(t, []string{"lost", "lost", "ok", "lost"}, c.Call(save).States())
}

func TestANewControllerLearnsTheRecentActions(t *testing.T) {
	t.Parallel()
	runs, address := rig.NewRunLog(t), rig.ReserveAddress(t)
	c := rig.Listen(t, 3, "--listen", address)
	assert.JSONEq(t, "[]", c.Get("/recent"))
	rig.Worker(t, address, "0-2", runs.Flag(), "--fail-ranks", "1", "--delay", rig.Forever, "--slow-ranks", "2")
	require.True(t, c.Call(`{"op":"rollback","step":5,"id":"z","ranks":[0]}`).OK)
	require.True(t, c.Call(`{"name":"without an id","ranks":[0]}`).OK)
	c.Send(save)
	rig.Await(t, "all but the slow rank to answer", func() bool {
		return slices.Equal(c.Status().Action.States(), []string{"ok", "failed", "pending"}) && len(runs.Of("save").Began) == 3
	})
	const recent = `[
		{"id":"z","name":"mindio.rollback","ok":[0],"failed":[],"running":[]},
		{"id":"save","name":"checkpoint","ok":[0],"failed":[1],"running":[2]}]`
	assert.JSONEq(t, recent, c.Get("/recent"))

	c.Kill()
	c = rig.Listen(t, 3, "--listen", address)
	c.AwaitLog(`last action with an id\s+{"id": "save", "name": "checkpoint", "ok": "0", "failed": "1", "running": "2"}`)
	assert.JSONEq(t, recent, c.Get("/recent"))
}
