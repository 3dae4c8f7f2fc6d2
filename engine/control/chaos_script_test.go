package control

import (
	"errors"
	"math"
	"strconv"
	"time"

	"rankcall/engine/action"
	"rankcall/engine/control/internal/once"
	"rankcall/engine/control/internal/wire"
	"rankcall/engine/control/mindio"
)

const (
	chaosTimeout = time.Second
	// An id is called again only while it is among the newest repeatWindow. Then fewer than twice as many others
	// can have come to a worker since, which leaves a little room for calls that overtake each other.
	repeatWindow = RememberedIDs/2 - 2
)

// script is the program that every controller of a job runs.
type script struct {
	actions    []*chaosAction // By number.
	window     []*chaosAction // Those with an id, the newest at the end.
	unfinished *chaosAction   // Its last call has not ended well.
	runs       []*chaosRun
	begun      bool
}

// chaosAction is one action, however often it is called. Its payload, or the step of its op, is its number.
type chaosAction struct {
	number   int
	call     Call
	runs     map[int32][]*chaosRun // By rank.
	isTarget map[int32]bool        // Nil for the whole world.
}

// chaosRun is one start of a handler.
type chaosRun struct {
	number                int
	action                *chaosAction
	worker                *chaosWorker
	controller            string
	overdue, fails, ended bool
}

// chaosCall is one call of an action.
type chaosCall struct {
	action     *chaosAction
	began      time.Duration
	stopped    time.Duration // How long its controller was stopped during the call.
	runsBefore int
	connected  []*chaosWorker // By rank: the workers that both ends had as connected when the call began.
	final      bool
	endedAt    time.Duration // Zero while it runs, and for good if its controller dies.
}

func (c *chaos) newAction() *chaosAction {
	d := &chaosAction{number: len(c.actions), runs: map[int32][]*chaosRun{}}
	c.actions = append(c.actions, d)
	// Neighbours share a name, so that their runs must take turns.
	d.call = Named("work"+strconv.Itoa(d.number/4), []byte(strconv.Itoa(d.number)))
	d.call.Timeout = chaosTimeout
	return d
}

func (c *chaos) lastCall() *chaosCall {
	d := c.newAction()
	d.call.Name = "last" // No handler of this name hangs.
	return &chaosCall{action: d, final: true}
}

func (c *chaos) nextCall() *chaosCall {
	c.actionsLeft--
	if c.chance(0.02) {
		c.after(c.between(0, 5*time.Millisecond), c.injectFault)
	}
	d := c.unfinished
	switch {
	case d != nil && c.chance(0.7):
	case len(c.window) > 0 && c.chance(0.1):
		d = c.window[c.rand.IntN(len(c.window))]
	default:
		d = c.newAction()
		c.vary(d)
		if d.call.ID != "" {
			c.window = append(c.window[max(len(c.window)+1-repeatWindow, 0):], d)
		}
	}
	if d.call.ID != "" {
		c.unfinished = d
	}
	return &chaosCall{action: d}
}

func (c *chaos) vary(d *chaosAction) {
	call := &d.call
	if c.chance(0.7) {
		call.ID = "id" + strconv.Itoa(d.number)
	}
	if c.chance(0.2) {
		call.MinRanks = 1 + c.rand.IntN(len(c.ranks))
	}
	if c.chance(0.2) {
		call.Policy = action.FailFast
	}
	if c.chance(0.3) {
		call.Name, call.Groups[0] = "", Group{Everyone: true, MindIO: &mindio.Request{Op: action.OpPause, Step: int64(d.number + 1)}}
	}
	if len(c.ranks) > 1 && c.chance(0.3) {
		var ranks []int32
		for _, rank := range c.rand.Perm(len(c.ranks))[:2+c.rand.IntN(len(c.ranks)-1)] {
			ranks = append(ranks, int32(rank))
		}
		call.Groups = append(call.Groups, call.Groups[0])
		call.Groups[0].Ranks, call.Groups[1].Ranks = ranks[:1], ranks[1:]
		call.Groups[0].Everyone, call.Groups[1].Everyone = false, false
		d.isTarget = map[int32]bool{}
		for _, rank := range ranks {
			d.isTarget[rank] = true
		}
	}
}

func (c *chaos) actionOf(request Request) *chaosAction {
	if request.MindIO != nil {
		return c.actions[request.MindIO.Step-1]
	}
	number, err := strconv.Atoi(string(request.Payload))
	c.check(err == nil, "a handler ran with the payload %q", request.Payload)
	return c.actions[number]
}

func (k *chaosController) call(call *chaosCall) {
	if k.chance(0.3) { // It gets the sn of the last action, as if 65,535 had come between.
		k.tally["repeated sns"]++
		k.core.serial += math.MaxUint16
	}
	call.began, call.runsBefore, call.connected = k.now, len(k.runs), make([]*chaosWorker, len(k.ranks))
	for rank := range k.ranks {
		w, m := k.ranks[rank].worker, &k.core.members[rank]
		if !w.dead && w.core.controller == k.name && m.peer != nil && m.intro.Incarnation == w.name {
			call.connected[rank] = w
			w.original = w.original || !k.begun && len(k.terms) == 1 && w.core.follower.Commanded
		}
	}
	k.begun = true
	k.log("%s calls action %d, id %q", k.name, call.action.number, call.action.call.ID)
	k.running = call
	k.calls[once.CallKey{Controller: k.name, Type: wire.TypeCall, Serial: k.core.serial + 1}] = call
	role, linked := k.core.role(), k.linkedRanks()
	waiting := true // The caller plans the next call if this one ends at once.
	err := k.core.begin(call.action.call, func(report *action.Report, err error) {
		k.log("%s reports %v: %v", k.name, report.Result, report)
		k.running, call.endedAt = nil, k.now
		k.checkReport(call, report, err)
		if err == nil && k.unfinished == call.action {
			k.unfinished = nil
		}
		if !waiting {
			k.timer(max(k.between(-10*time.Millisecond, 20*time.Millisecond), 0), k.work)
		}
	})
	waiting = false
	k.checkQuorum(call, linked, role, err)
	if err != nil {
		k.check(errors.Is(err, ErrNoQuorum) || errors.Is(err, ErrSuperseded) && k.core.role() == RoleSuperseded, "%s refused a call: %v", k.name, err)
		k.running = nil
		return
	}
	k.tally["actions"]++
	if len(k.ranks) == hugeWorld && k.actionsLeft == 3 { // Too few actions to leave this to chance.
		k.tally["controller crashes"]++
		k.after(time.Millisecond, func() { k.crashController(nil, k) })
	}
	k.noteRole()
}
