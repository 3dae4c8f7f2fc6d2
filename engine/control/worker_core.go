package control

// This file has the state of the worker's protocol, and how the worker joins, beats and raises faults.

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"

	"rankcall/engine/action"
	"rankcall/engine/control/internal/failover"
	"rankcall/engine/control/internal/once"
	"rankcall/engine/control/internal/straggler"
	"rankcall/engine/control/internal/wire"
	"rankcall/engine/control/mindio"
	"rankcall/engine/internal/acclink"
	"rankcall/engine/internal/errs"
)

const (
	// defaultHeartbeat is the interval until a controller asks for a shorter one. A MindIO controller never asks.
	defaultHeartbeat = time.Second
	maxUnsentFaults  = 16
	maxOutbox        = 64
)

// workerCore is the worker's protocol. It does no I/O, reads no clock, and is not safe for concurrent use. The
// frames that it wants sent gather in outbox.
//
// Invariants:
//   - Only session, and the follower's view of the connection, are lost when a link breaks. The results and the fence
//     last as long as the worker.
//   - Every run in queue has been admitted by results.
//   - The outbox is bounded, however little the controller reads.
type workerCore struct {
	rank int32
	// self is the part of the introduction that the core keeps. The follower has the fence, and results the records.
	self wire.Introduction
	log  *zap.Logger

	results  once.ResultCache
	queue    once.RunQueue
	follower failover.Follower

	progress     wire.Progress
	workPhase    string // The last phase that was no wait.
	stopwatch    straggler.Stopwatch
	unsentFaults []string // The faults that were raised while the worker was not joined.
	sentFaults   sentFaults
	failureLog   logLimiter

	// The next four matter only under a MindIO controller.
	replicas   []byte // The body of the replica report, until a controller has accepted it.
	registered bool   // The last controller that accepted the worker was MindIO's.
	abnormal   bool   // Heartbeats show a fault, until the repair is over.
	repairID   int32

	session
}

// session is the state that lasts as long as one connection.
type session struct {
	connected  bool
	joined     bool          // The controller has accepted the worker.
	controller string        // The controller's incarnation, or "" for a MindIO controller.
	interval   time.Duration // The time between heartbeats.
	withdraws  bool          // The controller's version of the wire has withdrawals.
	paced      bool          // The controller's version of the wire has paced beats.
	beatEarly  bool          // A phase has had its beat at once, since the last regular beat.
	lease      lease
	seq        uint32
	outbox     []acclink.Frame
}

// sentFaults is what has been sent to one of our controllers. Some of it may have been lost with a link.
type sentFaults struct {
	controller string
	count      uint64
	last       []string // The texts of up to maxUnsentFaults.
}

// logLimiter keeps a repeated message from flooding the log. zap's sampler would take half a megabyte per worker.
type logLimiter uint64

// allow is true the first 64 times, and then each time that the count has doubled.
func (n *logLimiter) allow() bool {
	*n++
	return *n <= 64 || *n&(*n-1) == 0
}

// introduction is the worker's introduction without its records.
func (c *workerCore) introduction() wire.Introduction {
	intro := c.self
	intro.Fence = c.follower.Fence
	return intro
}

// connect starts a session on a connection whose hello was answered. It sends both an introduction and a
// registration, because a MindIO controller drops the introduction.
func (c *workerCore) connect(now time.Duration) {
	c.session = session{connected: true, interval: defaultHeartbeat, lease: newLease(now)}
	c.follower.ResetConnection()
	intro := c.introduction()
	intro.Records = c.results.EncodeRecords()
	c.post(wire.TypeIntroduction, wire.EncodeJSON(intro))
	c.post(mindio.TypeRegister, mindio.EncodeRegister(c.rank))
}

// disconnect ends the session. The controller may give the rank up now, so a handler that has not begun must not. If
// the worker is back in time, the controller sends the call again. A MindIO controller does not, so its request stays.
func (c *workerCore) disconnect() {
	c.session = session{}
	c.follower.ResetConnection()
	if run := c.queue.Unbegun(); run != nil && run.Call.Controller != "" {
		c.dropUnbegun()
	}
}

// heard notes that bytes have come from the controller.
func (c *workerCore) heard(now time.Duration) {
	c.lease.heardAt, c.lease.stamp = now, stampOf(now)
	c.follower.Heard()
}

