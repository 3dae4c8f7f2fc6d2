package main

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/internal/testcert"
	"rankcall/engine/snapshot"
	"rankcall/tests/processes/rig"
)

func TestKeeperRefusesBadFlags(t *testing.T) {
	t.Parallel()
	// The linger time ends a keeper that starts by mistake.
	job := "keeper --job " + rig.JobName() + " "
	start := job + "--linger 1s "
	for line, want := range map[string]string{
		"keeper":                          "--job is required",
		"keeper --job=":                   "--job is empty",
		"keeper --linger 1s --job --stop": "--job has no value before --stop",
		job + "--linger 0":                "above zero",
		job + "--linger 10":               "a number and a unit",
		job + "--status --stop":           "--stop does not go with --status",
		job + "--stop --json":             "--json does not go with --stop",
		job + "--stop --log x":            "--log does not go with --stop",
		start + "--json":                  "--json needs --status",
		start + "--listen=":               "--listen is empty",
		start + "--log=":                  "--log is empty",
		start + "--tls-cert=":             "TLS needs all of",
		start + "--listen 29600":          "is not an address",

		start + "--listen 0.0.0.0:0":                                       "allow it with --insecure",
		start + "--memory-limit=-5":                                        "-5",
		start + "--listen 127.0.0.1:0 --control-port 70000":                "70000",
		start + "--machine " + strings.Repeat("m", 1025):                   "1024",
		start + "--log absent/log":                                         "--log: open absent/log: no such file",
		start + "--tls-cert a --tls-key b --tls-ca <(echo)":                "only the key may be one",
		start + "--tls-cert /dev/stdin --tls-key b --tls-ca c":             "only the key may be one",
		start + "--tls-cert a --tls-key b --tls-ca c --listen 127.0.0.1:0": "no such file",
	} {
		for _, mode := range []string{"", " --foreground"} {
			if mode != "" && !strings.HasPrefix(line, start) {
				continue
			}
			code, stdout, stderr := rig.Script(t, t.TempDir(), "rankcall "+line+mode)
			assert.Equal(t, 2, code, line+mode)
			assert.Contains(t, stderr, want, line+mode)
			assert.Equal(t, 1, strings.Count(stderr, "rankcall keeper: "), stderr)
			assert.NotContains(t, stderr, "bad argument", line+mode)
			assert.Empty(t, stdout, line+mode)
		}
	}
	_, help, _ := runCommand(t.Context(), "help keeper")
	assert.Contains(t, help, "--linger TIME")
	assert.NotContains(t, help, detachedFlag)
}

func TestAKeeperMayLingerForever(t *testing.T) {
	for text, want := range map[string]time.Duration{"forever": -1, "90s": 90 * time.Second} {
		options, err := parseKeeperFlags([]string{"--job=--odd", "--linger", text}, io.Discard)
		require.NoError(t, err)
		assert.Equal(t, snapshot.KeeperConfig{Job: "--odd", Linger: want}, options.config)
	}
}

func TestAKeeperInTheBackgroundRefusesToLogToAPipe(t *testing.T) {
	t.Parallel()
	for _, log := range []string{"/dev/stdout", "/dev/stderr", "fifo"} {
		code, _, stderr := rig.Script(t, t.TempDir(), "mkfifo fifo; rankcall keeper --linger 1s --job "+rig.JobName()+" --log "+log)
		assert.Equal(t, 2, code)
		assert.Contains(t, stderr, log+" is not a regular file")
	}
}

