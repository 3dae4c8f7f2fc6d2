package simulation

import (
	"encoding/json"
	"slices"

	"rankcall/engine/snapshot/internal/coordinator"
)

const (
	candidates = 3 // How many keepers of a roster may run the controller.
	// The ticks for which a busy keeper delays its report, and between two rounds when nothing has changed.
	busyTicks, idleTicks = 40, 10
)

// controller runs rounds for one roster: a directive to every keeper, and the next directive from their reports.
type controller struct {
	host      *keeper
	roster    *coordinator.Roster
	self      int
	directive *coordinator.Directive
	// rivalUntil is when the controller notices that a keeper before its own is alive.
	rivalUntil int

	reports []*coordinator.Report
	missing int // How many exchanges of the round have not ended.
	changes int // The job's count of changes once this controller's directives had arrived.
}

// exchange is one keeper's part of a round.
type exchange struct {
	controller *controller
	number     int
	keeper     *keeper
	ended      bool
}

// mayControl starts a controller if the keeper has a new roster.
func (k *keeper) mayControl() {
	roster, self := k.core.Roster()
	if self < candidates && len(roster.Addresses) > 1 && (k.controller == nil || !k.controller.roster.Equal(roster)) {
		k.controller = &controller{host: k, roster: roster, self: self, directive: &coordinator.Directive{}}
		k.job.after(k.job.delay(), k.controller.round)
	}
}

// crash replaces the controller with one that knows nothing. What the old one has sent still arrives.
func (c *controller) crash() {
	c.host.controller = nil
	c.host.job.after(c.host.job.IntN(30), func() {
		if !c.host.dead {
			c.host.mayControl()
		}
	})
}

// listener returns the keeper at an address if it has the controller's roster, or nil.
func (c *controller) listener(address string) *keeper {
	k := c.host.job.at[address]
	if roster, _ := k.core.Roster(); roster == c.roster || roster != nil && roster.Equal(c.roster) {
		return k
	}
	return nil
}

func (c *controller) leads() bool {
	if c.self == 0 {
		return true
	}
	precedes := func(address string) bool { return c.listener(address) != nil }
	return c.host.job.now < c.rivalUntil || !c.host.core.Forming() && !slices.ContainsFunc(c.roster.Addresses[:c.self], precedes)
}

func (c *controller) round() {
	j := c.host.job
	if c.host.controller != c || c.listener(c.host.address) != c.host {
		if c.host.controller == c {
			c.host.controller = nil
		}
		return
	}
	if !c.leads() {
		c.directive = &coordinator.Directive{}
		j.after(idleTicks, c.round)
		return
	}
	j.tally["rounds"]++
	if c.self > 0 {
		j.tally["rounds of a controller on a later keeper"]++
	}
	c.reports, c.missing, c.changes = make([]*coordinator.Report, len(c.roster.Addresses)), len(c.roster.Addresses), j.changes
	directive, size := overWire(j, c.directive)
	for number := range c.roster.Addresses {
		e := &exchange{controller: c, number: number}
		if j.mishap(40) {
			j.tally["late copies of directives"]++
			j.after(j.IntN(150), func() { c.deliver(number, directive, size) })
		}
		if j.mishap(100) {
			j.tally["lost directives"]++
			e.end(nil)
			continue
		}
		j.after(j.delay(), func() {
			e.keeper = c.deliver(number, directive, size)
			c.changes++
			if e.keeper == nil || !e.keeper.core.Busy() || !j.delaysReports {
				e.reply()
				return
			}
			e.keeper.delayed = append(e.keeper.delayed, e)
			j.after(busyTicks, e.reply)
		})
	}
}

// deliver returns the keeper if it has taken the directive.
func (c *controller) deliver(number int, d *coordinator.Directive, size int) *keeper {
	j, k := c.host.job, c.listener(c.roster.Addresses[number])
	if k == nil || j.now < k.silentUntil {
		return nil
	}
	if err := d.Check(c.roster, number); err != nil {
		j.failf("%v refuses a directive: %v", k, err)
	}
	k.traffic.countDirective(d, size)
	k.apply(d)
	k.changed()
	return k
}

func (e *exchange) reply() {
	c, j := e.controller, e.controller.host.job
	switch {
	case e.ended:
	case e.keeper == nil || c.listener(e.keeper.address) != e.keeper || j.mishap(100):
		e.end(nil)
	default:
		report, size := overWire(j, e.keeper.core.Report())
		if err := report.Check(c.roster); err != nil {
			j.failf("the report of %v is refused: %v", e.keeper, err)
		}
		e.keeper.traffic.reports += size
		e.end(report)
	}
}

func (e *exchange) end(report *coordinator.Report) {
	c, j := e.controller, e.controller.host.job
	e.ended, c.reports[e.number] = true, report
	c.missing--
	if c.missing > 0 {
		return
	}
	before := c.directive
	c.directive = coordinator.Decide(c.roster, c.reports)
	if j.changes <= c.changes && c.directive.Missing != "" && c.directive.Missing == before.Missing {
		j.after(idleTicks, c.round)
	} else {
		j.after(1+j.delay(), c.round)
	}
}

// overWire returns a message as its receiver gets it, and its size. Encoding is slow, so most jobs pass the message itself.
func overWire[T any](j *job, message *T) (received *T, size int) {
	if !j.encodes {
		return message, 0
	}
	encoded, received := j.encode(message), new(T)
	if err := json.Unmarshal(encoded, received); err != nil {
		j.failf("decoding %s: %v", encoded, err)
	}
	return received, len(encoded)
}

func (j *job) encode(message any) []byte {
	encoded, err := json.Marshal(message)
	if err != nil {
		j.failf("encoding a %T: %v", message, err)
	}
	return encoded
}
