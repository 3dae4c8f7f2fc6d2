package control

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"rankcall/engine/action"
	"rankcall/engine/control/internal/liveness"
	"rankcall/engine/internal/endpoint"
	"rankcall/engine/internal/errs"
	"rankcall/engine/internal/httpserver"
	"rankcall/engine/internal/reactor"
)

// Controller listens for workers and runs actions on them, one at a time. It is safe for concurrent use.
type Controller struct {
	server *reactor.Server // Its lock guards core, closed and the two announced fields.
	core   *controllerCore
	closed bool
	// The count of events and the role when the waits were last woken. A change of either wakes them again.
	announcedEvents uint64
	announcedRole   Role

	status    *httpserver.Server // Nil without StatusListen.
	closeOnce func() error
}

// NewController starts a controller.
func NewController(config ControllerConfig) (*Controller, error) {
	config, err := config.checked()
	if err != nil {
		return nil, err
	}
	security, err := endpoint.NewSecurity(config.TLS, config.Insecure, config.Logger)
	if err != nil {
		return nil, err
	}
	if err := endpoint.ReserveFiles(config.WorldSize); err != nil {
		return nil, err
	}
	listener, err := endpoint.Listen(config.Listen, security.MayExpose)
	if err != nil {
		return nil, err
	}
	server, err := reactor.New(listener, security, liveness.Tick)
	if err != nil {
		return nil, err
	}

	startedAt := time.Now()
	c := &Controller{server: server}
	c.core = newControllerCore(config, rand.Text(), startedAt, func() time.Duration { return time.Since(startedAt) })
	c.closeOnce = sync.OnceValue(c.close)
	server.Start(serverOwner{c})
	if config.StatusListen != "" {
		statusListener, err := endpoint.Listen(config.StatusListen, config.Insecure)
		if err != nil {
			_ = c.Close() // The first error is the one that the caller can act on.
			return nil, errs.Wrap(err, "the status address")
		}
		c.status = httpserver.Serve(statusListener, c.StatusHandler(c.Status), c.core.log)
	}
	return c, nil
}

// serverOwner implements reactor.Owner, so that those methods are not part of Controller's public API.
type serverOwner struct{ *Controller }

func (o serverOwner) Accepted(conn *reactor.Conn) reactor.Peer { return o.core.accepted(conn) }

func (o serverOwner) Starved(cause error) { o.core.starved(cause) }

func (o serverOwner) CaughtUp() {
	o.core.caughtUp()
	if o.announcedEvents != o.core.events.pushed || o.announcedRole != o.core.role() {
		o.announce()
	}
}

// announce wakes the waits. The caller holds the lock.
func (c *Controller) announce() {
	c.announcedEvents, c.announcedRole = c.core.events.pushed, c.core.role()
	c.server.AnnounceLocked()
}

// Address is the address that workers connect to.
func (c *Controller) Address() string { return c.server.Addr().String() }

// StatusAddress is the address of the status server, or "" if there is none.
func (c *Controller) StatusAddress() string {
	if c.status == nil {
		return ""
	}
	return c.status.Address()
}

// Call runs one action. If it is refused, the report is nil and nothing was sent. Otherwise the error is nil or
// wraps [action.ErrFailed] or, if ctx ended or the controller was closed, [action.ErrCancelled]. Ranks that are
// absent or lost are reported as lost at once. [ErrSuperseded] both refuses an action and cancels one.
//
// Once the action has ended, no worker begins its handler, and the handlers that are running are cancelled.
func (c *Controller) Call(ctx context.Context, call Call) (report *action.Report, err error) {
	if ctx.Err() != nil {
		return nil, fmt.Errorf("%w: %w", action.ErrCancelled, context.Cause(ctx))
	}
	ended := make(chan struct{})
	cancel, refusal := c.Begin(call, func(r *action.Report, verdict error) {
		report, err = r, verdict
		close(ended)
	})
	if refusal != nil {
		return nil, refusal
	}
	select {
	case <-ended:
	case <-ctx.Done():
		cancel() // It sets report and err before it returns.
		if errors.Is(err, action.ErrCancelled) {
			err = fmt.Errorf("%w: %w", err, context.Cause(ctx))
		}
	}
	return report, err
}

