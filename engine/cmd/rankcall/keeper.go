package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"go.uber.org/zap"

	"rankcall/engine/snapshot"
)

func runKeeper(ctx context.Context, args []string, std streams) error {
	options, err := parseKeeperFlags(args, std.out)
	switch {
	case err != nil:
		return err
	case options.status:
		return showKeeper(ctx, options, std.out)
	case options.stop:
		return stopKeeper(ctx, options, std.err)
	case options.foreground:
		return runKeeperInPlace(ctx, options, std)
	case options.detached:
		return runDetachedKeeper(ctx, options)
	}
	started, err := startDetachedKeeper(ctx, args, std)
	if err != nil {
		return err
	}
	if started.AlreadyRunning {
		fmt.Fprintln(std.err, "rankcall keeper:", options.alreadyRunning(started))
	}
	return started.printAddress(std.out)
}

// runKeeperInPlace fails if the job has a keeper already. A supervisor would take exit code 0 for the job's normal end.
func runKeeperInPlace(ctx context.Context, options *keeperOptions, std streams) error {
	log := std.err
	if options.logFile != "" {
		file, err := openLog(options.logFile)
		if err != nil {
			return err
		}
		defer file.Close()
		log = file
	}
	options.config.Logger = newLogger(log)
	keeper, started, err := startKeeper(ctx, options)
	if err != nil {
		return err
	}
	if started.AlreadyRunning {
		return errors.New(options.alreadyRunning(started))
	}
	defer keeper.Close()
	if err := started.printAddress(std.out); err != nil {
		return err
	}
	return awaitKeeper(ctx, keeper)
}

func openLog(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND|syscall.O_NOCTTY, 0o666)
	if err != nil {
		return nil, usageError("--log: %w", err)
	}
	return file, nil
}

// keeperStart describes the keeper that a job has after a start.
type keeperStart struct {
	Address        string
	PID            int
	AlreadyRunning bool
}

func (s keeperStart) printAddress(out io.Writer) (err error) {
	if s.Address != "" {
		_, err = fmt.Fprintln(out, escapeText(s.Address))
	}
	return err
}

// startKeeper returns a nil keeper, and no error, if the job has one already.
func startKeeper(ctx context.Context, options *keeperOptions) (_ *snapshot.Keeper, _ keeperStart, err error) {
	config := options.config
	if config.TLS, err = keeperTLS(options.tls); err != nil {
		return nil, keeperStart{}, err
	}
	ctx, cancel := options.withTimeout(ctx)
	defer cancel()
	for {
		keeper, err := snapshot.NewKeeper(config)
		if err == nil {
			config.Logger.Info("ready", zap.String("job", config.Job), zap.String("address", keeper.Address()), zap.Bool("tls", config.TLS != nil))
			return keeper, keeperStart{Address: keeper.Address(), PID: os.Getpid()}, nil
		}
		if !errors.Is(err, snapshot.ErrKeeperRunning) {
			return nil, keeperStart{}, err
		}
		status, err := snapshot.StatusOf(ctx, config.Job, config.Machine)
		if err == nil {
			return nil, keeperStart{status.Address, status.PID, true}, nil
		}
		// If that keeper has ended meanwhile, the job needs a new one after all.
		if !errors.Is(err, snapshot.ErrNoKeeper) || ctx.Err() != nil {
			return nil, keeperStart{}, err
		}
	}
}

// awaitKeeper returns nil only at the job's normal end.
func awaitKeeper(ctx context.Context, keeper *snapshot.Keeper) error {
	select {
	case <-keeper.Done():
		return keeper.Err()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// stopKeeper succeeds if there is no keeper, so that a script can clean up without knowing how its job has ended.
func stopKeeper(ctx context.Context, options *keeperOptions, notes io.Writer) error {
	ctx, cancel := options.withTimeout(ctx)
	defer cancel()
	err := snapshot.Stop(ctx, options.config.Job, options.config.Machine)
	if errors.Is(err, snapshot.ErrNoKeeper) {
		fmt.Fprintf(notes, "rankcall keeper: job %q has no keeper here\n", options.config.Job)
		return nil
	}
	return err
}
