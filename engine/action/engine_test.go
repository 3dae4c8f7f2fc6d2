package action_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"rankcall/engine/action"
)

func TestLimitOfACallOverridesTheOps(t *testing.T) {
	for _, policy := range policies {
		synctest.Test(t, func(t *testing.T) {
			e := start(t, action.Config{Policy: policy}, 1, onlySend)
			report, err := e.Process(t.Context(), action.Action{Groups: toAll(1), Limit: time.Hour, Retries: 1})
			require.ErrorIs(t, err, action.ErrFailed)
			require.EqualError(t, err, "action failed: silent 0")
			require.Equal(t, 2*time.Hour, report.Elapsed)
			require.EqualValues(t, 2, report.Ranks[0].Sends)
		})
	}
}

func TestContextEndsAnActionWithItsCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := start(t, action.Config{}, 2, onlySend)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		report, err := e.Process(ctx, action.Action{Groups: toAll(2)})
		require.ErrorIs(t, err, action.ErrCancelled)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Equal(t, action.ResultCancelled, report.Result)
		require.Equal(t, time.Second, report.Elapsed)

		report, _ = e.Process(ctx, action.Action{Groups: toAll(2)})
		require.Equal(t, "not_sent 0-1", report.String())
	})
}

func TestCancelledActionWaitsForItsHooks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := start(t, action.Config{}, 2, func(e *action.Engine, c action.Context) {
			if c.Rank == 0 {
				go succeed(e, c)
			}
		})
		require.NoError(t, e.RegisterReplyHook(replyType, func(action.Message) { time.Sleep(3 * time.Second) }))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		report, _ := e.Process(ctx, action.Action{Groups: toAll(2)})
		require.Equal(t, 3*time.Second, report.Elapsed)
	})
}

func TestLiveReportFollowsTheActionAndTheFinalOneStands(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := start(t, action.Config{}, 3, onlySend)
		require.Nil(t, e.Report())
		go func() { _, _ = e.Process(t.Context(), action.Action{Op: action.OpCollection, Groups: toAll(3)}) }()

		time.Sleep(time.Second)
		require.NoError(t, e.HandleReply(reply(action.Context{Rank: 1}, 0)))
		time.Sleep(time.Second)
		live := e.Report()
		require.Equal(t, action.ResultRunning, live.Result)
		require.Equal(t, "ok 1, pending 0,2", live.String())
		require.Equal(t, 2*time.Second, live.Elapsed)
		require.Equal(t, time.Second, live.Ranks[1].ReplyTime)

		time.Sleep(time.Minute)
		require.NoError(t, e.HandleReply(reply(action.Context{Rank: 0}, 0)))
		require.Equal(t, "ok 1, silent 0,2", e.Report().String())
		require.Equal(t, 5*time.Second, e.Report().Elapsed)
	})
}

func TestLateHookMayRunTheNextAction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := start(t, action.Config{}, 1, onlySend)
		_, err := e.Process(t.Context(), action.Action{Groups: toAll(1), SN: 1})
		require.ErrorIs(t, err, action.ErrFailed)
		require.NoError(t, e.RegisterReplyHook(replyType, func(action.Message) {
			_, err = e.Process(t.Context(), action.Action{Groups: toAll(1), SN: 2, NoReply: true})
		}))
		require.NoError(t, e.HandleReply(reply(action.Context{SN: 1}, 0)))
		require.NoError(t, err)
	})
}

func TestPanicInTheSendFunctionLeavesTheEngineUsable(t *testing.T) {
	e := start(t, action.Config{}, 2, func(e *action.Engine, c action.Context) {
		if c.SN == 1 {
			panic("transport bug")
		}
		succeed(e, c)
	})
	require.Panics(t, func() { _, _ = e.Process(t.Context(), action.Action{Groups: toAll(2), SN: 1}) })
	require.Equal(t, action.ResultCancelled, e.Report().Result)
	_, err := e.Process(t.Context(), action.Action{Groups: toAll(1), SN: 2})
	require.NoError(t, err)
	require.ErrorIs(t, e.HandleReply(reply(action.Context{Rank: 1, SN: 1}, 0)), action.ErrStale)
}

