package main

import (
	"bytes"
	"flag"
	"math"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"rankcall/engine/action"
	"rankcall/engine/action/statustable"
)

// Flags on the command line override these.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "1500", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

const (
	twinWorld      = 70
	twinLimit      = 5 * time.Second
	quickWaitBound = twinLimit / 100
)

// The ranks straddle a block of the watch.
var twinRanks = rapid.SampledFrom([]int32{0, 1, 64, 69})

type recorder interface {
	Callback(rank int32, sn uint16, result int32) statustable.Outcome
	Reply(rank int32, sn uint16, status int32, now time.Duration, data []byte, text string) (statustable.Outcome, statustable.Word)
	Settle(rank int32, replied statustable.Word)
	DeclareLost(rank int32) statustable.Outcome
	DeclareBack(rank int32) statustable.Outcome
	SetLink(rank int32, link statustable.Link) statustable.Outcome
}

type side struct {
	memory  cStatusTable
	events  recorder
	machine *action.Machine
}

type runningHook struct {
	rank   int32
	word   statustable.Word
	serial int // Of the action that was the latest when it began.
}

// twins runs the same actions on two machines. Go records the events of the first machine, and C those of the second.
// It plays the loop, the transport and the clock, and keeps its own account of what each rank has done.
type twins struct {
	*rapid.T
	sides [2]side
	now   time.Duration

	serial     int
	action     action.Action
	began      time.Duration
	command    *action.Command   // Nil between actions.
	commands   []*action.Command // Of each side.
	wakeups    uint32            // Before the last step.
	cancelled  bool
	hooks      []runningHook
	sends      map[int32]uint32
	lastStatus map[int32]int32
	lastResult map[int32]int32
}

// agree does something to both sides and requires the same answer and the same memory.
func agree[T any](w *twins, do func(side) T) T {
	fromGo, fromC := do(w.sides[0]), do(w.sides[1])
	require.Equal(w, fromGo, fromC)
	require.True(w, bytes.Equal(w.sides[0].memory.memory(), w.sides[1].memory.memory()), "the tables differ")
	return fromGo
}

func (w *twins) wakeupsNow() uint32 { return w.sides[0].memory.view().Wakeups() }

func (w *twins) begin() {
	lastGroups := w.action.Groups
	w.action = action.Action{
		Op:      rapid.SampledFrom([]action.Op{action.OpRepair, action.OpPause, action.OpSaveCkpt}).Draw(w.T, "op"),
		SN:      rapid.Uint16Range(0, 1).Draw(w.T, "sn"),
		NoReply: rapid.IntRange(0, 3).Draw(w.T, "no reply") == 3,
		Retries: rapid.Uint32Range(0, 2).Draw(w.T, "retries"),
		Limit:   twinLimit,
		Policy:  rapid.SampledFrom([]action.Policy{action.MindIO, action.Isolate, action.FailFast}).Draw(w.T, "policy"),
	}
	for _, ranks := range rapid.SliceOfN(rapid.SliceOfN(twinRanks, 0, 3), 1, 3).Draw(w.T, "groups") {
		w.action.Groups = append(w.action.Groups, action.Group{Ranks: ranks})
	}
	if rapid.Bool().Draw(w.T, "same groups") && lastGroups != nil {
		w.action.Groups = lastGroups
	}
	w.serial++
	w.sends = map[int32]uint32{}
	w.began, w.cancelled = w.now, false
	w.lastStatus, w.lastResult = map[int32]int32{}, map[int32]int32{}
	require.NoError(w, agree(w, func(s side) error { return s.machine.Begin(w.now, w.action) }))
	w.step(false)
}

func (w *twins) step(refused bool) {
	w.wakeups = w.wakeupsNow()
	input := action.Input{Now: w.now, Refused: refused, Cancelled: w.cancelled}
	w.commands = nil
	w.command = agree(w, func(s side) *action.Command {
		w.commands = append(w.commands, s.machine.Step(input))
		return w.commands[len(w.commands)-1]
	})
	for _, rank := range w.command.Offer.Ranks {
		w.sends[rank]++
	}
	if w.command.Kind == action.Finish {
		w.checkVerdict()
		w.command = nil
	}
}

// offer plays the send function, which may take some ranks and refuse the rest.
func (w *twins) offer() {
	refused := rapid.IntRange(0, 4).Draw(w.T, "refuse") == 4
	taken := rapid.IntRange(0, len(w.command.Offer.Ranks)).Draw(w.T, "taken")
	for _, command := range w.commands {
		copy(command.Offer.Ranks, slices.Repeat([]int32{action.Taken}, taken))
	}
	w.step(refused)
}

func (w *twins) callback(rank int32, sn uint16, result int32) {
	if agree(w, func(s side) statustable.Outcome { return s.events.Callback(rank, sn, result) }) <= statustable.Repeat {
		w.lastResult[rank] = result
	}
}

func (w *twins) reply(rank int32, sn uint16, status int32, slowHook bool) {
	type recorded struct {
		statustable.Outcome
		statustable.Word
	}
	got := agree(w, func(s side) recorded {
		outcome, word := s.events.Reply(rank, sn, status, w.now, nil, "")
		return recorded{outcome, word}
	})
	if got.Outcome <= statustable.Repeat {
		w.lastStatus[rank] = status
	}
	if got.Outcome == statustable.First {
		w.hooks = append(w.hooks, runningHook{rank, got.Word, w.serial})
		if !slowHook {
			w.endHook(len(w.hooks) - 1)
		}
	}
}

