package action_test

import (
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"rankcall/engine/action"
)

const (
	second = time.Second
	limit  = 180 * second // Of MindIO's ops.
	setup  = 500 * time.Millisecond
)

// network is a transport to two ranks. Rank 0 answers after slowness. Rank 1 answers only when told to.
type network struct {
	*action.Engine
	t        *testing.T
	began    time.Time
	slowness time.Duration
	// failsCallbacks makes a transport that never refuses, and reports a missing link by its callback.
	failsCallbacks bool
	logs           *observer.ObservedLogs

	mu        sync.Mutex
	unlinked  bool
	answering bool
	taken     []time.Duration // When rank 1's link took a message.
	blamed    []int32
}

func onFakeTime(t *testing.T, test func(*testing.T, *network)) {
	t.Setenv(action.TimeLimitVariable, "")
	synctest.Test(t, func(t *testing.T) {
		core, logs := observer.New(zap.WarnLevel)
		engine, err := action.New(action.Config{Logger: zap.New(core)})
		require.NoError(t, err)
		n := &network{Engine: engine, t: t, began: time.Now(), logs: logs}
		require.NoError(t, n.Initialize(n.send, 2))
		require.NoError(t, n.RegisterStatusHook(func(ranks []int32) { n.blamed = ranks }))
		test(t, n)
	})
}

func (n *network) send(_ action.MessageType, _ []byte, offer action.Offer) (refusal error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for i, c := range offer.Contexts {
		switch {
		case c.Rank == 0:
			onlySend(n.Engine, c)
			time.AfterFunc(n.slowness, func() { _ = n.HandleReply(reply(c, 0)) })
		case n.unlinked && n.failsCallbacks:
			_ = n.HandleCallback(action.LinkBroken, c)
		case n.unlinked:
			refusal = errors.New("no link")
			continue
		default:
			n.taken = append(n.taken, time.Since(n.began))
			onlySend(n.Engine, c)
			if n.answering {
				_ = n.HandleReply(reply(c, 0))
			}
		}
		offer.Ranks[i] = action.Taken
	}
	return refusal
}

func (n *network) at(when time.Duration, event func()) {
	locked := func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		event()
	}
	if when == 0 {
		locked()
	} else {
		time.AfterFunc(when, locked)
	}
}

func (n *network) downAt(when time.Duration, exit action.ExitEvidence) {
	n.at(when, func() {
		n.unlinked = true
		assert.NoError(n.t, n.LinkDown(1, exit))
	})
}

// upAt brings rank 1 back with a reply that it repeats when asked again.
func (n *network) upAt(when time.Duration) {
	n.at(when, func() {
		n.unlinked, n.answering = false, true
		assert.NoError(n.t, n.LinkUp(1))
	})
}

func (n *network) expect(a action.Action, line string, elapsed time.Duration) {
	n.t.Helper()
	if a.Groups == nil {
		a.Groups = toAll(2)
	}
	report, _ := n.Process(n.t.Context(), a)
	assert.Equal(n.t, line, report.String())
	assert.Equal(n.t, elapsed, report.Elapsed)
}

func TestGraceOfARankThatNeverReturns(t *testing.T) {
	for name, c := range map[string]struct {
		op      action.Op
		exit    action.ExitEvidence
		setting time.Duration
		lostAt  time.Duration // The link ends after 1 s.
	}{
		"certain":               {action.OpRepair, action.ExitCertain, 0, 2500 * time.Millisecond},
		"certain in pause":      {action.OpPause, action.ExitCertain, 0, 10 * second},
		"likely":                {action.OpRepair, action.ExitLikely, 0, 10 * second},
		"unknown":               {action.OpRepair, action.ExitUnknown, 0, limit},
		"unknown in pause":      {action.OpPause, action.ExitUnknown, 0, limit},
		"unknown in prelock":    {action.OpPrelock, action.ExitUnknown, 0, 41 * second},
		"past the limit":        {action.OpCollection, action.ExitLikely, 0, 5 * second},
		"saveckpt":              {action.OpSaveCkpt, action.ExitCertain, 0, limit},
		"rename":                {action.OpRename, action.ExitCertain, 0, limit},
		"shortened":             {action.OpRepair, action.ExitUnknown, 3 * second, 4 * second},
		"shortened in saveckpt": {action.OpSaveCkpt, action.ExitCertain, time.Millisecond, second + time.Millisecond},
		"never lengthened":      {action.OpRepair, action.ExitCertain, time.Minute, 2500 * time.Millisecond},
	} {
		for _, failsCallbacks := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				onFakeTime(t, func(t *testing.T, n *network) {
					n.failsCallbacks = failsCallbacks
					n.downAt(second, c.exit)
					n.expect(action.Action{Op: c.op, LinkGrace: c.setting}, "ok 0, lost 1", c.lostAt)
					assert.Equal(t, []int32{1}, n.blamed)
				})
			})
		}
	}
}

