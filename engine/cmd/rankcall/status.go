package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"rankcall/engine/control"
	"rankcall/engine/internal/endpoint"
	"rankcall/engine/internal/errs"
)

const statusHelp = `Usage: rankcall status DIR [flags]
       rankcall status --connect ADDR [flags]

Shows how training goes, which ranks are connected, on which host and at which step, with those furthest behind first,
and whom the running action is waiting for. DIR is a guarded job's checkpoint directory. If that job is not running,
this shows its checkpoints and its last incident, and exits with 3. ADDR is any controller's --status-listen.
`

// maxStatus is room for 512 bytes for each rank of the largest world.
const maxStatus = 512 << 20

// status is a [control.Status] that can be shown as text.
type status struct{ control.Status }

func runStatus(ctx context.Context, args []string, std streams) error {
	flags, timeout := newFlagSet(statusHelp), 10*time.Second
	connect := flags.String("connect", "", "the controller's status address: `HOST:PORT`, with or without http://")
	asJSON := flags.Bool("json", false, "print all that the controller knows of every rank, as one line of JSON")
	flags.duration(&timeout, "timeout", "how long to wait for the answer")
	flags.maxArguments = 1
	if err := flags.parse(args, std.out); err != nil {
		return err
	}
	if flags.Changed("connect") == (flags.NArg() > 0) {
		return usageError("give either a job's checkpoint directory or --connect")
	}
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("no answer within %v", timeout))
	defer cancel()
	if flags.NArg() > 0 {
		return showDirectory(ctx, flags.Arg(0), *asJSON, std.out)
	}

	address := strings.TrimSuffix(strings.TrimSuffix(strings.TrimPrefix(*connect, "http://"), "/"), "/status")
	if err := endpoint.Check(address, true); err != nil {
		return errs.Wrap(err, "--connect")
	}
	body, err := fetchStatus(ctx, address)
	if err == nil {
		err = showStatus(body, *asJSON, std.out)
	}
	if err != nil {
		return fmt.Errorf("no status from %s, which must be a controller's --status-listen: %w", address, err)
	}
	return nil
}

func showStatus(body json.RawMessage, asJSON bool, out io.Writer) error {
	s, err := parseStatus(body)
	if err != nil {
		return err
	}
	if asJSON {
		return writeJSONLine(out, body)
	}
	_, err = io.WriteString(out, s.text())
	return err
}

func fetchStatus(ctx context.Context, address string) ([]byte, error) {
	target := url.URL{Scheme: "http", Host: address, Path: "/status"}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return nil, err
	}
	// A bare transport uses no proxy and follows no redirect.
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("it answered with HTTP status %d", response.StatusCode)
	}
	return io.ReadAll(http.MaxBytesReader(nil, response.Body, maxStatus))
}

func parseStatus(body []byte) (*status, error) {
	s := new(status)
	if err := json.Unmarshal(body, s); err != nil {
		return nil, fmt.Errorf("its answer is not a status: %w", err)
	}
	if len(s.Ranks) == 0 {
		return nil, errors.New("its answer lists no ranks")
	}
	return s, nil
}
