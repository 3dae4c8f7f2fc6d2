package control

import (
	"context"
	"fmt"
	"strings"

	"rankcall/engine/action"
	"rankcall/engine/control/mindio"
)

// Request is an action as a worker gets it.
type Request struct {
	Name    string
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

// maxRunning bounds the handlers that run at once, which only those that outlast their action's timeout can reach.
const maxRunning = 64

// Handle sets the handler of a name: any of the caller's choice, or [MindIOPrefix] and one of MindIO's ops.
func (w *Worker) Handle(name string, handler Handler) error {
	if err := checkName("handler's name", name); err != nil {
		return err
	}
	if name == "" || handler == nil {
		return badArgument("a handler needs a name and a function")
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
	w.handlers[name] = handler
	return nil
}

// HandleOthers sets the handler of every action that has none of its own. Without it, those fail at once.
func (w *Worker) HandleOthers(handler Handler) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.others = handler
}

// dispatch starts a job, or finishes it at once. The caller holds the lock.
func (w *Worker) dispatch(j *job) {
	handler, named := w.handlers[j.request.Name], j.request.MindIO == nil
	if handler == nil {
		handler = w.others
	}
	var err error
	switch {
	case handler == nil && !named && (j.op.Op == action.OpCollection || j.op.ReplyType == 0):
		// The worker's state is all that the one asks for, and the others only tell.
	case handler == nil:
		err = fmt.Errorf("no handler for %q", j.request.Name)
	case w.running >= maxRunning:
		err = fmt.Errorf("%d earlier actions are still running", maxRunning)
	default:
		w.running++
		request := j.request
		request.job = j
		go w.run(handler, request)
		return
	}
	w.agent.finish(j, j.resultOf(w.config.Rank, nil, err))
}

func (w *Worker) run(handler Handler, request Request) {
	var data []byte
	err := fmt.Errorf("the handler of %q ended its goroutine", request.Name)
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
		w.update(func(*agent) { w.running-- })
		w.Reply(request, data, err)
	}()
	data, err = handler(w.ctx, request)
}

// Reply reports the result of a request before its handler has returned; what that returns is then ignored. It
// is for an action after which the worker is closed, because Close does not wait for handlers.
func (w *Worker) Reply(request Request, data []byte, err error) {
	j := request.job
	if j == nil {
		return
	}
	result := j.resultOf(w.config.Rank, data, err)
	w.update(func(a *agent) {
		if j.result == nil && w.ctx.Err() == nil {
			a.finish(j, result)
		}
	})
}
