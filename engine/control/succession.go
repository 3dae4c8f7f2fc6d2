package control

import (
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"
)

// Role is how a controller stands among those that its workers know.
type Role string

const (
	// RoleWaiting lasts until more than half of the world is connected, or an action is called on some of it.
	RoleWaiting Role = "waiting"
	// RoleCommanding lasts until a worker shows that it has obeyed a newer controller.
	RoleCommanding Role = "commanding"
	// RoleSuperseded is for good.
	RoleSuperseded Role = "superseded"
)

// succession is the hub's place in the line of a job's controllers.
type succession struct {
	role      Role
	startedAt time.Time // When the hub's clock read zero.
	term      term      // Zero while it waits.
	newest    term      // The newest of the workers' fences.
	// firstEpoch is the lowest in which any worker was born, or zero.
	firstEpoch int64
}

// standing is for the nth worker to connect. In command, that one visits the other addresses every n seconds, so
// a world of any size makes only a few visits a second. Otherwise each must soon find its own way.
func (h *hub) standing(who *introduction, n int) standing {
	if h.role == RoleWaiting {
		return standing{VisitMS: int64(min(max(n, 500), 5000))}
	}
	return standing{Epoch: h.term.Epoch, Born: who.Born, VisitMS: int64(n) * 1000}
}

func (h *hub) takeCommand() {
	wallClock := h.startedAt.Add(h.clock.read()).UnixMilli()
	h.role, h.term = RoleCommanding, term{min(max(h.newest.Epoch+1, wallClock), maxEpoch), h.incarnation}
	if h.newest.Epoch > 0 {
		h.log.Info("took command from an earlier controller", zap.Int64("epoch", h.term.Epoch))
	}
	n := 0
	for rank := range h.members {
		if m := &h.members[rank]; m.who != nil && m.peer != nil {
			n++
			h.noteBirth(m.who, m.who)
			h.transmit(m.peer, typeStanding, m.peer.nextSeq(), encodeJSON(h.standing(m.who, n)))
		}
	}
}

// noteBirth settles when a worker was born, given who had its rank before, if anyone.
func (h *hub) noteBirth(who, before *introduction) {
	replaced := before != nil && before.Incarnation != who.Incarnation
	switch {
	case h.role != RoleCommanding:
	case replaced, who.Born == moment{}: // A replacement may have been born under an older controller, and yet later.
		who.Born = moment{h.term.Epoch, h.serial}
	case before != nil && before.Born.compare(who.Born) > 0: // Its welcome went down with a link.
		who.Born = before.Born
	}
	if epoch := who.Born.Epoch; epoch > 0 && (h.firstEpoch == 0 || epoch < h.firstEpoch) {
		h.firstEpoch = epoch
	}
}

// heedFence steps down if the worker has obeyed a controller that is newer than this one.
func (h *hub) heedFence(rank int32, fence term) {
	if h.newest.before(fence) {
		h.newest = fence
	}
	if h.role == RoleCommanding && h.term.before(fence) {
		h.stepDown(rank)
	}
}

var errSteppedDown = errors.New("this controller has been superseded")

// stepDown lets all workers go, so that they find the newer controller. None of them is called lost for it.
func (h *hub) stepDown(witness int32) {
	h.role = RoleSuperseded
	cause := fmt.Sprintf("rank %d has obeyed a newer controller", witness)
	h.log.Error("superseded", zap.String("cause", cause))
	h.cancel()
	for rank := range int32(len(h.members)) {
		if h.members[rank].isPresent() {
			h.release(rank, errSteppedDown.Error())
		}
	}
	h.events.push(Event{Kind: Superseded, Rank: witness, Text: cause})
}
