package control

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/action"
	"rankcall/engine/control/internal/liveness"
	"rankcall/engine/control/internal/wire"
	"rankcall/engine/control/mindio"
)

var collection = mindio.Request{Op: action.OpCollection}

// everyOp has a request for each of MindIO's, in treplacement order, for a world of at least 2.
var everyOp = []mindio.Request{
	{Op: action.OpBroadcastIP, ARF: true, Text: "1:127.0.0.1"},
	collection,
	{Op: action.OpPrelock, Step: 7},
	{Op: action.OpPause, Step: 7, HotSwitch: true},
	{Op: action.OpContinue},
	{Op: action.OpDeviceStop, RepairType: mindio.RepairRetry},
	{Op: action.OpDeviceClean, RepairType: mindio.RepairRestart},
	{Op: action.OpRepair, Step: 7, RepairID: 1, Ranks: []int32{0, 1}, Units: []mindio.Unit{{Destination: 1}}},
	{Op: action.OpRollback, Step: 7, RepairID: 2, RollbackKind: mindio.KindRollback},
	{Op: action.OpNotifyNormal},
	{Op: action.OpSaveCkpt, Step: 7, RepairID: 3, Groups: []mindio.Group{{Ranks: []int32{0, 1}}}},
	{Op: action.OpRename, Rank: 1},
	{Op: action.OpExit},
	{Op: action.OpDestroyNotify},
	{Op: action.OpDowngradeRebuild, RepairID: 4, Groups: []mindio.Group{{Index: -1, Ranks: []int32{0}}}, Text: "a"},
	{Op: action.OpUpgradeRebuild, RepairID: 5, Ranks: []int32{1}, Text: "b"},
	{Op: action.OpPtComm, RepairID: 6, Ranks: []int32{1}},
	{Op: action.OpUpgradeRepair, Step: 7, RepairID: 7, Units: []mindio.Unit{{Source: 1}}, Text: "c"},
	{Op: action.OpUpgradeRollback, Step: 7, RepairID: 8, Text: "d"},
	{Op: action.OpLaunchStoreServer},
}

func TestEveryOpReachesTheWorkers(t *testing.T) {
	require.Len(t, everyOp, int(opNamed))
	s, workers := populated(t, ControllerConfig{WorldSize: 2})
	for op, request := range everyOp {
		o := s.begin(MindIO(request))
		require.Equal(t, []string{"ok", "ok"}, o.states(), "op %d", op)
		assert.EqualValues(t, op, o.report.Op)
		assert.Equal(t, Request{Name: MindIOPrefix + o.report.Name, MindIO: &request}, workers[1].requests[op])
	}
}

func TestEachGroupGetsItsOwnBody(t *testing.T) {
	s, workers := populated(t, ControllerConfig{WorldSize: 4})
	o := s.begin(Call{Name: "save", Groups: []Group{
		{Ranks: []int32{0, 2}, Payload: []byte("even")}, {Ranks: []int32{1}, Payload: []byte("odd")},
	}})
	got := map[int32]string{}
	for _, rank := range o.report.Ranks {
		got[rank.Rank] = string(rank.Data)
	}
	assert.Equal(t, map[int32]string{0: "even", 1: "odd", 2: "even"}, got)
	assert.Empty(t, workers[3].requests)

	s.begin(Call{Groups: []Group{
		{Ranks: []int32{0}, MindIO: &mindio.Request{Op: action.OpPrelock, Step: 5}},
		{Ranks: []int32{1}, MindIO: &mindio.Request{Op: action.OpPrelock, Step: 6}},
	}})
	assert.EqualValues(t, 5, workers[0].requests[1].MindIO.Step)
	assert.EqualValues(t, 6, workers[1].requests[1].MindIO.Step)
}

