package control

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"time"

	"go.uber.org/zap"

	"rankcall/engine/internal/acclink"
)

// chaosRank outlives its workers.
type chaosRank struct {
	health
	worker       *chaosWorker
	delayedUntil time.Duration   // For all its traffic.
	cutUntil     []time.Duration // From each address.
}

// chaosWorker stands in for the Worker round an agent and a route.
type chaosWorker struct {
	process
	agent    agent
	route    route
	socket   *chaosSocket // Nil between tries.
	dialedAt time.Duration
	visiting bool

	// obeyed is the newest term that has started a handler here.
	obeyed    term
	bornUnder string // The controller that gave it its moment of birth.
	// founder is true if it was with the job's first controller before the first action.
	founder bool
}

func (c *chaos) startWorker(rank int32) {
	w := &chaosWorker{process: c.newProcess("w", int(rank)), route: newRoute(len(c.controllers), 0)}
	w.agent = agent{rank: rank, log: zap.NewNop(), self: introduction{
		Version: extensionVersion, Incarnation: w.name, Standbys: len(c.controllers) > 1,
	}}
	c.ranks[rank].worker = w
	w.timer(c.between(0, 100*time.Millisecond), w.connect)
}

// hello dials, and calls answered with a socket that has given the answer. Frames then go to deliver.
func (w *chaosWorker) hello(address int, answered func(), deliver func(acclink.Frame) error, broken func(error)) *chaosSocket {
	s := w.dial(w, address)
	var decoder acclink.Decoder
	missing := acclink.AnswerSize
	s.broken = broken
	s.received = func(data []byte) {
		if s == w.socket {
			w.agent.heard()
		}
		if n := min(missing, len(data)); n > 0 {
			if missing, data = missing-n, data[n:]; missing == 0 {
				answered()
			}
		}
		if err := decoder.Feed(data, acclink.MaxBody, deliver); err != nil {
			broken(err)
		}
	}
	s.write(acclink.AppendHello(nil, w.agent.rank), nil)
	return s
}

func (w *chaosWorker) connect() {
	var s *chaosSocket
	unless := func(done *bool, limit time.Duration) {
		w.timer(limit, func() {
			if w.socket == s && !*done {
				w.hangUp(os.ErrDeadlineExceeded)
			}
		})
	}
	s = w.hello(w.route.at, func() {
		w.agent.connect()
		w.flush()
		w.timer(chaosHeartbeatTimeout/5, func() { w.beat(s) })
		unless(&w.agent.joined, admissionPatience)
	}, w.receive, w.hangUp)
	w.socket, w.dialedAt = s, w.now
	unless(&w.agent.connected, w.route.patience())
}

func (w *chaosWorker) hangUp(cause error) {
	if w.agent.joined {
		w.log("%s leaves %s: %v", w.name, w.agent.controller, cause)
	}
	pause, again := w.route.after(w.agent.joined, w.now-w.dialedAt, cause)
	w.check(again, "%s gave up: %v", w.name, cause)
	w.socket.close()
	w.socket = nil
	w.agent.disconnect()
	w.timer(pause, w.connect)
}

func (w *chaosWorker) flush() {
	for _, f := range w.agent.outbox {
		w.socket.write(frameStart(f), nil)
	}
	w.agent.outbox = nil
}

func (w *chaosWorker) beat(s *chaosSocket) {
	if w.socket != s {
		return
	}
	w.agent.heartbeat()
	w.flush()
	visit, err := w.agent.keepWatch(w.agent.interval)
	if err != nil {
		w.hangUp(err)
		return
	}
	if visit && !w.visiting {
		w.visit(s, 0)
	}
	w.timer(w.agent.interval, func() { w.beat(s) })
}

// visit calls at each other address in turn, from this one on, for as long as home lasts.
func (w *chaosWorker) visit(home *chaosSocket, address int) {
	if address == home.address {
		address++
	}
	if w.visiting = w.socket == home && address < len(w.controllers); !w.visiting {
		return
	}
	var s *chaosSocket
	end := func(error) {
		if !s.closed {
			s.close()
			w.visit(home, address+1)
		}
	}
	s = w.hello(address, func() { s.write(frameStart(w.agent.visitFrame()), nil) }, func(f acclink.Frame) error {
		if w.socket == home && w.agent.prefers(f, address < home.address) {
			w.tally["moves"]++
			w.hangUp(move{to: address})
		}
		return errHungUp
	}, end)
	w.timer(visitPatience, func() { end(os.ErrDeadlineExceeded) })
}

func (w *chaosWorker) receive(f acclink.Frame) error {
	joined, born := w.agent.joined, w.agent.self.Born
	f.Body = bytes.Clone(f.Body)
	j, err := w.agent.receive(f)
	if w.agent.self.Born != born {
		w.bornUnder = w.agent.controller
	}
	if w.agent.joined && !joined {
		w.log("%s joins %s", w.name, w.agent.controller)
	}
	if j != nil {
		w.handle(j)
	}
	w.flush()
	return err
}

// handle runs a handler, which may be slow, hang or fail. Its reply is the number of the run.
func (w *chaosWorker) handle(j *job) {
	r := w.started(w, j.request)
	takes := w.between(0, 3*time.Millisecond)
	switch luck := w.rand.Float64() * float64(len(w.ranks)); {
	case w.actionsLeft <= 0:
	case luck < 0.005:
		r.overdue = true
		return
	case luck < 0.025:
		r.overdue, takes = true, w.between(0, 2*chaosTimeout)
	case luck < 0.1:
		takes = w.between(0, chaosTimeout/4)
	case luck < 0.15:
		r.fails = true
	}
	w.timer(takes, func() {
		r.ended = true
		if number := strconv.Itoa(r.number); r.fails {
			w.agent.finish(j, j.resultOf(w.agent.rank, nil, errors.New(number)))
		} else {
			w.agent.finish(j, j.resultOf(w.agent.rank, []byte(number), nil))
		}
		w.flush()
	})
}
