//go:build partition

package partition

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"rankcall/tests/processes/rig"
)

// Each fault interrupts one action, has it finished, and leaves the job whole.
var faults = []func(*job, *rig.FaultInjector){killController, cutOffController, cutOffAndKillController, cutOffMinority, splitJob}

func killController(j *job, s *rig.FaultInjector) {
	action := s.Interrupt(j.current.Controller, j.current.Kill)
	s.Finish(j.standby.Controller, action)
	j.promoteStandby()
}

func cutOffController(j *job, s *rig.FaultInjector) {
	action := s.Interrupt(j.current.Controller, func() { j.isolate(j.current.host) })
	s.Finish(j.standby.Controller, action)
	j.heal()
	j.current.RequireFenced(j.current.NextReport())
	j.promoteStandby()
}

// cutOffAndKillController is a host that loses power: no worker sees its link close.
func cutOffAndKillController(j *job, s *rig.FaultInjector) {
	action := s.Interrupt(j.current.Controller, func() {
		j.isolate(j.current.host)
		j.current.Kill()
	})
	s.Finish(j.standby.Controller, action)
	j.heal()
	j.promoteStandby()
}

func cutOffMinority(j *job, s *rig.FaultInjector) {
	action := s.Interrupt(j.current.Controller, func() { j.isolate(j.minority) })
	for _, state := range j.current.NextReport().States()[:majoritySize] {
		require.Equal(j.t, "ok", state, "a rank that is not cut off")
	}
	j.awaitRanks(j.current, "lost", world-majoritySize)
	j.heal()
	j.awaitRanks(j.current, "connected", world)
	s.Finish(j.current.Controller, action)
	require.Equal(j.t, "waiting", j.standby.Status().Role, "a minority causes no failover")
}

func splitJob(j *job, s *rig.FaultInjector) {
	action := s.Interrupt(j.current.Controller, func() { j.isolate(j.current.host, j.minority) })
	last := j.current.NextReport()
	j.awaitRanks(j.standby, "connected", majoritySize)
	j.heal()
	s.Finish(j.standby.Controller, action)
	j.current.RequireFenced(last)
	j.promoteStandby()
}

func TestEachIDRunsOnceUnderKillsAndPartitions(t *testing.T) {
	t.Parallel()
	const jobs, rounds = 5, 2
	for i := range jobs {
		t.Run(fmt.Sprint("job ", i), func(t *testing.T) {
			t.Parallel()
			j := startJob(t)
			injector := rig.NewFaultInjector(t, j.runs, world)
			for range rounds {
				for _, fault := range injector.Perm(len(faults)) {
					faults[fault](j, injector)
				}
			}
			injector.RequireOnce()
		})
	}
}
