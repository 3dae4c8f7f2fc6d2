package control

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"rankcall/engine/control/mindio"
)

func TestAStallIsReportedOnceAndNamesTheRanksFurthestBehind(t *testing.T) {
	s, workers := populated(t, ControllerConfig{WorldSize: 4, ProgressLimit: time.Second})
	for step := range int64(2) {
		for _, w := range workers {
			w.setProgress(step+1, "forward")
		}
		workers[0].setProgress(step+1, "all_reduce")
		workers[2].setProgress(step+1, "all_reduce")
		s.pass(time.Second)
		assert.Empty(t, s.events())
		s.pass(700 * ms)
		assert.Equal(t, []Event{{Kind: EventStalled, Rank: -1, Ranks: []int32{1, 3}, Step: step + 1, Text: "forward"}}, s.events())
		s.pass(time.Minute)
		assert.Empty(t, s.events())

		// Those that waited have stood still just as long, and are now the furthest behind.
		workers[1].setProgress(step+2, "forward")
		workers[3].setProgress(step+2, "forward")
		s.pass(500 * ms)
		assert.Empty(t, s.events())
	}
}

func TestWaitingForARankThatMovesIsNoStall(t *testing.T) {
	s, workers := populated(t, ControllerConfig{WorldSize: 2, ProgressLimit: time.Second})
	phases := []string{"load", "forward", "backward", "all_reduce"}
	for step := range int64(10) {
		for _, phase := range phases {
			workers[0].setProgress(step, phase)
		}
		for _, phase := range phases {
			workers[1].setProgress(step, phase)
			s.pass(950 * ms)
		}
	}
	assert.Empty(t, s.events())
}

func TestAWorldThatIsStillJoiningIsNoStall(t *testing.T) {
	s := simulate(t, ControllerConfig{WorldSize: 3, ProgressLimit: time.Second})
	s.pass(time.Minute)
	for rank := range int32(3) {
		s.worker(rank, "")
		s.pass(900 * ms)
	}
	assert.Equal(t, []EventKind{EventJoined, EventJoined, EventJoined}, s.kinds())
	s.pass(time.Second)
	assert.Equal(t, []EventKind{EventStalled}, s.kinds())
}

func TestAMindIOProcessorsRareHeartbeatsAreNoStall(t *testing.T) {
	s := simulate(t, ControllerConfig{WorldSize: 1, ProgressLimit: time.Second})
	l := s.processor(0)
	for step := range int64(5) {
		l.write(mindio.TypeHeartbeat, mindio.State{Step: step}.Encode())
		s.pass(2 * time.Second)
	}
	assert.Equal(t, []EventKind{EventJoined}, s.kinds())
	s.pass(2 * time.Second)
	assert.Equal(t, []Event{{Kind: EventStalled, Rank: -1, Ranks: []int32{0}, Step: 4}}, s.events())
}
