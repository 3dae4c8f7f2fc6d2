package rig

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"rankcall/engine/snapshot"
)

// JobName returns a name that no other job on this machine has.
func JobName() string { return "test-" + rand.Text() }

// Keeper is a keeper that runs in the foreground.
type Keeper struct {
	*Process
	Job, Machine, Address string
	Host                  Host
}

// Keeper returns once the keeper is ready.
func (h Host) Keeper(t *testing.T, job, machine string, flags ...string) *Keeper {
	t.Helper()
	p := h.start(t, func(*exec.Cmd) {}, append([]string{"keeper", "--foreground", "--job", job, "--machine", machine}, flags...)...)
	return &Keeper{p, job, machine, p.AwaitLog(`ready\s.*"address": "(.*?)"`)[1], h}
}

// Replace kills a keeper that has no TLS, and starts an empty one at its address.
func (k *Keeper) Replace() *Keeper {
	k.t.Helper()
	k.Kill()
	return k.Host.Keeper(k.t, k.Job, k.Machine, "--listen", k.Address)
}

// Status asks the keeper, without the cost of a process.
func (k *Keeper) Status() (status *snapshot.Status) {
	k.t.Helper()
	ctx, cancel := context.WithTimeout(k.t.Context(), Timeout)
	defer cancel()
	require.NoError(k.t, k.Host(func() (err error) {
		status, err = snapshot.StatusOf(ctx, k.Job, k.Machine)
		return err
	}))
	return status
}

// KeeperStatus asks a job's keeper through the command.
func (h Host) KeeperStatus(t *testing.T, job, machine string) (status snapshot.Status) {
	t.Helper()
	output := h.Output(t, "keeper", "--status", "--json", "--timeout", Forever, "--job", job, "--machine", machine)
	require.NoError(t, json.Unmarshal([]byte(output), &status))
	return status
}

// Script runs a job script that has the command on its PATH, in a directory, and returns its exit code and its two
// outputs. It fails if the script leaves a process behind that holds one of them open.
func Script(t *testing.T, dir, script string) (code int, stdout, stderr string) {
	t.Helper()
	shell, err := exec.LookPath("bash")
	require.NoError(t, err)
	var out strings.Builder
	p := Local.start(t, func(cmd *exec.Cmd) {
		cmd.Path, cmd.Dir, cmd.Stdout = shell, dir, &out
		cmd.Env = append(os.Environ(), "PATH="+filepath.Dir(binary)+":"+os.Getenv("PATH"))
		cmd.WaitDelay = 2 * Timeout // The test has failed by then, and its cleanup must not hang.
	}, "-ec", script)
	return p.ExitCode(), out.String(), p.Log()
}

// DetachedKeeper is a keeper in the background, which is no child of the test.
type DetachedKeeper struct {
	t     *testing.T
	PID   int
	pidfd int
}

// AdoptKeeper finds the keeper that a [Script] has started, and kills it when the test ends.
func AdoptKeeper(t *testing.T, job string) *DetachedKeeper {
	t.Helper()
	pid := Local.KeeperStatus(t, job, "").PID
	pidfd, err := unix.PidfdOpen(pid, 0)
	require.NoError(t, err)
	t.Cleanup(func() {
		_ = unix.PidfdSendSignal(pidfd, unix.SIGKILL, nil, 0)
		_ = unix.Close(pidfd)
	})
	return &DetachedKeeper{t, pid, pidfd}
}

// AwaitExit returns once the keeper's process has ended.
func (k *DetachedKeeper) AwaitExit() {
	k.t.Helper()
	Await(k.t, "the keeper to exit", func() bool {
		ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(k.pidfd), Events: unix.POLLIN}}, 0)
		return ready > 0
	})
}
