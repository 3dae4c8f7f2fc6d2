package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
)

// interruption is the cause of a context that a signal ended.
type interruption syscall.Signal

func (i interruption) Error() string { return "stopped by " + unix.SignalName(syscall.Signal(i)) }

// exitCode is what a shell gives for a process that the signal killed.
func (i interruption) exitCode() int { return 128 + int(i) }

// untilSignal returns a context that ends at the first SIGINT or SIGTERM. A second signal kills the process, in case it
// is stuck in a write.
func untilSignal() context.Context {
	signal.Ignore(syscall.SIGPIPE) // A closed output is then an error that can be explained.
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	ctx, cancel := context.WithCancelCause(context.Background())
	go func() {
		first := <-signals
		signal.Stop(signals)
		cancel(interruption(first.(syscall.Signal)))
	}()
	return ctx
}
