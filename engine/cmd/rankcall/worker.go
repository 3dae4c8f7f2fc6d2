package main

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"rankcall/engine/action"
	"rankcall/engine/control"
	"rankcall/engine/internal/endpoint"
	"rankcall/engine/internal/errs"
)

const workerHelp = `Usage: rankcall worker --connect ADDR --ranks 0-1023 [flags]

Stands in for some ranks, each on a link of its own, in drills and load tests. It answers MindIO's ops, and echoes
the payload of a named action. It keeps reconnecting, and ends when all its ranks have had the op exit, when one
is refused for good, or on SIGINT or SIGTERM.
`

// With TLS, at most maxHandshakes ranks join at a time, and each holds its slot for at most joinSlotTimeout. Thousands
// of handshakes at once would delay the heartbeats of the ranks that have already joined.
const (
	maxHandshakes   = 256
	joinSlotTimeout = 2 * time.Second
)

type workerOptions struct {
	config control.WorkerConfig // What all ranks share.
	ranks  []int32
	drill  *drill
}

func runWorker(ctx context.Context, args []string, std streams) error {
	options, err := parseWorkerFlags(args, std.out)
	if err != nil {
		return err
	}
	err = runRanks(ctx, options, newLogger(std.err))
	if _, interrupted := errors.AsType[interruption](err); interrupted {
		return nil // A signal is the usual way to end a worker.
	}
	return err
}

func runRanks(ctx context.Context, options workerOptions, log *zap.Logger) error {
	if err := endpoint.ReserveFiles(len(options.ranks)); err != nil {
		return err
	}
	summary := newSummary(log)
	options.config.Logger = summary.logger()
	workers, err := options.newWorkers(ctx)
	if err != nil {
		return err
	}
	log.Info("standing in", zap.String("ranks", action.FoldRanks(options.ranks)), zap.String("at", options.config.Connect))

	ctx, stop := context.WithCancelCause(ctx)
	var ranks, background sync.WaitGroup
	background.Go(func() { summary.flushUntil(ctx) })
	background.Go(func() { options.drill.advanceSteps(ctx, workers) })
	joining := make(chan struct{}, options.maxConcurrentJoins())
	for _, rank := range options.ranks {
		joining <- struct{}{}
		ranks.Go(func() {
			if err := runRank(ctx, workers[rank], func() { <-joining }); err != nil {
				stop(errs.Wrap(err, "rank %d", rank))
			}
		})
	}
	ranks.Wait()
	err = context.Cause(ctx)
	stop(nil)
	background.Wait()
	summary.flush()
	log.Info("stopped", zap.Int64("handlers_run", options.drill.runs.Load()))
	return err
}

func (o *workerOptions) maxConcurrentJoins() int {
	if o.config.TLS != nil {
		return maxHandshakes
	}
	return len(o.ranks)
}

// runRank runs a worker until ctx ends or the worker stops. It returns an error only if the worker cannot go on, as
// when the controller refuses it.
func runRank(ctx context.Context, worker *control.Worker, releaseSlot func()) error {
	defer worker.Close()
	if ctx.Err() == nil && worker.Start() == nil {
		joinCtx, cancel := context.WithTimeout(ctx, joinSlotTimeout)
		_ = worker.WaitJoined(joinCtx) // After a timeout the worker keeps trying in the background.
		cancel()
	}
	releaseSlot()
	select {
	case <-ctx.Done():
	case <-worker.Done():
	}
	if err := worker.Err(); !errors.Is(err, action.ErrClosed) {
		return err
	}
	return nil
}

func parseWorkerFlags(args []string, out io.Writer) (o workerOptions, err error) {
	flags := newFlagSet(workerHelp)
	flags.StringVar(&o.config.Connect, "connect", "", "the controller's `HOST:PORT`, and after commas those of its standbys")
	ranks := flags.String("ranks", "", "the `RANKS` to stand in for, such as 0-1023 or 0,2,5-7")
	flags.StringVar(&o.config.Job, "job", "", "state this job `ID`")
	o.drill = addDrillFlags(flags)
	flags.BoolVar(&o.config.Insecure, "insecure", false, "allow an address other than loopback without TLS")
	tls := addTLSFlags(flags)
	if err := flags.parse(args, out, "connect", "ranks"); err != nil {
		return o, err
	}
	if o.ranks, err = newRankSet(action.MaxWorld).addRanges(*ranks); err != nil {
		return o, usageError("--ranks: %w", err)
	}
	if highest := slices.Max(o.ranks); flags.Changed("mindio-world") && o.drill.mindIOWorld <= int(highest) {
		return o, usageError("rank %d is outside the --mindio-world of %d", highest, o.drill.mindIOWorld)
	}
	if err := o.drill.assign(o.ranks); err != nil {
		return o, err
	}
	o.config.TLS, err = tls.config()
	return o, err
}

// newWorkers makes a worker for each rank. It checks ctx between ranks, because loading the TLS files for thousands of
// ranks takes a while.
func (o *workerOptions) newWorkers(ctx context.Context) (map[int32]*control.Worker, error) {
	workers := make(map[int32]*control.Worker, len(o.ranks))
	for _, rank := range o.ranks {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		config := o.config
		config.Rank, config.Host = rank, o.drill.hostOf(rank)
		if o.drill.mindIOWorld > 0 {
			config.Replicas = replicaReport(int(rank), o.drill.mindIOWorld)
		}
		worker, err := control.NewWorker(config)
		if err != nil && len(workers) > 0 {
			return nil, usageError("%s (each rank reads the TLS files anew, so none can be a pipe)", errs.Reason(err))
		} else if err != nil {
			return nil, err
		}
		if err := o.drill.installHandlers(worker, rank, config.Logger); err != nil {
			return nil, err
		}
		workers[rank] = worker
	}
	return workers, nil
}
