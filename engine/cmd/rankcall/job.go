package main

// This file has the commands that steer a guarded job.

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"rankcall/engine/console"
	"rankcall/engine/internal/jobdir"
)

const (
	stacksHelp = `Usage: rankcall stacks DIR [flags]

Shows where the Python threads of a guarded job's ranks are. Ranks at the same place are grouped, and the odd one comes
first. DIR is the job's checkpoint directory. Only the job's owner can do this.
`
	saveHelp = `Usage: rankcall save DIR [flags]

Has a guarded job write its newest snapshot as a checkpoint, even while a rank hangs, and waits until that is on disk.
The job goes on. DIR is its checkpoint directory. Only the job's owner can do this.
`
	stopHelp = `Usage: rankcall stop DIR [flags]

Saves and ends a guarded job, and waits until it has ended. Its ranks exit with 0, so that nothing restarts them. A job
whose state cannot be written is not stopped. DIR is its checkpoint directory. Only the job's owner can do this.
`
)

const (
	// startPatience is how long a command waits for a job that is starting or restarting.
	startPatience = 5 * time.Minute
	hintAfter     = 10 * time.Second
)

func runStacks(ctx context.Context, args []string, std streams) error {
	return steer(ctx, args, std, stacksHelp, console.Stacks)
}

func runSave(ctx context.Context, args []string, std streams) error {
	return steer(ctx, args, std, saveHelp, console.Save)
}

func runStop(ctx context.Context, args []string, std streams) error {
	return steer(ctx, args, std, stopHelp, console.Stop)
}

func steer(ctx context.Context, args []string, std streams, help string, command console.Command) error {
	flags, timeout := newFlagSet(help), time.Duration(0)
	flags.maxArguments = 1
	flags.duration(&timeout, "timeout", "how long to wait; the job goes on with a command that it has begun")
	if err := flags.parse(args, std.out); err != nil {
		return err
	}
	if flags.NArg() == 0 {
		return usageError("give the job's checkpoint directory")
	}
	dir, err := jobdir.Find(flags.Arg(0))
	if err != nil {
		return err
	}
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, timeout, fmt.Errorf("the job has not done that within %v", timeout))
		defer cancel()
	}

	wasRunning, before := dir.IsInUse(), newestCheckpoint(dir)
	answer, err := ask(ctx, dir, command, std.err)
	// A job may carry a command out, and end before it has answered.
	if wasRunning && errors.Is(err, console.ErrNotRunning) {
		isSaved := command == console.Save && newestCheckpoint(dir) != before
		if isSaved || command == console.Stop && isStopped(dir) {
			return reportEnd(std.out, dir)
		}
	}
	if err == nil {
		err = writeLines(std.out, answer)
	}
	if err == nil && command == console.Stop {
		if err = (console.Client{Dir: dir}).AwaitEnd(ctx); err == nil {
			return reportEnd(std.out, dir)
		}
	}
	if err != nil && ctx.Err() != nil && command != console.Stacks {
		return fmt.Errorf("%w; if the job has begun to %v, it goes on with that", err, command)
	}
	return err
}

// ask says why it takes long, if it does.
func ask(ctx context.Context, dir jobdir.Dir, command console.Command, hints io.Writer) (string, error) {
	answered, hinted := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(hinted)
		select {
		case <-time.After(hintAfter):
			fmt.Fprintf(hints, "rankcall %v: waiting; the job may be starting, writing or, without snapshots, in a long step\n", command)
		case <-answered:
		}
	}()
	answer, err := console.Client{Dir: dir, Patience: startPatience}.Do(ctx, command)
	close(answered)
	<-hinted
	return answer, err
}

func isStopped(dir jobdir.Dir) bool {
	var log jobdir.IncidentLog
	_ = log.Update(dir)
	incidents := log.Newest(time.Now())
	return len(incidents) > 0 && incidents[len(incidents)-1].Ongoing && incidents[len(incidents)-1].Kind == jobdir.KindStopped
}

// newestCheckpoint returns its name, or "".
func newestCheckpoint(dir jobdir.Dir) string {
	checkpoints, _ := dir.Checkpoints()
	if len(checkpoints) == 0 {
		return ""
	}
	return checkpoints[len(checkpoints)-1].Name
}

// writeLines keeps a text's line breaks, and escapes whatever else could drive a terminal.
func writeLines(w io.Writer, text string) error {
	var escaped strings.Builder
	for line := range strings.Lines(text) {
		fmt.Fprintln(&escaped, escapeText(strings.TrimSuffix(line, "\n")))
	}
	_, err := io.WriteString(w, escaped.String())
	return err
}

func reportEnd(w io.Writer, dir jobdir.Dir) error {
	newest := "It has no checkpoint"
	if name := newestCheckpoint(dir); name != "" {
		newest = "Its newest checkpoint is " + name
	}
	_, err := fmt.Fprintf(w, "The job has ended. %s.\n", newest)
	return err
}
