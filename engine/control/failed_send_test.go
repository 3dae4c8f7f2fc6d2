package control

// A peer that has gone makes sends fail. What it sent before it went is still in the socket, and must count.

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/action"
	"rankcall/engine/control/internal/wire"
	"rankcall/engine/control/mindio"
	"rankcall/engine/internal/acclink"
	"rankcall/engine/internal/testcert"
	"rankcall/engine/internal/testnet"
)

// bareWorker joins as rank 0. Its exit sends some frames and resets the link, as a process does that exits with bytes
// unread. The controller has a send fail before it can read those frames.
func (c *cluster) bareWorker() (exit func(frames []byte)) {
	socket := testnet.Dial(c.t, c.Address())
	link := c.answered(c.send(socket, acclink.AppendHello(nil, 0)))
	c.send(link, encodeFrame(wire.TypeIntroduction, wire.EncodeJSON(wire.Introduction{Version: wire.Version, Incarnation: "bare"})))
	c.next(EventJoined)
	require.NoError(c.t, c.WaitForCommand(testnet.Context(c.t)))
	return func(frames []byte) {
		c.server.Lock()
		defer c.server.Unlock()
		c.send(link, frames)
		require.NoError(c.t, socket.SetLinger(0))
		require.NoError(c.t, socket.Close())
		for p := c.core.members[0].peer; c.core.transmit(p, wire.TypeBeat, p.nextSeq(), nil); {
			time.Sleep(ms)
		}
	}
}

func shortGrace(c *ControllerConfig) { c.Grace = 10 * ms }

func TestAFaultOutlivesAFailedSendToItsRank(t *testing.T) {
	plainAndTLS(t, func(t *testing.T, ca *testcert.CA) {
		c := listen(t, ca, 1, shortGrace)
		c.bareWorker()(encodeFrame(wire.TypeFault, []byte("out of memory")))
		event, err := c.NextEvent(testnet.Context(t))
		require.NoError(t, err)
		require.Equal(t, Event{Kind: EventFault, Text: "out of memory"}, event)
		assert.Equal(t, "send: connection reset by peer", c.next(EventLost).Text)
	})
}

func TestAnAnswerOutlivesAFailedSendToItsRank(t *testing.T) {
	plainAndTLS(t, func(t *testing.T, ca *testcert.CA) {
		c := listen(t, ca, 1, shortGrace)
		exit := c.bareWorker()
		reports := make(chan *action.Report, 1)
		_, err := c.Begin(Named("save", nil), func(report *action.Report, _ error) { reports <- report })
		require.NoError(t, err)
		exit(encodeFrame(wire.TypeAnswer, wire.Answer{Serial: 1, Data: []byte("saved")}.Encode()))
		report := <-reports
		require.Equal(t, []string{"ok"}, states(report))
		assert.Equal(t, "saved", string(report.Ranks[0].Data))
	})
}

func TestAnOpOutlivesAFailedSendToItsController(t *testing.T) {
	plainAndTLS(t, func(t *testing.T, ca *testcert.CA) {
		c := listen(t, ca, 1, func(c *ControllerConfig) { c.ProgressLimit = 100 * ms }) // For frequent beats.
		w := c.join(0)
		require.NoError(t, w.Receive("mindio.exit", func(Request) { _ = w.Close() }))
		// A receiver runs on the reader, so this one leaves the op unread until long after a beat has failed.
		require.NoError(t, w.Receive("hold", func(request Request) {
			w.Reply(request, nil, nil)
			assert.Eventually(t, func() bool {
				w.mu.Lock()
				defer w.mu.Unlock()
				return !w.writing
			}, testnet.Timeout, ms)
			time.Sleep(200 * ms)
		}))
		c.mustCall(Named("hold", nil))
		c.mustCall(MindIO(mindio.Request{Op: action.OpExit}))
		require.NoError(t, c.Close())
		eventually(t, "the exit", func() bool { return w.Err() != nil })
	})
}
