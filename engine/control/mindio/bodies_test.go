package mindio_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/action"
	"rankcall/engine/control/mindio"
	"rankcall/engine/internal/acclink"
)

var (
	someState = mindio.State{
		Rank: 1, RepairID: 2, Step: 1 << 40, RunStatus: 3, NPUStatus: 4, DataAvailability: 5, DataStatus: 6,
		BackupStep: -1, ErrorCode: "fifteen letters",
	}
	someReplicas = &mindio.ReplicaReport{Rank: 1, ARF: true, Optimizers: []mindio.Optimizer{
		{Replicas: 2, Shift: 3, Ranks: []int32{0, 1}}, {Replicas: -1, Shift: 4, Ranks: []int32{1}},
	}}
	someGroup = &mindio.GroupReport{Rank: 1, Ranks: []int32{1, 3}}
)

func checkBody[T any](t *testing.T, value T, body []byte, wantHex string, decode func([]byte) (T, error)) {
	t.Helper()
	assert.Equal(t, unhex(t, wantHex), body)
	for size := range len(body) + 2 {
		got, err := decode(append(body, 0)[:size])
		if size == len(body) {
			require.NoError(t, err)
			assert.Equal(t, value, got)
		} else {
			assert.ErrorIs(t, err, action.ErrArgument, "%d bytes", size)
		}
	}
}

func TestBodies(t *testing.T) {
	checkBody(t, 70000, mindio.EncodeRegister(70000), "70110100", mindio.DecodeRegister)
	answer := mindio.Answer{Result: mindio.AnswerRejoining, RepairID: 3, HotSwitch: true}
	checkBody(t, answer, answer.Encode(), "07000000 03000000 01 000000", mindio.DecodeAnswer)
	checkBody(t, someGroup, someGroup.Encode(), "01000000 02000000 01000000 03000000", mindio.DecodeGroupReport)
	checkBody(t, someReplicas, someReplicas.Encode(), "01000000 02000000 01 00 00 00 02000000 ffffffff"+
		"03000000 04000000 02000000 00000000 01000000 01000000 01000000", mindio.DecodeReplicaReport)
	checkBody(t, someState, someState.Encode(), "01000000 02000000 0000000000010000 03 04 05 06 00000000"+
		"0000000000000000 ffffffffffffffff 6669667465656e206c65747465727300", mindio.DecodeState)
}

func TestErrorCodeIsCutBetweenCharacters(t *testing.T) {
	state, err := mindio.DecodeState(mindio.State{ErrorCode: "éééééééééé"}.Encode())
	require.NoError(t, err)
	assert.Equal(t, "ééééééé", state.ErrorCode)
}

func TestLongReplyTakesEitherRank(t *testing.T) {
	for _, reply := range []mindio.Reply{{Rank: 3}, {State: mindio.State{Rank: 3}}} {
		got, long, err := mindio.DecodeReply(reply.Encode(true))
		require.NoError(t, err)
		assert.True(t, long)
		assert.Equal(t, mindio.Reply{Rank: 3, State: mindio.State{Rank: 3}}, got)
	}
	_, _, err := mindio.DecodeReply(make([]byte, 13))
	assert.ErrorContains(t, err, "12 or 72 bytes, not 13")
}

func TestHotBodiesDecodeWithoutAllocating(t *testing.T) {
	short, long, beat := mindio.Reply{}.Encode(false), mindio.Reply{}.Encode(true), mindio.State{}.Encode()
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		mindio.DecodeReply(short)
		mindio.DecodeReply(long)
		mindio.DecodeState(beat)
	}))
}

// fuzzBody checks that whatever decodes keeps its size and meaning when it is encoded again.
func fuzzBody[T any](f *testing.F, decode func([]byte) (T, error), encode func(T) []byte) {
	for _, c := range capturedFrames(f) {
		if wire := c.bytes(f, 0xa5); len(wire) > acclink.HeaderSize {
			f.Add(wire[acclink.HeaderSize:])
		}
	}
	f.Add(someReplicas.Encode())
	f.Add(someGroup.Encode())
	f.Fuzz(func(t *testing.T, body []byte) {
		if value, err := decode(body); err == nil {
			require.Len(t, encode(value), len(body))
			again, err := decode(encode(value))
			require.NoError(t, err)
			require.Equal(t, value, again)
		}
	})
}

func FuzzDecodeRegister(f *testing.F) { fuzzBody(f, mindio.DecodeRegister, mindio.EncodeRegister) }
func FuzzDecodeAnswer(f *testing.F)   { fuzzBody(f, mindio.DecodeAnswer, mindio.Answer.Encode) }
func FuzzDecodeState(f *testing.F)    { fuzzBody(f, mindio.DecodeState, mindio.State.Encode) }

func FuzzDecodeReplicaReport(f *testing.F) {
	fuzzBody(f, mindio.DecodeReplicaReport, (*mindio.ReplicaReport).Encode)
}

func FuzzDecodeGroupReport(f *testing.F) {
	fuzzBody(f, mindio.DecodeGroupReport, (*mindio.GroupReport).Encode)
}

func FuzzDecodeReply(f *testing.F) {
	type sizedReply struct {
		mindio.Reply
		long bool
	}
	fuzzBody(f, func(body []byte) (r sizedReply, err error) {
		r.Reply, r.long, err = mindio.DecodeReply(body)
		return r, err
	}, func(r sizedReply) []byte { return r.Encode(r.long) })
}
