package control

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/control/internal/failover"
	"rankcall/engine/control/internal/liveness"
	"rankcall/engine/control/internal/wire"
	"rankcall/engine/control/mindio"
	"rankcall/engine/internal/acclink"
)

func TestAWorkerOfAnotherJobIsRefusedForGood(t *testing.T) {
	s := simulate(t, ControllerConfig{WorldSize: 1, Job: "new"})
	for _, job := range []string{"old", ""} {
		var r *failover.Refusal
		require.ErrorAs(t, s.worker(0, job).ended, &r)
		assert.Contains(t, r.Reason, "belongs to job")
		assert.False(t, r.Retry)
	}
	assert.Empty(t, s.events())
	assert.True(t, s.worker(0, "new").joined)
	assert.True(t, simulate(t, ControllerConfig{WorldSize: 1}).worker(0, "any").joined)
}

func TestADuplicateWaitsForItsRankAndIsLoggedOnce(t *testing.T) {
	s, workers := populated(t, ControllerConfig{WorldSize: 1})
	holder, duplicate := workers[0], s.worker(0, "")
	for range 5 {
		var r *failover.Refusal
		require.ErrorAs(t, duplicate.ended, &r)
		assert.True(t, r.Retry)
		duplicate.dial()
	}
	assert.Equal(t, 1, s.logs.Len())
	assert.True(t, s.processor(0).closed)
	assert.False(t, holder.link.closed)
	assert.Empty(t, s.events())

	holder.cutOff()
	duplicate.dial()
	assert.True(t, duplicate.joined)
}

func TestWorkersThatKeepTryingAreLoggedOnceInAWhile(t *testing.T) {
	s := simulate(t, ControllerConfig{WorldSize: 1})
	tryAll := func() {
		for try := range int32(10) {
			s.accept().peer.Received(acclink.AppendHello(nil, 1+try%2))
		}
	}
	tryAll()
	assert.Equal(t, 2, s.logs.Len())
	assert.EqualValues(t, 10, s.core.totals.Rejected)
	s.pass(rejectionLogInterval)
	tryAll()
	assert.Equal(t, 4, s.logs.Len())
}

func TestPendingConnsHaveALimitedTime(t *testing.T) {
	s, workers := populated(t, ControllerConfig{WorldSize: 2})
	silent, greeted := s.accept(), s.hello(1)
	s.pass(wire.JoinTimeout - ms)
	assert.False(t, silent.closed || greeted.closed)
	s.pass(2 * liveness.Tick)
	assert.True(t, silent.closed && greeted.closed)
	assert.False(t, workers[1].link.closed)
	assert.EqualValues(t, 2, s.core.totals.Rejected)
}

func TestTooManyPendingConnsEvictTheOldest(t *testing.T) {
	s := simulate(t, ControllerConfig{WorldSize: 1})
	var crowd []*fakeLink
	for range sparePendingConns + 1 {
		crowd = append(crowd, s.accept())
	}
	assert.False(t, crowd[0].closed)
	assert.True(t, s.worker(0, "").joined)
	assert.True(t, crowd[0].closed)
	assert.False(t, crowd[1].closed)
}

func TestOnlyAProperFirstFrameClaimsARank(t *testing.T) {
	for name, first := range map[string][]byte{
		"unknown type":             encodeFrame(47, []byte("x")),
		"zeros":                    make([]byte, 64),
		"another's registration":   encodeFrame(mindio.TypeRegister, mindio.EncodeRegister(1)),
		"another's heartbeat":      encodeFrame(mindio.TypeHeartbeat, mindio.State{Rank: 1}.Encode()),
		"malformed introduction":   encodeFrame(wire.TypeIntroduction, []byte("{")),
		"introduction, no version": encodeFrame(wire.TypeIntroduction, []byte(`{"incarnation":"x"}`)),
		"too long":                 encodeFrame(wire.TypeIntroduction, make([]byte, 1<<20))[:wire.MaxFirstFrame+1],
	} {
		t.Run(name, func(t *testing.T) {
			s, workers := populated(t, ControllerConfig{WorldSize: 2})
			workers[0].cutOff()
			l := s.hello(0)
			l.peer.Received(first)
			assert.True(t, l.closed)
			workers[0].dial()
			assert.Empty(t, s.events())
		})
	}
}

func TestJoiningMayArriveInAnyPieces(t *testing.T) {
	report := mindio.ReplicaReport{Optimizers: []mindio.Optimizer{{Ranks: make([]int32, wire.MaxFirstFrame/2)}}}
	stream := append(acclink.AppendHello(nil, 0), encodeFrame(mindio.TypeRegister, mindio.EncodeRegister(0))...)
	stream = append(stream, encodeFrame(mindio.TypeReplicaReport, report.Encode())...)
	for _, size := range []int{1, 7, 100, len(stream)} {
		s := simulate(t, ControllerConfig{WorldSize: 1})
		l := s.accept()
		for at := 0; at < len(stream); at += size {
			l.peer.Received(stream[at:min(at+size, len(stream))])
		}
		l.sent = l.sent[acclink.AnswerSize:]
		assert.Len(t, l.frames(t), 2, "pieces of %d", size)
		assert.Zero(t, s.logs.Len())
	}
}

func TestANewerWorkerIsWelcomedAndItsUnknownFramesIgnored(t *testing.T) {
	s := simulate(t, ControllerConfig{WorldSize: 1})
	l := s.hello(0)
	l.write(wire.TypeIntroduction, []byte(`{"version":9,"incarnation":"x","more":true}`))
	assert.Contains(t, string(l.frames(t)[0].Body), `"version":3`)
	l.write(47, []byte("x"))
	l.write(47, []byte("x"))
	assert.False(t, l.closed)
	assert.Equal(t, 1, s.logs.Len())
}
