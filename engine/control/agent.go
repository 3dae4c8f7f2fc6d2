package control

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"rankcall/engine/action"
	"rankcall/engine/control/mindio"
	"rankcall/engine/internal/acclink"
)

const (
	// defaultHeartbeat holds until a controller asks for another. MindIO's never does.
	defaultHeartbeat = time.Second
	maxUnsentFaults  = 16
	maxOutbox        = 64
)

// agent is the worker's protocol: joining, heartbeats, and running each action once. It does no I/O, reads no
// clock, and is not safe for concurrent use. What it wants sent gathers in outbox.
type agent struct {
	rank     int32
	self     introduction
	replicas *mindio.ReplicaReport
	log      *zap.Logger

	progress progress
	faults   []string // Raised while no controller could be told.
	abnormal bool     // A MindIO controller is being told of a fault.
	repairID int32
	// latest is the last action that came. A controller repeats no other.
	latest *job

	session
}

// session is what lasts as long as one connection.
type session struct {
	connected  bool
	joined     bool
	controller string // Its incarnation; empty for MindIO's.
	interval   time.Duration
	seq        uint32
	outbox     []acclink.Frame
}

// job is one action, to be run once.
type job struct {
	key     jobKey
	request Request
	op      mindio.OpInfo // Zero for a named action.
	result  *answer       // Nil while it runs.
}

type jobKey struct {
	controller string
	kind       action.MessageType
	serial     uint64
}

// refusal ends a connection because the controller will not have the worker.
type refusal struct {
	reason string
	retry  bool
}

func (r *refusal) Error() string { return fmt.Sprintf("%v: %q", ErrRefused, r.reason) }
func (r *refusal) Unwrap() error { return ErrRefused }

// connect starts a session on a connection whose hello was answered. A MindIO controller drops the introduction.
func (a *agent) connect() {
	a.session = session{connected: true, interval: defaultHeartbeat}
	a.post(typeIntroduction, encodeJSON(a.self))
	a.post(mindio.TypeRegister, mindio.EncodeRegister(a.rank))
}

func (a *agent) disconnect() { a.session = session{} }

func (a *agent) post(t action.MessageType, body []byte) {
	if a.connected {
		a.outbox = append(a.outbox, acclink.Frame{Type: t, Seq: a.seq, Body: body})
		a.seq++
	}
}

// receive acts on a frame. It returns a job that the caller must run and pass to finish, or an error that ends
// the connection.
func (a *agent) receive(f acclink.Frame) (*job, error) {
	if len(a.outbox) > maxOutbox {
		return nil, errors.New("the controller is not reading what it is sent")
	}
	switch f.Type {
	case typeWelcome:
		return nil, a.receiveWelcome(f.Body)
	case mindio.TypeRegister:
		return nil, a.receiveAdmission(f.Body)
	case mindio.TypeReplicaReport:
		if answer, err := mindio.DecodeAnswer(f.Body); err != nil || answer.Result != mindio.AnswerAccepted {
			return nil, &refusal{reason: "it did not accept the replica report"}
		}
		a.replicas = nil // MindIO's controller counts reports, so it must get only one.
		return nil, nil
	}

	next, err := a.decodeJob(f)
	switch {
	case err != nil:
		return nil, fmt.Errorf("a frame of type %d: %w", f.Type, err)
	case next == nil:
		return nil, nil // Of a later version.
	case a.latest != nil && a.latest.key == next.key:
		a.reply(a.latest)
		return nil, nil
	}
	next.request.Payload = bytes.Clone(next.request.Payload)
	a.latest = next
	return next, nil
}

func (a *agent) receiveWelcome(body []byte) error {
	var w welcome
	if err := json.Unmarshal(body, &w); err != nil {
		return fmt.Errorf("a malformed welcome: %w", err)
	}
	if w.Refusal != "" {
		return &refusal{cut(w.Refusal, MaxText), w.Retry}
	}
	a.controller = w.Incarnation
	if w.HeartbeatMS > 0 {
		a.interval = time.Duration(min(w.HeartbeatMS, defaultHeartbeat.Milliseconds())) * time.Millisecond
	}
	return nil
}

