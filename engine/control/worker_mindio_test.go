package control

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"rankcall/engine/action"
	"rankcall/engine/control/internal/once"
	"rankcall/engine/control/internal/wire"
	"rankcall/engine/control/mindio"
	"rankcall/engine/internal/acclink"
)

// underMindIO plays a MindIO controller to a workerCore.
type underMindIO struct {
	workerCore
	t  *testing.T
	sn uint16
}

func joinedToMindIO(t *testing.T) *underMindIO {
	a := &underMindIO{workerCore: newWorkerCore(1), t: t}
	require.NoError(t, a.register(mindio.AnswerAccepted))
	return a
}

func (a *underMindIO) register(result int32) error {
	a.connect(0)
	a.outbox = nil
	err := a.receive(acclink.Frame{Type: mindio.TypeRegister, Body: mindio.Answer{Result: result}.Encode()})
	return err
}

func (a *underMindIO) ask(op action.Op) *once.Run {
	a.sn++
	info, _ := mindio.Describe(op)
	body, err := everyOp[op].Encode(a.sn, 2)
	require.NoError(a.t, err)
	run, err := a.receiveAndBegin(acclink.Frame{Type: info.RequestType, Body: body})
	require.NoError(a.t, err)
	return run
}

func (a *underMindIO) end(run *once.Run, err error) {
	a.finish(run, resultOf(run, a.rank, []byte("no room for this"), err))
}

func (a *underMindIO) lastBody() []byte { return a.outbox[len(a.outbox)-1].Body }

func (a *underMindIO) lastState() mindio.State {
	state, err := mindio.DecodeState(a.lastBody())
	require.NoError(a.t, err)
	return state
}

func TestAMindIOControllerGetsOnlyRepliesThatItTakes(t *testing.T) {
	a := joinedToMindIO(t)
	for status, want := range map[int32]int32{4: 4, 42: 1} {
		a.end(a.ask(action.OpRename), &StatusError{status, "text"})
		assert.Equal(t, mindio.Reply{Status: want, SN: a.sn, Rank: 1}.Encode(false), a.lastBody())
	}
}

func TestAFaultLastsUntilMindIOEndsItsRepair(t *testing.T) {
	a := joinedToMindIO(t)
	require.NoError(t, a.raiseFault("text"))
	a.end(a.ask(action.OpRollback), nil)
	a.heartbeat(0)
	assert.Equal(t, mindio.State{Rank: 1, RepairID: 2, RunStatus: mindio.StatusAbnormal, BackupStep: -1}, a.lastState())

	a.end(a.ask(action.OpNotifyNormal), nil)
	a.heartbeat(0)
	assert.EqualValues(t, mindio.StatusNormal, a.lastState().RunStatus)
}

func TestLeavingTellsMindIOButHidesNoFault(t *testing.T) {
	healthy, faulty := joinedToMindIO(t), joinedToMindIO(t)
	require.NoError(t, faulty.raiseFault("text"))
	for a, want := range map[*underMindIO]int8{healthy: mindio.StatusExit, faulty: mindio.StatusAbnormal} {
		a.leave()
		a.heartbeat(0)
		assert.Equal(t, want, a.lastState().RunStatus)
	}
}

func TestAReplyReachesMindIOAfterABreakDuringARepair(t *testing.T) {
	a := joinedToMindIO(t)
	run := a.ask(action.OpSaveCkpt)
	a.disconnect()
	a.end(run, nil)
	require.NoError(t, a.register(mindio.AnswerRefused))
	assert.Equal(t, mindio.Reply{SN: 1, Rank: 1}.Encode(false), a.lastBody())

	newcomer := &underMindIO{workerCore: newWorkerCore(1), t: t}
	assert.ErrorIs(t, newcomer.register(mindio.AnswerRefused), ErrRefused)
}

func TestMindIOGetsTheReplicaReportUntilItHasAcceptedOne(t *testing.T) {
	a := &underMindIO{workerCore: newWorkerCore(1), t: t}
	a.replicas = []byte("report")
	for range 2 {
		require.NoError(t, a.register(mindio.AnswerAccepted))
		assert.Equal(t, mindio.TypeReplicaReport, a.outbox[0].Type)
	}
	err := a.receive(acclink.Frame{Type: mindio.TypeReplicaReport, Body: mindio.Answer{}.Encode()})
	require.NoError(t, err)
	require.NoError(t, a.register(mindio.AnswerAccepted))
	assert.Equal(t, mindio.TypeHeartbeat, a.outbox[0].Type)
}

func TestAControllerCannotFillAWorkersMemoryOrLog(t *testing.T) {
	core, logs := observer.New(zap.InfoLevel)
	a := joinedToMindIO(t)
	a.log = zap.New(core)
	for range 1000 {
		a.end(a.ask(action.OpExit), errors.New("no"))
	}
	assert.Less(t, logs.Len(), 100)

	call := acclink.Frame{Type: wire.TypeCall, Body: wire.Call{Serial: 1, Key: wire.ActionKey{Name: "dump"}}.Encode()}
	run, err := a.receiveAndBegin(call)
	a.end(run, nil)
	for i := 0; err == nil && i <= maxOutbox; i++ {
		err = a.receive(call)
	}
	assert.ErrorContains(t, err, "not reading")
	assert.Same(t, &a.outbox[1].Body[0], &a.lastBody()[0], "repeats share the stored reply")
}

func TestARequestThatWaitsOutlastsABreakBecauseMindIODoesNotRepeatIt(t *testing.T) {
	a := joinedToMindIO(t)
	earlier := a.ask(action.OpSaveCkpt)
	require.Nil(t, a.ask(action.OpSaveCkpt), "it waits for the first")
	a.disconnect()
	require.NoError(t, a.register(mindio.AnswerRefused))
	a.end(earlier, nil)
	waiting := a.offerNext(func() {})
	require.NotNil(t, waiting)
	require.True(t, a.begin(waiting, 0))
	a.end(waiting, nil)
	assert.Equal(t, mindio.Reply{SN: 2, Rank: 1}.Encode(false), a.lastBody())
}