func TestOwnProtocolWithAttachments(t *testing.T) {
	// A body is the rank, the status, and then what is attached.
	protocol := &action.Protocol{
		Ops:          []action.OpSpec{{Name: "checkpoint", Limit: time.Minute}},
		MessageTypes: 1000,
		Parser: func(m action.Message, r action.Reply) action.Reply {
			r.Rank, r.Status = int32(m.Body[0]), int32(m.Body[1])
			if r.Status == 0 {
				r.Data = m.Body[2:]
			} else {
				r.ErrorText = string(m.Body[2:])
			}
			return r
		},
	}
	bodies := [][]string{{"\x00\x00saved", "\x00\x00again"}, {"\x01\x0bdisk full"}, {"\x02\x01oops", "\x02\x00"}}
	e := start(t, action.Config{Protocol: protocol}, 3, func(e *action.Engine, c action.Context) {
		onlySend(e, c)
		for _, text := range bodies[c.Rank] {
			body := []byte(text)
			require.NoError(t, e.HandleReply(action.Message{Type: 999, Body: body}))
			clear(body)
		}
	})
	report, _ := e.Process(t.Context(), action.Action{Groups: toAll(3)})
	require.Equal(t, "checkpoint", report.Name)
	require.Equal(t, "ok 0,2, failed 1 (status 11)", report.String())
	require.Equal(t, "saved", string(report.Ranks[0].Data))
	require.Equal(t, "disk full", report.Ranks[1].ErrorText)
	require.Empty(t, report.Ranks[2].ErrorText, "the text belongs to a status that was replaced")

	bodies[0] = []string{"\x00\x00"}
	report, _ = e.Process(t.Context(), action.Action{Groups: toAll(1)})
	require.Empty(t, report.Ranks[0].Data)

	tooLong := append([]byte{0, 0}, make([]byte, action.MaxAttachment+1)...)
	require.ErrorContains(t, e.HandleReply(action.Message{Body: tooLong}), "more than 10485760 bytes")
}

func TestARepeatThatChangesTheStatusBringsItsOwnAttachments(t *testing.T) {
	// A body is the status, and then what is attached as both data and text.
	protocol := &action.Protocol{
		Ops:          []action.OpSpec{{Name: "checkpoint", Limit: time.Minute}},
		SilentStatus: 11,
		Parser: func(m action.Message, r action.Reply) action.Reply {
			r.Rank, r.Status, r.Data, r.ErrorText = 0, int32(m.Body[0]), m.Body[1:], string(m.Body[1:])
			return r
		},
	}
	var bodies []string
	e := start(t, action.Config{Protocol: protocol}, 1, func(e *action.Engine, c action.Context) {
		onlySend(e, c)
		for _, body := range bodies {
			require.NoError(t, e.HandleReply(action.Message{Body: []byte(body)}))
		}
	})
	for _, bodies = range [][]string{
		{"\x0bbusy", "\x00kept"}, {"\x03oops", "\x00kept", "\x00again"}, {"\x00saved", "\x03kept"},
		{"\x00kept", "\x01a", "\x02b", "\x03c", "\x00again"},
	} {
		report, _ := e.Process(t.Context(), action.Action{Groups: toAll(1)})
		require.Equal(t, "kept", string(report.Ranks[0].Data), "%q", bodies)
		require.Equal(t, "kept", report.Ranks[0].ErrorText, "%q", bodies)
	}
	require.ErrorContains(t, e.HandleReply(action.Message{Body: []byte("\x05fifth")}), "more than 4 times")
}

func TestBadInputNamesItsCause(t *testing.T) {
	e := start(t, action.Config{}, 4, func(*action.Engine, action.Context) { t.Error("something was sent") })
	process := func(a action.Action) error {
		report, err := e.Process(t.Context(), a)
		require.Nil(t, report)
		return err
	}
	create := func(config action.Config) error {
		_, err := action.New(config)
		return err
	}
	with := func(p action.Protocol) error { return create(action.Config{Protocol: &p}) }
	oneOp := []action.OpSpec{{Limit: time.Second}}
	send := func(action.MessageType, []byte, action.Offer) error { return nil }
	_, policyErr := action.ParsePolicy("isolated")

	for cause, err := range map[string]error{
		"op 20":                   process(action.Action{Op: 20}),
		"rank 4 of group 0":       process(action.Action{Groups: toAll(5)}),
		"at most 4194304":         process(action.Action{Groups: []action.Group{{Ranks: make([]int32, 1<<22+1)}}}),
		"limit is negative":       process(action.Action{Limit: -1}),
		"policy 4":                process(action.Action{Policy: 4}),
		"policy -1":               create(action.Config{Policy: -1}),
		`"isolated"`:              policyErr,
		"ops, not 0":              with(action.Protocol{}),
		"limit of op 0":           with(action.Protocol{Ops: []action.OpSpec{{}}}),
		"message types, not -1":   with(action.Protocol{Ops: oneOp, MessageTypes: -1}),
		"silent status":           with(action.Protocol{Ops: oneOp, SilentStatus: -1}),
		"1048576 ranks, not 0":    e.Initialize(send, 0),
		"ranks, not 1048577":      e.Initialize(send, action.MaxWorld+1),
		"send function is nil":    e.Initialize(nil, 1),
		"message type 48":         e.HandleReply(action.Message{Type: 48}),
		"must have 12 bytes":      e.HandleReply(action.Message{}),
		"rank is outside":         e.DeclareLost(4),
		"result is negative":      e.HandleCallback(-1, action.Context{}),
		"the status hook is nil":  e.RegisterStatusHook(nil),
		"message type -1 is outs": e.RegisterReplyHook(-1, func(action.Message) {}),
	} {
		require.ErrorIs(t, err, action.ErrArgument, cause)
		require.ErrorContains(t, err, cause)
	}
}

