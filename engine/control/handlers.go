package control

import (
	"context"
	"fmt"
	"strings"

	"rankcall/engine/action"
	"rankcall/engine/control/mindio"
	"rankcall/engine/internal/errs"
)

// Request is an action as a worker gets it.
type Request struct {
	Name    string
	CallID  string          // The ID of the call, if it has one.
	Payload []byte          // Of a named action.
	MindIO  *mindio.Request // Of one of MindIO's ops.

	job *job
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

// Receiver is told of an action, and sees to it that [Worker.Reply] is called. It runs on the goroutine that reads
// the link, so it must be brief. It saves a program with threads of its own the goroutine that a [Handler] takes.
type Receiver func(request Request)

// maxRunning bounds the actions that await a result, which only those that outlast their timeout can reach.
const maxRunning = 64

// Handle sets the handler of a name: any of the caller's choice, or [MindIOPrefix] and one of MindIO's ops.
func (w *Worker) Handle(name string, handler Handler) error {
	return w.Receive(name, w.receiverOf(handler))
}

// HandleOthers sets the handler of every action that has none of its own. Without it, those fail at once.
func (w *Worker) HandleOthers(handler Handler) { w.ReceiveOthers(w.receiverOf(handler)) }

// Receive is [Worker.Handle] for a receiver.
func (w *Worker) Receive(name string, receiver Receiver) error {
	if err := checkName("handler's name", name); err != nil {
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
func (w *Worker) ReceiveOthers(receiver Receiver) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.others = receiver
}

func (w *Worker) receiverOf(handler Handler) Receiver {
	if handler == nil {
		return nil
	}
	return func(request Request) { go w.run(handler, request) }
}

// receiverFor returns who is to run a job, or finishes it at once and returns nil. The caller holds the lock.
func (w *Worker) receiverFor(j *job) Receiver {
	receiver, named := w.receivers[j.request.Name], j.request.MindIO == nil
	if receiver == nil {
		receiver = w.others
	}
	var err error
	switch {
	case receiver == nil && !named && (j.op.Op == action.OpCollection || j.op.ReplyType == 0):
		// The worker's state is all that the one asks for, and the others only tell.
	case receiver == nil:
		err = fmt.Errorf("no handler for %q", j.request.Name)
	case w.running >= maxRunning:
		err = fmt.Errorf("%d earlier actions are still running", maxRunning)
	default:
		w.running++
		return receiver
	}
	if err != nil {
		w.agent.decline(j, err)
	} else {
		w.agent.finish(j, j.resultOf(w.config.Rank, nil, nil))
	}
	return nil
}

func (w *Worker) run(handler Handler, request Request) {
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

// Reply reports the result of a request. Only the first counts, so what a handler returns afterwards is ignored.
// A handler needs it for an action after which the worker is closed, because Close does not wait for handlers.
func (w *Worker) Reply(request Request, data []byte, err error) {
	j := request.job
	if j == nil {
		return
	}
	result := j.resultOf(w.config.Rank, data, err)
	w.update(func(a *agent) {
		if j.result == nil && w.ctx.Err() == nil {
			w.running--
			a.finish(j, result)
			w.sendAtOnce()
		}
	})
}
