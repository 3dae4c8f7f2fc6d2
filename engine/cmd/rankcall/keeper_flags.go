package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"rankcall/engine/snapshot"
)

const keeperHelp = `Usage: rankcall keeper --job NAME [--listen ADDR] [--foreground] [flags]
       rankcall keeper --job NAME --status [--json]
       rankcall keeper --job NAME --stop

Starts the process that keeps this machine's part of a job's snapshots, in the background, and prints its address if it
has one. If the job has a keeper here already, that one is used. A keeper ends with the job's normal end, or once it has
had no ranks for the time of --linger.
`

type keeperOptions struct {
	config  snapshot.KeeperConfig // Without TLS, whose files only the keeper's own process may read: they can be pipes.
	tls     *tlsFlags
	logFile string
	timeout time.Duration

	foreground, status, stop, asJSON bool
	// detached marks the process that [startDetachedKeeper] has started.
	detached bool
}

func parseKeeperFlags(args []string, out io.Writer) (*keeperOptions, error) {
	o := &keeperOptions{config: snapshot.KeeperConfig{Linger: snapshot.DefaultLinger}, timeout: 10 * time.Second}
	flags := newFlagSet(keeperHelp)
	flags.StringVar(&o.config.Job, "job", "", "the job's `NAME`, by which its ranks find the keeper")
	flags.StringVar(&o.config.Listen, "listen", "", "the `HOST:PORT` that the keepers of other machines connect to; port 0 takes a free one")
	flags.StringVar(&o.config.Advertise, "advertise", "", "the `HOST:PORT` that the ranks list for this keeper, if that is not --listen")
	flags.IntVar(&o.config.ControlPort, "control-port", 0, "the `PORT` of the controller, should this keeper run it; by default a free one")
	flags.StringVar(&o.config.Machine, "machine", "", "a `NAME` that tells apart several keepers of one job on this host")
	flags.Var(lingerFlag{&durationFlag{value: &o.config.Linger}}, "linger", `how long to keep the state without ranks or readers, or "forever"`)
	flags.Int64Var(&o.config.MemoryLimit, "memory-limit", 0, "the most `BYTES` of shared memory; what the machine has left always applies")
	flags.BoolVar(&o.config.Insecure, "insecure", false, "allow addresses other than loopback without TLS")
	o.tls = addTLSFlags(flags)
	flags.StringVar(&o.logFile, "log", "", "append the log to this `FILE`; in the background there is none without it")
	flags.BoolVar(&o.foreground, "foreground", false, "run in this process, and exit with 0 at the job's normal end")
	flags.BoolVar(&o.status, "status", false, "show what the job's keeper is doing")
	flags.BoolVar(&o.asJSON, "json", false, "print the status as one line of JSON")
	flags.BoolVar(&o.stop, "stop", false, "end the job's keeper and drop its state, unless ranks or readers are connected")
	flags.duration(&o.timeout, "timeout", "how long --status and --stop wait for the keeper")
	flags.BoolVar(&o.detached, detachedFlag, false, "")
	_ = flags.MarkHidden(detachedFlag)
	if err := flags.parse(args, out, "job"); err != nil {
		return nil, err
	}

	// An empty value, as from an unset variable, must not quietly give a keeper that no other machine can reach.
	for _, name := range []string{"job", "listen", "advertise", "log"} {
		if flag := flags.Lookup(name); flag.Changed && flag.Value.String() == "" {
			return nil, usageError("--%s is empty", name)
		}
	}
	// Without quotes, an unset variable makes the next flag the value: "--job $JOB --stop" would start a keeper.
	for _, name := range []string{"job", "machine", "log"} {
		if value := flags.Lookup(name).Value.String(); strings.HasPrefix(value, "--") && !slices.Contains(args, "--"+name+"="+value) {
			return nil, usageError("--%s has no value before %s", name, value)
		}
	}
	switch {
	case o.status:
		return o, refuseOtherFlags(flags, "status", "job", "machine", "timeout", "json")
	case o.stop:
		return o, refuseOtherFlags(flags, "stop", "job", "machine", "timeout")
	case o.asJSON:
		return nil, usageError("--json needs --status")
	}
	return o, nil
}

// lingerFlag is a time, or "forever".
type lingerFlag struct{ *durationFlag }

func (l lingerFlag) Set(text string) error {
	if text == "forever" {
		*l.value = -1
		return nil
	}
	return l.durationFlag.Set(text)
}

func refuseOtherFlags(flags flagSet, mode string, allowed ...string) (err error) {
	flags.Visit(func(flag *pflag.Flag) {
		if flag.Name != mode && !slices.Contains(allowed, flag.Name) {
			err = usageError("--%s does not go with --%s", flag.Name, mode)
		}
	})
	return err
}

func (o *keeperOptions) withTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, o.timeout, fmt.Errorf("no answer within %v", o.timeout))
}

func (o *keeperOptions) alreadyRunning(started keeperStart) string {
	note := fmt.Sprintf("job %q has a keeper here already, process %d", o.config.Job, started.PID)
	if o.logFile != "" {
		note += ", which keeps the log that it was started with"
	}
	return note
}
