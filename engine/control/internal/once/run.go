package once

import (
	"strings"

	"rankcall/engine/action"
	"rankcall/engine/control/internal/wire"
	"rankcall/engine/control/mindio"
	"rankcall/engine/internal/acclink"
)

// Run is one execution of an action on a worker. It has its request (Payload or MindIO) until it has a Result.
type Run struct {
	Call CallKey        // The call that asked for this run. Later calls with the same id share the run.
	Key  wire.ActionKey // Zero if a MindIO controller asked.
	Name string         // The name of the handler.
	Op   mindio.OpInfo  // Zero for a named action.

	Payload []byte
	MindIO  *mindio.Request
	Result  *Result

	Stage Stage
	// Cancel tells the program that nobody waits for the run any more. It is set when the run is offered.
	Cancel   func()
	lastCall CallKey // The latest call that this run answers.
}

// CallKey identifies one call by one controller. A call that is sent again after a reconnection has the same key.
type CallKey struct {
	Controller string // The controller's incarnation, or "" for a MindIO controller.
	Type       action.MessageType
	Serial     uint64
}

// DecodeRun returns the run that a frame from this controller asks for, or nil if the frame asks for no action.
// The payload of a named action points into the frame.
func DecodeRun(controller string, f acclink.Frame) (*Run, error) {
	if f.Type == wire.TypeCall {
		return decodeCall(controller, f.Body)
	}
	op, known := mindio.OpOfRequest(f.Type)
	if !known {
		return nil, nil
	}
	request, sn, err := mindio.DecodeRequest(f.Type, f.Body)
	return &Run{Call: CallKey{controller, f.Type, uint64(sn)}, Name: wire.MindIOPrefix + op.Name, Op: op, MindIO: request}, err
}

func decodeCall(controller string, body []byte) (*Run, error) {
	call, err := wire.DecodeCall(body)
	if err != nil {
		return nil, err
	}
	run := &Run{Call: CallKey{controller, wire.TypeCall, call.Serial}, Key: call.Key, Name: call.Key.Name}
	opName, isOp := strings.CutPrefix(call.Key.Name, wire.MindIOPrefix)
	if !isOp {
		run.Payload = call.Payload
		return run, nil
	}
	run.Op, err = mindio.ParseOp(opName)
	if err != nil {
		return nil, err
	}
	run.MindIO, _, err = mindio.DecodeRequest(run.Op.RequestType, call.Payload)
	return run, err
}

// ExpectsReply is false for those of MindIO's ops that have no reply.
func (r *Run) ExpectsReply() bool { return r.Op.Name == "" || r.Op.ReplyType != 0 }

// Finish stores the result, and drops the request so that the cache does not keep it alive.
func (r *Run) Finish(result *Result) { r.Result, r.Payload, r.MindIO = result, nil, nil }

// ResultFor returns the result of a finished run as the answer to a call. If that is a later call with the same id,
// the answer carries the later serial and says that it is recalled.
func (r *Run) ResultFor(call CallKey) *Result {
	a := r.Result.Answer
	if call != r.Call && (a.Serial != call.Serial || a.Source != wire.SourceRecalled) {
		a.Serial, a.Source = call.Serial, wire.SourceRecalled
		r.Result = NewResult(a)
	}
	return r.Result
}

// Result is the outcome of a run. It is kept encoded, so that sending it again costs no copy.
type Result struct {
	wire.Answer // Its Data points into Body.
	Body        []byte
}

// NewResult encodes an answer. The result keeps no reference to the answer's data.
func NewResult(a wire.Answer) *Result {
	body := a.Encode()
	a.Data = body[len(body)-len(a.Data):]
	return &Result{a, body}
}
