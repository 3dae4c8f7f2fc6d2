package control

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"rankcall/engine/action"
	"rankcall/engine/control/mindio"
	"rankcall/engine/internal/acclink"
)

// Whatever one connection says, the rank that is connected keeps its link and its part in the action.
func FuzzPeerReceived(f *testing.F) {
	for rank := range int32(2) {
		hello := acclink.AppendHello(nil, rank)
		f.Add(slices.Concat(hello,
			wire(typeIntroduction, []byte(`{"version":1,"incarnation":"x"}`)),
			wire(typeBeat, progress{1, 2, "forward"}.encode()),
			wire(typeFault, []byte("fault")),
			wire(typeAnswer, answer{serial: 1, status: 3, text: "text"}.encode())), uint8(200))
		f.Add(slices.Concat(hello,
			wire(mindio.TypeRegister, mindio.EncodeRegister(rank)),
			wire(mindio.TypeReplicaReport, (&mindio.ReplicaReport{Rank: rank}).Encode()),
			wire(mindio.TypeHeartbeat, mindio.State{Rank: rank, RunStatus: mindio.StatusAbnormal}.Encode()),
			wire(10, mindio.Reply{SN: 1, Status: 1}.Encode(true))), uint8(2))
	}
	f.Add([]byte("GET / HTTP/1.1\r\nHost: x\r\n\r\n"), uint8(0))

	f.Fuzz(func(t *testing.T, stream []byte, piece uint8) {
		s, workers := populated(t, ControllerConfig{World: 2})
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
		s.pass(2 * DefaultGrace)
		require.Nil(t, o.report)
		workers[0].complete(nil, nil)
		s.settle()
		require.Equal(t, []string{"ok", "lost"}, o.states())
		require.Len(t, s.callbacks, 2)
		require.Equal(t, 1, s.hub.present)
		require.Zero(t, s.hub.strangers.Len())
	})
}

// Whatever a controller says, the outbox stays small and valid, and no action runs twice in a row.
func FuzzAgentReceive(f *testing.F) {
	admission := wire(mindio.TypeRegister, mindio.Answer{}.Encode())
	call := wire(typeCall, callBody{1, deed{name: "save"}, []byte("x")}.encode())
	f.Add(slices.Concat(wire(typeWelcome, encodeJSON(welcome{Incarnation: "x", HeartbeatMS: 20, Faults: 1})), admission, call, call))
	f.Add(wire(typeWelcome, encodeJSON(welcome{Refusal: "no"})))
	for _, request := range everyOp {
		info, _ := mindio.Describe(request.Op)
		body, err := request.Encode(1, 2)
		require.NoError(f, err)
		f.Add(slices.Concat(admission, wire(info.RequestType, body), wire(info.RequestType, body)))
	}

	f.Fuzz(func(t *testing.T, stream []byte) {
		a, last := newAgent(0), jobKey{kind: -1}
		require.NoError(t, a.raiseFault("fault"))
		for range 2 { // The second connection meets what the first left.
			a.connect()
			_ = new(acclink.Decoder).Feed(stream, acclink.MaxBody, func(frame acclink.Frame) error {
				j, err := a.receive(frame)
				if j != nil {
					require.NotEqual(t, last, j.key)
					last = j.key
					a.finish(j, j.resultOf(0, j.request.Payload, nil))
				}
				a.heartbeat()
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
