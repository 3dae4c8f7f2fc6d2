package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"rankcall/engine/action"
	"rankcall/engine/control"
	"rankcall/engine/internal/errs"
)

// echoBudget bounds the bytes that a process's ranks echo for one action, all of which end up in one report.
const echoBudget = 64 << 20

const trainPhase = "train"

// drill says how the stand-in ranks of "rankcall worker" behave: which are slow, fail or stall. Only runs and
// stepLocked change after assign has returned.
type drill struct {
	flags               flagSet
	names               []string // Of the handlers; nil for every name.
	delay, stepInterval time.Duration
	failStatus          int32
	mindIOWorld         int // Zero unless the ranks imitate MindIO's processors.
	ranksPerHost        int // Zero unless the ranks state made-up hosts.

	slow, failing, stalled map[int32]bool
	echoLimit              int
	runs                   atomic.Int64
	runLog                 *runLog // Nil for none.

	stepMu     sync.Mutex // Held to set a step, and guards stepLocked.
	stepLocked bool       // A MindIO controller has locked the ranks at a step.
}

func addDrillFlags(flags flagSet) *drill {
	d := &drill{flags: flags}
	flags.StringSliceVar(&d.names, "names", nil, "handle only these `NAMES`, separated by commas, and MindIO's ops")
	flags.duration(&d.delay, "delay", "take this long over each action")
	flags.String("slow-ranks", "", "apply --delay only to these `RANKS`")
	flags.String("fail-ranks", "", "fail every action on these `RANKS`")
	flags.Int32Var(&d.failStatus, "fail-status", 1, "fail with status `N`; on all ranks, unless --fail-ranks is given")
	flags.duration(&d.stepInterval, "step-interval", "advance the step this often")
	flags.String("stall-ranks", "", "keep these `RANKS` at their first step while the others advance")
	flags.IntVar(&d.ranksPerHost, "ranks-per-host", 0, "state made-up hosts of `N` ranks each, from host-0 on, in place of this machine")
	flags.String("run-log", "", "append a line of JSON to this `FILE` as each handler begins and ends, with its rank, name and id")
	flags.IntVar(&d.mindIOWorld, "mindio-world", 0, "hold state that a real MindIO controller of `N` ranks can have saved")
	return d
}

// assign checks the parsed flags, and decides which of the process's ranks are slow, failing or stalled.
func (d *drill) assign(ranks []int32) (err error) {
	given := d.flags.Changed
	switch {
	case given("slow-ranks") && d.delay == 0:
		return usageError("--slow-ranks needs --delay")
	case given("stall-ranks") && d.stepInterval == 0:
		return usageError("--stall-ranks needs --step-interval")
	case d.failStatus < 1:
		return usageError("--fail-status must be at least 1, not %d", d.failStatus)
	case given("ranks-per-host") && d.ranksPerHost < 1:
		return usageError("--ranks-per-host must be at least 1, not %d", d.ranksPerHost)
	}
	own := make(map[int32]bool, len(ranks))
	for _, rank := range ranks {
		own[rank] = true
	}
	if d.slow, err = d.chosenRanks("slow-ranks", own, d.delay > 0); err != nil {
		return err
	}
	if d.failing, err = d.chosenRanks("fail-ranks", own, given("fail-status")); err != nil {
		return err
	}
	if d.stalled, err = d.chosenRanks("stall-ranks", own, false); err != nil {
		return err
	}
	if given("names") {
		for _, op := range action.MindIOProtocol("").Ops {
			d.names = append(d.names, control.MindIOPrefix+op.Name)
		}
	}
	d.echoLimit = echoBudget / len(ranks)
	if given("run-log") {
		if d.runLog, err = openRunLog(d.flags.Lookup("run-log").Value.String()); err != nil {
			return usageError("--run-log: %w", err)
		}
	}
	return nil
}

func (d *drill) chosenRanks(flag string, own map[int32]bool, allByDefault bool) (map[int32]bool, error) {
	if !d.flags.Changed(flag) {
		if allByDefault {
			return own, nil
		}
		return nil, nil
	}
	chosen := newRankSet(action.MaxWorld)
	ranks, err := chosen.addRanges(d.flags.Lookup(flag).Value.String())
	if err != nil {
		return nil, usageError("--%s: %w", flag, err)
	}
	for _, rank := range ranks {
		if !own[rank] {
			return nil, usageError("--%s: rank %d is not among --ranks", flag, rank)
		}
	}
	return chosen.taken, nil
}

// hostOf is empty for this machine's own name. It depends only on the rank, so several processes agree on it.
func (d *drill) hostOf(rank int32) string {
	if d.ranksPerHost == 0 {
		return ""
	}
	return fmt.Sprintf("host-%d", int(rank)/d.ranksPerHost)
}

// installHandlers registers the drill's handler with a rank's worker, and sets the rank's first step.
func (d *drill) installHandlers(worker *control.Worker, rank int32, log *zap.Logger) error {
	handler := func(_ context.Context, request control.Request) ([]byte, error) {
		d.runs.Add(1)
		log.Info("running an action", zap.Int32("rank", rank), zap.String("name", request.Name))
		if request.MindIO != nil && request.MindIO.Op == action.OpExit {
			return nil, worker.Close()
		}
		if request.MindIO != nil && d.mindIOWorld > 0 {
			d.followStepLock(worker, request.MindIO)
		}
		return d.answer(worker, rank, request.Payload)
	}
	if d.stepInterval > 0 || d.mindIOWorld > 0 {
		_ = worker.SetProgress(d.firstStep(), trainPhase) // This fails only for a bad step or phase.
	}
	if d.runLog != nil {
		handler = d.runLog.wrap(handler, rank)
	}
	if d.names == nil {
		worker.HandleOthers(handler)
	}
	for _, name := range d.names {
		if err := worker.Handle(strings.TrimSpace(name), handler); err != nil {
			return errs.Wrap(err, "--names")
		}
	}
	return nil
}

// answer takes its whole delay even if the action is cancelled, as a save that cannot be interrupted would.
func (d *drill) answer(worker *control.Worker, rank int32, payload []byte) ([]byte, error) {
	if d.slow[rank] {
		select {
		case <-time.After(d.delay):
		case <-worker.Done():
			return nil, worker.Err()
		}
	}
	if d.failing[rank] {
		return nil, &control.StatusError{Status: d.failStatus, Text: "failed as a drill"}
	}
	if len(payload) > d.echoLimit {
		return fmt.Appendf(nil, "%d bytes, sha256 %x", len(payload), sha256.Sum256(payload)), nil
	}
	return payload, nil
}

func (d *drill) advanceSteps(ctx context.Context, workers map[int32]*control.Worker) {
	if d.stepInterval == 0 {
		return
	}
	ticks := time.Tick(d.stepInterval)
	for step := d.firstStep(); ; {
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
		d.stepMu.Lock()
		if !d.stepLocked {
			step++
			for rank, worker := range workers {
				if !d.stalled[rank] {
					_ = worker.SetProgress(step, trainPhase) // This fails only for a bad step or phase.
				}
			}
		}
		d.stepMu.Unlock()
	}
}