// receiveAdmission takes the answer to the registration. Our controller's welcome comes before it.
func (a *agent) receiveAdmission(body []byte) error {
	answer, err := mindio.DecodeAnswer(body)
	switch {
	case err != nil:
		return err
	case answer.Result == mindio.AnswerOutOfRange:
		return &refusal{reason: "its rank is outside the world"}
	case answer.Result != mindio.AnswerAccepted && answer.Result != mindio.AnswerRejoining:
		return &refusal{reason: fmt.Sprintf("its registration got result %d", answer.Result), retry: true}
	}
	a.joined, a.repairID = true, answer.RepairID
	if a.replicas != nil {
		a.post(mindio.TypeReplicaReport, a.replicas.Encode())
	}
	a.postFaults()
	a.postBeat()
	return nil
}

func (a *agent) decodeJob(f acclink.Frame) (*job, error) {
	if f.Type == typeCall {
		call, err := decodeNamedCall(f.Body)
		return &job{key: jobKey{a.controller, f.Type, call.serial}, request: Request{Name: call.name, Payload: call.payload}}, err
	}
	op, known := mindio.OpOfRequest(f.Type)
	if !known {
		return nil, nil
	}
	request, sn, err := mindio.DecodeRequest(f.Type, f.Body)
	return &job{key: jobKey{a.controller, f.Type, uint64(sn)}, request: Request{Name: MindIOPrefix + op.Name, MindIO: request}, op: op}, err
}

// finish takes what a job's handler returned, and keeps data.
func (a *agent) finish(j *job, data []byte, err error) {
	if err == nil && len(data) > MaxPayload {
		err = fmt.Errorf("the handler returned %d bytes, and the limit is %d", len(data), MaxPayload)
	}
	j.result = &answer{serial: j.key.serial, rank: a.rank, data: data}
	if err != nil {
		j.result.status, j.result.text, j.result.data = 1, cut(err.Error(), MaxText), nil
		if own, ok := errors.AsType[*StatusError](err); ok && own.Status > 0 {
			j.result.status = own.Status
		}
		a.log.Warn("action failed here", zap.String("name", j.request.Name), zap.String("error", j.result.text))
	}
	j.request.Payload = nil
	if j == a.latest && j.key.controller == a.controller {
		a.reply(j)
	}
}

// reply sends a job's result, if it has one and its op is answered at all.
func (a *agent) reply(j *job) {
	named, r := j.key.kind == typeCall, j.result
	switch {
	case r == nil || !named && j.op.ReplyType == 0:
	case named || a.controller != "" && (r.text != "" || len(r.data) > 0):
		a.post(typeAnswer, r.encode())
	default:
		reply := mindio.Reply{Status: r.status, SN: uint16(r.serial), Rank: a.rank, RepairStep: -1, State: a.state()}
		a.post(j.op.ReplyType, reply.Encode(j.op.LongReply))
	}
}

func (a *agent) state() mindio.State {
	state := mindio.State{Rank: a.rank, RepairID: a.repairID, Step: a.progress.step, BackupStep: -1}
	if a.abnormal {
		state.RunStatus = mindio.StatusAbnormal
	}
	return state
}

// heartbeat is to be called every interval. Frames that are still waiting to go will do as well.
func (a *agent) heartbeat() {
	if a.joined && len(a.outbox) == 0 {
		a.postBeat()
	}
}

func (a *agent) postBeat() {
	if a.controller != "" {
		a.post(typeBeat, a.progress.encode())
	} else {
		a.post(mindio.TypeHeartbeat, a.state().Encode())
	}
}

func (a *agent) setProgress(step int64, phase string) {
	switch {
	case step != a.progress.step:
		a.progress = progress{step: step, phase: phase}
	case phase != a.progress.phase:
		a.progress = progress{step: step, phases: a.progress.phases + 1, phase: phase}
	}
}

func (a *agent) raiseFault(text string) error {
	if len(a.faults) >= maxUnsentFaults || len(a.outbox) >= maxOutbox-maxUnsentFaults {
		return fmt.Errorf("%w: earlier faults have yet to reach the controller", action.ErrState)
	}
	a.faults = append(a.faults, cmp.Or(cut(text, MaxText), "fault"))
	if a.joined {
		a.postFaults()
	}
	return nil
}

func (a *agent) postFaults() {
	for _, text := range a.faults {
		if a.controller != "" {
			a.post(typeFault, []byte(text))
		} else if !a.abnormal {
			a.abnormal = true
			a.postBeat()
		}
	}
	a.faults = nil
}
