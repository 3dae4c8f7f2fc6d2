package control

// This file runs one action. It steps the action machine, sends what that offers, and records the answers.

import (
	"fmt"
	"slices"
	"time"
	"unique"

	"rankcall/engine/action"
	"rankcall/engine/action/statustable"
	"rankcall/engine/control/internal/liveness"
	"rankcall/engine/control/internal/wire"
	"rankcall/engine/internal/acclink"
)

// runningAction is a [Call] that has passed its checks.
//
// Invariants:
//   - done is called exactly once, if begin succeeds.
//   - The machine gets exactly one send callback for each rank that it offers, before the action ends.
type runningAction struct {
	name string
	id   string
	// firstCalled and origin are those of the id, as in wire.ActionKey. They are zero without an id.
	firstCalled, origin wire.Position
	op                  action.Op
	groups              []action.Group // Without bodies.
	messages            []message      // One for each group.
	noReply             bool
	done                func(*action.Report, error)

	pausedBefore time.Duration // The clock's sum of pauses when the action began.
	cancelled    bool
	abandoned    bool  // The controller is going away, so it withdraws nothing.
	replyBytes   int64 // The data and error texts that have been kept.
	// The machine is stepped again when the table's count of wake-ups differs from wakeups, or at waitUntil.
	wakeups   uint32
	waitUntil time.Duration
}

// message is what the ranks of one group are sent.
type message struct {
	key      wire.ActionKey
	interned unique.Handle[wire.ActionKey] // The key as the rank logs keep it. Zero without an id.
	payload  []byte                        // What a MindIO processor gets.
	body     []byte                        // What our workers get: an encoded wire.Call.
}

// begin starts an action, or refuses it and changes nothing. done may be called before begin returns.
func (c *controllerCore) begin(call Call, done func(*action.Report, error)) error {
	if c.role() == RoleSuperseded {
		return ErrSuperseded
	}
	if c.running != nil {
		return action.ErrBusy
	}
	a, err := c.prepare(call, c.serial+1)
	if err != nil {
		return err
	}
	quorum := c.election.Quorum(call.MinRanks)
	hasQuorum := c.connected >= quorum
	if !hasQuorum && call.Name != StacksAction {
		return fmt.Errorf("%w: %d of %d, and the call needs %d, because another controller may command the rest",
			ErrNoQuorum, c.connected, len(c.members), quorum)
	}
	err = c.machine.Begin(c.clock.Now(), action.Action{
		Op: a.op, Name: a.name, Groups: a.groups, SN: uint16(c.serial + 1), NoReply: a.noReply,
		Limit: call.Timeout, Policy: call.Policy,
	})
	if err != nil {
		return err
	}
	// A look at a minority's stacks must not supersede the controller that has the majority.
	if hasQuorum && c.election.WonByCall(c.detector.Present()) {
		c.takeCommand()
	}
	c.serial++
	if a.id != "" && a.firstCalled == (wire.Position{}) {
		c.positionNewID(a)
	}
	a.encodeMessages(c.serial)
	if request := call.Groups[0].MindIO; request != nil && hasRepairID(request.Op) {
		c.repairID = request.RepairID
	}
	a.done, a.pausedBefore = done, c.clock.Paused()
	c.running = a
	c.step()
	return nil
}

// positionNewID sets the two positions of an id that no rank log has.
func (c *controllerCore) positionNewID(a *runningAction) {
	a.firstCalled, a.origin = c.position(), c.position()
	for _, group := range a.groups {
		for _, rank := range group.Ranks {
			if c.detector.IsPresent(rank) {
				a.origin = c.restarts.WidenOrigin(a.origin, rank, c.rankLogs[rank])
			}
		}
	}
}

// encodeMessages copies the payloads, so the action keeps no reference to the caller's bytes.
func (a *runningAction) encodeMessages(serial uint64) {
	for i := range a.messages {
		m := &a.messages[i]
		if a.id != "" {
			m.key.FirstCalled, m.key.Origin = a.firstCalled, a.origin
			m.interned = unique.Make(m.key)
		}
		m.body = wire.Call{Serial: serial, Key: m.key, Payload: m.payload}.Encode()
		m.payload = m.body[len(m.body)-len(m.payload):]
	}
}

// cancel ends the running action, if there is one.
func (c *controllerCore) cancel() {
	if c.running != nil {
		c.running.cancelled = true
		c.step()
	}
}

