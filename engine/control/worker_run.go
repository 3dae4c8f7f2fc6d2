package control

// This file takes a call from its frame to its answer. Package once decides whether its handler starts.

import (
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"rankcall/engine/action"
	"rankcall/engine/control/internal/once"
	"rankcall/engine/control/internal/wire"
	"rankcall/engine/control/mindio"
	"rankcall/engine/internal/acclink"
)

const (
	// maxMindIOStatus is the highest status that a MindIO controller accepts in a reply.
	maxMindIOStatus = 10
	// maxRunning limits the handlers that run at once. A controller runs one action at a time, so only handlers that
	// outlast their actions can pile up.
	maxRunning = 64
)

// receiveCall queues the run that a frame asks for. A repeated call or id queues nothing: it gets the earlier run's
// result, now or when that run finishes.
func (c *workerCore) receiveCall(f acclink.Frame) error {
	run, err := once.DecodeRun(c.controller, f)
	if err != nil {
		return fmt.Errorf("a frame of type %d: %w", f.Type, err)
	}
	if run == nil {
		return nil // The frame is a keepalive, or belongs to a later version of the wire.
	}
	c.results.TurnTo(run.Call, run.Name == StacksAction)
	// A controller runs one action at a time, so a new call shows that its earlier actions have ended.
	if !c.results.IsRepeat(run) {
		c.dropUnbegun()
	}
	start, conflict := c.results.Admit(run)
	if c.controller != "" && run.Call.Serial > 0 {
		c.queue.CancelThrough(c.controller, run.Call.Serial-1)
	}
	onlyLooks := run.Name == StacksAction || run.Op.Op == action.OpCollection
	switch {
	case conflict != nil:
		c.decline(run, conflict)
	case !start:
		c.reply()
	case c.queue.Len() >= maxRunning && !onlyLooks:
		c.decline(run, fmt.Errorf("%d earlier actions are still running", maxRunning))
	default:
		c.queue.Add(run)
		if run.MindIO != nil && hasRepairID(run.MindIO.Op) {
			c.repairID = run.MindIO.RepairID
		}
	}
	return nil
}

func (c *workerCore) receiveWithdrawal(body []byte) error {
	withdrawal, err := wire.DecodeWithdrawal(body)
	if err != nil {
		return fmt.Errorf("a malformed withdrawal: %w", err)
	}
	if run := c.queue.Unbegun(); run != nil && run.Call.Serial <= withdrawal.Serial {
		c.dropUnbegun()
	}
	c.queue.CancelThrough(c.controller, withdrawal.Serial)
	return nil
}

// dropUnbegun forgets the call whose handler has not begun, if there is one. Its id can be called again.
func (c *workerCore) dropUnbegun() {
	run := c.queue.Unbegun()
	if run == nil {
		return
	}
	if run.Stage == once.Offered {
		run.Cancel()
	}
	run.Stage = once.Dropped
	c.queue.Remove(run)
	c.results.ForgetCall(run)
	if c.withdraws {
		c.post(wire.TypeDropped, wire.Dropped{Serial: run.Call.Serial, ID: run.Key.ID}.Encode())
	}
}

// nextRun returns the run that is to be offered next, or nil. A call that was long on its way waits for fresher bytes,
// because its withdrawal may be behind it. Sending it again would not help, since a large call is always that slow.
func (c *workerCore) nextRun() *once.Run {
	run := c.queue.Next()
	if run != nil && run.ExpectsReply() && c.withdraws && !c.lease.holds(c.lease.heardAt, c.interval) {
		return nil
	}
	return run
}

// begin reports whether the handler of an offered run may begin. If so, the caller must finish the run in the end.
// The caller must first have passed to receive all that has reached the worker's host, which may hold a withdrawal.
func (c *workerCore) begin(run *once.Run, now time.Duration) bool {
	if run.Stage != once.Offered {
		return run.Stage == once.Begun
	}
	if run.ExpectsReply() && c.withdraws && !c.lease.holds(now, c.interval) {
		c.lease.stamp = stampOf(now)
		c.dropUnbegun() // The worker may be cut off, and a withdrawal could not reach it.
		return false
	}
	run.Stage = once.Begun
	return true
}

