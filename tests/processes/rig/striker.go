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

// Striker calls actions, strikes at random moments in them, and counts where the strikes have really landed.
type Striker struct {
	*rand.Rand
	t     *testing.T
	runs  *RunLog
	world int
	ids   []string

	before, during, after int // A strike that may have been on a boundary counts as none.
	partlySent            int
}

// Action is a line with an id, and what had become of it when the strike came.
type Action struct {
	ID, Line string
	payload  string
	began    []int
}

func NewStriker(t *testing.T, runs *RunLog, world int) *Striker {
	t.Logf("-seed=%d", *seed)
	stream := fnv.New64()
	_, _ = stream.Write([]byte(t.Name()))
	return &Striker{Rand: rand.New(rand.NewPCG(*seed, stream.Sum64())), t: t, runs: runs, world: world}
}

// Interrupt sends a new action, and leaves its report unread. The strike must have taken effect when it returns.
func (s *Striker) Interrupt(c *Controller, strike func()) Action {
	s.t.Helper()
	a := s.newAction()
	// Waiting for the handlers, not only for the clock, spreads the strikes however busy the machine is.
	jitter := s.Float64()
	switch s.IntN(7) {
	case 0: // The line is in the pipe, or barely out of it.
		c.Send(a.Line)
	case 1, 2:
		c.Send(a.Line)
		spin(time.Duration(jitter * float64(time.Millisecond)))
	case 3, 4:
		c.Send(a.Line)
		poll(s.t, "a handler to begin", 100*time.Microsecond, func() bool { return len(s.runs.Of(a.ID).Began) > 0 })
		time.Sleep(time.Duration(jitter * jitter * float64(HandlerTime)))
	case 5: // The last answers are on their way.
		c.Send(a.Line)
		poll(s.t, "the handlers to end", 100*time.Microsecond, func() bool { return len(s.runs.Of(a.ID).Ended) >= s.world })
	case 6:
		return s.preempt(c, a, strike)
	}

	earlier := s.runs.Of(a.ID)
	strike()
	later := s.runs.Of(a.ID)
	switch {
	case len(later.Began) == 0:
		s.before++
	case len(earlier.Ended) == s.world:
		s.after++
	case slices.ContainsFunc(earlier.Began, func(rank int) bool { return !slices.Contains(later.Ended, rank) }):
		s.during++
	}
	a.began = later.Began
	return a
}

// preempt strikes after the caller has written its line and before the controller can have read it.
func (s *Striker) preempt(c *Controller, a Action, strike func()) Action {
	s.t.Helper()
	c.Stop()
	c.Send(a.Line)
	strike()
	require.Empty(s.t, s.runs.Of(a.ID).Began)
	s.before++
	_ = c.cmd.Process.Signal(syscall.SIGCONT) // The strike may have killed it.
	return a
}

// spin is for times that a sleep would round up.
func spin(d time.Duration) {
	for began := time.Now(); time.Since(began) < d; {
	}
}

func (s *Striker) newAction() Action {
	a := Action{ID: fmt.Sprint("action-", len(s.ids))}
	s.ids = append(s.ids, a.ID)
	if s.IntN(3) == 0 {
		a.Line = fmt.Sprintf(`{"op":"rollback","step":%d,"id":%q}`, len(s.ids), a.ID)
	} else {
		a.payload = fmt.Sprint("step-", len(s.ids))
		a.Line = fmt.Sprintf(`{"name":"checkpoint","payload":%q,"id":%q}`, a.payload, a.ID)
	}
	return a
}

// Finish calls an interrupted action again, on a controller that has the whole world or soon will.
func (s *Striker) Finish(c *Controller, a Action) {
	s.t.Helper()
	report := c.Call(a.Line)
	require.True(s.t, report.OK, "%s: %+v", a.Line, report)
	require.Equal(s.t, a.ID, report.ID)
	require.Len(s.t, report.Ranks, s.world)
	for _, rank := range report.Ranks {
		require.Equal(s.t, a.payload, string(rank.Data), "the answer of rank %d to %s", rank.Rank, a.Line)
	}
	require.Subset(s.t, report.Recalled(), a.began, a.Line)
	require.Empty(s.t, report.Restarted(), a.Line)
	if recalled := len(report.Recalled()); recalled > 0 && recalled < s.world {
		s.partlySent++
	}
}

// RequireOnce checks the handlers' own counts of all the actions.
func (s *Striker) RequireOnce() {
	s.t.Helper()
	s.runs.RequireOnce(s.world, s.ids...)
	s.t.Logf("of %d strikes, %d landed before the handlers, %d during and %d after; %d left the action sent to only some ranks",
		len(s.ids), s.before, s.during, s.after, s.partlySent)
}

// HasSpread says whether strikes have landed before, during and after the handlers.
func (s *Striker) HasSpread() bool { return min(s.before, s.during, s.after) > 0 }
