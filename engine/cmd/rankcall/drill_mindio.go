package main

import (
	"rankcall/engine/action"
	"rankcall/engine/control"
	"rankcall/engine/control/mindio"
)

// firstStep is the step at which the ranks start. To a MindIO controller, a job at step 0 has nothing to save.
func (d *drill) firstStep() int64 {
	if d.mindIOWorld > 0 {
		return 1
	}
	return 0
}

// followStepLock holds the ranks at the step that prelock names, until notify_normal. A MindIO controller saves
// only from ranks that are at that step.
func (d *drill) followStepLock(worker *control.Worker, request *mindio.Request) {
	d.stepMu.Lock()
	defer d.stepMu.Unlock()
	switch request.Op {
	case action.OpPrelock:
		d.stepLocked = true
		_ = worker.SetProgress(request.Step, trainPhase) // A request with a step below 1 reaches no handler.
	case action.OpNotifyNormal:
		d.stepLocked = false
	}
}

// replicaReport says that each group of neighbours holds copies of one optimizer.
func replicaReport(rank, world int) *mindio.ReplicaReport {
	group := make([]int32, replicaGroupSize(world))
	for i := range group {
		group[i] = int32(rank - rank%len(group) + i)
	}
	return &mindio.ReplicaReport{Optimizers: []mindio.Optimizer{{Replicas: int32(len(group)), Ranks: group}}}
}

// replicaGroupSize divides the world, because a MindIO controller saves nothing unless all groups have one size.
// It is at most 8 where that leaves each rank a copy: large groups make the reports grow with the world's square.
func replicaGroupSize(world int) int {
	for size := 8; size > 1; size-- {
		if world%size == 0 {
			return size
		}
	}
	size := min(9, world)
	for world%size != 0 {
		size++
	}
	return size
}
