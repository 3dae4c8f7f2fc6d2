package control

import (
	"context"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"rankcall/engine/action"
	"rankcall/engine/control/internal/failover"
	"rankcall/engine/control/internal/wire"
	"rankcall/engine/internal/acclink"
	"rankcall/engine/internal/testcert"
	"rankcall/engine/internal/testnet"
)

func TestAControllerTakesCommandByAMajorityOrACall(t *testing.T) {
	s := simulate(t, ControllerConfig{WorldSize: 4})
	s.begin(Named("save", nil))
	s.worker(0, "")
	s.worker(1, "")
	assert.Equal(t, RoleWaiting, s.core.role())
	s.worker(2, "")
	assert.Equal(t, RoleCommanding, s.core.role())

	s.replaceController(s.workers[0])
	assert.Equal(t, RoleWaiting, s.core.role())
	s.begin(Named("save", nil))
	assert.Equal(t, s.core.election.Term(), s.workers[0].follower.Fence)
}

func TestAnOlderControllerIsToldAndCommandsNobody(t *testing.T) {
	s, workers := populated(t, ControllerConfig{WorldSize: 2})
	workers[0].slow = true
	o := s.begin(Named("save", nil))
	workers[1].cutOff()
	workers[1].follower.Fence.Epoch++ // It has been with a newer one.
	workers[1].dial()

	assert.ErrorIs(t, o.err, ErrSuperseded)
	assert.Equal(t, []string{"pending", "ok"}, o.states())
	assert.ErrorIs(t, s.core.begin(Named("save", nil), nil), ErrSuperseded)
	s.pass(time.Second)
	assert.Equal(t, []EventKind{EventSuperseded}, s.kinds(), "nobody is called lost")

	workers[0].dial()
	assert.ErrorContains(t, workers[0].ended, "superseded")
	assert.Equal(t, workers[1].follower.Fence, workers[0].follower.Fence)
}

func TestAWorkerKeepsItsFenceWhateverAControllerThinks(t *testing.T) {
	greet := func(a *workerCore, w wire.Welcome) error {
		a.connect(0)
		err := a.receive(acclink.Frame{Type: wire.TypeWelcome, Body: wire.EncodeJSON(w)})
		return err
	}
	a := newWorkerCore(0)
	require.NoError(t, greet(&a, wire.Welcome{Incarnation: "b", Standing: wire.Standing{Epoch: 2}}))
	assert.ErrorIs(t, greet(&a, wire.Welcome{Incarnation: "c", Standing: wire.Standing{Epoch: 1}}), failover.ErrFenced)
	assert.ErrorIs(t, greet(&a, wire.Welcome{Incarnation: "a", Standing: wire.Standing{Epoch: 2}}), failover.ErrFenced)

	require.NoError(t, greet(&a, wire.Welcome{Incarnation: "c"}))
	err := a.receive(acclink.Frame{Type: wire.TypeStanding, Body: wire.EncodeJSON(wire.Standing{Epoch: 1})})
	assert.ErrorIs(t, err, failover.ErrFenced)
}

func TestAddressesAsPeopleTypeThem(t *testing.T) {
	addresses, err := parseAddresses(" 127.0.0.1:1 , [::1]:2,127.0.0.1:1,\n", false)
	require.NoError(t, err)
	assert.Equal(t, []string{"127.0.0.1:1", "[::1]:2"}, addresses)
	for _, list := range []string{"", " , ", "127.0.0.1:1;127.0.0.1:2", "127.0.0.1:1 127.0.0.1:2", "127.0.0.1:1,2", "127.0.0.1:1,192.0.2.1:2"} {
		_, err := parseAddresses(list, false)
		assert.ErrorIs(t, err, action.ErrArgument, list)
	}
}

func withStandbys(s *simulation, rank int32) *fakeWorker {
	w := &fakeWorker{workerCore: newWorkerCore(rank), sim: s}
	w.self.Standbys, s.workers = true, append(s.workers, w)
	w.dial()
	return w
}

func TestAWorkerHearsFromItsControllerWhileALongReplyArrives(t *testing.T) {
	s := simulate(t, ControllerConfig{WorldSize: 1})
	w := withStandbys(s, 0)
	w.stopped = true
	for piece := range slices.Chunk(encodeFrame(wire.TypeAnswer, make([]byte, 1000)), 100) {
		s.pass(time.Second)
		w.link.peer.Received(piece)
		require.Len(t, w.link.frames(t), 1)
	}
}

func TestTheFirstRankKeepsProbingOftenWhenItRejoins(t *testing.T) {
	s := simulate(t, ControllerConfig{WorldSize: 3})
	for rank := range int32(3) {
		withStandbys(s, rank)
	}
	s.workers[0].cutOff()
	assert.Equal(t, time.Second, withStandbys(s, 0).follower.ProbeInterval)
	assert.Equal(t, 3*time.Second, s.workers[2].follower.ProbeInterval)
}

func TestAProbeFromAnotherJobSupersedesNobody(t *testing.T) {
	s := simulate(t, ControllerConfig{WorldSize: 1})
	s.worker(0, "one")
	for _, job := range []string{"two", "one"} {
		assert.Equal(t, RoleCommanding, s.core.role())
		prober := newWorkerCore(0)
		prober.self.Job, prober.follower.Fence = job, wire.Term{Epoch: wire.MaxEpoch, Holder: "x"}
		s.hello(0).write(wire.TypeIntroduction, prober.probeFrame().Body)
	}
	assert.Equal(t, RoleSuperseded, s.core.role())
}

