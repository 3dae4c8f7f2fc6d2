package control

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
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
	// maxMindIOStatus is the highest that a MindIO controller takes for an answer.
	maxMindIOStatus = 10
)

// agent is the worker's protocol: joining, heartbeats, and running each action once. It does no I/O, reads no
// clock, and is not safe for concurrent use. What it wants sent gathers in outbox.
type agent struct {
	rank     int32
	self     introduction
	replicas []byte // The body of the report, until a MindIO controller has it.
	log      *zap.Logger

	progress progress
	faults   []string // Raised while no controller could be told.
	told     toldFaults
	failures thinning
	// registered is true if the last controller that accepted the worker was MindIO's.
	registered bool
	abnormal   bool // A MindIO controller is being told of a fault.
	repairID   int32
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

// toldFaults is what has been sent to one of our controllers, which need not have got it all.
type toldFaults struct {
	controller string
	count      uint64
	last       []string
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
// the connection. The job keeps the body of a named call.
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

	next, err := decodeJob(a.controller, f)
	switch {
	case err != nil:
		return nil, fmt.Errorf("a frame of type %d: %w", f.Type, err)
	case next == nil:
		return nil, nil // Of a later version.
	case a.latest != nil && a.latest.key == next.key:
		a.reply()
		return nil, nil
	}
	if request := next.request.MindIO; request != nil && hasRepairID(request.Op) {
		a.repairID = request.RepairID
	}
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
	if w.Incarnation == "" || a.joined {
		return errors.New("a welcome without an incarnation, or a second one")
	}
	if w.HeartbeatMS > 0 {
		a.interval = time.Duration(min(w.HeartbeatMS, defaultHeartbeat.Milliseconds())) * time.Millisecond
	}
	// Beats start now: the answer to the registration may be stuck behind a large request.
	a.controller, a.joined, a.registered = cut(w.Incarnation, MaxName), true, false
	if t := a.told; t.controller == a.controller && t.count > w.Faults {
		missed := int(min(t.count-w.Faults, uint64(len(t.last))))
		a.faults = slices.Concat(t.last[len(t.last)-missed:], a.faults)
	}
	a.told = toldFaults{controller: a.controller, count: w.Faults}
	a.postFaults()
	a.postBeat()
	return nil
}

// receiveAdmission takes the answer to the registration, which only a MindIO controller sends without a welcome.
func (a *agent) receiveAdmission(body []byte) error {
	answer, err := mindio.DecodeAnswer(body)
	switch {
	case err != nil || a.joined:
		return err
	case answer.Result == mindio.AnswerOutOfRange:
		return &refusal{reason: "its rank is outside the world"}
	case answer.Result != mindio.AnswerRefused:
		a.repairID = answer.RepairID
	case !a.registered: // During a repair it refuses a healthy rank that it knows, and yet uses the new link.
		return &refusal{reason: "it did not accept the registration", retry: true}
	}
	a.joined, a.registered = true, true
	if a.replicas != nil {
		a.post(mindio.TypeReplicaReport, a.replicas)
	}
	a.postFaults()
	a.postBeat()
	a.reply() // It does not ask again for one that went down with a link.
	return nil
}

// finish takes the result of a job.
func (a *agent) finish(j *job, r *result) {
	j.result, j.request = r, Request{Name: j.request.Name}
	if r.status != 0 && a.failures.allow() {
		a.log.Warn("action failed here", zap.String("name", j.request.Name), zap.String("error", r.text))
	}
	if r.status == 0 && j.op.Op == action.OpNotifyNormal {
		a.abnormal = false // The repair is over.
	}
	if j == a.latest {
		a.reply()
	}
}

// reply sends the latest job's result, if it has one, its op is answered at all, and this controller asked for it.
func (a *agent) reply() {
	j := a.latest
	if j == nil || j.result == nil || !a.joined || j.key.controller != a.controller {
		return
	}
	switch named, r := j.key.kind == typeCall, j.result; {
	case !named && j.op.ReplyType == 0:
	case named || a.controller != "" && !r.bare:
		a.post(typeAnswer, r.body)
	default:
		reply := mindio.Reply{Status: r.status, SN: uint16(j.key.serial), Rank: a.rank, RepairStep: -1, State: a.state()}
		if a.controller == "" && reply.Status > maxMindIOStatus {
			reply.Status = 1
		}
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

// heartbeat is to be called every interval.
func (a *agent) heartbeat() {
	if a.joined && len(a.outbox) < maxOutbox/2 {
		a.postBeat()
	}
}

// leave tells a MindIO controller, as its processors do, that the coming silence is no fault. One that the worker
// has raised stands.
func (a *agent) leave() {
	if a.joined && a.controller == "" && !a.abnormal {
		state := a.state()
		state.RunStatus = mindio.StatusExit
		a.post(mindio.TypeHeartbeat, state.Encode())
	}
	a.joined = false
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
			a.told.count++
			a.told.last = append(a.told.last[max(len(a.told.last)+1-maxUnsentFaults, 0):], text)
		} else if !a.abnormal {
			a.abnormal = true
			a.postBeat()
		}
	}
	a.faults = nil
}
