package processes

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"rankcall/tests/processes/rig"
)

// failover is a job whose controller is replaced again and again. With two addresses, a standby waits at the address
// that is not in use.
type failover struct {
	t                *testing.T
	world            int
	addresses        []string
	current, standby *rig.Controller
}

var addressCounts = map[string]int{"restarted at the same address": 1, "with a standby": 2}

// startFailover starts one worker process for each list of flags, the first of which is its ranks.
func startFailover(t *testing.T, world, addresses int, workers ...[]string) *failover {
	s := &failover{t: t, world: world}
	for range addresses {
		s.addresses = append(s.addresses, rig.ReserveAddress(t))
	}
	s.current = rig.Listen(t, world, "--listen", s.addresses[0])
	for _, flags := range workers {
		rig.Worker(t, strings.Join(s.addresses, ","), flags[0], flags[1:]...)
	}
	// A worker that has answered has heard of this controller, and will not seem to have come late to the next.
	require.True(t, s.current.Call(checkpoint).OK)
	return s
}

// prepare starts the standby, if there is to be one.
func (s *failover) prepare() {
	for _, address := range s.addresses {
		if address != s.current.Address {
			s.standby = rig.Listen(s.t, s.world, "--listen", address)
		}
	}
}

// advance replaces a controller that is dead.
func (s *failover) advance() {
	if len(s.addresses) > 1 {
		s.current = s.standby
	} else {
		s.current = rig.Listen(s.t, s.world, "--listen", s.addresses[0])
	}
}

func TestEachIDRunsOnceHoweverTheControllerIsKilled(t *testing.T) {
	t.Parallel()
	const world, actionsEach = 32, 100
	for how, addresses := range addressCounts {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			runs := rig.NewRunLog(t)
			s := startFailover(t, world, addresses,
				[]string{"0-15", runs.Flag()},
				[]string{"16-31", runs.Flag(), "--delay", rig.HandlerTime.String(), "--slow-ranks", "16-23"})
			injector := rig.NewFaultInjector(t, runs, world)
			for n := 0; n < actionsEach || !injector.HasSpread(); n++ {
				require.Less(t, n, 5*actionsEach, "the kills do not land before, during and after the handlers")
				s.prepare()
				action := injector.Interrupt(s.current, s.current.Kill)
				s.advance()
				injector.Finish(s.current, action)
			}
			injector.RequireOnce()
		})
	}
}

// The times are logged, never judged. The test runs alone so that they mean something.
func TestAThousandRanksFinishAnInterruptedAction(t *testing.T) {
	const world, line = 1024, `{"name":"checkpoint","payload":"step-1200","id":"save-1200"}`
	for _, c := range []struct {
		how       string
		addresses int
		outage    time.Duration
	}{
		{"restarted at once", 1, 0},
		{"restarted once the workers dial at their slowest", 1, 2 * time.Second},
		{"with a standby", 2, 0},
	} {
		t.Run(c.how, func(t *testing.T) {
			runs := rig.NewRunLog(t)
			s := startFailover(t, world, c.addresses, []string{"0-1023", runs.Flag(), "--delay", "100ms"})
			s.prepare()
			s.current.Send(line)
			rig.Await(t, "a handler to begin", func() bool { return len(runs.Of("save-1200").Began) > 0 })
			s.current.Kill()
			time.Sleep(c.outage)

			began := time.Now()
			s.advance()
			report := s.current.Call(line)
			t.Logf("the report came after %v; %d ranks had been sent the action before",
				time.Since(began).Round(time.Millisecond), len(report.Recalled()))
			require.True(t, report.OK, report.Cause)
			require.NotEmpty(t, report.Recalled())
			runs.RequireOnce(world, "save-1200")
		})
	}
}