func TestAWorkerThatCannotWriteStillLeavesASilentController(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	standby := listen(t, nil, 1)
	core, workerLogs := observer.New(zap.WarnLevel)
	standby.start(0, func(c *WorkerConfig) {
		c.Connect, c.Logger = listener.Addr().String()+","+standby.Address(), zap.New(core)
	})
	stopped, err := listener.Accept()
	require.NoError(t, err)
	defer stopped.Close()
	_, err = stopped.Write(slices.Concat(acclink.AppendAnswer(nil),
		encodeFrame(wire.TypeWelcome, wire.EncodeJSON(wire.Welcome{Incarnation: "x", HeartbeatMS: 100, SilenceTimeoutMS: 1000, Standing: wire.Standing{ProbeIntervalMS: 1e6}})),
		encodeFrame(wire.TypeCall, wire.Call{Serial: 1, Key: wire.ActionKey{Name: "echo"}, Payload: make([]byte, MaxPayload)}.Encode())))
	require.NoError(t, err)

	require.NoError(t, standby.WaitForWorld(testnet.Context(t)))
	assert.Equal(t, failover.ErrSilent.Error(), workerLogs.All()[0].ContextMap()["error"], "and not the kernel's timeout")
}

func TestAStandbyTakesOver(t *testing.T) {
	plainAndTLS(t, func(t *testing.T, ca *testcert.CA) {
		first, standby := listen(t, ca, 2), listen(t, ca, 2)
		both := func(c *WorkerConfig) { c.Connect = first.Address() + "," + standby.Address() }
		started, release := make(chan int32, 4), make(chan struct{})
		for rank := range int32(2) {
			require.NoError(t, first.start(rank, both).Handle("save", func(context.Context, Request) ([]byte, error) {
				started <- rank
				<-release
				return nil, nil
			}))
		}
		require.NoError(t, first.WaitForWorld(testnet.Context(t)))
		_, err := first.Begin(withID("a", Named("save", nil)), func(*action.Report, error) {})
		require.NoError(t, err)
		<-started
		<-started
		require.NoError(t, first.Close())

		require.NoError(t, standby.WaitForCommand(testnet.Context(t)))
		assert.Equal(t, []int32{0, 1}, standby.Recent()[0].Running)
		close(release)
		eventually(t, "word of the results", func() bool { return len(standby.Recent()[0].OK) == 2 })
		assert.Equal(t, []string{"recalled", "recalled"}, marks(standby.mustCall(withID("a", Named("save", nil)))))
		assert.Empty(t, started)
	})
}

func TestWorkersThatAreSplitEndAtTheNewerController(t *testing.T) {
	plainAndTLS(t, func(t *testing.T, ca *testcert.CA) {
		older, newer := listen(t, ca, 2), listen(t, ca, 2)
		newer.join(1)
		older.join(0, func(c *WorkerConfig) { c.Connect = older.Address() + "," + newer.Address() })
		require.NoError(t, older.WaitForEvent(testnet.Context(t)))
		older.mustCall(withMinRanks(1, Named("echo", nil).OnRanks(0)))
		time.Sleep(2 * time.Millisecond) // Their workers have nothing in common, so their clocks decide.
		newer.mustCall(withMinRanks(1, Named("echo", nil).OnRanks(1)))

		require.NoError(t, newer.WaitForWorld(testnet.Context(t)))
		older.next(EventSuperseded)
		_, err := older.Call(testnet.Context(t), Named("echo", nil))
		assert.ErrorIs(t, err, ErrSuperseded)
		assert.ErrorIs(t, older.WaitForWorld(testnet.Context(t)), ErrSuperseded)
		assert.Equal(t, RoleSuperseded, older.Status().Role)
	})
}

func TestAnActionThatFoundNoHandlerIsNotRemembered(t *testing.T) {
	c := listen(t, nil, 1)
	worker := c.join(0)
	_, err := c.Call(testnet.Context(t), withID("a", Named("save", nil)))
	require.ErrorIs(t, err, action.ErrFailed)
	assert.Empty(t, c.Recent())
	require.NoError(t, worker.Handle("save", echo))
	assert.Equal(t, []string{""}, marks(c.mustCall(withID("a", Named("save", nil)))))
}

func withMinRanks(n int, call Call) Call {
	call.MinRanks = n
	return call
}

func TestWithStandbysACallNeedsAMajority(t *testing.T) {
	s, workers := populated(t, ControllerConfig{WorldSize: 4})
	for _, w := range workers {
		w.self.Standbys = true
	}
	s.replaceController(workers[0], workers[1])
	rollback := Named("rollback", nil).OnRanks(0)
	for _, call := range []Call{rollback, withMinRanks(3, rollback)} {
		err := s.core.begin(call, nil)
		assert.ErrorIs(t, err, ErrNoQuorum)
		assert.ErrorIs(t, err, action.ErrState)
		assert.ErrorContains(t, err, "2 of 4, and the call needs 3")
	}
	assert.ErrorIs(t, s.core.begin(withMinRanks(5, rollback), nil), action.ErrArgument)
	assert.Equal(t, []string{"ok", "ok", "lost", "lost"}, s.begin(Named(StacksAction, nil)).states())
	assert.Equal(t, RoleWaiting, s.core.role())

	assert.Equal(t, []string{"ok"}, s.begin(withMinRanks(2, rollback)).states())
	assert.Equal(t, RoleCommanding, s.core.role())
	assert.ErrorIs(t, s.core.begin(rollback, nil), ErrNoQuorum, "being in command is not enough")
}