func TestAReturningRankIsSentTheActionOnceItsLinkIsSetUp(t *testing.T) {
	onFakeTime(t, func(t *testing.T, n *network) {
		n.downAt(second, action.ExitUnknown)
		n.upAt(100900 * time.Millisecond) // Just before an offer was due.
		n.expect(action.Action{Op: action.OpRepair}, "ok 0-1", 100900*time.Millisecond+setup)
		assert.Len(t, n.taken, 2)
	})
}

func TestAReturnThatNobodyReportsIsFound(t *testing.T) {
	onFakeTime(t, func(t *testing.T, n *network) {
		n.downAt(second, action.ExitUnknown)
		n.at(20*second, func() { n.unlinked, n.answering = false, true })
		n.expect(action.Action{Op: action.OpSaveCkpt}, "ok 0-1", 21*second)
	})
}

func TestARankThatHasReturnedKeepsItsWholeLimit(t *testing.T) {
	onFakeTime(t, func(t *testing.T, n *network) {
		n.downAt(second, action.ExitLikely)
		n.upAt(2 * second)
		n.at(2100*time.Millisecond, func() { n.answering = false })
		n.expect(action.Action{Op: action.OpRepair}, "ok 0, silent 1", limit)
		assert.Equal(t, []time.Duration{0, 2*second + setup}, n.taken)
	})
}

func TestARankWithANewLinkIsAwaitedThoughTheRepeatIsRefused(t *testing.T) {
	onFakeTime(t, func(t *testing.T, n *network) {
		n.downAt(second, action.ExitUnknown)
		n.at(2*second, func() { assert.NoError(t, n.LinkUp(1)) })
		n.at(20*second, func() { _ = n.HandleReply(reply(action.Context{Rank: 1}, 0)) })
		n.expect(action.Action{Op: action.OpRepair}, "ok 0-1", 20*second)
	})
}

func TestManyOutagesShareTheirWakeUps(t *testing.T) {
	const world = 1000
	synctest.Test(t, func(t *testing.T) {
		engine, err := action.New(action.Config{})
		require.NoError(t, err)
		wakeUps := map[time.Time]bool{}
		require.NoError(t, engine.Initialize(func(_ action.MessageType, _ []byte, offer action.Offer) error {
			wakeUps[time.Now()] = true
			if len(wakeUps) > 1 {
				return errors.New("no link")
			}
			for _, c := range offer.Contexts {
				onlySend(engine, c)
				time.AfterFunc(time.Duration(c.Rank+1)*time.Millisecond, func() { _ = engine.LinkDown(c.Rank, action.ExitLikely) })
			}
			return nil
		}, world))
		report, _ := engine.Process(t.Context(), action.Action{Op: action.OpRepair, Groups: toAll(world)})
		assert.Equal(t, "lost 0-999", report.String())
		assert.LessOrEqual(t, report.Elapsed, 10200*time.Millisecond)
		assert.Less(t, len(wakeUps), 52, "at most five a second")
	})
}

func TestPauseIsNotStartedAgainWhileItMayBeRunning(t *testing.T) {
	onFakeTime(t, func(t *testing.T, n *network) {
		n.downAt(second, action.ExitUnknown)
		n.upAt(2 * second)
		n.expect(action.Action{Op: action.OpPause}, "ok 0-1", limit-2*second)
		assert.Equal(t, []time.Duration{0, limit - 2*second}, n.taken)
	})
}

func TestPauseThatNeverLeftIsSentOnReturn(t *testing.T) {
	onFakeTime(t, func(t *testing.T, n *network) {
		n.downAt(0, action.ExitCertain)
		n.upAt(7 * second)
		n.expect(action.Action{Op: action.OpPause}, "ok 0-1", 7*second+setup)
	})
}