func (w *twins) endHook(index int) {
	hook := w.hooks[index]
	w.hooks = slices.Delete(w.hooks, index, index+1)
	agree(w, func(s side) bool { s.events.Settle(hook.rank, hook.word); return true })
}

func (w *twins) event() {
	rank, sn := twinRanks.Draw(w.T, "rank"), w.action.SN
	switch rapid.IntRange(0, 19).Draw(w.T, "oddity") {
	case 18:
		sn++
	case 19:
		rank = rapid.SampledFrom([]int32{-1, twinWorld, math.MaxInt32}).Draw(w.T, "odd rank")
	}
	value := rapid.SampledFrom([]int32{0, 0, 0, 0, 1, 11, -1, math.MaxInt32}).Draw(w.T, "value")
	switch kind := rapid.IntRange(0, 16).Draw(w.T, "event"); {
	case kind < 3:
		w.callback(rank, sn, 0)
		w.reply(rank, sn, 0, false)
	case kind < 6:
		w.callback(rank, sn, value)
	case kind < 9:
		w.reply(rank, sn, value, rapid.Bool().Draw(w.T, "slow hook"))
	case kind == 9 && len(w.hooks) > 0:
		w.endHook(rapid.IntRange(0, len(w.hooks)-1).Draw(w.T, "hook"))
	case kind == 10:
		agree(w, func(s side) statustable.Outcome { return s.events.DeclareBack(rank) })
	case kind == 11:
		agree(w, func(s side) statustable.Outcome { return s.events.DeclareLost(rank) })
	case kind > 12:
		agree(w, func(s side) statustable.Outcome { return s.events.SetLink(rank, statustable.Link(kind-13)) })
	}
}

// advance does what a loop would do next.
func (w *twins) advance() {
	switch {
	case w.command == nil:
		w.begin()
	case w.command.Kind == action.Send:
		w.offer()
	case w.wakeupsNow() != w.wakeups:
		w.step(false)
	case w.command.Until == action.Forever:
		require.True(w, w.hookRuns(), "the action waits for ever, though none of its hooks is running")
		w.endHook(0)
	default:
		w.sleep()
	}
}

// sleep lets a wait time out, after checking that no wake-up was due.
func (w *twins) sleep() {
	until := w.command.Until
	require.Greater(w, until, w.now)
	if inQuickWait := until-w.now <= quickWaitBound; !inQuickWait {
		w.step(false)
		require.True(w, w.command != nil && w.command.Kind == action.Wait, "a wake-up was lost")
		if w.wakeupsNow() != w.wakeups || w.command.Until == action.Forever {
			return
		}
		if w.action.Policy == action.MindIO {
			require.Equal(w, until, w.command.Until, "a wake-up was lost")
		}
		until = w.command.Until
	}
	w.now = until
	w.step(false)
}

func (w *twins) hookRuns() bool {
	return slices.ContainsFunc(w.hooks, func(h runningHook) bool { return h.serial == w.serial })
}

func (w *twins) checkVerdict() {
	require.False(w, w.hookRuns(), "the action ended while one of its hooks was running")
	report := agree(w, func(s side) *action.Report { return s.machine.Report(w.now) })
	ok := w.command.Err == nil
	require.Equal(w, ok, report.Result == action.ResultOK)

	var toBlame []int32
	for _, line := range report.Ranks {
		require.Equal(w, w.sends[line.Rank], line.Sends)
		status, answered := w.lastStatus[line.Rank]
		result, calledBack := w.lastResult[line.Rank]
		succeeded := answered && status == 0
		if w.action.NoReply {
			succeeded = calledBack && result == 0 || answered
		}
		if ok || line.State == action.StateOK {
			require.True(w, succeeded, "rank %d has not succeeded", line.Rank)
			require.Equal(w, action.StateOK, line.State)
		}
		if line.State.ToBlame() {
			toBlame = append(toBlame, line.Rank)
		}
	}
	if w.action.Policy != action.MindIO && !ok {
		require.ElementsMatch(w, toBlame, w.command.Blamed)
		require.LessOrEqual(w, w.now-w.began, time.Duration(w.action.Retries+1)*twinLimit)
		require.True(w, w.cancelled || report.Count(action.StateOK) < len(report.Ranks), "nobody is at fault")
	}
}

func TestEventPathsAgreeAndActionsEndRightly(t *testing.T) {
	config, err := action.Config{}.Checked()
	require.NoError(t, err)
	rapid.Check(t, func(t *rapid.T) {
		w := &twins{T: t}
		for i := range w.sides {
			memory := newCStatusTable(twinWorld)
			defer memory.free()
			w.sides[i] = side{memory, memory, action.NewMachine(memory.view(), config, "")}
		}
		w.sides[0].events = w.sides[0].memory.view()

		w.begin()
		for range 60 {
			switch move := rapid.IntRange(0, 39).Draw(t, "move"); {
			case move == 39 && w.command != nil:
				w.cancelled = true
				w.step(false)
			case move%3 == 0:
				w.advance()
			default:
				w.event()
			}
		}
		for steps := 0; w.command != nil; steps++ {
			require.Less(t, steps, 1000, "the action does not end")
			w.advance()
		}
	})
}
