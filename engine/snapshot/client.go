package snapshot

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"syscall"

	"rankcall/engine/internal/monitor"
	"rankcall/engine/snapshot/internal/local"
)

// StatusOf asks a job's keeper on this machine. The machine's name is usually "".
func StatusOf(ctx context.Context, job, machine string) (*Status, error) {
	return decodeStatus(askJob(ctx, job, machine, local.OpStatus))
}

// Stop ends a job's keeper on this machine, and with it the state that it holds. It is refused while ranks or readers
// are connected.
func Stop(ctx context.Context, job, machine string) error {
	call, err := askJob(ctx, job, machine, local.OpStop)
	if err != nil {
		return err
	}
	return awaitEnded(ctx, call)
}

// Newest holds the newest committed generation, for a program that is no rank.
func Newest(ctx context.Context, job, machine string) (*Generation, error) {
	return newGeneration(askJob(ctx, job, machine, local.OpNewest))
}

func askJob(ctx context.Context, job, machine string, op local.Op) (*local.Call, error) {
	socket, err := socketOf(job, machine)
	if err != nil {
		return nil, err
	}
	call, err := askOnce(ctx, socket, local.Request{Op: op})
	if errors.Is(err, ErrNoKeeper) {
		err = fmt.Errorf("job %q: %w", job, err)
	}
	return call, err
}

func dial(socket string) (*local.Client, error) {
	conn, err := local.Dial(socket)
	// With EAGAIN the keeper has more connections waiting than it takes, as when it is frozen.
	if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.EAGAIN) {
		return nil, fmt.Errorf("%w: none answers on this machine", ErrNoKeeper)
	}
	if err != nil {
		return nil, err
	}
	return local.NewClient(conn), nil
}

// askOnce sends a request on a connection of its own.
func askOnce(ctx context.Context, socket string, request local.Request) (*local.Call, error) {
	client, err := dial(socket)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	return client.Ask(ctx, request)
}

// awaitEnded takes the answer of a keeper that has agreed to end, and waits until it has.
func awaitEnded(ctx context.Context, call *local.Call) error {
	watcher, err := call.Connection()
	if err != nil {
		return err
	}
	defer watcher.Close()
	defer context.AfterFunc(ctx, func() { _ = watcher.Close() })()
	if _, err := watcher.Read(make([]byte, 1)); err != io.EOF {
		return monitor.Unfinished(ctx, errors.New("the keeper is still ending"))
	}
	return nil
}

func decodeStatus(call *local.Call, err error) (*Status, error) {
	if err != nil {
		return nil, err
	}
	status := &Status{}
	return status, json.Unmarshal(call.Answer.Status, status)
}