// post adds a frame to the outbox, or drops it if there is no connection.
func (c *workerCore) post(t action.MessageType, body []byte) {
	if !c.connected {
		return
	}
	f := acclink.Frame{Type: t, Seq: c.seq, Body: body}
	if t >= wire.TypeIntroduction {
		f.Stamp = c.lease.stamp
	}
	c.outbox = append(c.outbox, f)
	c.seq++
}

// receive acts on a frame. A call may add a run to the queue, and the run of a named action keeps the frame's body.
// An error must end the connection.
func (c *workerCore) receive(f acclink.Frame) error {
	if len(c.outbox) > maxOutbox {
		return errors.New("the controller is not reading what it is sent")
	}
	c.lease.echo = f.Stamp
	switch f.Type {
	case wire.TypeWelcome:
		return c.receiveWelcome(f.Body)
	case wire.TypeStanding:
		return c.receiveStanding(f.Body)
	case wire.TypeWithdrawal:
		return c.receiveWithdrawal(f.Body)
	case mindio.TypeRegister:
		return c.receiveRegisterAnswer(f.Body)
	case mindio.TypeReplicaReport:
		if answer, err := mindio.DecodeAnswer(f.Body); err != nil || answer.Result != mindio.AnswerAccepted {
			return &failover.Refusal{Reason: "it did not accept the replica report"}
		}
		c.replicas = nil // A MindIO controller counts the reports, so it must get only one from each rank.
		return nil
	default:
		return c.receiveCall(f)
	}
}

// receiveWelcome joins one of our controllers, unless either end refuses the other.
func (c *workerCore) receiveWelcome(body []byte) error {
	w, err := wire.DecodeWelcome(body)
	if err != nil {
		return err
	}
	c.follower.RaiseFence(w.Successor)
	if w.Refusal != "" {
		return &failover.Refusal{Reason: wire.Truncate(w.Refusal, MaxText), Retry: w.Retry, Superseded: w.Successor.Epoch > 0}
	}
	if w.Incarnation == "" || c.joined {
		return errors.New("a welcome without an incarnation, or a second one")
	}
	if w.HeartbeatMS > 0 {
		c.interval = time.Duration(min(w.HeartbeatMS, defaultHeartbeat.Milliseconds())) * time.Millisecond
	}
	c.controller, c.withdraws = w.Incarnation, w.Version >= wire.VersionWithdrawals
	c.paced = w.Version >= wire.VersionPacedBeats
	c.follower.SetSilenceTimeout(w.SilenceTimeoutMS)
	if err := c.obey(w.Standing); err != nil {
		return err
	}
	// The worker joins and beats now, because the answer to its registration may be stuck behind a large request.
	c.joined, c.registered = true, false
	c.requeueLostFaults(w.Faults)
	c.postFaults()
	c.postBeat()
	return nil
}

func (c *workerCore) receiveStanding(body []byte) error {
	var s wire.Standing
	if err := json.Unmarshal(body, &s); err != nil || c.controller == "" {
		return errors.New("a standing that is malformed, or comes before the welcome")
	}
	return c.obey(s)
}

// obey takes the standing of the session's controller, unless the follower refuses its term.
func (c *workerCore) obey(s wire.Standing) error {
	if err := c.follower.Obey(c.controller, s); err != nil {
		return err
	}
	if s.Epoch > 0 {
		c.self.FirstJoined = s.FirstJoined
	}
	return nil
}

// receiveRegisterAnswer joins a MindIO controller. With one of our controllers, the welcome has come first and the
// worker has joined already.
func (c *workerCore) receiveRegisterAnswer(body []byte) error {
	answer, err := mindio.DecodeAnswer(body)
	switch {
	case err != nil || c.joined:
		return err
	case answer.Result == mindio.AnswerOutOfRange:
		return &failover.Refusal{Reason: "its rank is outside the world"}
	case answer.Result != mindio.AnswerRefused:
		c.repairID = answer.RepairID
	case !c.registered:
		return &failover.Refusal{Reason: "it did not accept the registration", Retry: true}
	default:
		// During a repair, a MindIO controller refuses a healthy rank that it knows, and yet uses the new link.
	}
	c.joined, c.registered = true, true
	if c.replicas != nil {
		c.post(mindio.TypeReplicaReport, c.replicas)
	}
	c.postFaults()
	c.postBeat()
	c.reply() // A MindIO controller does not ask again for a reply that was lost with a link.
	return nil
}

// heartbeat must be called once every interval. It skips the beat if the controller is not reading.
func (c *workerCore) heartbeat(now time.Duration) {
	c.lease.stamp, c.beatEarly = stampOf(now), false
	if c.joined && len(c.outbox) < maxOutbox/2 {
		c.postBeat()
	}
}

