package decide

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"rankcall/engine/internal/testnet"
)

func TestMain(m *testing.M) { testnet.Main(m) }

// job is a coordinator and two machines with two ranks each, on fake time.
type job struct {
	coordinator *Coordinator
	machines    []*Machine
	ranks       []Rank
	directive   Directive
	now         time.Duration
	lost        map[int]bool
}

func newJob() *job {
	j := &job{coordinator: NewCoordinator(4, 2), machines: []*Machine{NewMachine(), NewMachine()}, directive: Directive{Order: Run}, lost: map[int]bool{}}
	for rank := range int32(4) {
		j.ranks = append(j.ranks, Rank{Rank: rank, Guarded: true})
		j.machineOf(rank).Update(j.ranks[rank])
	}
	j.round()
	return j
}

func (j *job) machineOf(rank int32) *Machine { return j.machines[rank/2] }

func (j *job) round() Directive {
	summaries := make([]*Summary, len(j.machines))
	for number, machine := range j.machines {
		if !j.lost[number] {
			machine.Apply(j.directive)
			summaries[number] = new(machine.Summary())
		}
	}
	j.directive = j.coordinator.Decide(j.now, summaries)
	return j.directive
}

func (j *job) report(rank int32, kind Kind, at Position) {
	j.machineOf(rank).Report(&Trouble{Kind: kind, Attempt: j.ranks[rank].Attempt, Rank: rank, Cause: fmt.Sprint("rank ", rank, " ", kind), At: at})
}

// obey does what a supervisor does with its machine's directive.
func (j *job) obey(rank int32) {
	directive := j.machineOf(rank).Directive()
	j.ranks[rank].Attempt, j.ranks[rank].Gone = directive.Attempt, directive.Order != Run
	j.machineOf(rank).Update(j.ranks[rank])
}

// settle runs rounds, and has all supervisors obey, until nothing changes.
func (j *job) settle() Directive {
	for range 4 {
		j.round()
		for rank := range int32(4) {
			j.obey(rank)
		}
	}
	return j.directive
}

func TestTheFirstCauseIsToldFromItsConsequences(t *testing.T) {
	j := newJob()
	j.report(0, Consequence, Position{})
	require.Equal(t, Run, j.round().Order)
	require.True(t, j.coordinator.Waiting())

	j.now += SettleTime - 1
	j.report(2, Raised, Position{})
	j.report(3, Died, Position{})
	j.report(2, Died, Position{})
	require.Equal(t, Kill, j.round().Order)
	require.Equal(t, "rank 3 died", j.directive.Trouble.Cause)
	require.Equal(t, Directive{Order: Run, Attempt: 1}, j.settle())
}

func TestAConsequenceWithNoCauseIsTheCause(t *testing.T) {
	j := newJob()
	j.now += time.Hour
	j.report(1, Consequence, Position{})
	j.round()
	j.now += SettleTime - 1
	require.Equal(t, Run, j.round().Order)
	j.now++
	require.Equal(t, Kill, j.round().Order)
}

func TestTheThirdFailureWithoutProgressEndsTheJob(t *testing.T) {
	j := newJob()
	// A later loop is further, whatever its step.
	for attempt, at := range []Position{{1, 50}, {1, 50}, {1, 51}, {0, 0}, {2, 7}, {2, 6}} {
		j.report(1, Raised, at)
		require.Equal(t, Directive{Order: Run, Attempt: attempt + 1}, j.settle())
	}
	j.report(2, Died, Position{2, 7})
	require.Equal(t, End, j.settle().Order)
	require.Equal(t, StatusFailed, j.directive.Status)
	require.Equal(t, "rank 2 died; the job has failed 3 times without getting further", j.directive.Trouble.Cause)
	require.True(t, j.machines[0].Ended() && j.machines[1].Ended())
}

