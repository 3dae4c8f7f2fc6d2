package control

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"rankcall/engine/action"
	"rankcall/engine/control/internal/once"
	"rankcall/engine/control/internal/wire"
	"rankcall/engine/control/mindio"
	"rankcall/engine/internal/acclink"
)

// Whatever one connection says, the rank that is connected keeps its link and its part in the action.
func FuzzPeerReceived(f *testing.F) {
	for rank := range int32(2) {
		hello := acclink.AppendHello(nil, rank)
		f.Add(slices.Concat(hello,
			encodeFrame(wire.TypeIntroduction, wire.EncodeJSON(wire.Introduction{
				Version: 1, Incarnation: "x", Standbys: true, Records: wire.Record{Key: wire.ActionKey{ID: "a", Name: "save"}, Status: 3}.Append(nil),
			})),
			encodeFrame(wire.TypeBeat, wire.Progress{Step: 1, PhaseChanges: 2, Phase: "forward"}.Encode()),
			encodeFrame(wire.TypeFault, []byte("fault")),
			encodeFrame(wire.TypeAnswer, wire.Answer{Serial: 1, Status: 3, Text: "text"}.Encode())), uint8(200))
		f.Add(slices.Concat(hello,
			encodeFrame(mindio.TypeRegister, mindio.EncodeRegister(rank)),
			encodeFrame(mindio.TypeReplicaReport, (&mindio.ReplicaReport{Rank: rank}).Encode()),
			encodeFrame(mindio.TypeHeartbeat, mindio.State{Rank: rank, RunStatus: mindio.StatusAbnormal}.Encode()),
			encodeFrame(10, mindio.Reply{SN: 1, Status: 1}.Encode(true))), uint8(2))
	}
	f.Add(slices.Concat(acclink.AppendHello(nil, 1),
		encodeFrame(wire.TypeIntroduction, wire.EncodeJSON(wire.Introduction{Version: 1, Incarnation: "x", Fence: wire.Term{Epoch: wire.MaxEpoch, Holder: "y"}, Probe: true}))), uint8(9))
	f.Add([]byte("GET / HTTP/1.1\r\nHost: x\r\n\r\n"), uint8(0))

	f.Fuzz(func(t *testing.T, stream []byte, piece uint8) {
		s, workers := populated(t, ControllerConfig{WorldSize: 2})
		workers[0].slow = true
		workers[1].cutOff()
		o := s.begin(MindIO(collection))

		l := s.accept()
		for data := range slices.Chunk(stream, int(piece)+1) {
			if !l.closed {
				l.peer.Received(data)
			}
		}
		l.hangUp()
		if s.core.role() == RoleSuperseded { // Any worker can supersede a controller.
			require.ErrorIs(t, o.err, ErrSuperseded)
			require.Zero(t, s.core.detector.Present()+s.core.connected)
			return
		}
		s.pass(2 * DefaultGrace)
		require.Nil(t, o.report)
		workers[0].complete(nil, nil)
		s.settle()
		require.Equal(t, []string{"ok", "lost"}, o.states())
		require.Len(t, s.callbacks, 2)
		require.Equal(t, 1, s.core.detector.Present())
		require.Zero(t, s.core.pendingConns.Len())
	})
}

// Whatever a controller says, the outbox stays small and valid, and no action runs twice in a row.
func FuzzWorkerReceive(f *testing.F) {
	admission := encodeFrame(mindio.TypeRegister, mindio.Answer{}.Encode())
	call := encodeFrame(wire.TypeCall, wire.Call{Serial: 1, Key: wire.ActionKey{Name: "save"}, Payload: []byte("x")}.Encode())
	f.Add(slices.Concat(encodeFrame(wire.TypeWelcome, wire.EncodeJSON(wire.Welcome{Incarnation: "x", HeartbeatMS: 20, Faults: 1})), admission, call, call))
	withID := wire.ActionKey{ID: "a", Name: "save"}
	f.Add(slices.Concat(encodeFrame(wire.TypeWelcome, wire.EncodeJSON(wire.Welcome{Incarnation: "x"})), encodeFrame(wire.TypeStanding, wire.EncodeJSON(wire.Standing{Epoch: 5})),
		encodeFrame(wire.TypeCall, wire.Call{Serial: 1, Key: withID}.Encode()), encodeFrame(wire.TypeCall, wire.Call{Serial: 2, Key: withID}.Encode())))
	f.Add(encodeFrame(wire.TypeWelcome, wire.EncodeJSON(wire.Welcome{Refusal: "no"})))
	for _, request := range everyOp {
		info, _ := mindio.Describe(request.Op)
		body, err := request.Encode(1, 2)
		require.NoError(f, err)
		f.Add(slices.Concat(admission, encodeFrame(info.RequestType, body), encodeFrame(info.RequestType, body)))
	}

	f.Fuzz(func(t *testing.T, stream []byte) {
		a, last := newWorkerCore(0), once.CallKey{Type: -1}
		require.NoError(t, a.raiseFault("fault"))
		for range 2 { // The second connection meets what the first left.
			a.connect(0)
			_ = new(acclink.Decoder).Feed(stream, acclink.MaxBody, func(frame acclink.Frame) error {
				fence := a.follower.Fence
				a.follower.Prefers(a.controller, frame, true)
				run, err := a.receiveAndBegin(frame)
				if run != nil {
					require.NotEqual(t, last, run.Call)
					a.finish(run, resultOf(run, 0, run.Payload, nil))
				}
				if call, latest := a.results.Latest(); latest != nil {
					last = call
				}
				require.False(t, a.follower.Fence.Before(fence), "the fence never goes back")
				a.heartbeat(0)
				return err
			})
			require.Positive(t, a.interval)
			require.Less(t, len(a.outbox), 2*maxOutbox)
			for _, frame := range a.outbox {
				require.NotEmpty(t, frame.Body, "MindIO takes an empty body for a broken link")
				require.Less(t, frame.Type, action.MessageType(48))
			}
		}
	})
}

func FuzzParseAddresses(f *testing.F) {
	f.Add("127.0.0.1:1, [::1]:2,node:3,")
	f.Add(",")
	f.Fuzz(func(t *testing.T, list string) {
		addresses, err := parseAddresses(list, true)
		if err != nil {
			require.ErrorIs(t, err, action.ErrArgument)
			return
		}
		require.NotEmpty(t, addresses)
		again, err := parseAddresses(strings.Join(addresses, ","), true)
		require.NoError(t, err)
		require.Equal(t, addresses, again)
	})
}
