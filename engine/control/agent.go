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
	"rankcall/engine/internal/errs"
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
	// latest is the job of the last call that came, which had this key. A controller repeats no other call.
	latest    *job
	latestKey jobKey
	history   history

	session
}

// session is what lasts as long as one connection.
type session struct {
	connected  bool
	joined     bool
	controller string // Its incarnation; empty for MindIO's.
	commanded  bool   // It is in command.
	watch
	interval time.Duration
	seq      uint32
	outbox   []acclink.Frame
}

// toldFaults is what has been sent to one of our controllers, which need not have got it all.
type toldFaults struct {
	controller string
	count      uint64
	last       []string
}

// refusal ends a connection because the controller will not have the worker.
type refusal struct {
	reason     string
	retry      bool
	superseded bool // Another controller has the job.
	outside    bool // Its world is too small for this rank.
}

func (r *refusal) Error() string { return fmt.Sprintf("%v: %q", ErrRefused, r.reason) }
func (r *refusal) Unwrap() error { return ErrRefused }

// connect starts a session on a connection whose hello was answered. A MindIO controller drops the introduction.
func (a *agent) connect() {
	a.session = session{connected: true, interval: defaultHeartbeat}
	self := a.self
	self.History = a.history.encode()
	a.post(typeIntroduction, encodeJSON(self))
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
	case typeStanding:
		var s standing
		if err := json.Unmarshal(f.Body, &s); err != nil || a.controller == "" {
			return nil, errors.New("a standing that is malformed, or comes before the welcome")
		}
		return nil, a.obey(s)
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
		return nil, nil // An answer to a beat, or of a later version.
	case a.latest != nil && a.latestKey == next.key:
		a.reply()
		return nil, nil
	}
	return a.take(next), nil
}

// take returns the job of a new call, unless its id shows that it must not run.
func (a *agent) take(j *job) *job {
	a.latest, a.latestKey = j, j.key
	if j.deed.id != "" {
		if earlier := a.history.recall(j.deed.id); earlier == nil {
			a.history.add(j)
		} else if err := earlier.deed.conflict(j.deed); err != nil {
			a.decline(j, err)
			return nil
		} else {
			a.latest = earlier
			a.reply()
			return nil
		}
	}
	if request := j.request.MindIO; request != nil && hasRepairID(request.Op) {
		a.repairID = request.RepairID
	}
	return j
}

func (a *agent) receiveWelcome(body []byte) error {
	w, err := decodeWelcome(body)
	if err != nil {
		return err
	}
	if a.self.Fence.before(w.Successor) {
		a.self.Fence = w.Successor // The next controller must outrank it, whatever its clock says.
	}
	if w.Refusal != "" {
		return &refusal{reason: cut(w.Refusal, MaxText), retry: w.Retry, superseded: w.Successor.Epoch > 0}
	}
	if w.Incarnation == "" || a.joined {
		return errors.New("a welcome without an incarnation, or a second one")
	}
	if w.HeartbeatMS > 0 {
		a.interval = time.Duration(min(w.HeartbeatMS, defaultHeartbeat.Milliseconds())) * time.Millisecond
	}
	a.controller, a.patience = w.Incarnation, milliseconds(w.PatienceMS)
	if err := a.obey(w.standing); err != nil {
		return err
	}
	// Beats start now: the answer to the registration may be stuck behind a large request.
	a.joined, a.registered = true, false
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
	awaited := j == a.latest && a.latestKey.controller == a.controller && j.answered()
	if j.deed.id != "" && a.connected && !awaited { // The introduction, or the call, left it as running.
		a.post(typeAnswer, answer{rank: a.rank, status: r.status, source: r.source, id: j.deed.id}.encode())
	}
}

// decline ends a job for which no handler has run.
func (a *agent) decline(j *job, cause error) {
	a.history.forget(j)
	r := j.resultOf(a.rank, nil, cause).answer
	r.source = declined
	a.finish(j, newResult(r))
}

// reply sends the latest job's result, if it has one, its op is answered at all, and this controller asked for it.
func (a *agent) reply() {
	j, key := a.latest, a.latestKey
	if j == nil || j.result == nil || !j.answered() || !a.joined || key.controller != a.controller {
		return
	}
	r := j.answerTo(key)
	reply := mindio.Reply{Status: r.status, SN: uint16(key.serial), Rank: a.rank, RepairStep: -1, State: a.state()}
	switch {
	case key.kind != typeCall:
		if reply.Status > maxMindIOStatus {
			reply.Status = 1
		}
		a.post(j.op.ReplyType, reply.Encode(j.op.LongReply))
	case j.op.LongReply && r.text == "" && len(r.data) == 0:
		withState := r.answer
		withState.data = reply.Encode(true)
		a.post(typeAnswer, withState.encode())
	default:
		a.post(typeAnswer, r.body)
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
		return errs.State("earlier faults have yet to reach the controller")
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
