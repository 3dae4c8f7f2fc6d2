package processes

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/snapshot"
	"rankcall/tests/processes/rig"
)

// visitorVariable makes the test's binary a program that tries a keeper. Its value is the job and the keeper's socket.
const visitorVariable = "RANKCALL_TEST_VISITOR"

func init() {
	job, socket, isVisitor := strings.Cut(os.Getenv(visitorVariable), " ")
	if !isVisitor {
		return
	}
	rig.Obey(rig.Commands{
		"stop": func(ctx context.Context, _ int) error { return snapshot.Stop(ctx, job, "") },
		"read": func(ctx context.Context, _ int) error { _, err := snapshot.Newest(ctx, job, ""); return err },
		// A keeper waits for the request of a connection that it has accepted, so only a refusal ends this read.
		"connect": func(context.Context, int) error {
			conn, err := net.Dial("unix", socket)
			if err == nil {
				_, err = conn.Read(make([]byte, 1))
			}
			return err
		},
	})
	os.Exit(0)
}

// socketOf returns the name of the Unix socket that a keeper listens on.
func socketOf(t *testing.T, pid int) string {
	table, err := os.ReadFile("/proc/net/unix")
	require.NoError(t, err)
	files := openFiles(t, pid)
	for line := range strings.Lines(string(table)) {
		const inode, name = 6, 7
		if fields := strings.Fields(line); len(fields) > name && slices.Contains(files, "socket:["+fields[inode]+"]") {
			return fields[name]
		}
	}
	require.FailNow(t, "the keeper has no Unix socket")
	return ""
}

func TestAnotherUserCannotReachAKeeper(t *testing.T) {
	t.Parallel()
	const nobody = 65534
	if mapping, _ := os.ReadFile("/proc/self/uid_map"); os.Geteuid() != 0 || !strings.Contains(string(mapping), "4294967295") {
		t.Skip("only root can run a process as another user")
	}
	keeper := rig.Local.Keeper(t, rig.JobName(), "")
	crashAfterAStep(t, keeper, 0)

	variable := fmt.Sprint(visitorVariable, "=", keeper.Job, " ", socketOf(t, keeper.Status().PID))
	visitor := rig.Local.Program(t, variable, func(cmd *exec.Cmd) {
		cmd.Dir, cmd.SysProcAttr.Credential = "/", &syscall.Credential{Uid: nobody, Gid: nobody}
	})
	assert.Contains(t, visitor.Ask("read"), snapshot.ErrNoKeeper.Error())
	assert.Contains(t, visitor.Ask("stop"), snapshot.ErrNoKeeper.Error())
	assert.Equal(t, "EOF", visitor.Ask("connect"))
	crashAfterAStep(t, keeper, 1)
}
