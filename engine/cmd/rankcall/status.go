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

const statusHelp = `Usage: rankcall status --connect ADDR [flags]

Shows who is connected to a controller, on which host and at which step, with those furthest behind first, and
whom the running action is waiting for. ADDR is the controller's --status-listen.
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
	if err := flags.parse(args, std.out, "connect"); err != nil {
		return err
	}
	address := strings.TrimSuffix(strings.TrimSuffix(strings.TrimPrefix(*connect, "http://"), "/"), "/status")
	if err := endpoint.Check(address, true); err != nil {
		return errs.Wrap(err, "--connect")
	}

	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("no answer within %v", timeout))
	defer cancel()
	body, s, err := fetchStatus(ctx, address)
	if err != nil {
		return fmt.Errorf("no status from %s, which must be a controller's --status-listen: %w", address, err)
	}
	if *asJSON {
		return writeJSONLine(std.out, body)
	}
	_, err = io.WriteString(std.out, s.text())
	return err
}

func fetchStatus(ctx context.Context, address string) (body json.RawMessage, s *status, err error) {
	target := url.URL{Scheme: "http", Host: address, Path: "/status"}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return nil, nil, err
	}
	// A bare transport uses no proxy and follows no redirect.
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return nil, nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, nil, fmt.Errorf("it answered with HTTP status %d", response.StatusCode)
	}
	if body, err = io.ReadAll(http.MaxBytesReader(nil, response.Body, maxStatus)); err != nil {
		return nil, nil, err
	}
	s, err = parseStatus(body)
	return body, s, err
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