// Begin is [Controller.Call] without the wait: it sends, and returns. Unless the action is refused, done gets its
// report and error once, at the latest before cancel returns. done must be brief and not call the controller.
//
// Unstable: exported for this module's own use, and may change in any release.
func (c *Controller) Begin(call Call, done func(*action.Report, error)) (cancel func(), err error) {
	c.server.Lock()
	defer c.server.Unlock()
	if c.closed {
		return nil, action.ErrClosed
	}
	if err := c.core.begin(call, done); err != nil {
		return nil, err
	}
	serial := c.core.serial
	return func() {
		c.server.Lock()
		defer c.server.Unlock()
		if c.core.serial == serial {
			c.core.cancel()
		}
	}, nil
}

// Report copies the report of the running action, or else of the last one, without the ranks' attached bytes.
// It is nil before the first action.
func (c *Controller) Report() *action.Report {
	c.server.Lock()
	defer c.server.Unlock()
	return c.core.report()
}

// Status copies what the controller knows of every rank.
func (c *Controller) Status() *Status {
	c.server.Lock()
	defer c.server.Unlock()
	return c.core.status()
}

// Recent lists the actions with an id that the ranks remember, the oldest first. That includes the actions of
// earlier controllers, because each worker reports what it remembers when it joins.
func (c *Controller) Recent() []Recent {
	c.server.Lock()
	defer c.server.Unlock()
	return c.core.recent()
}

// MissingError names the ranks that had not joined, or were lost, when a wait for the world ended.
type MissingError struct {
	Ranks []int32
	Cause error
}

func (e *MissingError) Error() string {
	return fmt.Sprintf("ranks %s are missing: %v", action.FoldRanks(e.Ranks), e.Cause)
}

func (e *MissingError) Unwrap() error { return e.Cause }

// WaitForWorld returns once every rank has joined and none is lost. If ctx ends first, the error is a
// [*MissingError].
func (c *Controller) WaitForWorld(ctx context.Context) error {
	err := c.WaitForRanks(ctx, len(c.core.members))
	if err == nil || err == action.ErrClosed || err == ErrSuperseded {
		return err
	}
	c.server.Lock()
	defer c.server.Unlock()
	if ranks := c.core.missing(); len(ranks) > 0 {
		return &MissingError{Ranks: ranks, Cause: err}
	}
	return nil
}

// WaitForCommand returns once the controller has taken command, which for a standby means that more than half of
// the world has come to it. The error is [ErrSuperseded] if a newer controller has taken command since.
func (c *Controller) WaitForCommand(ctx context.Context) error {
	return c.awaitUnlessSuperseded(ctx, func() bool { return c.core.role() == RoleCommanding })
}

// WaitForRanks returns once at least this many ranks have joined and are not lost.
func (c *Controller) WaitForRanks(ctx context.Context, n int) error {
	return c.awaitUnlessSuperseded(ctx, func() bool { return c.core.detector.Present() >= n })
}

func (c *Controller) awaitUnlessSuperseded(ctx context.Context, ready func() bool) error {
	var superseded bool
	err := c.await(ctx, func() bool {
		superseded = c.core.role() == RoleSuperseded
		return superseded || ready()
	})
	if superseded {
		return ErrSuperseded
	}
	return err
}

// NextEvent takes the oldest event, waiting for one until ctx ends. An event that is already queued is returned
// even if ctx has ended.
func (c *Controller) NextEvent(ctx context.Context) (event Event, err error) {
	err = c.await(ctx, func() (ok bool) {
		event, ok = c.core.events.take()
		return ok
	})
	return event, err
}

// WaitForEvent returns once [Controller.NextEvent] has an event to give. It does not take the event.
//
// Unstable: exported for this module's own use, and may change in any release.
func (c *Controller) WaitForEvent(ctx context.Context) error {
	return c.await(ctx, func() bool { return !c.core.events.empty() })
}

// await returns once ready is true. It calls ready with the lock held, and again after each event or change of role.
func (c *Controller) await(ctx context.Context, ready func() bool) error {
	c.server.Lock()
	defer c.server.Unlock()
	switch {
	case !c.server.Await(ctx, func() bool { return c.closed || ready() }):
		return context.Cause(ctx)
	case c.closed:
		return action.ErrClosed
	default:
		return nil
	}
}

// Close cancels the running action, ends every wait, and closes all connections. Handlers that are running are not
// cancelled, so that the next controller can call their ids and get their results.
func (c *Controller) Close() error { return c.closeOnce() }

func (c *Controller) close() error {
	c.server.Lock()
	c.closed = true
	c.core.abandon()
	c.announce()
	c.server.Unlock()
	if c.status != nil {
		c.status.Close(0)
	}
	return c.server.Close()
}
