package processes

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/tests/processes/rig"
)

const (
	checkpoint = `{"name":"checkpoint","payload":"step-1200"}`
	// heartbeatTimeout is one that a healthy rank meets on a busy machine.
	heartbeatTimeout = 3 * time.Second
	// longPayload is more than a send buffer (4 MiB at most, by default) and the proxy's hold together.
	longPayload = 9 << 20
)

var (
	allOK      = []string{"ok", "ok", "ok"}
	victimLost = []string{"ok", "lost", "ok"}
	withBeats  = []string{"--heartbeat-timeout", heartbeatTimeout.String()}
)

// job has three ranks. The victim is rank 1, in a process of its own behind a proxy.
type job struct {
	*rig.Controller
	t      *testing.T
	victim *rig.Process
	proxy  *proxy
}

func startJob(t *testing.T, controllerFlags []string, victimFlags ...string) *job {
	j := &job{Controller: rig.Listen(t, 3, controllerFlags...), t: t}
	j.proxy = newProxy(t, j.Address)
	rig.Worker(t, j.Address, "0,2")
	j.victim = rig.Worker(t, j.proxy.address(), "1", victimFlags...)
	j.AwaitWorld()
	j.victim.AwaitLog("joined the controller")
	return j
}

// awaitOnlyVictim also shows that the victim delays nobody else.
func (j *job) awaitOnlyVictim() {
	j.t.Helper()
	rig.Await(j.t, "all but the victim to answer", func() bool {
		return slices.Equal(j.Status().Action.States(), []string{"ok", "pending", "ok"})
	})
}

// faultTiming starts an action, and injects the fault at some point of the victim's message.
type faultTiming func(j *job, inject func())

func beforeTheSend(j *job, inject func()) {
	inject()
	j.Send(checkpoint)
}

func duringTheSend(j *job, inject func()) {
	link := j.proxy.link.Load()
	link.clogged.Store(true)
	j.Send(fmt.Sprintf(`{"name":"load","messages":[{"ranks":[0]},{"ranks":[1],"payload":"%s"},{"ranks":[2]}]}`,
		strings.Repeat("x", longPayload)))
	rig.Await(j.t, "the link to clog", link.stuck.Load)
	j.awaitOnlyVictim()
	inject()
}

// afterTheSend needs a victim that is slow or muted.
func afterTheSend(j *job, inject func()) {
	j.Send(checkpoint)
	j.victim.AwaitLog("running an action")
	j.awaitOnlyVictim()
	inject()
}

func TestOnlyTheVictimIsLost(t *testing.T) {
	t.Parallel()
	faults := map[string]struct {
		flags  []string
		inject func(*job)
		cause  string
	}{
		"killed":  {nil, func(j *job) { j.victim.Kill() }, "closed|reset|broken pipe"},
		"stopped": {withBeats, func(j *job) { j.victim.Stop() }, "no heartbeat"},
		"reset":   {nil, func(j *job) { j.proxy.resetForGood() }, "reset|broken pipe"},
	}
	for what, fault := range faults {
		for when, at := range map[string]faultTiming{"before": beforeTheSend, "during": duringTheSend, "after": afterTheSend} {
			t.Run(what+" "+when+" the send", func(t *testing.T) {
				t.Parallel()
				j := startJob(t, fault.flags, "--delay", rig.Forever)
				at(j, func() { fault.inject(j) })

				report := j.NextReport()
				assert.Equal(t, victimLost, report.States())
				assert.False(t, report.OK)
				assert.Regexp(t, fault.cause, j.AwaitLog(`rank lost\s+{"rank": 1, "cause": (.*)`)[1])
				assert.Equal(t, victimLost, j.Call(checkpoint).States(), "the next action")
			})
		}
	}
}

func TestAResetWithinTheGraceIsHarmless(t *testing.T) {
	t.Parallel()
	unanswered := func(j *job, inject func()) {
		j.proxy.link.Load().muted.Store(true)
		afterTheSend(j, inject)
	}
	for when, c := range map[string]struct {
		at    faultTiming
		delay string
		echo  int
	}{
		"before the send":        {beforeTheSend, "0", len("step-1200")},
		"during the send":        {duringTheSend, "0", longPayload},
		"while the handler runs": {unanswered, "3s", len("step-1200")},
		"with the reply unheard": {unanswered, "0", len("step-1200")},
	} {
		t.Run(when, func(t *testing.T) {
			t.Parallel()
			j := startJob(t, []string{"--grace", rig.Forever}, "--delay", c.delay)
			c.at(j, j.proxy.reset)

			report := j.NextReport()
			require.Equal(t, allOK, report.States())
			assert.Equal(t, c.echo, len(report.Ranks[1].Data))
			j.victim.AwaitLog("no link to the controller")
			assert.Zero(t, j.Status().Totals.Losses)
			assert.Equal(t, "1", j.victim.HandlersRun())
		})
	}
}

// Without the proxy, it is the stopped process's own socket that fills.
func TestAStoppedRankThatIsSentALongPayloadIsLost(t *testing.T) {
	t.Parallel()
	c := rig.Listen(t, 2, withBeats...)
	rig.Worker(t, c.Address, "1")
	victim := rig.Worker(t, c.Address, "0")
	c.AwaitWorld()
	victim.Stop()
	report := c.Call(fmt.Sprintf(`{"name":"load","messages":[{"ranks":[0],"payload":"%s"},{"ranks":[1]}]}`,
		strings.Repeat("x", longPayload)))
	assert.Equal(t, []string{"lost", "ok"}, report.States())
}

func TestAStoppedWorkerReturnsWhenContinued(t *testing.T) {
	t.Parallel()
	j := startJob(t, withBeats)
	j.victim.Stop()
	require.Equal(t, victimLost, j.Call(checkpoint).States())

	j.victim.Signal(syscall.SIGCONT)
	j.AwaitLog(`rank returned\s+{"rank": 1, "restarted": false}`)
	assert.Equal(t, allOK, j.Call(checkpoint).States())
}

func TestASlowRankIsNeverLost(t *testing.T) {
	t.Parallel()
	j := startJob(t, withBeats, "--delay", (heartbeatTimeout * 3 / 2).String())
	assert.Equal(t, allOK, j.Call(checkpoint).States())
	assert.Zero(t, j.Status().Totals.Losses)
}

func TestARankPastTheTimeoutIsSilentNotLost(t *testing.T) {
	t.Parallel()
	j := startJob(t, nil, "--delay", rig.Forever)
	assert.Equal(t, []string{"silent"}, j.Call(`{"name":"checkpoint","ranks":[1],"timeout_ms":100}`).States())
}

func TestAStoppedControllerBlamesNobody(t *testing.T) {
	t.Parallel()
	j := startJob(t, withBeats)
	// The victim stops too, so that no heartbeat of its own is waiting when the controller wakes.
	j.victim.Stop()
	j.Send(checkpoint)
	j.awaitOnlyVictim()
	j.Stop()
	time.Sleep(heartbeatTimeout * 3 / 2) // This is the fault, not a wait for something.
	j.Signal(syscall.SIGCONT)
	onWaking := j.Status().Ranks[1].SilentMS
	rig.Await(t, "the controller to have had time to judge", func() bool { return j.Status().Ranks[1].SilentMS > onWaking+200 })
	j.victim.Signal(syscall.SIGCONT)

	assert.Equal(t, allOK, j.NextReport().States())
	assert.Zero(t, j.Status().Totals.Losses)
}
