package control

// This file has what a controller does when it takes command or is superseded. Package failover decides when.

import (
	"errors"
	"fmt"

	"go.uber.org/zap"

	"rankcall/engine/control/internal/failover"
	"rankcall/engine/control/internal/once"
	"rankcall/engine/control/internal/wire"
)

// Role is how a controller stands among the controllers of its job: "waiting", "commanding" or "superseded".
type Role string

const (
	// RoleWaiting lasts until more than half of the world is connected, or a call is accepted with any rank present.
	RoleWaiting Role = Role(failover.Waiting)
	// RoleCommanding lasts until a worker shows that it has obeyed a newer controller.
	RoleCommanding Role = Role(failover.Commanding)
	// RoleSuperseded is final.
	RoleSuperseded Role = Role(failover.Superseded)
)

var errSteppedDown = errors.New("this controller has been superseded")

func (c *controllerCore) role() Role { return Role(c.election.Role()) }

// position is the controller's place in the job's sequence of actions. It is zero unless the controller is in command.
func (c *controllerCore) position() wire.Position {
	if c.role() != RoleCommanding {
		return wire.Position{}
	}
	return wire.Position{Epoch: c.election.Term().Epoch, Serial: c.serial}
}

// standingFor returns the standing to send to the process that has, or is about to have, a rank.
func (c *controllerCore) standingFor(rank int32, process once.Process) wire.Standing {
	s := wire.Standing{ProbeIntervalMS: c.election.AssignProbeInterval(rank, c.connected).Milliseconds()}
	if c.role() != RoleWaiting {
		s.Epoch, s.FirstJoined = c.election.Term().Epoch, process.FirstJoined
	}
	return s
}

// takeCommand starts the controller's term, and tells the connected workers.
func (c *controllerCore) takeCommand() {
	c.election.TakeCommand(c.startedAt.Add(c.clock.Real()))
	if c.election.NewestFence().Epoch > 0 {
		c.log.Info("took command from an earlier controller", zap.Int64("epoch", c.election.Term().Epoch))
	}
	for rank := range int32(len(c.members)) {
		m := &c.members[rank]
		if !m.isWorker() || m.peer == nil {
			continue
		}
		process := c.restarts.AssignFirstJoined(rank, c.restarts.Process(rank), c.position())
		c.restarts.Admit(rank, process)
		c.transmit(m.peer, wire.TypeStanding, m.peer.nextSeq(), wire.EncodeJSON(c.standingFor(rank, process)))
	}
}

// answerProbe tells a worker of another controller whether this controller is in command, and hangs up.
func (c *controllerCore) answerProbe(p *peer, fence wire.Term) {
	if c.role() == RoleWaiting && fence.Epoch > 0 && !c.loggedStandby {
		// The operator of a controller that was meant to be the first needs to know why no workers come.
		c.loggedStandby = true
		c.log.Info("the workers are with another controller; standing by")
	}
	p.sendWelcome(wire.Welcome{Standing: wire.Standing{Epoch: c.election.Term().Epoch}})
	p.close()
}

// stepDown is called once, when the worker of a rank has shown a newer term. It cancels the running action and lets
// all ranks go, so that they find the newer controller. It raises no EventLost, because the ranks are not at fault.
func (c *controllerCore) stepDown(shownBy int32) {
	cause := fmt.Sprintf("rank %d has obeyed a newer controller", shownBy)
	c.log.Error("superseded", zap.String("cause", cause))
	c.abandon()
	for rank := range int32(len(c.members)) {
		if c.detector.IsPresent(rank) {
			c.release(rank, errSteppedDown.Error())
		}
	}
	c.events.push(Event{Kind: EventSuperseded, Rank: shownBy, Text: cause})
}
