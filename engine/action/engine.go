package action

import (
	"context"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"rankcall/engine/action/statustable"
	"rankcall/engine/internal/errs"
)

// SendFunc takes a group's message for every rank of the offer and returns nil, or refuses some ranks and returns an
// error. A function that can refuse should overwrite the ranks that it took with [Taken], or they may be offered
// again. The transport must call [Engine.HandleCallback] once for each rank taken, and may do so before the function
// returns.
type SendFunc func(t MessageType, body []byte, offer Offer) error

// Engine runs one action at a time. All its methods are safe for concurrent use, and may be called from the
// send function and from hooks. It starts no goroutine, so it needs no closing.
type Engine struct {
	config  Config
	created time.Time
	hooks   hooks
	// busy is held by Process, until the status hook has returned, and by Initialize.
	busy atomic.Bool
	// world is nil until Initialize, which replaces it whole. Events in flight finish on the old world.
	world atomic.Pointer[world]
}

// world is what Initialize sets up. Its fields never change afterwards.
type world struct {
	table   *statustable.Table
	machine *Machine
	send    SendFunc
}

var errNotInitialised = errs.State("the engine is not initialised")

// New makes an engine, which accepts hooks at once and actions once it is initialised.
func New(config Config) (*Engine, error) {
	config, err := config.Checked()
	if err != nil {
		return nil, err
	}
	e := &Engine{config: config, created: time.Now()}
	e.hooks.init(config.EffectiveProtocol(""))
	return e, nil
}

// Initialize sets the send function and the number of ranks, and forgets earlier actions and lost ranks. Hooks
// stay. With MindIO's protocol it reads [TimeLimitVariable]. A call that fails changes nothing.
func (e *Engine) Initialize(send SendFunc, worldSize int) error {
	if send == nil {
		return errs.Argument("the send function is nil")
	}
	if err := CheckWorld(worldSize); err != nil {
		return err
	}
	if !e.busy.CompareAndSwap(false, true) {
		return ErrBusy
	}
	defer e.busy.Store(false)
	table := statustable.New(worldSize)
	e.world.Store(&world{table: table, machine: NewMachine(table, e.config, os.Getenv(TimeLimitVariable)), send: send})
	return nil
}

// Process runs one action. If the action is refused, the report is nil and nothing was sent. Otherwise the
// error is nil or wraps [ErrFailed] or [ErrCancelled].
//
// When ctx is done the action ends, as soon as the send function and its reply hooks have returned; the error
// then wraps the context's cause too.
func (e *Engine) Process(ctx context.Context, a Action) (*Report, error) {
	if !e.busy.CompareAndSwap(false, true) {
		return nil, ErrBusy
	}
	defer e.busy.Store(false)
	w := e.world.Load()
	if w == nil {
		return nil, errNotInitialised
	}
	if err := w.machine.Begin(e.now(), a); err != nil {
		return nil, err
	}

	var command *Command
	defer func() {
		for command != nil && command.Kind != Finish { // The send function has panicked.
			command = e.step(ctx, w, Input{Cancelled: true})
		}
	}()
	for refused := false; ; {
		command = e.step(ctx, w, Input{Refused: refused, Cancelled: ctx.Err() != nil})
		if command.Kind == Finish {
			return e.conclude(ctx, w, command)
		}
		refused = false
		if command.Kind == Send {
			group := a.Groups[command.Offer.Group]
			refused = w.send(group.Type, group.Body, command.Offer) != nil
		}
	}
}

// step takes one step of the machine, and sleeps if the command is Wait.
func (e *Engine) step(ctx context.Context, w *world, in Input) *Command {
	in.Now = e.now()
	command := w.machine.Step(in)
	switch {
	case command.Kind != Wait:
	case in.Cancelled:
		<-w.table.Woken() // Only hooks are left to wait for.
	default:
		e.sleep(ctx, w.table, command.Until)
	}
	return command
}

func (e *Engine) sleep(ctx context.Context, table *statustable.Table, until time.Duration) {
	timer := time.NewTimer(until - e.now())
	defer timer.Stop()
	select {
	case <-table.Woken():
	case <-timer.C:
	case <-ctx.Done():
	}
}

// conclude calls the status hook if the action did not succeed, and returns the results of Process.
func (e *Engine) conclude(ctx context.Context, w *world, finish *Command) (*Report, error) {
	report, err := w.machine.Report(e.now()), finish.Err
	if hook := e.hooks.status.Load(); hook != nil && err != nil {
		(*hook)(finish.Blamed)
	}
	if report.Result == ResultCancelled {
		err = fmt.Errorf("%w: %w", err, context.Cause(ctx))
	}
	return report, err
}

// Report copies the report of the running action, or else of the last one. It is nil if there has been none.
func (e *Engine) Report() *Report {
	if w := e.world.Load(); w != nil {
		return w.machine.Report(e.now())
	}
	return nil
}

func (e *Engine) now() time.Duration { return time.Since(e.created) }