// requestOf is what the handler of a run is given. The run must not have finished.
func requestOf(run *once.Run) Request {
	return Request{Name: run.Name, CallID: run.Key.ID, Payload: run.Payload, MindIO: run.MindIO}
}

// resultOf encodes what a handler returned. It needs no lock, so copying 10 MiB does not hold up a heartbeat.
func resultOf(run *once.Run, rank int32, data []byte, err error) *once.Result {
	if err == nil && len(data) > MaxPayload {
		err = fmt.Errorf("the handler returned %d bytes, and the limit is %d", len(data), MaxPayload)
	}
	a := wire.Answer{Serial: run.Call.Serial, Rank: rank, ID: run.Key.ID, Data: data}
	if err != nil {
		// Unlike err.Error, Sprint survives a nil pointer inside err.
		a.Status, a.Text, a.Data = 1, wire.Truncate(fmt.Sprint(err), MaxText), nil
		if own, _ := errors.AsType[*StatusError](err); own != nil && own.Status > 0 {
			a.Status = own.Status
		}
	}
	return once.NewResult(a)
}

// finish ends a run, which lets the next run of its name go.
func (c *workerCore) finish(run *once.Run, result *once.Result) {
	c.answer(run, result)
	c.queue.Remove(run)
}

// answer stores the result of a run, and tells the controller. It ignores a second result, and that of a dropped run.
func (c *workerCore) answer(run *once.Run, result *once.Result) {
	if run.Result != nil || run.Stage == once.Dropped {
		return
	}
	run.Stage = once.Begun
	run.Finish(result)
	if result.Status != 0 && c.failureLog.allow() {
		c.log.Warn("action failed here", zap.String("name", run.Name), zap.String("error", result.Text))
	}
	if result.Status == 0 && run.Op.Op == action.OpNotifyNormal {
		c.abnormal = false // The repair is over.
	}
	isLatest := c.results.IsLatest(run)
	if isLatest {
		c.reply()
	}
	call, _ := c.results.Latest()
	awaited := isLatest && call.Controller == c.controller && run.ExpectsReply()
	if run.Key.ID != "" && c.connected && !awaited {
		// The controller expects no reply, but its rank log still has the id as running.
		c.post(wire.TypeAnswer, wire.Answer{Rank: c.rank, Status: result.Status, Source: result.Source, ID: run.Key.ID}.Encode())
	}
}

// decline fails a run whose handler has not started. Its id is not remembered.
func (c *workerCore) decline(run *once.Run, cause error) {
	c.results.Forget(run)
	answer := resultOf(run, c.rank, nil, cause).Answer
	answer.Source = wire.SourceDeclined
	c.finish(run, once.NewResult(answer))
}

// reply answers the latest call, if its run has finished, its op has a reply, and the session's controller made it.
func (c *workerCore) reply() {
	call, run := c.results.Latest()
	if run == nil || run.Result == nil || !run.ExpectsReply() || !c.joined || call.Controller != c.controller {
		return
	}
	result := run.ResultFor(call)
	reply := mindio.Reply{Status: result.Status, SN: uint16(call.Serial), Rank: c.rank, RepairStep: -1, State: c.mindIOState()}
	switch {
	case call.Type != wire.TypeCall: // The call came in MindIO's form, so the reply goes back in that form.
		if reply.Status > maxMindIOStatus {
			reply.Status = 1
		}
		c.post(run.Op.ReplyType, reply.Encode(run.Op.LongReply))
	case run.Op.LongReply && result.Text == "" && len(result.Data) == 0:
		// The handler returned nothing, so the data is the long reply that a MindIO processor would have sent.
		withState := result.Answer
		withState.Data = reply.Encode(true)
		c.post(wire.TypeAnswer, withState.Encode())
	default:
		c.post(wire.TypeAnswer, result.Body)
	}
}