func (c *workerCore) postBeat() {
	switch {
	case c.paced:
		c.post(wire.TypePacedBeat, c.progress.EncodePaced(c.stopwatch.Take()...))
	case c.controller != "":
		c.post(wire.TypeBeat, c.progress.Encode())
	default:
		c.post(mindio.TypeHeartbeat, c.mindIOState().Encode())
	}
}

func (c *workerCore) mindIOState() mindio.State {
	state := mindio.State{Rank: c.rank, RepairID: c.repairID, Step: c.progress.Step, BackupStep: -1}
	if c.abnormal {
		state.RunStatus = mindio.StatusAbnormal
	}
	return state
}

// leave tells a MindIO controller that the worker is exiting on purpose, as MindIO's processors do. A worker that
// has raised a fault says nothing, because that would hide the fault. One of our controllers gets a last beat
// from a worker that is in a phase with its own limit, so that its status shows the phase in which the rank ended,
// and from a worker that has timings left, so that the job's last steps are judged too.
func (c *workerCore) leave() {
	if c.joined && c.paced && (c.progress.Limit > 0 || c.stopwatch.HasTimings()) {
		c.postBeat()
	}
	if c.joined && c.controller == "" && !c.abnormal {
		state := c.mindIOState()
		state.RunStatus = mindio.StatusExit
		c.post(mindio.TypeHeartbeat, state.Encode())
	}
	c.joined = false
}

// setProgressWithLimit takes a limit of zero for a phase that has none of its own. A new limit is sent at
// once, so that its time starts promptly, but only once between two regular beats, because it may come in every step.
func (c *workerCore) setProgressWithLimit(now time.Duration, step int64, phase string, limit time.Duration) (posted bool) {
	p, activity := &c.progress, activityOf(phase, limit)
	c.stopwatch.Switch(now, step, activity)
	switch {
	case step != p.Step:
		p.StepChanges++
		p.PhaseChanges, p.SteppedAt = 0, now
	case activity != straggler.Waiting && phase != c.workPhase:
		p.PhaseChanges++
	}
	if activity != straggler.Waiting {
		c.workPhase = phase
	}
	if limit > 0 || p.Limit > 0 {
		p.Renewals++
	}
	isNew := limit > 0 && (limit != p.Limit || phase != p.Phase)
	p.Step, p.Phase, p.Limit = step, phase, limit
	if !isNew || c.beatEarly || !c.joined || !c.paced || len(c.outbox) >= maxOutbox/2 {
		return false
	}
	c.beatEarly = true
	c.postBeat()
	return true
}

func activityOf(phase string, limit time.Duration) straggler.Activity {
	switch {
	case limit > 0:
		return straggler.Aside
	case phase == WaitPhase:
		return straggler.Waiting
	default:
		return straggler.Working
	}
}

func (c *workerCore) raiseFault(text string) error {
	if len(c.unsentFaults) >= maxUnsentFaults || len(c.outbox) >= maxOutbox-maxUnsentFaults {
		return errs.State("earlier faults have yet to reach the controller")
	}
	c.unsentFaults = append(c.unsentFaults, cmp.Or(wire.Truncate(text, MaxText), "fault"))
	if c.joined {
		c.postFaults()
	}
	return nil
}

// requeueLostFaults takes how many faults the session's controller has received, and queues again those that were
// sent to it beyond that. Faults that were sent to another controller are not repeated.
func (c *workerCore) requeueLostFaults(received uint64) {
	if sent := c.sentFaults; sent.controller == c.controller && sent.count > received {
		lost := int(min(sent.count-received, uint64(len(sent.last))))
		c.unsentFaults = slices.Concat(sent.last[len(sent.last)-lost:], c.unsentFaults)
	}
	c.sentFaults = sentFaults{controller: c.controller, count: received}
}

// postFaults sends the unsent faults. A MindIO controller takes no text, and only sees an abnormal heartbeat.
func (c *workerCore) postFaults() {
	sent := &c.sentFaults
	for _, text := range c.unsentFaults {
		if c.controller != "" {
			c.post(wire.TypeFault, []byte(text))
			sent.count++
			sent.last = append(sent.last[max(len(sent.last)+1-maxUnsentFaults, 0):], text)
		} else if !c.abnormal {
			c.abnormal = true
			c.postBeat()
		}
	}
	c.unsentFaults = nil
}