func TestAFailureCarriesItsStatusAndText(t *testing.T) {
	s, workers := populated(t, ControllerConfig{WorldSize: 1})
	workers[0].slow = true
	for _, call := range []Call{Named("save", nil), MindIO(collection)} {
		for _, c := range []struct {
			data   []byte
			err    error
			status int32
			text   string
		}{
			{nil, errors.New("disk full"), 1, "disk full"},
			{nil, fmt.Errorf("shard 3: %w", &StatusError{42, "late"}), 42, "shard 3: late"},
			{nil, (*StatusError)(nil), 1, "<nil>"},
			{nil, errors.New("x" + strings.Repeat("é", MaxText)), 1, "x" + strings.Repeat("é", MaxText/2-1)},
			{make([]byte, MaxPayload+1), nil, 1, "the handler returned 10477569 bytes, and the limit is 10477568"},
		} {
			o := s.begin(call)
			workers[0].complete(c.data, c.err)
			s.settle()
			require.ErrorIs(t, o.err, action.ErrFailed)
			assert.Equal(t, c.status, o.report.Ranks[0].Status)
			assert.Equal(t, c.text, o.report.Ranks[0].ErrorText)
		}
	}
}

func TestABadCallIsRefusedWithNothingSent(t *testing.T) {
	s, workers := populated(t, ControllerConfig{WorldSize: 2})
	zero, one := []int32{0}, []int32{1}
	for want, call := range map[string]Call{
		"at least one group":    {Name: "save"},
		"needs a name":          Named("", nil),
		"the limit is 255":      Named(strings.Repeat("n", MaxName+1), nil),
		"stand for MindIO's":    Named("mindio.exit", nil),
		"the limit is 10477568": Named("save", make([]byte, MaxPayload+1)),
		"outside the world":     Named("save", nil).OnRanks(2),
		"rank -1":               {Name: "save", Groups: []Group{{Ranks: zero}, {Ranks: []int32{-1}}}},
		"in groups 0 and 1":     {Name: "save", Groups: []Group{{Everyone: true}, {Ranks: one}}},
		"takes a payload":       {Name: "save", Groups: []Group{{Everyone: true, MindIO: &collection}}},
		"not a payload":         {Groups: []Group{{Everyone: true, MindIO: &collection, Payload: []byte("x")}}},
		"no op 99":              MindIO(mindio.Request{Op: 99}),
		"step must be":          MindIO(mindio.Request{Op: action.OpPrelock}),
		"the first group's is":  {Groups: []Group{{Ranks: zero, MindIO: &collection}, {Ranks: one, MindIO: &everyOp[2]}}},
		"limit is negative":     {Name: "save", Groups: []Group{{Everyone: true}}, Timeout: -1},
		"policy":                {Name: "save", Groups: []Group{{Everyone: true}}, Policy: 99},
	} {
		err := s.core.begin(call, nil)
		assert.ErrorIs(t, err, action.ErrArgument, want)
		assert.ErrorContains(t, err, want)
	}
	assert.Empty(t, workers[0].link.sent)
	assert.Nil(t, s.core.report())

	workers[0].slow = true
	s.begin(Named("save", nil))
	assert.ErrorIs(t, s.core.begin(Named("save", nil), nil), action.ErrBusy)
}

func TestALateAnswerIsNotTakenForTheNextActions(t *testing.T) {
	s, workers := populated(t, ControllerConfig{WorldSize: 1})
	w := workers[0]
	w.slow = true
	first := s.begin(Call{Name: "save", Groups: []Group{{Everyone: true}}, Timeout: time.Second})
	s.pass(time.Second + 2*liveness.Tick)
	require.Equal(t, []string{"silent"}, first.states())

	w.complete(nil, nil) // It crosses the next request.
	assert.Nil(t, s.begin(Named("save", nil)).report)
}

func TestEveryAcceptedSendGetsOneCallback(t *testing.T) {
	s, workers := populated(t, ControllerConfig{WorldSize: 4})
	for _, w := range workers[1:] {
		w.link.full = true
	}
	o := s.begin(Call{Groups: []Group{{Ranks: []int32{0, 0, 1, 2, 3}, MindIO: &everyOp[action.OpExit]}}, Timeout: time.Second})
	workers[1].link.flush()
	workers[2].cutOff()
	s.pass(2 * time.Second)
	workers[3].link.flush()

	assert.Equal(t, []string{"ok", "ok", "lost", "undelivered"}, o.states())
	assert.Equal(t, []callbackMade{
		{0, 1, action.Sent}, {1, 1, action.Sent}, {2, 1, action.LinkBroken}, {3, 1, action.LinkBroken},
	}, s.callbacks)
}

