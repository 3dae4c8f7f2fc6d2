package processes

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"rankcall/engine/snapshot"
	"rankcall/tests/processes/rig"
)

// backgroundKeeper starts a keeper as a job script does.
func backgroundKeeper(t *testing.T, job, flags string) (*rig.DetachedKeeper, *rig.Keeper) {
	code, _, stderr := rig.Script(t, t.TempDir(), "rankcall keeper --job "+job+" "+flags)
	require.Zero(t, code, stderr)
	address := rig.Local.KeeperStatus(t, job, "").Address
	return rig.AdoptKeeper(t, job), &rig.Keeper{Job: job, Address: address, Host: rig.Local}
}

// crashAfterAStep runs a job of one rank that resumes from a step, saves the next and is killed.
func crashAfterAStep(t *testing.T, keeper *rig.Keeper, from int) {
	run := rig.StartTraining(t, []int{5000}, keeper)
	require.Equal(t, from, run.Resume())
	run.Do("save")
	run.Kill()
}

// openFiles lists what the descriptors of a process refer to.
func openFiles(t *testing.T, pid int) (targets []string) {
	links, err := filepath.Glob(fmt.Sprint("/proc/", pid, "/fd/*"))
	require.NoError(t, err)
	for _, link := range links {
		if target, err := os.Readlink(link); err == nil {
			targets = append(targets, target)
		}
	}
	require.NotEmpty(t, targets)
	return targets
}

func TestAKeeperInTheBackgroundHoldsNothingOfItsCallers(t *testing.T) {
	t.Parallel()
	job, dir := rig.JobName(), t.TempDir()
	// The script ends only once its cat has seen the end of the pipe, which the keeper gets under four numbers.
	code, stdout, stderr := rig.Script(t, dir, "touch input; rankcall keeper --job "+job+
		" --listen 127.0.0.1:0 --log keeper.log <input 2>&1 3>&1 200>&1 9>lock | cat")
	require.Zero(t, code, stderr)
	keeper := rig.AdoptKeeper(t, job)
	assert.Equal(t, rig.Local.KeeperStatus(t, job, "").Address+"\n", stdout)

	for _, target := range openFiles(t, keeper.PID) {
		assert.NotRegexp(t, `/(input|lock)$`, target)
	}
	workingDir, err := os.Readlink(fmt.Sprint("/proc/", keeper.PID, "/cwd"))
	require.NoError(t, err)
	assert.Equal(t, "/", workingDir)
	session, err := unix.Getsid(keeper.PID)
	require.NoError(t, err)
	assert.Equal(t, keeper.PID, session)

	require.NoError(t, syscall.Kill(keeper.PID, syscall.SIGTERM))
	keeper.AwaitExit()
	log, err := os.ReadFile(dir + "/keeper.log")
	require.NoError(t, err)
	assert.Regexp(t, `(?s)ready.*stopped by SIGTERM`, string(log))
}

func TestTheSameLineServesEveryStartOfAJob(t *testing.T) {
	t.Parallel()
	job, address := rig.JobName(), rig.ReserveAddress(t)
	process, keeper := backgroundKeeper(t, job, "--listen "+address)
	crashAfterAStep(t, keeper, 0)

	code, stdout, stderr := rig.Script(t, t.TempDir(), "rankcall keeper --job "+job+" --listen "+address)
	assert.Zero(t, code)
	assert.Equal(t, address+"\n", stdout)
	assert.Contains(t, stderr, fmt.Sprint("has a keeper here already, process ", process.PID))
	crashAfterAStep(t, keeper, 1)

	// A launcher may give the next start another port.
	_, keeper = backgroundKeeper(t, job, "--listen "+rig.ReserveAddress(t))
	assert.NotEqual(t, address, keeper.Address)
	run := rig.StartTraining(t, []int{5000}, keeper)
	require.Equal(t, 2, run.Resume())
	run.Do("finish")
	process.AwaitExit()

	_, keeper = backgroundKeeper(t, job, "--listen "+address)
	crashAfterAStep(t, keeper, 0)
}

func TestOnlyALingeringKeeperGivesItsPortToAnotherJob(t *testing.T) {
	t.Parallel()
	listen, other := "--listen "+rig.ReserveAddress(t), rig.JobName()
	_, keeper := backgroundKeeper(t, rig.JobName(), listen)
	run := rig.StartTraining(t, []int{7000}, keeper)
	run.Resume()
	run.Do("save")

	code, _, stderr := rig.Script(t, t.TempDir(), "rankcall keeper --job "+other+" "+listen)
	assert.Equal(t, 1, code)
	assert.Contains(t, stderr, "in use")
	run.Do("save")

	run.Kill()
	_, keeper = backgroundKeeper(t, other, listen)
	crashAfterAStep(t, keeper, 0)
}

func TestAKeeperEndsAfterItsLingerTime(t *testing.T) {
	t.Parallel()
	// A busy machine may let the time pass before the rank has joined, and the test then tries a longer one.
	for linger := 250 * time.Millisecond; linger < rig.Timeout; linger *= 4 {
		job := rig.JobName()
		run := rig.StartTraining(t, []int{5000}, &rig.Keeper{Job: job, Host: rig.Local})
		run.Tell("resume")
		keeper := rig.Local.Keeper(t, job, "", "--linger", linger.String())
		joined := func() bool { return strings.Contains(keeper.Log(), "the run has started") }
		rig.Await(t, "the rank to join", func() bool { return joined() || keeper.HasExited() })
		if !joined() {
			continue
		}
		require.Zero(t, run.Resumed())
		time.Sleep(linger + linger/2) // The time does not run while a rank is there.
		run.Do("save")
		run.Kill()
		assert.Equal(t, 1, keeper.ExitCode())
		assert.Contains(t, keeper.Log(), snapshot.ErrStopped.Error())
		return
	}
	require.Fail(t, "the rank never joined")
}
