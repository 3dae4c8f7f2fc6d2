package control

import (
	"context"
	"fmt"
	"strings"
	"time"

	"rankcall/engine/action"
	"rankcall/engine/control/internal/once"
	"rankcall/engine/control/internal/wire"
	"rankcall/engine/control/mindio"
	"rankcall/engine/internal/errs"
)

// Request is an action as a worker gets it.
type Request struct {
	Name    string
	CallID  string          // The ID of the call, if it has one.
	Payload []byte          // Set for a named action.
	MindIO  *mindio.Request // Set for one of MindIO's ops.

	run *once.Run // For Worker.Begin and Worker.Reply.
	ctx context.Context
	// ofHandler says that the run lasts until its Handler returns, even if that replies earlier.
	ofHandler bool
}

// Cancelled reports whether nobody waits for the request any more. A [Handler] learns the same from its context.
func (r Request) Cancelled() bool { return r.ctx != nil && r.ctx.Err() != nil }

// Handler runs an action, on a goroutine of its own. What it returns goes into the controller's report. An
// error or a panic fails the rank. The runs of one name go one after another.
//
// A handler does not begin once its action has ended. If it is running then, ctx ends with the cause
// [action.ErrCancelled], and what it returns is still the result of its id. A broken link or a dead controller does
// not end ctx. The worker's end does, and then nothing is reported.
type Handler func(ctx context.Context, request Request) ([]byte, error)

// StatusError fails an action with a status other than 1.
type StatusError struct {
	Status int32
	Text   string
}

func (e *StatusError) Error() string { return e.Text }

// Receiver is told of an action, and must arrange for [Worker.Reply] to be called. It usually runs on the goroutine
// that reads the link, so it must be brief. Unlike a [Handler] it costs no goroutine, which suits a program that runs
// actions on its own threads.
//
// Unstable: exported for this module's own use, and may change in any release.
type Receiver func(request Request)

// Handle sets the handler of an action. The name is the caller's choice, or [MindIOPrefix] and one of MindIO's ops.
func (w *Worker) Handle(name string, handler Handler) error {
	return w.Receive(name, w.receiverOf(handler))
}

// HandleOthers sets the handler of every action that has no handler of its own. Without it, such actions fail at once.
func (w *Worker) HandleOthers(handler Handler) { w.ReceiveOthers(w.receiverOf(handler)) }

// Receive is [Worker.Handle] for a receiver.
//
// Unstable: exported for this module's own use, and may change in any release.
func (w *Worker) Receive(name string, receiver Receiver) error {
	if err := wire.CheckName("handler's name", name); err != nil {
		return err
	}
	if name == "" || receiver == nil {
		return errs.Argument("a handler needs a name and a function")
	}
	if op, isOp := strings.CutPrefix(name, MindIOPrefix); isOp {
		info, err := mindio.ParseOp(op)
		if err != nil {
			return err
		}
		name = MindIOPrefix + info.Name
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.receivers[name] = receiver
	return nil
}

// ReceiveOthers is [Worker.HandleOthers] for a receiver.
//
// Unstable: exported for this module's own use, and may change in any release.
func (w *Worker) ReceiveOthers(receiver Receiver) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.others = receiver
}

func (w *Worker) receiverOf(handler Handler) Receiver {
	if handler == nil {
		return nil
	}
	return func(request Request) { go w.runHandler(handler, request) }
}

// dispatch hands each run whose turn has come to its receiver. The caller holds the lock, which dispatch releases
// while a receiver runs. It stops when there is more to read, because the reader calls it again after that.
func (w *Worker) dispatch() {
	for w.ctx.Err() == nil {
		run := w.core.nextRun()
		if run == nil || !w.caughtUp() {
			return
		}
		var receiver Receiver
		var request Request
		w.updateLocked(func(*workerCore) { receiver, request = w.offer(run) })
		if receiver != nil {
			w.callReceiver(receiver, request)
		}
	}
}

func (w *Worker) callReceiver(receiver Receiver, request Request) {
	w.receiving++
	w.changed.Broadcast()
	w.mu.Unlock()
	defer func() {
		if cause := recover(); cause != nil {
			w.Reply(request, nil, fmt.Errorf("panic: %v", cause))
		}
		w.mu.Lock()
		w.receiving--
	}()
	receiver(request)
}

// offer returns the receiver of a run and its request, or ends the run at once and returns nil. The caller holds the
// lock.
func (w *Worker) offer(run *once.Run) (Receiver, Request) {
	receiver := w.receivers[run.Name]
	if receiver == nil {
		receiver = w.others
	}
	switch {
	case receiver == nil && run.MindIO != nil && (run.Op.Op == action.OpCollection || !run.ExpectsReply()):
		// These ops need no handler. Collection asks only for the worker's state, and the others are notices.
		w.core.finish(run, resultOf(run, w.config.Rank, nil, nil))
	case receiver == nil:
		w.core.decline(run, fmt.Errorf("no handler for %q", run.Name))
	default:
		request := requestOf(run)
		ctx, cancel := context.WithCancelCause(w.ctx)
		request.run, request.ctx = run, ctx
		run.Stage, run.Cancel = once.Offered, func() { cancel(action.ErrCancelled) }
		if w.config.DeferBegin || w.core.begin(run, time.Since(w.createdAt)) {
			return receiver, request
		}
	}
	return nil, Request{}
}

// Begin reports whether the program may act on a request of a worker with [WorkerConfig.DeferBegin]. If not, its
// action has ended or will be sent again, and the request needs no reply. Begin waits for the worker to read what
// has reached its socket, so a [Receiver] must not call it.
//
// Unstable: exported for this module's own use, and may change in any release.
func (w *Worker) Begin(request Request) (begun bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.ctx.Err() == nil && request.run.Stage == once.Offered && !w.caughtUp() {
		w.changed.Wait()
	}
	w.updateLocked(func(c *workerCore) { begun = c.begin(request.run, time.Since(w.createdAt)) })
	return begun
}

// runHandler replies however the handler ends: by returning, by a panic or by runtime.Goexit.
func (w *Worker) runHandler(handler Handler, request Request) {
	if w.config.DeferBegin && !w.Begin(request) {
		return
	}
	var data []byte
	err := fmt.Errorf("the handler of %q ended its goroutine", request.Name)
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
		w.Reply(request, data, err)
	}()
	own := request
	own.ofHandler = true
	data, err = handler(request.ctx, own)
}

// Reply reports the result of a request. Only the first result counts, so what the handler returns afterwards is
// ignored. A handler that closes the worker must call Reply first, because Close does not wait for handlers.
func (w *Worker) Reply(request Request, data []byte, err error) {
	run := request.run
	if run == nil {
		return
	}
	result := resultOf(run, w.config.Rank, data, err)
	w.update(func(c *workerCore) {
		switch {
		case w.ctx.Err() != nil:
			return
		case request.ofHandler:
			c.answer(run, result)
		default:
			c.finish(run, result)
			run.Cancel() // This frees the context.
		}
		w.writeDirectly()
		if c.nextRun() != nil {
			go func() { // The caller may hold a lock that the receiver needs.
				w.mu.Lock()
				defer w.mu.Unlock()
				w.dispatch()
			}()
		}
	})
}
