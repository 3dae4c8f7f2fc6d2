package main

// This file has the commands that steer a guarded job.

import (
	"context"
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
whose snapshot cannot be written is not stopped. DIR is its checkpoint directory. Only the job's owner can do this.
`
)

// startPatience is how long a command waits for a job that is starting or restarting.
const startPatience = 5 * time.Minute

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

	client := console.Client{Dir: dir}
	answer, err := client.Do(ctx, command)
	if err == console.ErrNotReady {
		fmt.Fprintf(std.err, "rankcall %v: waiting, because %v\n", command, err)
		client.Patience = startPatience
		answer, err = client.Do(ctx, command)
	}
	if err != nil {
		return err
	}
	if err := writeLines(std.out, answer); err != nil || command != console.Stop {
		return err
	}
	if err := client.AwaitEnd(ctx); err != nil {
		return err
	}
	return reportEnd(std.out, dir)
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
	checkpoints, err := dir.Checkpoints()
	if err != nil {
		return err
	}
	newest := "It has no checkpoint"
	if len(checkpoints) > 0 {
		newest = "Its newest checkpoint is " + checkpoints[len(checkpoints)-1].Name
	}
	_, err = fmt.Fprintf(w, "The job has stopped. %s.\n", newest)
	return err
}
