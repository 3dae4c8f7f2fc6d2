package main

import (
	"cmp"
	"context"
	"io"
	"time"

	"go.uber.org/zap"

	"rankcall/engine/internal/errs"
	"rankcall/engine/ps"
)

const psServerHelp = `Usage: rankcall ps-server --config FILE --listen ADDR [--index I --servers S] [--data-dir DIR [--load PATH]] [flags]

Serves one share of the tables in Paddle's text configuration, to our clients and to Paddle's. Every server of a job takes
the same file. It runs until a client stops it or a signal comes, and saves only when a client says so.
`

func runPSServer(ctx context.Context, args []string, std streams) error {
	config, err := parsePSServerFlags(args, std.out)
	if err != nil {
		return err
	}
	config.Logger = newLogger(std.err)
	server, err := startPSServer(ctx, config)
	if err != nil {
		return err
	}
	defer server.Close()
	config.Logger.Info("listening", zap.String("address", server.Address()),
		zap.Int("index", config.Index), zap.Int("servers", config.Servers), zap.Bool("tls", config.TLS != nil))
	select {
	case <-server.Done():
		return server.Err()
	case <-ctx.Done():
		return cmp.Or(server.Err(), context.Cause(ctx))
	}
}

// startPSServer does not wait for a long load once a signal has come. The process then exits, and a load changes no save.
func startPSServer(ctx context.Context, config ps.ServerConfig) (*ps.Server, error) {
	var server *ps.Server
	started := make(chan error, 1)
	go func() {
		var err error
		server, err = ps.NewServer(config)
		started <- err
	}()
	select {
	case err := <-started:
		return server, err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func parsePSServerFlags(args []string, out io.Writer) (config ps.ServerConfig, err error) {
	config.BarrierTimeout = 10 * time.Minute
	flags := newFlagSet(psServerHelp)
	path := flags.String("config", "", "the `FILE` with the tables, a PSParameter in protobuf's text format")
	flags.StringVar(&config.Listen, "listen", "", "the `HOST:PORT` that clients connect to; port 0 takes a free one")
	flags.IntVar(&config.Index, "index", 0, "this is server `I`, from 0")
	flags.IntVar(&config.Servers, "servers", 1, "the job has `S` servers")
	flags.StringSliceVar(&config.Peers, "peers", nil, "the `HOST:PORT,...` of all servers, in order; several need it for Paddle's client")
	flags.StringVar(&config.DataDir, "data-dir", "", "the `DIR` that all saves are in; without it there are none")
	flags.StringVar(&config.Load, "load", "", "start from the save at this `PATH` in the data directory")
	flags.Int64Var(&config.MemoryLimit, "memory-limit", 0, "the most `BYTES` of rows; by default what the machine has left, and -1 for no limit")
	flags.duration(&config.BarrierTimeout, "barrier-timeout", "how long the first trainer in a barrier waits for the last")
	flags.IntVar(&config.MaxBodySize, "max-body-size", ps.DefaultMaxBodySize, "the most `BYTES` of a request or a reply")
	flags.BoolVar(&config.Insecure, "insecure", false, "allow addresses other than loopback without TLS")
	tls := addTLSFlags(flags)
	if err := flags.parse(args, out, "config", "listen"); err != nil {
		return config, err
	}
	if len(config.Peers) > 0 && !flags.Changed("servers") {
		config.Servers = len(config.Peers)
	}
	switch {
	case config.Servers < 1 || config.MaxBodySize < 1:
		return config, usageError("--servers and --max-body-size must be above zero")
	case config.Servers > 1 && !flags.Changed("index"):
		return config, usageError("--index is required with more than one server")
	case flags.Changed("load") && config.Load == "":
		return config, usageError("--load is empty")
	case flags.Changed("data-dir") && config.DataDir == "":
		return config, usageError("--data-dir is empty")
	}
	if !flags.Changed("max-body-size") {
		config.MaxBodySize = 0 // The library then chooses the queue's size to match.
	}
	text, err := readText(*path, ps.MaxConfigSize)
	if err != nil {
		return config, usageError("--config: %w", err)
	}
	if config.Tables, err = ps.NewTables(text); err != nil {
		return config, errs.Wrap(err, "%s", *path)
	}
	config.TLS, err = tls.config()
	return config, err
}
