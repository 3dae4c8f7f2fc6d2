package straggler

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"rankcall/engine/control/internal/wire"
)

func TestWorkLeavesOutWaitsPhasesAndTheRunQueue(t *testing.T) {
	var s Stopwatch
	s.Switch(1000*ms, 7, Working)
	s.Discount(4 * ms)
	s.Switch(1010*ms, 7, Waiting)
	s.Discount(15 * ms)
	s.Switch(1030*ms, 7, Aside)
	s.Switch(5000*ms, 7, Working)
	s.Switch(5003*ms, 8, Working)
	assert.Equal(t, []wire.Timing{{Step: 7, Work: 9 * ms, Queued: 4 * ms, Total: 33 * ms}}, s.Take())
	assert.False(t, s.HasTimings())
}

func TestAStepWithoutAWaitOrTooLongForTheWireIsNotTimed(t *testing.T) {
	var s Stopwatch
	s.Switch(0, 1, Working)
	s.Switch(time.Second, 2, Waiting)
	s.Switch(2*time.Hour, 3, Working)
	assert.Empty(t, s.Take())
}

func TestRanksThatBeatAtDifferentTimesKeepTheSameQuickSteps(t *testing.T) {
	kept := func(offset int64) (steps []int64) {
		var s Stopwatch
		for step := range int64(10_000) {
			s.Switch(time.Duration(step)*ms, step, Waiting)
			if (step+offset)%700 == 0 {
				taken := s.Take()
				assert.LessOrEqual(t, len(taken), wire.MaxTimings)
				for _, timing := range taken {
					steps = append(steps, timing.Step)
				}
			}
		}
		return slices.DeleteFunc(steps, func(step int64) bool { return step < 1000 || step > 9000 })
	}
	assert.Greater(t, len(kept(0)), 8000/700*wire.MaxTimings/2)
	assert.Equal(t, kept(0), kept(333))
}
