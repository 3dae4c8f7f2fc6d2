package control

import (
	"errors"
	"math"
	"strconv"
	"time"

	"rankcall/engine/action"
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
	deeds      []*chaosDeed // By number.
	window     []*chaosDeed // Those with an id, the newest at the end.
	unfinished *chaosDeed   // Its last call has not ended well.
	runs       []*chaosRun
	begun      bool
}

// chaosDeed is one action, however often it is called. Its payload, or the step of its op, is its number.
type chaosDeed struct {
	number   int
	call     Call
	runs     map[int32][]*chaosRun // By rank.
	isTarget map[int32]bool        // Nil for the whole world.
}

// chaosRun is one start of a handler.
type chaosRun struct {
	number                int
	deed                  *chaosDeed
	worker                *chaosWorker
	controller            string
	overdue, fails, ended bool
}

// chaosCall is one call of a deed.
type chaosCall struct {
	deed       *chaosDeed
	began      time.Duration
	stopped    time.Duration // For which its controller was.
	runsBefore int
	connected  []*chaosWorker // By rank: those that were, at both ends, when it began.
	final      bool
}

func (c *chaos) newDeed() *chaosDeed {
	d := &chaosDeed{number: len(c.deeds), runs: map[int32][]*chaosRun{}}
	c.deeds = append(c.deeds, d)
	d.call = Named("work", []byte(strconv.Itoa(d.number)))
	d.call.Timeout = chaosTimeout
	return d
}

func (c *chaos) lastCall() *chaosCall { return &chaosCall{deed: c.newDeed(), final: true} }

func (c *chaos) nextCall() *chaosCall {
	c.actionsLeft--
	if c.chance(0.02) {
		c.after(c.between(0, 5*time.Millisecond), c.strike)
	}
	d := c.unfinished
	switch {
	case d != nil && c.chance(0.7):
	case len(c.window) > 0 && c.chance(0.1):
		d = c.window[c.rand.IntN(len(c.window))]
	default:
		d = c.newDeed()
		if c.vary(d); d.call.ID != "" {
			c.window = append(c.window[max(len(c.window)+1-repeatWindow, 0):], d)
		}
	}
	if d.call.ID != "" {
		c.unfinished = d
	}
	return &chaosCall{deed: d}
}

func (c *chaos) vary(d *chaosDeed) {
	call := &d.call
	if c.chance(0.7) {
		call.ID = "id" + strconv.Itoa(d.number)
	}
	if c.chance(0.2) {
		call.Policy = action.FailFast
	}
	if c.chance(0.3) {
		call.Name, call.Groups[0] = "", Group{MindIO: &mindio.Request{Op: action.OpPause, Step: int64(d.number + 1)}}
	}
	if len(c.ranks) > 1 && c.chance(0.3) {
		var ranks []int32
		for _, rank := range c.rand.Perm(len(c.ranks))[:2+c.rand.IntN(len(c.ranks)-1)] {
			ranks = append(ranks, int32(rank))
		}
		call.Groups = append(call.Groups, call.Groups[0])
		call.Groups[0].Ranks, call.Groups[1].Ranks = ranks[:1], ranks[1:]
		d.isTarget = map[int32]bool{}
		for _, rank := range ranks {
			d.isTarget[rank] = true
		}
	}
}

func (c *chaos) deedOf(request Request) *chaosDeed {
	if request.MindIO != nil {
		return c.deeds[request.MindIO.Step-1]
	}
	number, err := strconv.Atoi(string(request.Payload))
	c.check(err == nil, "a handler ran with the payload %q", request.Payload)
	return c.deeds[number]
}

func (k *chaosController) call(call *chaosCall) {
	if k.chance(0.3) { // It gets the sn of the last action, as if 65,535 had come between.
		k.tally["repeated sns"]++
		k.hub.serial += math.MaxUint16
	}
	call.began, call.runsBefore, call.connected = k.now, len(k.runs), make([]*chaosWorker, len(k.ranks))
	for rank := range k.ranks {
		w, m := k.ranks[rank].worker, &k.hub.members[rank]
		if !w.dead && w.agent.controller == k.name && m.peer != nil && m.who.Incarnation == w.name {
			call.connected[rank] = w
			w.founder = w.founder || !k.begun && len(k.terms) == 1 && w.agent.commanded
		}
	}
	k.begun = true
	k.log("%s calls deed %d, id %q", k.name, call.deed.number, call.deed.call.ID)
	k.running = call
	waiting := true // The caller plans the next call if this one ends at once.
	err := k.hub.begin(call.deed.call, func(report *action.Report, err error) {
		k.log("%s reports %v: %v", k.name, report.Result, report)
		k.running = nil
		k.checkReport(call, report, err)
		if err == nil && k.unfinished == call.deed {
			k.unfinished = nil
		}
		if !waiting {
			k.timer(max(k.between(-10*time.Millisecond, 20*time.Millisecond), 0), k.work)
		}
	})
	waiting = false
	if err != nil {
		k.check(errors.Is(err, ErrSuperseded) && k.hub.role == RoleSuperseded, "%s refused a call: %v", k.name, err)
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
