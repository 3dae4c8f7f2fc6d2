package simulation

import (
	"errors"
	"fmt"

	"go.uber.org/zap"

	"rankcall/engine/snapshot/internal/coordinator"
	"rankcall/engine/snapshot/internal/layout"
	"rankcall/engine/snapshot/internal/machine"
	"rankcall/engine/snapshot/internal/parity"
)

var errGone = errors.New("the process has ended")

// keeper is one keeper's process. A keeper that replaces it at its address is another.
type keeper struct {
	job     *job
	address string
	core    *machine.Keeper
	memory  memory
	dead    bool
	// silentUntil is when the keeper answers a controller, and reaches other keepers, again.
	silentUntil int
	heardAt     int // When its last directive came.

	waiters    []*actor
	delayed    []*exchange // The reports that wait while the core is busy.
	controller *controller
	indexes    map[uint64]bool // The hashes of the indexes that other keepers have sent.
	streams    int             // How many transfers read its memory.
	traffic    traffic

	// What the oracle has seen of the keeper.
	formed, started *run
	committed       layout.ID
	// needs has the size of the last buffer of each rank in the started run, and that of the parity.
	needs map[int32]int64
}

const parityKey = -1

var noLog = zap.NewNop()

func (j *job) newKeeper(address string) *keeper {
	k := &keeper{job: j, address: address, indexes: map[uint64]bool{}, needs: map[int32]int64{}}
	k.memory = memory{job: j, allocated: map[*actor]int64{}}
	clockError := j.Int64N(j.clockError + 1)
	k.core = machine.New(machine.Config{
		Memory: &k.memory, Random: j.Uint64, Start: k.startTask, SmallBytes: j.smallBytes, Log: noLog,
		UnixMilli: func() int64 { return int64(j.now) + clockError },
		Unlocked: func(work func()) {
			k.changed()
			j.mayPause()
			work()
			j.mayPause()
		},
	})
	j.keepers, j.at[address] = append(j.keepers, k), k
	j.tracef("%v starts", k)
	return k
}

func (k *keeper) String() string { return "keeper " + k.address }

// kill closes the core. Nobody sees a difference from a crash, and the buffers that are left show a leak.
func (k *keeper) kill() {
	if !k.dead {
		k.job.tracef("%v dies", k)
		k.dead = true
		k.core.Close(errGone)
		k.changed()
	}
}

// changed is the release of the lock after a change.
func (k *keeper) changed() {
	if roster, _ := k.core.Roster(); roster != nil && len(roster.Addresses) == 1 {
		k.decideAlone(roster)
	}
	k.job.changes++
	for _, a := range k.waiters {
		k.job.wake(a)
	}
	k.waiters = k.waiters[:0]
	if len(k.delayed) > 0 && (k.dead || !k.core.Busy()) {
		for _, e := range k.delayed {
			e.reply()
		}
		k.delayed = k.delayed[:0]
	}
}

// decideAlone is the controller of a job on one machine.
func (k *keeper) decideAlone(roster *coordinator.Roster) {
	for before := k.core.Report(); ; {
		after := k.apply(coordinator.Decide(roster, []*coordinator.Report{before}))
		if after.Nonce == before.Nonce && after.Run == before.Run && after.Offer == before.Offer && after.Promise == before.Promise {
			return
		}
		before = after
	}
}

// cutOffTicks is how long a keeper goes without a directive before it takes the others as missing.
const cutOffTicks = 20

// decideCutOff is a round of a keeper that reaches no controller, with its own report alone.
func (k *keeper) decideCutOff() {
	if roster, self := k.core.Roster(); roster != nil && k.job.now-k.heardAt >= cutOffTicks {
		reports := make([]*coordinator.Report, len(roster.Addresses))
		reports[self] = k.core.Report()
		k.apply(coordinator.Decide(roster, reports))
		k.changed()
	}
}

func (k *keeper) apply(d *coordinator.Directive) *coordinator.Report {
	k.heardAt = k.job.now
	k.core.Apply(d)
	report := k.core.Report()
	if k.job.trace != nil {
		k.job.tracef("%v is told %s\n%7s and has %s", k, k.job.encode(d), "", k.job.encode(report))
	}
	k.job.observe(k, report)
	return report
}

// await calls the core again after each change, until it has an answer or the caller has gone.
func (k *keeper) await(gone *bool, call func() error) error {
	for !k.dead && !*gone {
		err := call()
		if _, waiting := err.(machine.Waiting); !waiting {
			return err
		}
		k.job.lastWait = err
		k.waiters = append(k.waiters, k.job.current)
		k.job.park()
	}
	return errGone
}

func (k *keeper) startTask(task *machine.Task) {
	j, p := k.job, &peers{from: k}
	rebuilds := k.core.Report().Offer != nil
	if rebuilds {
		j.tally["rebuilds begun"]++
		j.rebuilding++
	}
	a := j.spawn(j.delay(), func() {
		for err := task.Try(p); err != nil; err = task.Try(p) {
			j.tracef("%v tries again: %v", k, err)
			j.tally["retried tasks"]++
			k.changed()
			j.sleep(5 + j.IntN(20))
		}
		k.noteAllocation(parityKey)
		if rebuilds {
			j.rebuilding--
		}
		j.noteStored(k, p.generation, rebuilds)
		k.changed()
	})
	task.Cancel = func() {
		p.cancelled = true
		j.wake(a)
	}
}

func (k *keeper) noteAllocation(key int32) {
	if size, ok := k.memory.allocated[k.job.current]; ok {
		k.needs[key] = size
		delete(k.memory.allocated, k.job.current)
	}
}

// has reports that the keeper serves a role's parity, and so has all of the role.
func (k *keeper) has(id layout.ID, role int) bool {
	_, release, err := k.core.Open(parity.Range{Generation: id, Role: role, Parity: true})
	if err == nil {
		release()
	}
	return err == nil
}

func (k *keeper) describe() string {
	status := k.core.Status()
	return fmt.Sprintf("%v is %s at step %d (%s)", k, status.State, status.Step, status.Reason)
}
