package control

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/action"
	"rankcall/engine/control/internal/wire"
)

func TestEventsThatNobodyTakesAreDroppedOldestFirstAndCounted(t *testing.T) {
	s, workers := populated(t, ControllerConfig{WorldSize: 1})
	const raised = 1000
	for i := range raised {
		workers[0].link.write(wire.TypeFault, fmt.Appendf(nil, "%d %s", i, strings.Repeat("x", 2*MaxText)))
	}
	events := s.events()
	require.Equal(t, EventDropped, events[0].Kind)
	assert.Equal(t, raised, events[0].Count+len(events[1:]))
	assert.Regexp(t, fmt.Sprintf("^%d x", events[0].Count), events[1].Text)
	assert.Len(t, events[1].Text, MaxText)
	assert.Less(t, s.logs.Len(), raised/2)
}

func TestAFaultArrivesOnceAcrossBrokenLinks(t *testing.T) {
	s, workers := populated(t, ControllerConfig{WorldSize: 1})
	w := workers[0]
	require.NoError(t, w.raiseFault("arrives"))
	s.settle()
	require.NoError(t, w.raiseFault("goes down with the link"))
	w.cutOff()
	require.NoError(t, w.raiseFault("has no link"))
	w.dial()
	w.cutOff()
	w.dial()
	assert.Equal(t, []Event{
		{Kind: EventFault, Text: "arrives"}, {Kind: EventFault, Text: "goes down with the link"}, {Kind: EventFault, Text: "has no link"},
	}, s.events())

	w.cutOff()
	s.startController(s.core.config)
	w.dial()
	assert.Equal(t, []EventKind{EventJoined}, s.kinds(), "a new controller gets no old fault")
}

func TestUnsentFaultsAreBounded(t *testing.T) {
	a := newWorkerCore(0)
	for range maxUnsentFaults {
		require.NoError(t, a.raiseFault("again"))
	}
	assert.ErrorIs(t, a.raiseFault("again"), action.ErrState)
}