// abandon is cancel for a controller that is about to close its links. That keeps handlers from beginning, and lets
// those that have begun run on for the next controller.
func (c *controllerCore) abandon() {
	if c.running != nil {
		c.running.abandoned = true
		c.cancel()
	}
}

// withdraw tells a worker that has not answered its last call that the controller no longer waits for it. A worker
// that is away is told when it returns.
func (c *controllerCore) withdraw(rank int32) {
	m := &c.members[rank]
	m.withdrawn = true
	if m.unanswered && m.peer != nil && m.isWorker() && m.intro.Version >= wire.VersionWithdrawals {
		c.transmit(m.peer, wire.TypeWithdrawal, m.peer.nextSeq(), wire.Withdrawal{Serial: m.serial}.Encode())
	}
}

// receiveDropped sends a call again if the worker has dropped it while the action still waits.
func (c *controllerCore) receiveDropped(rank int32, dropped wire.Dropped) {
	c.rankLogs[rank].Dropped(dropped)
	if dropped.Serial == c.serial && c.members[rank].isWorker() {
		c.resend(rank)
	}
}

// advance steps the running action if the status table has woken it, or if its wait was over by asOf.
func (c *controllerCore) advance(asOf time.Duration) {
	if a := c.running; a != nil && (a.wakeups != c.table.Wakeups() || asOf >= a.waitUntil) {
		c.step()
	}
}

// step runs the machine until it waits or finishes.
func (c *controllerCore) step() {
	a := c.running
	for {
		a.wakeups = c.table.Wakeups()
		switch command := c.machine.Step(action.Input{Now: c.clock.Now(), Cancelled: a.cancelled}); command.Kind {
		case action.Send:
			c.offerAll(command.Offer)
		case action.Wait:
			a.waitUntil = command.Until
			if a.wakeups == c.table.Wakeups() {
				return
			}
		case action.Finish:
			c.finish(command.Err)
			return
		}
	}
}

// finish ends the running action with the machine's verdict, and hands the report to the caller.
func (c *controllerCore) finish(err error) {
	done, report := c.running.done, c.liveReport()
	c.machine.DropAttachments() // The caller's report is now all that holds the replies.
	c.totals.count(report.Result)
	for i := range report.Ranks {
		// Settle the callbacks that are still due, so that a later action is not given this action's callback.
		rank := report.Ranks[i].Rank
		c.reportSend(rank, false)
		if !c.running.abandoned && c.members[rank].serial == c.serial {
			c.withdraw(rank)
		}
	}
	if err != nil && c.role() == RoleSuperseded {
		report.Cause = ErrSuperseded.Error()
		err = fmt.Errorf("%w: %w", ErrSuperseded, err)
	}
	c.running, c.lastReport = nil, withoutData(report)
	done(report, err)
}

func (c *controllerCore) offerAll(offer action.Offer) {
	began := c.clock.Now()
	for _, rank := range offer.Ranks {
		c.offer(rank, offer.Group)
	}
	if now := c.clock.Now(); now-began > liveness.Tick {
		c.detector.ExtendGraces(began, now)
	}
}

// offer accepts a group's message for a rank. It never refuses: a rank within its grace gets the message on its return.
func (c *controllerCore) offer(rank int32, group int) {
	m := &c.members[rank]
	if m.serial == c.serial {
		return // The rank is listed twice, and a MindIO processor would run some ops twice.
	}
	m.serial, m.group, m.callbackDue, m.recalled = c.serial, int32(group), true, false
	m.unanswered, m.withdrawn = !c.running.noReply, false
	c.restarts.Asked(rank, c.running.origin)
	c.clock.Now() // Keep reading the clock, or a long loop of sends would look like a pause of the controller.
	if m.peer != nil {
		c.deliver(rank)
	}
}

// resend sends the running action again to a rank that has reconnected, because the request or its reply may have
// been lost with the old link. The rank answers a repeat without running it.
func (c *controllerCore) resend(rank int32) {
	m, word := &c.members[rank], c.table.Load(rank)
	if c.running == nil || m.serial != c.serial || m.withdrawn || word.Lost() {
		return
	}
	if m.callbackDue || !c.running.noReply && !word.Answered() {
		c.deliver(rank)
	}
}

