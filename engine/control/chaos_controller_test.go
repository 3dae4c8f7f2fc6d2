package control

import (
	"net/netip"
	"slices"
	"time"

	"rankcall/engine/control/internal/liveness"
)

// chaosController stands in for the Controller round a controllerCore, and for the program that calls it.
type chaosController struct {
	process
	health
	address int
	core    *controllerCore
	role    Role
	// commandedAt is when it took command.
	commandedAt time.Duration
	catchingUp  bool
	running     *chaosCall
}

func (c *chaos) startController(address int) {
	k := &chaosController{process: c.newProcess("c", address), address: address, role: RoleWaiting}
	// Some clocks are off by more than the length of a term.
	startedAt, zero := time.Unix(1e9, 0).Add(c.now), c.now
	if c.chance(0.2) {
		startedAt = startedAt.Add(c.between(-time.Minute, time.Minute))
	}
	k.core = newControllerCore(c.config, k.name, startedAt, func() time.Duration { return c.now - zero })
	c.controllers[address] = k
	c.log("%s starts", k.name)
	k.timer(liveness.Tick, k.tick)
	k.timer(liveness.Tick, k.work)
}

// restart kills the controller and starts another at its address, as a supervisor would.
func (k *chaosController) restart(withHost bool) {
	k.kill(withHost)
	k.after(k.between(0, 3*time.Second), func() { k.startController(k.address) })
}

func (k *chaosController) tick() {
	k.catchUp()
	if k.running != nil {
		k.checkInTime(k.running)
	}
	k.timer(liveness.Tick, k.tick)
}

func (k *chaosController) catchUp() {
	k.catchingUp = false
	k.core.caughtUp()
	k.noteRole()
}

func (k *chaosController) noteRole() {
	if k.role == k.core.role() {
		return
	}
	k.log("%s is %s, term %v", k.name, k.core.role(), k.core.election.Term())
	k.misordered = k.misordered || k.core.role() == RoleCommanding && k.core.election.Term().Before(k.newestTerm)
	k.terms[k.name] = k.core.election.Term()
	k.role, k.commandedAt = k.core.role(), k.now
	if k.newestTerm.Before(k.core.election.Term()) {
		k.newestTerm = k.core.election.Term()
	}
	if k.role == RoleSuperseded {
		k.tally["superseded controllers"]++
		k.timer(k.between(0, 2*time.Second), func() { k.restart(false) })
	}
}

// woken follows each event. The controller catches up once the other events of the same instant are in.
func (k *chaosController) woken() {
	if !k.catchingUp {
		k.catchingUp = true
		k.timer(10*time.Microsecond, k.catchUp)
	}
}

// work calls the script's next action if it is this controller's turn. Now and then it does so out of turn.
func (k *chaosController) work() {
	whole, waited := k.core.detector.Present() == len(k.ranks), k.now > k.commandedAt+time.Second
	switch {
	case k.actionsLeft <= 0 && k.role == RoleCommanding && whole:
		k.call(k.lastCall())
	case k.actionsLeft > 0 && (k.role == RoleCommanding && (whole || waited) || k.chance(0.002)):
		k.call(k.nextCall())
	}
	if k.running == nil {
		k.timer(k.between(0, 100*time.Millisecond), k.work)
	}
}

func (k *chaosController) accept(s *chaosSocket) {
	if k.dead {
		s.vanish()
		return
	}
	k.own(s)
	l := &chaosLink{socket: s, controller: k}
	l.peer = k.core.accepted(l)
	s.received = func(data []byte) { l.peer.Received(data); k.woken() }
	s.broken = func(cause error) { l.peer.Broken(cause); k.woken() }
}

// chaosLink is the controller's view of a socket. Now and then the kernel's buffer is full.
type chaosLink struct {
	socket     *chaosSocket
	controller *chaosController
	peer       *peer
	queued     int
}

func (l *chaosLink) Send(head, body []byte) (queued bool, err error) {
	k := l.controller
	k.check(!l.socket.closed, "%s sent on a closed link", k.name)
	if l.queued == 0 && !k.chance(0.02) {
		l.socket.write(slices.Concat(head, body), nil)
		return false, nil
	}
	l.queued++
	l.socket.write(slices.Concat(head, body), func() { k.timer(0, l.drained) })
	return true, nil
}

func (l *chaosLink) drained() {
	l.queued--
	if l.queued == 0 && !l.socket.closed {
		l.peer.Flushed()
		l.controller.woken()
	}
}

func (l *chaosLink) Secure([]byte)           { panic("the simulation has no TLS") }
func (l *chaosLink) Drain(error)             { panic("no send fails in the simulation") }
func (l *chaosLink) Close()                  { l.socket.close() }
func (l *chaosLink) Address() netip.AddrPort { return netip.AddrPort{} }
