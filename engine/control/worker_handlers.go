package control

import (
	"context"
	"fmt"
	"strings"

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

	run *once.Run // For Worker.Reply.
}

// Handler runs an action, on a goroutine of its own. What it returns goes into the controller's report. An
// error or a panic fails the rank. ctx ends when the worker does, and then nothing is reported.
type Handler func(ctx context.Context, request Request) ([]byte, error)

// StatusError fails an action with a status other than 1.
type StatusError struct {
	Status int32
	Text   string
}

func (e *StatusError) Error() string { return e.Text }

// Receiver is told of an action, and must arrange for [Worker.Reply] to be called. It runs on the goroutine that
// reads the link, so it must be brief. Unlike a [Handler] it costs no goroutine, which suits a program that runs
// actions on its own threads.
//
// Unstable: exported for this module's own use, and may change in any release.
type Receiver func(request Request)

// maxRunning limits the handlers that run at once. A controller runs one action at a time, so only handlers that
// outlast their actions can pile up.
const maxRunning = 64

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

// receiverFor returns the receiver of a run, or ends the run at once and returns nil. The caller holds the lock.
func (w *Worker) receiverFor(run *once.Run) Receiver {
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
	case w.running >= maxRunning:
		w.core.decline(run, fmt.Errorf("%d earlier actions are still running", maxRunning))
	default:
		w.running++
		return receiver
	}
	return nil
}

// runHandler replies however the handler ends: by returning, by a panic or by runtime.Goexit.
func (w *Worker) runHandler(handler Handler, request Request) {
	var data []byte
	err := fmt.Errorf("the handler of %q ended its goroutine", request.Name)
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
		w.Reply(request, data, err)
	}()
	data, err = handler(w.ctx, request)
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
		if run.Result == nil && w.ctx.Err() == nil {
			w.running--
			c.finish(run, result)
			w.writeDirectly()
		}
	})
}