// deliver sends a connected rank its message, in the form that it understands.
func (c *controllerCore) deliver(rank int32) {
	a, m := c.running, &c.members[rank]
	message := &a.messages[m.group]
	kind, body := wire.TypeCall, message.body
	switch {
	case !m.isWorker() && a.op == opNamed:
		c.reportSend(rank, true)
		_ = c.receiveAnswer(rank, wire.Answer{
			Serial: c.serial, Rank: rank, Status: 1, Text: "a MindIO processor has no named actions",
		})
		return
	case !m.isWorker():
		kind, body = a.groups[m.group].Type, message.payload
	case a.id != "":
		c.rankLogs[rank].Asked(message.interned, c.serial)
		c.restarts.Asked(rank, a.origin) // If the rank was away at the offer, its FirstJoined was not known then.
	}
	if c.transmit(m.peer, kind, m.peer.nextSeq(), body) {
		c.reportSend(rank, true)
	}
}

// reportSend gives the machine a rank's send callback, if that is still due.
func (c *controllerCore) reportSend(rank int32, sent bool) {
	m := &c.members[rank]
	if !m.callbackDue {
		return
	}
	m.callbackDue = false
	result := action.LinkBroken
	if sent {
		result = action.Sent
	}
	c.callback(rank, uint16(m.serial), int32(result))
}

// receiveMindIOReply takes a reply in MindIO's form. It counts only from a MindIO processor, for one of MindIO's ops.
func (c *controllerCore) receiveMindIOReply(rank int32, f acclink.Frame) error {
	answer, err := wire.DecodeMindIOReply(rank, f)
	if err != nil || c.running == nil || c.running.op == opNamed || c.members[rank].isWorker() {
		return err
	}
	return c.receiveAnswer(rank, answer)
}

// receiveAnswer records an answer to the running action. An answer to an earlier action is normal, and no error.
func (c *controllerCore) receiveAnswer(rank int32, answer wire.Answer) error {
	if err := wire.CheckSender(rank, answer.Rank); err != nil {
		return err
	}
	if answer.Status < 0 { // The table takes no negative status, but a user's callback may return one.
		answer.Status, answer.Text = 1, fmt.Sprintf("status %d", answer.Status)
	}
	if answer.ID != "" {
		c.rankLogs[rank].Answered(answer)
	}
	m := &c.members[rank]
	if answer.Serial == m.serial {
		m.unanswered = false
	}
	if c.running == nil || m.serial != c.serial || answer.Serial != c.serial {
		return nil
	}
	before := c.table.Load(rank)
	if before.Answered() && before.Status() == answer.Status {
		return nil // A repeat takes no room, so the limit below must not turn it into a failure.
	}
	size := int64(len(answer.Data) + len(answer.Text))
	if size > c.config.MaxReplyBytes-c.running.replyBytes {
		answer.Text = fmt.Sprintf("the handler ended with status %d, but its reply was discarded: "+
			"the replies to one action are limited to %d bytes in all", answer.Status, c.config.MaxReplyBytes)
		answer.Status, answer.Data, size = max(answer.Status, 1), nil, 0
	}
	outcome, word := c.table.Reply(rank, uint16(c.serial), answer.Status, c.clock.Now(), answer.Data, answer.Text)
	if outcome <= statustable.Repeat && !(before.Answered() && before.SameReply(word)) {
		c.running.replyBytes += size
	}
	if outcome == statustable.First {
		m.recalled = answer.Source == wire.SourceRecalled
		c.table.Settle(rank, word)
	}
	return nil
}

// report copies the report of the running action, or else of the last, without the ranks' data. It may be nil.
func (c *controllerCore) report() *action.Report {
	switch {
	case c.running != nil:
		return withoutData(c.liveReport())
	case c.lastReport != nil:
		return withoutData(c.lastReport)
	default:
		return nil
	}
}

// liveReport is the machine's report of the running action, with what only the controller knows added.
func (c *controllerCore) liveReport() *action.Report {
	report := c.machine.Report(c.clock.Now())
	report.Elapsed += c.clock.Paused() - c.running.pausedBefore
	report.ID = c.running.id
	if report.ID == "" {
		return report
	}
	for i := range report.Ranks {
		line := &report.Ranks[i]
		m := &c.members[line.Rank]
		if wasAsked := m.serial == c.serial || line.Status != action.NoStatus; wasAsked {
			line.Restarted, line.Recalled = c.restarts.Marked(line.Rank), m.recalled
		} else if c.detector.IsPresent(line.Rank) { // The rank's process joined during the action.
			line.Restarted = c.restarts.JoinedSince(line.Rank, c.running.origin)
		}
	}
	return report
}

func withoutData(report *action.Report) *action.Report {
	bare := *report
	bare.Ranks = slices.Clone(report.Ranks)
	for i := range bare.Ranks {
		bare.Ranks[i].Data = nil
	}
	return &bare
}
