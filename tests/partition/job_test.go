//go:build partition

package partition

import (
	"testing"

	"github.com/stretchr/testify/require"

	"rankcall/tests/processes/rig"
)

const (
	world        = 8
	majoritySize = 5
	// heartbeatTimeout is one that a healthy rank meets on a busy machine.
	heartbeatTimeout = "3s"
)

// job has two hosts for controllers, and two with workers: ranks 0-4 and ranks 5-7.
type job struct {
	*network
	runs               *rig.RunLog
	majority, minority host
	current, standby   hostedController
	controllerFlags    []string
}

// hostedController is a controller and its host.
type hostedController struct {
	*rig.Controller
	host host
}

func address(h host) string { return h.ip + ":29600" }

func startJob(t *testing.T, controllerFlags ...string) *job {
	j := &job{network: newNetwork(t), runs: rig.NewRunLog(t), controllerFlags: controllerFlags}
	first, second := j.addHost(), j.addHost()
	j.majority, j.minority = j.addHost(), j.addHost()

	j.current = j.listen(first)
	addresses := address(first) + "," + address(second)
	j.majority.Worker(t, addresses, "0-4", "--insecure", j.runs.Flag(), "--delay", rig.HandlerTime.String(), "--slow-ranks", "0-1")
	j.minority.Worker(t, addresses, "5-7", "--insecure", j.runs.Flag(), "--delay", rig.HandlerTime.String(), "--slow-ranks", "7")
	j.awaitRanks(j.current, "connected", world)
	// A worker that has answered has heard of this controller, and will not seem to have come late to the next.
	require.True(t, j.current.Call(`{"op":"collection","timeout_ms":600000}`).OK)
	j.standby = j.listen(second)
	return j
}

func (j *job) listen(h host) hostedController {
	flags := append([]string{"--listen", address(h), "--insecure", "--heartbeat-timeout", heartbeatTimeout}, j.controllerFlags...)
	return hostedController{h.Listen(j.t, world, flags...), h}
}

func (j *job) awaitRanks(at hostedController, state string, count int) {
	j.t.Helper()
	rig.Await(j.t, "ranks to be "+state, func() bool { return at.Status().Count(state) == count })
}

// promoteStandby starts a new one in place of the current controller, which must have ended.
func (j *job) promoteStandby() {
	j.current, j.standby = j.standby, j.listen(j.current.host)
}
