package control

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/action"
	"rankcall/engine/control/mindio"
)

func TestAProcessorsOddRepliesCount(t *testing.T) {
	s := simulate(t, ControllerConfig{WorldSize: 3})
	l := s.processor(1)
	for i, c := range []struct {
		op    action.Op
		kind  action.MessageType
		reply mindio.Reply
		long  bool
		want  string
	}{
		{action.OpContinue, 14, mindio.Reply{Rank: 1}, false, "ok"},
		{action.OpLaunchStoreServer, 18, mindio.Reply{Rank: 1, Status: 1}, false, "failed"},
		{action.OpNotifyNormal, 26, mindio.Reply{Rank: 2, Status: 1}, true, "failed"},
		{action.OpDeviceStop, 18, mindio.Reply{Rank: 1, Status: -1}, false, "failed"},
	} {
		o := s.begin(MindIO(everyOp[c.op]).OnRanks(1))
		c.reply.SN = uint16(i + 1)
		l.write(c.kind, c.reply.Encode(c.long))
		s.settle()
		assert.Equal(t, []string{c.want}, o.states(), "op %d", c.op)
	}
}

func TestAProcessorGetsOneRequestAndNoNamedAction(t *testing.T) {
	s := simulate(t, ControllerConfig{WorldSize: 1})
	l := s.processor(0)
	l.frames(t)
	assert.Equal(t, []string{"failed"}, s.begin(Named("save", nil)).states())
	assert.Empty(t, l.sent)
	s.begin(MindIO(everyOp[action.OpPause]).OnRanks(0, 0))
	assert.Len(t, l.frames(t), 1)
}

func TestAProcessorIsTakenBackOnItsHello(t *testing.T) {
	s := simulate(t, ControllerConfig{WorldSize: 1})
	old := s.processor(0)
	o := s.begin(MindIO(collection))
	old.hangUp()
	l := s.hello(0)
	require.Len(t, l.frames(t), 1)
	s.pass(2 * time.Second)

	reply := mindio.Reply{SN: 1, State: mindio.State{Step: 9}}.Encode(true)
	l.write(10, reply)
	s.settle()
	require.Equal(t, []string{"ok"}, o.states())
	assert.Equal(t, reply, o.report.Ranks[0].Data)
	assert.Equal(t, []EventKind{EventJoined}, s.kinds())
}

func TestARestartedProcessorCannotAnswerForTheOldOne(t *testing.T) {
	s := simulate(t, ControllerConfig{WorldSize: 1})
	old := s.processor(0)
	o := s.begin(MindIO(collection))
	old.hangUp()
	s.processor(0).write(10, mindio.Reply{SN: 1}.Encode(true))
	s.settle()
	assert.Equal(t, []string{"lost"}, o.states())
	assert.Equal(t, []EventKind{EventJoined, EventLost, EventReturned}, s.kinds())
}

func TestAProcessorsFaultIsRaisedOnceAndItsShutdownIsNone(t *testing.T) {
	s := simulate(t, ControllerConfig{WorldSize: 1})
	l := s.processor(0)
	s.events()
	for _, status := range []int8{mindio.StatusAbnormal, mindio.StatusAbnormal, mindio.StatusExit} {
		l.write(mindio.TypeHeartbeat, mindio.State{RunStatus: status, NPUStatus: 2, ErrorCode: "E42"}.Encode())
	}
	l.hangUp()
	s.pass(2 * DefaultGrace)
	assert.Equal(t, []Event{
		{Kind: EventFault, Text: `run status 1, NPU status 2, error code "E42"`},
		{Kind: EventLost, Text: "the processor shut down"},
	}, s.events())
}

func TestAnswersCarryTheLastRepairID(t *testing.T) {
	s := simulate(t, ControllerConfig{WorldSize: 2})
	l, last := s.processor(0), int32(0)
	for _, request := range everyOp {
		s.begin(MindIO(request).OnRanks(1))
		last = max(last, request.RepairID)
		l.frames(t)
		l.write(mindio.TypeGroupReport, (&mindio.GroupReport{}).Encode())
		assert.Equal(t, mindio.Answer{RepairID: last}.Encode(), l.frames(t)[0].Body, "op %d", request.Op)
	}
}
