package control

// These tests end a link as a process's exit does. What the process sent just before must still count.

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

// reset closes a socket as a process does that exits with bytes unread.
func (c *cluster) reset(socket testnet.Conn) {
	require.NoError(c.t, socket.SetLinger(0))
	require.NoError(c.t, socket.Close())
}

// bareWorker joins as rank 0. Its exit sends some frames and resets the link. The controller has a send fail before it
// can read those frames.
func (c *cluster) bareWorker() (exit func(frames []byte)) {
	socket := testnet.Dial(c.t, c.Address())
	link := c.send(c.answered(c.send(socket, acclink.AppendHello(nil, 0))), newIntroduction())
	c.next(EventJoined)
	require.NoError(c.t, c.WaitForCommand(testnet.Context(c.t)))
	return func(frames []byte) {
		c.whileLocked(func() {
			c.send(link, frames)
			c.reset(socket)
			for p := c.core.members[0].peer; c.core.transmit(p, wire.TypeBeat, p.nextSeq(), nil); {
				time.Sleep(ms)
			}
		})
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

func hasFailed(l link) bool {
	_, err := l.Send([]byte{0}, nil)
	return err != nil
}

func TestAConnectionThatWasResetBeforeItsWelcomeDoesNotJoin(t *testing.T) {
	c := listen(t, nil, 1)
	socket := testnet.Dial(t, c.Address())
	c.answered(c.send(socket, acclink.AppendHello(nil, 0)))
	c.whileLocked(func() {
		c.send(socket, newIntroduction())
		c.reset(socket)
		for p := c.core.pendingConns.Front().Value.(*peer); !hasFailed(p.link); {
			time.Sleep(ms)
		}
	})
	eventually(t, "the rejection", func() bool { return c.Status().Totals.Rejected == 1 })
}

func TestRaisingAFaultWaitsForTheControllersHost(t *testing.T) {
	c := listen(t, nil, 1)
	w := c.join(0)
	requests := make(chan Request, 1)
	require.NoError(t, w.Receive("save", func(request Request) { requests <- request }))
	_, err := c.Begin(Named("save", nil), func(*action.Report, error) {})
	require.NoError(t, err)
	c.whileLocked(func() {
		// The worker's kernel takes all of this reply, but the controller's has room for only a part.
		w.Reply(<-requests, make([]byte, 512<<10), nil)
		began := time.Now()
		require.NoError(t, w.RaiseFault("out of memory"))
		w.mu.Lock()
		defer w.mu.Unlock()
		assert.True(t, w.socket.Unacknowledged() == 0 || time.Since(began) >= closeTimeout, "an exit would lose the fault")
	})
	assert.Equal(t, "out of memory", c.next(EventFault).Text)
}
