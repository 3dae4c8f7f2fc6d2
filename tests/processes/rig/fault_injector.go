package rig

import (
	"flag"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var seed = flag.Uint64("seed", rand.Uint64(), "chooses the actions, the faults and their moments")

// HandlerTime is for the --delay of some ranks, so that a fault has handlers to land in.
const HandlerTime = 30 * time.Millisecond

// FaultInjector calls actions and injects a fault at a random moment in each. It counts whether the faults really
// landed before, during or after the handlers.
type FaultInjector struct {
	*rand.Rand
	t     *testing.T
	runs  *RunLog
	world int
	ids   []string

	before, during, after int // A fault that may have been on a boundary counts as none.
	partlySent            int
}

// Action is a line with an id, and what had become of it when the fault came.
type Action struct {
	ID, Line string
	payload  string
	began    []int
}

// Random returns a test's own random numbers, and logs the flag that repeats them.
func Random(t *testing.T) *rand.Rand {
	t.Logf("-seed=%d", *seed)
	stream := fnv.New64()
	_, _ = stream.Write([]byte(t.Name()))
	return rand.New(rand.NewPCG(*seed, stream.Sum64()))
}

func NewFaultInjector(t *testing.T, runs *RunLog, world int) *FaultInjector {
	return &FaultInjector{Rand: Random(t), t: t, runs: runs, world: world}
}

// Interrupt sends a new action, calls inject, and leaves the action's report unread. The fault must have taken effect
// when inject returns.
func (f *FaultInjector) Interrupt(c *Controller, inject func()) Action {
	f.t.Helper()
	a := f.newAction()
	// Waiting for the handlers, not only for the clock, spreads the faults however busy the machine is.
	jitter := f.Float64()
	switch f.IntN(7) {
	case 0: // The line is in the pipe, or barely out of it.
		c.Send(a.Line)
	case 1, 2:
		c.Send(a.Line)
		spin(time.Duration(jitter * float64(time.Millisecond)))
	case 3, 4:
		c.Send(a.Line)
		poll(f.t, "a handler to begin", 100*time.Microsecond, func() bool { return len(f.runs.Of(a.ID).Began) > 0 })
		time.Sleep(time.Duration(jitter * jitter * float64(HandlerTime)))
	case 5: // The last answers are on their way.
		c.Send(a.Line)
		poll(f.t, "the handlers to end", 100*time.Microsecond, func() bool { return len(f.runs.Of(a.ID).Ended) >= f.world })
	case 6:
		return f.preempt(c, a, inject)
	}

	earlier := f.runs.Of(a.ID)
	inject()
	later := f.runs.Of(a.ID)
	switch {
	case len(later.Began) == 0:
		f.before++
	case len(earlier.Ended) == f.world:
		f.after++
	case slices.ContainsFunc(earlier.Began, func(rank int) bool { return !slices.Contains(later.Ended, rank) }):
		f.during++
	}
	a.began = later.Began
	return a
}

// preempt injects the fault after the caller has written its line and before the controller can have read it.
func (f *FaultInjector) preempt(c *Controller, a Action, inject func()) Action {
	f.t.Helper()
	c.Stop()
	c.Send(a.Line)
	inject()
	require.Empty(f.t, f.runs.Of(a.ID).Began)
	f.before++
	_ = c.cmd.Process.Signal(syscall.SIGCONT) // The fault may have killed it.
	return a
}

// spin busy-waits, for durations so short that a sleep would round them up.
func spin(d time.Duration) {
	for began := time.Now(); time.Since(began) < d; {
	}
}

func (f *FaultInjector) newAction() Action {
	a := Action{ID: fmt.Sprint("action-", len(f.ids))}
	f.ids = append(f.ids, a.ID)
	if f.IntN(3) == 0 {
		a.Line = fmt.Sprintf(`{"op":"rollback","step":%d,"id":%q}`, len(f.ids), a.ID)
	} else {
		a.payload = fmt.Sprint("step-", len(f.ids))
		a.Line = fmt.Sprintf(`{"name":"checkpoint","payload":%q,"id":%q}`, a.payload, a.ID)
	}
	return a
}

// Finish calls an interrupted action again, on a controller that has the whole world or soon will.
func (f *FaultInjector) Finish(c *Controller, a Action) {
	f.t.Helper()
	report := c.Call(a.Line)
	require.True(f.t, report.OK, "%s: %+v", a.Line, report)
	require.Equal(f.t, a.ID, report.ID)
	require.Len(f.t, report.Ranks, f.world)
	for _, rank := range report.Ranks {
		require.Equal(f.t, a.payload, string(rank.Data), "the answer of rank %d to %s", rank.Rank, a.Line)
	}
	require.Subset(f.t, report.Recalled(), a.began, a.Line)
	require.Empty(f.t, report.Restarted(), a.Line)
	if recalled := len(report.Recalled()); recalled > 0 && recalled < f.world {
		f.partlySent++
	}
}

// RequireOnce checks the handlers' own counts of all the actions.
func (f *FaultInjector) RequireOnce() {
	f.t.Helper()
	f.runs.RequireOnce(f.world, f.ids...)
	f.t.Logf("of %d faults, %d landed before the handlers, %d during and %d after; %d left the action sent to only some ranks",
		len(f.ids), f.before, f.during, f.after, f.partlySent)
}

// HasSpread says whether faults have landed before, during and after the handlers.
func (f *FaultInjector) HasSpread() bool { return min(f.before, f.during, f.after) > 0 }
