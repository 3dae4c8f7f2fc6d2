//go:build partition

package partition

import (
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// namespace is a network namespace that one thread lives in. It has no name, so the kernel removes it with its
// links and rules once that thread and its children are gone, however the test ends.
type namespace struct {
	t      *testing.T
	thread int
	work   chan func()
}

func newNamespace(t *testing.T) *namespace {
	n, entered := &namespace{t: t, work: make(chan func())}, make(chan error)
	go func() {
		runtime.LockOSThread() // For good: the thread ends with this goroutine.
		n.thread = unix.Gettid()
		entered <- unix.Unshare(unix.CLONE_NEWNET)
		for do := range n.work {
			do()
		}
	}()
	t.Cleanup(func() { close(n.work) })
	require.NoError(t, <-entered, "cannot make a network namespace; run as root, or under: unshare --map-root-user")
	n.ip("link set lo up")
	return n
}

// inside is a rig.Host.
func (n *namespace) inside(do func() error) error {
	result := make(chan error)
	n.work <- func() { result <- do() }
	return <-result
}

func (n *namespace) ip(commands ...string) {
	n.t.Helper()
	n.runScript("iproute2", commands, "ip", "-batch", "-")
}

func (n *namespace) tc(commands ...string) {
	n.t.Helper()
	n.runScript("iproute2", commands, "tc", "-batch", "-")
}

// nft applies all its commands at one instant.
func (n *namespace) nft(commands ...string) {
	n.t.Helper()
	n.runScript("nftables", commands, "nft", "--file", "-")
}

func (n *namespace) runScript(debianPackage string, script []string, tool string, args ...string) {
	n.t.Helper()
	path, err := exec.LookPath(tool)
	if err != nil {
		path, err = exec.LookPath("/usr/sbin/" + tool) // Which only root has on its PATH.
	}
	require.NoError(n.t, err, "these tests need %s; on Debian: apt-get install %s", tool, debianPackage)
	cmd := exec.Command(path, args...)
	cmd.Stdin = strings.NewReader(strings.Join(script, "\n") + "\n")
	var output []byte
	err = n.inside(func() (err error) {
		output, err = cmd.CombinedOutput()
		return err
	})
	require.NoError(n.t, err, "%s %q (the kernel must have veth, nftables and tbf):\n%s", tool, script, output)
}
