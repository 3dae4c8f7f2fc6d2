// Command rankcall shows and steers a guarded job, and runs a controller, stand-in workers, a keeper of snapshots or a
// parameter server. See docs/command.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/pflag"

	"rankcall/engine/action"
	"rankcall/engine/console"
	"rankcall/engine/internal/errs"
)

// version is set by the build, with -ldflags "-X main.version=...".
var version = "devel"

const overview = `rankcall tells the ranks of a training job to do something, and learns who did.

Usage:
  rankcall status DIR                             Show the guarded job that has this checkpoint directory.
  rankcall stacks DIR                             Show where its ranks are, the odd one first.
  rankcall save DIR                               Have it write a checkpoint now.
  rankcall stop DIR                               Save and end it.
  rankcall controller --listen ADDR --world N     Run one action for each line of standard input.
  rankcall worker --connect ADDR --ranks 0-1023   Stand in for ranks, in drills and load tests.
  rankcall status --connect ADDR                  Show a controller's ranks, and whom an action waits for.
  rankcall keeper --job NAME [--listen ADDR]      Keep this machine's part of a job's snapshots.
  rankcall ps-server --config FILE --listen ADDR  Serve one share of a parameter server's tables.
  rankcall help [COMMAND]                         Show this, or a command's flags.
  rankcall version
`

type streams struct {
	in       io.Reader
	out, err io.Writer
}

var commands = map[string]func(context.Context, []string, streams) error{
	"controller": runController,
	"worker":     runWorker,
	"status":     runStatus,
	"stacks":     runStacks,
	"save":       runSave,
	"stop":       runStop,
	"keeper":     runKeeper,
	"ps-server":  runPSServer,
}

func main() {
	os.Exit(run(untilSignal(), os.Args[1:], streams{os.Stdin, os.Stdout, os.Stderr}))
}

// run returns the exit code.
func run(ctx context.Context, args []string, std streams) int {
	if len(args) == 0 {
		fmt.Fprint(std.err, overview)
		return 2
	}
	name, args := args[0], args[1:]
	switch name {
	case "version", "--version":
		fmt.Fprintln(std.out, "rankcall", version)
		return 0
	case "help", "--help", "-h":
		if len(args) == 0 || args[0] == "help" || args[0] == "version" {
			fmt.Fprint(std.out, overview)
			return 0
		}
		name, args = args[0], []string{"--help"}
	}
	command, known := commands[name]
	if !known {
		fmt.Fprintf(std.err, "rankcall: unknown command %q\n\n%s", name, overview)
		return 2
	}

	err := command(ctx, args, std)
	if err == nil || errors.Is(err, pflag.ErrHelp) {
		return 0
	}
	fmt.Fprintf(std.err, "rankcall %s: %s\n", name, escapeText(errs.Reason(err)))
	if stop, ok := errors.AsType[interruption](err); ok {
		return stop.exitCode()
	}
	if errors.Is(err, action.ErrArgument) {
		fmt.Fprintf(std.err, "Run 'rankcall help %s' for its flags.\n", name)
		return 2
	}
	if errors.Is(err, console.ErrNotRunning) {
		return 3
	}
	return 1
}