func TestALinkThatEndedBeforeTheAction(t *testing.T) {
	for exit, c := range map[action.ExitEvidence]struct {
		line    string
		elapsed time.Duration
	}{
		action.ExitUnknown: {"ok 0, lost 1", 9 * second},
		action.ExitLikely:  {"ok 0, refused 1", 4 * second},
		action.ExitCertain: {"ok 0, refused 1", 4 * second},
	} {
		onFakeTime(t, func(t *testing.T, n *network) {
			n.downAt(0, exit)
			n.expect(action.Action{Op: action.OpPrelock}, c.line, c.elapsed)

			n.at(0, func() { n.unlinked, n.answering = false, true })
			n.expect(action.Action{Op: action.OpPrelock, SN: 1}, "ok 0-1", 0)
		})
	}
}

func TestARankThatWasGivenUpReturnsWhileOthersAreAwaited(t *testing.T) {
	onFakeTime(t, func(t *testing.T, n *network) {
		n.slowness = 60 * second
		n.downAt(second, action.ExitCertain)
		n.at(10*second, func() { assert.Equal(t, "lost 1, pending 0", n.Report().String()) })
		n.upAt(30 * second)
		n.expect(action.Action{Op: action.OpRepair}, "ok 0-1", 60*second)

		var logged []string
		for _, entry := range n.logs.All() {
			logged = append(logged, entry.Message+": "+entry.ContextMap()["ranks"].(string))
		}
		assert.Equal(t, []string{"link down: 1", "ranks lost with their links: 1", "link up: 1"}, logged)
	})
}

func TestARankThatMissedOneOfItsMessagesDoesNotSucceed(t *testing.T) {
	onFakeTime(t, func(t *testing.T, n *network) {
		n.slowness = 60 * second
		n.downAt(0, action.ExitCertain)
		n.upAt(30 * second)
		n.at(30100*time.Millisecond, func() { _ = n.HandleReply(reply(action.Context{Rank: 1}, 0)) })
		twice := []action.Group{{Ranks: []int32{0, 1}}, {Ranks: []int32{1}}}
		n.expect(action.Action{Op: action.OpRepair, Groups: twice}, "ok 0, refused 1", 60*second)
	})
}

func TestLinksUnderTheOtherPolicies(t *testing.T) {
	onFakeTime(t, func(t *testing.T, n *network) {
		n.downAt(second, action.ExitCertain)
		n.upAt(20 * second)
		report, _ := n.Process(t.Context(), action.Action{Op: action.OpRepair, Groups: toAll(2), Policy: action.MindIO})
		assert.Equal(t, "ok 0, silent 1", report.String())
		assert.Len(t, n.taken, 1)
	})
	onFakeTime(t, func(t *testing.T, n *network) {
		n.slowness = 60 * second
		n.downAt(second, action.ExitCertain)
		n.expect(action.Action{Op: action.OpRepair, Policy: action.FailFast}, "lost 1, pending 0", 2500*time.Millisecond)
	})
}

func TestBadLinkEventsAreRefused(t *testing.T) {
	onFakeTime(t, func(t *testing.T, n *network) {
		assert.ErrorIs(t, n.LinkDown(2, action.ExitUnknown), action.ErrArgument)
		assert.ErrorIs(t, n.LinkUp(-1), action.ErrArgument)
		assert.ErrorContains(t, n.LinkDown(1, -1), "evidence")
		assert.ErrorContains(t, n.LinkDown(1, action.ExitCertain+1), "evidence")
		_, err := n.Process(t.Context(), action.Action{LinkGrace: -1})
		assert.ErrorContains(t, err, "link grace")
	})
}

func TestLinkGraceAsTyped(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"": 0, " \r\n": 0, "2": 2 * second, "2.5\r": 2500 * time.Millisecond, `"2s"`: 2 * second, "2 S": 2 * second,
		"500ms": setup, ".5": setup, "1m": time.Minute, "0": time.Millisecond,
	} {
		grace, err := action.ParseLinkGrace(text)
		require.NoError(t, err, "%q", text)
		assert.Equal(t, want, grace, "%q", text)
	}
	for _, text := range []string{"-1", "1,5", "1 5", "soon", "nan", "inf", "721h", "2 days"} {
		_, err := action.ParseLinkGrace(text)
		assert.ErrorIs(t, err, action.ErrArgument, text)
	}
}