func TestAKeeperInTheForegroundIsShownAndStopped(t *testing.T) {
	t.Parallel()
	keeper := rig.Local.Keeper(t, rig.JobName(), "m", "--listen", "127.0.0.1:0")
	ask := func(flags string) (code int, stdout, stderr string) {
		ctx, cancel := context.WithTimeout(t.Context(), rig.Timeout)
		defer cancel()
		return runCommand(ctx, "keeper --timeout 1h --machine m --job "+keeper.Job+" "+flags)
	}
	run := rig.StartTraining(t, []int{1000, 1000}, keeper, keeper)
	run.Resume()
	run.Do("save")
	code, stdout, _ := ask("--status")
	assert.Zero(t, code)
	assert.Contains(t, stdout, "Address  "+keeper.Address+"\nState    recording\nRanks    0-1\nNewest   step 1;")

	code, stdout, stderr := ask("--foreground --listen 127.0.0.1:0")
	assert.Equal(t, 1, code)
	assert.Empty(t, stdout)
	assert.Contains(t, stderr, "has a keeper here already")
	code, _, stderr = ask("--foreground")
	assert.Equal(t, 1, code)
	assert.Contains(t, stderr, "its ranks depend on its address")
	code, _, stderr = ask("--stop")
	assert.Equal(t, 1, code)
	assert.Contains(t, stderr, "ranks")

	run.Kill()
	rig.Await(t, "the keeper to miss its ranks", func() bool { return len(keeper.Status().Ranks) == 0 })
	code, _, stderr = ask("--stop")
	assert.Zero(t, code, stderr)
	code, _, stderr = ask("--status")
	assert.Equal(t, 1, code)
	assert.Contains(t, stderr, snapshot.ErrNoKeeper.Error())
	code, _, stderr = ask("--stop")
	assert.Zero(t, code)
	assert.Contains(t, stderr, "has no keeper here")
	assert.Equal(t, 1, keeper.ExitCode())
}

func TestASignalEndsAKeeperAndAStoppedKeeperHangsNoCommand(t *testing.T) {
	t.Parallel()
	keeper := rig.Local.Keeper(t, rig.JobName(), "")
	keeper.Stop()
	for _, flags := range []string{"--status", "--stop"} {
		code, _, stderr := runCommand(t.Context(), "keeper --timeout 20ms --job "+keeper.Job+" "+flags)
		assert.Equal(t, 1, code)
		assert.Contains(t, stderr, "no answer within 20ms")
	}
	keeper.Kill()

	keeper = rig.Local.Keeper(t, keeper.Job, "")
	keeper.Signal(syscall.SIGTERM)
	assert.Equal(t, 128+int(syscall.SIGTERM), keeper.ExitCode())
}

func TestKeepersInTheBackgroundTakeAKeyFromAPipeAndFollowRelativePaths(t *testing.T) {
	t.Parallel()
	job, dir, ca := rig.JobName(), t.TempDir(), testcert.New(t)
	own, peer := ca.Valid(), ca.Valid()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "ca.pem"), readFile(t, testcert.New(t).CertFile), 0o600))
	code, address, stderr := rig.Script(t, dir, "rankcall keeper --job "+job+
		" --listen 127.0.0.1:0 --tls-cert "+own.CertFile+" --tls-key <(cat "+own.KeyFile+") --tls-ca ca.pem")
	require.Zero(t, code, stderr)
	rig.AdoptKeeper(t, job)

	// Only the replaced file lets the keeper trust its peer.
	require.NoError(t, os.WriteFile(filepath.Join(dir, "ca.pem"), readFile(t, ca.CertFile), 0o600))
	run := rig.StartTraining(t, []int{1000, 1000}, &rig.Keeper{Job: job, Address: strings.TrimSpace(address), Host: rig.Local},
		rig.Local.Keeper(t, job, "peer", append(flagsOf(peer), "--listen", "127.0.0.1:0")...))
	run.Resume()
	run.Do("save")
}

func TestAKeepersStatusIsEscaped(t *testing.T) {
	assert.Equal(t, `Job      a\x1b[2J
Process  7
State    paused: one\ntwo
Ranks    0-2,5
Newest   step 40; 12 committed so far
Held     step 30
Memory   1.5 MiB
Traffic  2.0 MiB sent, 3.0 MiB received
`, keeperStatusText(&snapshot.Status{
		Job: "a\x1b[2J", PID: 7, State: "paused", Reason: "one\ntwo", Ranks: []int32{0, 1, 2, 5}, Step: 40, Held: []int64{30},
		Committed: 12, MemoryBytes: 3 << 19, SentBytes: 2 << 20, ReceivedBytes: 3 << 20,
	}))
}
