package main

import (
	"context"
	"fmt"
	"io"
	"strings"

	"rankcall/engine/action"
	"rankcall/engine/internal/errs"
	"rankcall/engine/snapshot"
)

func showKeeper(ctx context.Context, options *keeperOptions, out io.Writer) error {
	ctx, cancel := options.withTimeout(ctx)
	defer cancel()
	status, err := snapshot.StatusOf(ctx, options.config.Job, options.config.Machine)
	if err != nil {
		return errs.Wrap(err, "job %q", options.config.Job)
	}
	if options.asJSON {
		return writeJSONLine(out, status)
	}
	_, err = io.WriteString(out, keeperStatusText(status))
	return err
}

func keeperStatusText(s *snapshot.Status) string {
	var text strings.Builder
	line := func(label, format string, args ...any) {
		fmt.Fprintf(&text, "%-9s%s\n", label, escapeText(fmt.Sprintf(format, args...)))
	}
	line("Job", "%s", s.Job)
	line("Process", "%d", s.PID)
	if s.Address != "" {
		line("Address", "%s", s.Address)
	}
	if s.Reason == "" {
		line("State", "%s", s.State)
	} else {
		line("State", "%s: %s", s.State, s.Reason)
	}
	if len(s.Ranks) == 0 {
		line("Ranks", "none")
	} else {
		line("Ranks", "%s", action.FoldRanks(s.Ranks))
	}
	switch {
	case s.Step < 0:
		line("Newest", "none")
	case s.EveryStep:
		line("Newest", "step %d; %d committed so far; every step is recorded", s.Step, s.Committed)
	default:
		line("Newest", "step %d; %d committed so far", s.Step, s.Committed)
	}
	for _, step := range s.Held {
		line("Held", "step %d", step)
	}
	const mib = 1 << 20
	line("Memory", "%.1f MiB", float64(s.MemoryBytes)/mib)
	line("Traffic", "%.1f MiB sent, %.1f MiB received", float64(s.SentBytes)/mib, float64(s.ReceivedBytes)/mib)
	return text.String()
}
