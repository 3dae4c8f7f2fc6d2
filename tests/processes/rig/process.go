package rig

import (
	"bytes"
	"os/exec"
	"regexp"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// Timeout bounds every wait, and only a failing test reaches it. Forever is a flag value that is longer than any test.
const (
	Timeout = time.Minute
	Forever = "1h"
)

// Await polls until done is true.
func Await(t *testing.T, what string, done func() bool) {
	t.Helper()
	poll(t, what, 10*time.Millisecond, done)
}

func poll(t *testing.T, what string, interval time.Duration, done func() bool) {
	t.Helper()
	for began := time.Now(); !done(); time.Sleep(interval) {
		require.Less(t, time.Since(began), Timeout, "waiting for %s", what)
	}
}

// Process is a run of the command, which is killed when its test ends.
type Process struct {
	t      *testing.T
	cmd    *exec.Cmd
	log    lockedBuffer
	exited chan struct{}
}

func (h Host) start(t *testing.T, prepare func(*exec.Cmd), args ...string) *Process {
	t.Helper()
	require.NoError(t, dependOnSources())
	p := &Process{t: t, cmd: exec.Command(binary, args...), exited: make(chan struct{})}
	p.cmd.Stderr = &p.log
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	prepare(p.cmd)
	require.NoError(t, h(p.cmd.Start))
	go func() {
		_ = p.cmd.Wait()
		close(p.exited)
	}()
	t.Cleanup(func() {
		_ = p.cmd.Process.Kill()
		<-p.exited
		if t.Failed() {
			t.Logf("rankcall %v:\n%s", args, p.Log())
		}
	})
	return p
}

// Worker starts a worker.
func (h Host) Worker(t *testing.T, address, ranks string, flags ...string) *Process {
	t.Helper()
	return h.start(t, func(*exec.Cmd) {}, append([]string{"worker", "--connect", address, "--ranks", ranks}, flags...)...)
}

// Output runs the command, which must succeed, and returns its standard output.
func (h Host) Output(t *testing.T, args ...string) string {
	t.Helper()
	var out bytes.Buffer
	require.Zero(t, h.start(t, func(cmd *exec.Cmd) { cmd.Stdout = &out }, args...).ExitCode())
	return out.String()
}

// Log is the standard error so far.
func (p *Process) Log() string { return p.log.String() }

// AwaitLog returns the first match of a regular expression, and its groups.
func (p *Process) AwaitLog(pattern string) (match []string) {
	p.t.Helper()
	expression := regexp.MustCompile(pattern)
	Await(p.t, "the log to match "+pattern, func() bool {
		exited := p.HasExited()
		match = expression.FindStringSubmatch(p.Log())
		require.False(p.t, exited && match == nil, "the process has exited, and its log does not match %s", pattern)
		return match != nil
	})
	return match
}

// HasExited does not wait.
func (p *Process) HasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// ExitCode waits for the process to end. It is -1 if a signal killed it.
func (p *Process) ExitCode() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(Timeout):
		require.FailNow(p.t, "the process did not exit")
	}
	return p.cmd.ProcessState.ExitCode()
}

func (p *Process) Signal(signal syscall.Signal) {
	p.t.Helper()
	require.NoError(p.t, p.cmd.Process.Signal(signal))
}

// Kill returns once the process is dead.
func (p *Process) Kill() {
	p.t.Helper()
	p.Signal(syscall.SIGKILL)
	p.ExitCode()
}

// Stop returns once all the process's threads have stopped.
func (p *Process) Stop() {
	p.t.Helper()
	p.Signal(syscall.SIGSTOP)
	Await(p.t, "the process to stop", func() bool {
		var info unix.Siginfo
		err := unix.Waitid(unix.P_PID, p.cmd.Process.Pid, &info, unix.WSTOPPED|unix.WNOHANG, nil)
		return err == nil && info.Signo != 0
	})
}

// HandlersRun ends a worker, and returns how often its handlers ran.
func (p *Process) HandlersRun() string {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	require.Zero(p.t, p.ExitCode())
	return p.AwaitLog(`"handlers_run": (\d+)`)[1]
}

type lockedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(data)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}
