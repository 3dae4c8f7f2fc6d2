package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"go.uber.org/zap"

	"rankcall/engine/action"
	"rankcall/engine/control"
	"rankcall/engine/internal/errs"
)

const controllerHelp = `Usage: rankcall controller --listen ADDR --world N [flags]

Waits for N ranks. Then runs one action for each line of standard input, and writes one line of JSON for each to
standard output: its report, or {"ok":false,"error":"line N: cause"}. Ends at the end of the input.

  {"name":"checkpoint","payload":"step-1200","ranks":"0-3,7","timeout_ms":30000}
  {"name":"load","messages":[{"ranks":[0],"payload":"a"},{"ranks":[1,2],"payload_base64":"/wA="}]}
  {"op":"collection"}
  {"op":"rollback","step":1200,"id":"rollback-7"}
  {"op":"pause","step":1200,"policy":"fail_fast"}

"name" calls a worker's handler, and "op" is one of MindIO's. Without "ranks", every rank is called.
A line with an "id" may be given again, to this controller or its successor, and no worker runs it twice.
Where workers list several controllers, a line needs more than half of the world connected, or its "min_ranks".
`

// joinLimits say how long to wait for the world to join. A zero duration means no limit.
type joinLimits struct {
	timeout  time.Duration // The command exits when this has passed.
	grace    time.Duration // How long to wait for the other ranks once minRanks have joined.
	minRanks int           // Zero to wait for all.
}

func runController(ctx context.Context, args []string, std streams) error {
	config, join, err := parseControllerFlags(args, std.out)
	if err != nil {
		return err
	}
	log := newLogger(std.err)
	config.Logger = log
	controller, err := control.NewController(config)
	if err != nil {
		return err
	}
	defer controller.Close()
	log.Info("listening", zap.String("address", controller.Address()), zap.Int("world", config.WorldSize), zap.Bool("tls", config.TLS != nil))
	if config.StatusListen != "" {
		log.Info("serving status and metrics", zap.String("address", controller.StatusAddress()))
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go drainEvents(ctx, controller)
	if err := awaitWorld(ctx, controller, join, log); err != nil {
		return err
	}
	logLastAction(controller, log)
	// A signal ends the running action by closing the controller, because a cancel would reach the running handlers.
	defer context.AfterFunc(ctx, func() { _ = controller.Close() })()
	return serveLines(ctx, controller, lineRules{config.WorldSize, min(join.minRanks, config.Majority())}, std)
}

func parseControllerFlags(args []string, out io.Writer) (config control.ControllerConfig, join joinLimits, err error) {
	config.Timeout, config.Grace, config.HeartbeatTimeout = control.DefaultTimeout, control.DefaultGrace, control.DefaultHeartbeatTimeout
	flags := newFlagSet(controllerHelp)
	flags.StringVar(&config.Listen, "listen", "", "the `HOST:PORT` that workers connect to; port 0 takes a free one")
	flags.IntVar(&config.WorldSize, "world", 0, "the job has `N` ranks")
	flags.StringVar(&config.Job, "job", "", "refuse workers that do not state this job `ID`")
	flags.StringVar(&config.StatusListen, "status-listen", "", "serve /status and /metrics over plain HTTP at this `HOST:PORT`")
	policy := flags.String("policy", action.Isolate.String(), "the `POLICY` of lines that give none: isolate, fail_fast or mindio")
	flags.duration(&config.Timeout, "timeout", "how long ranks have to answer, if a line does not say; collection has 5s")
	flags.duration(&config.Grace, "grace", "how long a rank whose link broke has to come back")
	flags.duration(&config.HeartbeatTimeout, "heartbeat-timeout", "how long a rank may be silent before it is lost")
	flags.duration(&config.ProgressLimit, "progress-limit", "log a stall when the ranks furthest behind stand still for this long")
	flags.duration(&join.grace, "join-grace", "go on without the missing ranks this long after --min-ranks have joined")
	flags.IntVar(&join.minRanks, "min-ranks", 0, "go on once `N` ranks have joined; more than half with --join-grace, and else all")
	flags.duration(&join.timeout, "join-timeout", "name the missing ranks and exit if the world has not joined by then")
	flags.Int64Var(&config.MaxReplyBytes, "max-reply-bytes", control.DefaultMaxReplyBytes, "keep at most `N` bytes of replies to one action; a reply past that fails its rank")
	flags.BoolVar(&config.Insecure, "insecure", false, "allow addresses other than loopback without TLS")
	tls := addTLSFlags(flags)
	if err := flags.parse(args, out, "listen", "world"); err != nil {
		return config, join, err
	}
	if config.Policy, err = action.ParsePolicy(*policy); err != nil {
		return config, join, errs.Wrap(err, "--policy")
	}
	if join.minRanks < 0 || join.minRanks > max(config.WorldSize, 0) {
		return config, join, usageError("--min-ranks must be from 1 to the world's %d, not %d", config.WorldSize, join.minRanks)
	}
	if join.minRanks == 0 && join.grace > 0 {
		join.minRanks = config.Majority()
	}
	config.TLS, err = tls.config()
	return config, join, err
}

// drainEvents discards events so that their queue never fills. The library itself logs the events that matter.
func drainEvents(ctx context.Context, controller *control.Controller) {
	for {
		if _, err := controller.NextEvent(ctx); err != nil {
			return
		}
	}
}

var errGraceOver = errors.New("--join-grace has passed")

// awaitWorld waits for the ranks to join, within the limits. Every 10 s it logs which ranks are missing.
func awaitWorld(ctx context.Context, controller *control.Controller, join joinLimits, log *zap.Logger) error {
	if join.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, join.timeout, fmt.Errorf("--join-timeout of %v has passed", join.timeout))
		defer cancel()
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	if join.minRanks > 0 {
		go func() {
			if controller.WaitForRanks(ctx, join.minRanks) == nil {
				time.AfterFunc(join.grace, func() { stop(errGraceOver) })
			}
		}()
	}
	for began := time.Now(); ; {
		reminder, cancel := context.WithTimeout(ctx, 10*time.Second)
		err := controller.WaitForWorld(reminder)
		cancel()
		missing, stillMissing := err.(*control.MissingError)
		switch {
		case err == nil:
			log.Info("all ranks have joined", zap.Duration("after", time.Since(began).Round(time.Millisecond)))
			return nil
		case stillMissing && missing.Cause == errGraceOver:
			log.Warn("going on without some ranks", zap.String("missing", action.FoldRanks(missing.Ranks)))
			return nil
		case !stillMissing || missing.Cause != context.DeadlineExceeded:
			return err
		}
		log.Info("waiting for ranks to join", zap.String("missing", action.FoldRanks(missing.Ranks)))
	}
}

