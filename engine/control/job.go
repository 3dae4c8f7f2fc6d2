package control

import (
	"errors"
	"fmt"

	"rankcall/engine/action"
	"rankcall/engine/control/mindio"
	"rankcall/engine/internal/acclink"
)

// job is one action, to be run once.
type job struct {
	key     jobKey
	request Request
	op      mindio.OpInfo // Zero for a named action.
	result  *result       // Nil while it runs.
}

type jobKey struct {
	controller string
	kind       action.MessageType
	serial     uint64
}

// decodeJob returns nil for a frame that asks for no action. A named action's payload points into the frame.
func decodeJob(controller string, f acclink.Frame) (*job, error) {
	if f.Type == typeCall {
		call, err := decodeNamedCall(f.Body)
		return &job{
			key: jobKey{controller, f.Type, call.serial}, request: Request{Name: call.name, Payload: call.payload},
		}, err
	}
	op, known := mindio.OpOfRequest(f.Type)
	if !known {
		return nil, nil
	}
	request, sn, err := mindio.DecodeRequest(f.Type, f.Body)
	return &job{
		key: jobKey{controller, f.Type, uint64(sn)}, request: Request{Name: MindIOPrefix + op.Name, MindIO: request}, op: op,
	}, err
}

// result is what came of a job. It is encoded once, so that a repeat costs no copy.
type result struct {
	status int32
	text   string
	body   []byte // Of an answer.
	bare   bool   // It has no text and no data, so one of MindIO's replies says it all.
}

// resultOf copies what a handler returned. It needs no lock, so that 10 MiB do not hold up a heartbeat.
func (j *job) resultOf(rank int32, data []byte, err error) *result {
	if err == nil && len(data) > MaxPayload {
		err = fmt.Errorf("the handler returned %d bytes, and the limit is %d", len(data), MaxPayload)
	}
	a := answer{serial: j.key.serial, rank: rank, data: data}
	if err != nil {
		a.status, a.text, a.data = 1, cut(fmt.Sprint(err), MaxText), nil // Sprint survives a nil pointer in err.
		if own, _ := errors.AsType[*StatusError](err); own != nil && own.Status > 0 {
			a.status = own.Status
		}
	}
	return &result{status: a.status, text: a.text, body: a.encode(), bare: a.text == "" && len(a.data) == 0}
}