func TestWhatEndsAJobDoesSoDuringARecoveryToo(t *testing.T) {
	for cause, happen := range map[string]func(*job){
		"rank 3 signalled":                          func(j *job) { j.report(3, Signalled, Position{}) },
		"the supervisor of rank 3 has died":         func(j *job) { j.machines[1].Leave(3) },
		"a machine is lost (its ranks: 2-3)":        func(j *job) { j.lost[1] = true },
		"rank 0 died, and 4 ranks cannot be killed": func(j *job) { j.now += KillTimeout },
	} {
		j := newJob()
		j.report(0, Died, Position{})
		require.Equal(t, Kill, j.round().Order)
		happen(j)
		require.Equal(t, End, j.round().Order)
		require.Equal(t, cause, j.directive.Trouble.Cause)
		require.Equal(t, StatusRetry, j.directive.Status)
	}
}

func TestTheOwnersStopEndsAJobWithSuccessWhateverElseHappens(t *testing.T) {
	j := newJob()
	j.report(0, Died, Position{})
	require.Equal(t, Kill, j.round().Order)
	j.report(1, Signalled, Position{})
	j.report(3, Stopped, Position{})
	require.Equal(t, End, j.round().Order)
	require.Equal(t, Stopped, j.directive.Trouble.Kind)
	require.Zero(t, j.directive.Status)
}

func TestAJobIsRestartedOnlyIfAllRanksAreGuarded(t *testing.T) {
	for _, becomesGuarded := range []bool{true, false} {
		j := newJob()
		j.machines[1].Update(Rank{Rank: 3})
		j.report(0, Died, Position{})
		require.Equal(t, Run, j.round().Order)
		j.machines[1].Update(Rank{Rank: 3, Guarded: becomesGuarded})
		j.now += SettleTime
		require.Equal(t, map[bool]Order{true: Kill, false: End}[becomesGuarded], j.round().Order)
	}
}

func TestARankThatFinishesAsTheOthersAreKilledEndsTheJob(t *testing.T) {
	j := newJob()
	j.report(3, Died, Position{})
	require.Equal(t, Kill, j.round().Order)
	j.ranks[0].Guarded = false
	require.Equal(t, End, j.settle().Order)
}

func TestAFatalTroubleIsNotRetried(t *testing.T) {
	j := newJob()
	j.report(0, Died, Position{})
	j.report(3, Fatal, Position{})
	require.Equal(t, End, j.round().Order)
	require.Equal(t, StatusFailed, j.directive.Status)
}

func TestANormalEndIsNoTrouble(t *testing.T) {
	j := newJob()
	for rank := range int32(2) {
		require.False(t, j.machines[0].Ended())
		j.machines[0].Update(Rank{Rank: rank, Gone: true})
		j.machines[0].Leave(rank)
	}
	require.True(t, j.machines[0].Ended())
	require.Equal(t, Run, j.round().Order)
}

// Supervisors obey and report in any order, and old directives come again.
func TestAttemptsNeverOverlapAndEachFailureCostsOne(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		j, failed, step := newJob(), map[int]bool{}, int64(0)
		past := []Directive{j.directive}
		anyRank := rapid.Int32Range(0, 3)
		t.Repeat(map[string]func(*rapid.T){
			"round": func(*rapid.T) { past = append(past, j.directive); j.round() },
			"obey":  func(t *rapid.T) { j.obey(anyRank.Draw(t, "rank")) },
			"fail": func(t *rapid.T) {
				rank := anyRank.Draw(t, "rank")
				step++
				failed[j.ranks[rank].Attempt] = true
				j.report(rank, rapid.SampledFrom([]Kind{Died, Raised, Stalled}).Draw(t, "kind"), Position{1, step})
			},
			"repeat a directive": func(t *rapid.T) {
				j.machineOf(anyRank.Draw(t, "rank")).Apply(rapid.SampledFrom(past).Draw(t, "directive"))
			},
			"": func(t *rapid.T) {
				for _, a := range j.ranks {
					for _, b := range j.ranks {
						require.True(t, a.Gone || b.Gone || a.Attempt == b.Attempt, "%v runs beside %v", a, b)
					}
				}
			},
		})
		j.settle()
		require.Equal(t, Directive{Order: Run, Attempt: len(failed)}, j.settle())
	})
}
