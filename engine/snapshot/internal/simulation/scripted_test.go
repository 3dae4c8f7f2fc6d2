package simulation

// These tests take one keeper through cases that random jobs are too short for.

import (
	"testing"

	"github.com/stretchr/testify/require"

	"rankcall/engine/snapshot/internal/coordinator"
	"rankcall/engine/snapshot/internal/machine"
)

var alone = &coordinator.Roster{World: 1, Addresses: []string{""}}

// loneKeeper is the core of a job with one rank, without a scheduler.
type loneKeeper struct {
	*machine.Keeper
	memory *memory
	tasks  []*machine.Task
}

func newLoneKeeper() *loneKeeper {
	j := newJob(1, tally{}, nil)
	k := &loneKeeper{memory: &memory{job: j, allocated: map[*actor]int64{}}}
	k.Keeper = machine.New(machine.Config{
		Memory: k.memory, Random: j.Uint64, UnixMilli: func() int64 { return 0 }, Log: noLog,
		Unlocked: func(work func()) { work() }, Start: func(task *machine.Task) { k.tasks = append(k.tasks, task) },
	})
	return k
}

func (k *loneKeeper) decide() *coordinator.Directive {
	return coordinator.Decide(alone, []*coordinator.Report{k.Report()})
}

func (k *loneKeeper) runTasks() {
	for _, task := range k.tasks {
		_ = task.Try(zeros(k.Manifest))
	}
	k.tasks = nil
}

func (k *loneKeeper) settle() {
	k.runTasks()
	for range 4 {
		k.Apply(k.decide())
	}
}

// save returns the answer of Begin.
func (k *loneKeeper) save(t *testing.T, member *machine.Member, step, size int64) bool {
	k.settle()
	recorded, err := member.Begin(step, false, false)
	require.NoError(t, err)
	if recorded {
		_, err = member.Reserve(checkedDeclaration(t, 0, 1, piece{name: "own", size: size}))
		require.NoError(t, err)
		require.NoError(t, member.Commit())
	}
	k.settle()
	return recorded
}

func TestAHoldPausesAJobWhoseStateHasGrown(t *testing.T) {
	k := newLoneKeeper()
	k.memory.limit = 4000
	member, err := k.Join(alone, 0, 0)
	require.NoError(t, err)
	k.save(t, member, 1, 1000)
	hold, err := k.HoldNewest()
	require.NoError(t, err)
	k.save(t, member, 2, 1000)

	k.save(t, member, 3, 2500) // Only this try shows that there is no room.
	require.False(t, k.save(t, member, 4, 2500))
	require.Equal(t, "paused", k.Status().State)
	require.EqualValues(t, 2, k.Status().Step)

	hold.Release()
	require.True(t, k.save(t, member, 5, 2500))
	require.Equal(t, "recording", k.Status().State)
	require.EqualValues(t, 5, k.Status().Step)
}

func TestALateDirectiveDropsNoStateAfterFinishHasFailed(t *testing.T) {
	k := newLoneKeeper()
	member, err := k.Join(alone, 0, 0)
	require.NoError(t, err)
	k.save(t, member, 1, 10)
	require.ErrorAs(t, member.Finish(), new(machine.Waiting))
	late := k.decide()
	require.True(t, late.Finished)

	k.Apply(&coordinator.Directive{Run: late.Run, Started: true, Missing: "no word from another keeper"})
	k.GiveUpMissing()
	require.ErrorIs(t, member.Finish(), machine.ErrRunEnded)
	k.Apply(late)
	require.False(t, k.Finished())
}
