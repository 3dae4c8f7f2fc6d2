package control

import (
	"net/netip"
	"slices"
	"time"
)

// chaosController stands in for the Controller round a hub, and for the program that calls it.
type chaosController struct {
	process
	health
	address int
	hub     *hub
	role    Role
	// commandedAt is when it took command.
	commandedAt time.Duration
	catchingUp  bool
	running     *chaosCall
}

func (c *chaos) startController(address int) {
	k := &chaosController{process: c.newProcess("c", address), address: address, role: RoleWaiting}
	// Some clocks are off by more than the length of a term.
	startedAt, born := time.Unix(1e9, 0).Add(c.now), c.now
	if c.chance(0.2) {
		startedAt = startedAt.Add(c.between(-time.Minute, time.Minute))
	}
	k.hub = newHub(c.config, k.name, startedAt, func() time.Duration { return c.now - born })
	c.controllers[address] = k
	c.log("%s starts", k.name)
	k.timer(tick, k.tick)
	k.timer(tick, k.work)
}

// restart is a supervisor's.
func (k *chaosController) restart(withHost bool) {
	k.kill(withHost)
	k.after(k.between(0, 3*time.Second), func() { k.startController(k.address) })
}

func (k *chaosController) tick() {
	k.catchUp()
	if k.running != nil {
		k.checkInTime(k.running)
	}
	k.timer(tick, k.tick)
}

func (k *chaosController) catchUp() {
	k.catchingUp = false
	k.hub.caughtUp()
	k.noteRole()
}

func (k *chaosController) noteRole() {
	if k.role == k.hub.role {
		return
	}
	k.log("%s is %s, term %v", k.name, k.hub.role, k.hub.term)
	k.misordered = k.misordered || k.hub.role == RoleCommanding && k.hub.term.before(k.newestTerm)
	k.terms[k.name] = k.hub.term
	if k.role, k.commandedAt = k.hub.role, k.now; k.newestTerm.before(k.hub.term) {
		k.newestTerm = k.hub.term
	}
	if k.role == RoleSuperseded {
		k.tally["superseded controllers"]++
		k.timer(k.between(0, 2*time.Second), func() { k.restart(false) })
	}
}

// woken is what follows each event: the hub catches up once others of the same instant are in.
func (k *chaosController) woken() {
	if !k.catchingUp {
		k.catchingUp = true
		k.timer(10*time.Microsecond, k.catchUp)
	}
}

// work calls the script's next action if it is this controller's turn. Now and then it does so out of turn.
func (k *chaosController) work() {
	whole, waited := k.hub.present == len(k.ranks), k.now > k.commandedAt+time.Second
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
	l.peer = k.hub.accepted(l)
	s.received = func(data []byte) { l.peer.Received(data); k.woken() }
	s.broken = func(cause error) { l.peer.Broken(cause); k.woken() }
}

// chaosLink is the hub's view of a socket. Now and then the kernel's buffer is full.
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
	if l.queued--; l.queued == 0 && !l.socket.closed {
		l.peer.Flushed()
		l.controller.woken()
	}
}

func (l *chaosLink) Secure([]byte)           { panic("the simulation has no TLS") }
func (l *chaosLink) Close()                  { l.socket.close() }
func (l *chaosLink) Address() netip.AddrPort { return netip.AddrPort{} }
