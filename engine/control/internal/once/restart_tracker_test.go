package once

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"rankcall/engine/control/internal/wire"
)

func at(epoch int64, serial uint64) wire.Position { return wire.Position{Epoch: epoch, Serial: serial} }

func (t *RestartTracker) join(rank int32, claimed Process, now wire.Position) {
	t.Admit(rank, t.AssignFirstJoined(rank, claimed, now))
}

func TestAProcessIsMarkedIfItFirstJoinedAtOrAfterTheOrigin(t *testing.T) {
	tracker := NewRestartTracker(2)
	tracker.join(0, Process{Incarnation: "early"}, at(100, 6))
	tracker.join(1, Process{Incarnation: "late"}, at(100, 7))
	assert.False(t, tracker.JoinedSince(0, at(100, 7)))
	assert.True(t, tracker.JoinedSince(1, at(100, 7)))
	assert.False(t, tracker.JoinedSince(1, wire.Position{}), "an action without an id marks no rank")
}

func TestAMarkStaysWithTheProcessThatWasAsked(t *testing.T) {
	tracker := NewRestartTracker(1)
	tracker.join(0, Process{Incarnation: "first"}, at(100, 0))
	tracker.Asked(0, at(100, 1))
	tracker.join(0, Process{Incarnation: "second"}, at(100, 1))
	assert.False(t, tracker.Marked(0))
	tracker.Asked(0, at(100, 1))
	assert.True(t, tracker.Marked(0))
}

func TestAReplacementCannotClaimToBeOlderThanItsPredecessor(t *testing.T) {
	tracker := NewRestartTracker(1)
	tracker.join(0, Process{Incarnation: "first"}, at(100, 0))
	fromAnOlderController := Process{Incarnation: "second", FirstJoined: at(50, 3)}
	tracker.join(0, fromAnOlderController, at(100, 7))
	assert.Equal(t, at(100, 7), tracker.Process(0).FirstJoined)
	tracker.join(0, fromAnOlderController, at(100, 9)) // Its welcome was lost, so it repeats its claim.
	assert.Equal(t, at(100, 7), tracker.Process(0).FirstJoined)
}