// logLastAction tells where an earlier controller left off.
func logLastAction(controller *control.Controller, log *zap.Logger) {
	if recent := controller.Recent(); len(recent) > 0 {
		last := recent[len(recent)-1]
		log.Info("the workers' last action with an id", zap.String("id", last.ID), zap.String("name", last.Name),
			zap.String("ok", action.FoldRanks(last.OK)), zap.String("failed", action.FoldRanks(last.Failed)),
			zap.String("running", action.FoldRanks(last.Running)))
	}
}

// lineRules is what the flags say about every line of input.
type lineRules struct {
	world    int
	minRanks int // For lines that give no "min_ranks". Zero means more than half.
}

// serveLines runs one action for each line of input. A superseded controller answers one more line before it exits, so
// that the writer of the lines learns why.
func serveLines(ctx context.Context, controller *control.Controller, rules lineRules, std streams) error {
	for lines := readLines(ctx, std.in); ctx.Err() == nil; {
		select {
		case <-ctx.Done():
		case line, more := <-lines:
			if !more {
				return context.Cause(ctx)
			}
			if line.err != nil && line.err != errLongLine {
				return fmt.Errorf("cannot read standard input: %w", line.err)
			}
			output, callErr := runLine(ctx, controller, rules, line)
			if err := writeJSONLine(std.out, output); err != nil {
				return fmt.Errorf("cannot write to standard output: %w", err)
			}
			if errors.Is(callErr, control.ErrSuperseded) {
				return control.ErrSuperseded
			}
		}
	}
	return context.Cause(ctx)
}

type errorLine struct {
	OK    bool   `json:"ok"`
	Error string `json:"error"`
}

// runLine returns a report or an errorLine, and the action's error.
func runLine(ctx context.Context, controller *control.Controller, rules lineRules, line inputLine) (any, error) {
	var call control.Call
	var report *action.Report
	err := line.err
	if err == nil {
		call, err = parseCall(line.text, rules.world)
		call.MinRanks = cmp.Or(call.MinRanks, rules.minRanks)
	}
	if err == nil {
		report, err = controller.Call(context.WithoutCancel(ctx), call)
	}
	if report != nil {
		return report, err
	}
	return errorLine{Error: fmt.Sprintf("line %d: %s", line.number, errs.Reason(err))}, err
}