func TestASendBehindACancelledOneGetsItsCallbackWhenItLeaves(t *testing.T) {
	s, workers := populated(t, ControllerConfig{WorldSize: 1})
	workers[0].link.full = true
	first := s.begin(Named("save", nil))
	s.core.cancel()
	assert.ErrorIs(t, first.err, action.ErrCancelled)

	second := s.begin(MindIO(everyOp[action.OpExit]))
	assert.Nil(t, second.report)
	workers[0].link.flush()
	s.settle()
	assert.Equal(t, []string{"ok"}, second.states())
	assert.Equal(t, []callbackMade{{0, 1, action.LinkBroken}, {0, 2, action.Sent}}, s.callbacks)
}

func TestOnlyMindIOProcessorsRunOutOfSequenceNumbers(t *testing.T) {
	s := simulate(t, ControllerConfig{WorldSize: 2})
	w, l := s.worker(0, ""), s.processor(1)
	s.core.serial = math.MaxUint16 - 1
	o := s.begin(MindIO(collection))
	l.write(10, mindio.Reply{SN: math.MaxUint16, Rank: 1}.Encode(true))
	s.settle()
	assert.Equal(t, []string{"ok", "ok"}, o.states())

	err := s.core.begin(MindIO(collection), nil)
	assert.ErrorIs(t, err, action.ErrState)
	assert.ErrorContains(t, err, "65535 actions")
	assert.Equal(t, []string{"ok"}, s.begin(MindIO(collection).OnRanks(0)).states())
	assert.Equal(t, []string{"ok", "failed"}, s.begin(Named("save", nil)).states())
	assert.Len(t, w.requests, 3)
}

func TestAnEmptySelectionNeverMeansEveryone(t *testing.T) {
	s, workers := populated(t, ControllerConfig{WorldSize: 2})
	var failed []int32
	for _, call := range []Call{
		Named("restart", nil).OnRanks(failed...),
		MindIO(collection).OnRanks([]int32{}...),
		{Name: "restart", Groups: []Group{{Ranks: failed}}},
		{Name: "restart", Groups: []Group{{Ranks: []int32{0}}, {Ranks: failed}}},
	} {
		assert.ErrorContains(t, s.core.begin(call, nil), "no rank is listed")
	}
	assert.ErrorContains(t, s.core.begin(Call{Name: "restart", Groups: []Group{{Ranks: []int32{0}, Everyone: true}}}, nil), "both")

	everyone := Named("restart", nil)
	assert.Len(t, s.begin(everyone.OnRanks(1)).states(), 1)
	assert.Empty(t, workers[0].requests)
	assert.Len(t, s.begin(everyone).states(), 2, "OnRanks changes only its copy")
}

func TestRepliesPastTheLimitFailTheirRanks(t *testing.T) {
	s, _ := populated(t, ControllerConfig{WorldSize: 3, MaxReplyBytes: 200})
	for range 2 { // Each action has the whole limit.
		o := s.begin(Named("state", make([]byte, 100)))
		assert.Equal(t, []string{"ok", "ok", "failed"}, o.states())
		assert.Empty(t, o.report.Ranks[2].Data)
		assert.Contains(t, o.report.Ranks[2].ErrorText, "limited to 200 bytes")
	}
}

func TestARepeatedAnswerTakesNoRoomUnderTheLimit(t *testing.T) {
	s, workers := populated(t, ControllerConfig{WorldSize: 2, MaxReplyBytes: 100})
	workers[1].slow = true
	o := s.begin(Named("state", make([]byte, 100)))
	require.NoError(t, s.core.receiveAnswer(0, wire.Answer{Rank: 0, Serial: s.core.serial, Data: make([]byte, 100)}))
	workers[1].complete(nil, nil)
	s.settle()
	require.Equal(t, []string{"ok", "ok"}, o.states())
	assert.Len(t, o.report.Ranks[0].Data, 100)
}