func TestCallsInTheWrongState(t *testing.T) {
	e, err := action.New(action.Config{})
	require.NoError(t, err)
	_, err = e.Process(t.Context(), action.Action{})
	for _, err := range []error{err, e.DeclareLost(0), e.HandleReply(action.Message{})} {
		require.ErrorIs(t, err, action.ErrState)
	}

	e = start(t, action.Config{}, 1, func(e *action.Engine, c action.Context) {
		err = e.Initialize(func(action.MessageType, []byte, action.Offer) error { return errors.New("no") }, 9)
		succeed(e, c)
	})
	_, _ = e.Process(t.Context(), action.Action{Groups: toAll(1)})
	require.ErrorIs(t, err, action.ErrBusy)
}

func TestFailureIsLoggedOnceAndBriefly(t *testing.T) {
	const world = 10_000
	core, logs := observer.New(zap.InfoLevel)
	e := start(t, action.Config{Logger: zap.New(core)}, world, func(e *action.Engine, c action.Context) {
		onlySend(e, c)
		_ = e.HandleReply(reply(c, c.Rank%2*(100+c.Rank)))
	})
	_, _ = e.Process(t.Context(), action.Action{Groups: toAll(1)})
	require.Zero(t, logs.Len())

	_, _ = e.Process(t.Context(), action.Action{Groups: toAll(world)})
	require.Equal(t, 1, logs.Len())
	ranks := logs.All()[0].ContextMap()["ranks"].(string)
	require.Contains(t, ranks, "62 and 4968 more, failed 1 (status 101)")
	require.Contains(t, ranks, "and 4964 more (other statuses)")
	require.Less(t, len(ranks), 500)
}

// A lost wake-up would show as time passing: every event here comes at once.
func TestEventsFromManyGoroutines(t *testing.T) {
	const world, actions = 200, 40
	for _, policy := range policies {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(1, uint64(policy)))
			var events sync.WaitGroup
			var hooks atomic.Int32
			e := start(t, action.Config{Policy: policy}, world, func(e *action.Engine, c action.Context) {
				message, order := reply(c, 0), random.IntN(4)
				if order == 0 {
					events.Go(func() { _ = e.HandleReply(message) })
				}
				events.Go(func() { onlySend(e, c) })
				events.Go(func() { _ = e.HandleReply(message) })
				if c.Rank%50 == 0 {
					events.Go(func() { e.Report() })
				}
			})
			require.NoError(t, e.RegisterReplyHook(replyType, func(action.Message) {
				runtime.Gosched()
				hooks.Add(1)
			}))
			for sn := range uint16(actions) {
				report, err := e.Process(t.Context(), action.Action{Groups: toAll(world), SN: sn})
				require.NoError(t, err)
				require.Zero(t, report.Elapsed)
				require.EqualValues(t, world, hooks.Swap(0))
			}
			events.Wait()
		})
	}
}

func TestEventsAllocateNothing(t *testing.T) {
	allocations := func(world int) float64 {
		messages := make([]action.Message, world)
		for rank := range messages {
			messages[rank] = reply(action.Context{Rank: int32(rank)}, 0)
		}
		e := start(t, action.Config{}, world, func(e *action.Engine, c action.Context) {
			onlySend(e, c)
			_ = e.HandleReply(messages[c.Rank])
		})
		a := action.Action{Groups: toAll(world)}
		return testing.AllocsPerRun(10, func() { _, _ = e.Process(t.Context(), a) })
	}
	require.Equal(t, allocations(1), allocations(1000))
}

func TestMemoryPerRankWithOneReport(t *testing.T) {
	const world = 100_000
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	a, before := action.Action{Groups: toAll(world)}, heap()
	e := start(t, action.Config{}, world, succeed)
	report, err := e.Process(t.Context(), a)
	require.NoError(t, err)
	require.LessOrEqual(t, (heap()-before)/world, int64(128))
	runtime.KeepAlive([]any{e, a, report})
}

// Harmless events between offers must not cost a pass over the ranks each, nor hide a fault for long.
func TestFailFastLooksBetweenManyGroupsNowAndThen(t *testing.T) {
	const world = 6400
	groups := make([]action.Group, world)
	for rank := range groups {
		groups[rank].Ranks = []int32{int32(rank)}
	}
	e := start(t, action.Config{Policy: action.FailFast}, world, func(e *action.Engine, c action.Context) {
		if c.Rank != 1001 {
			succeed(e, c)
		}
		_ = e.DeclareLost(c.Rank)
	})
	report, _ := e.Process(t.Context(), action.Action{Groups: groups})
	require.Equal(t, "ok 0-1000,1002-1099, lost 1001, not_sent 1100-6399", report.String())
}
