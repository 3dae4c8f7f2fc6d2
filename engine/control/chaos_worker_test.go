package control

import (
	"bytes"
	"errors"
	"math"
	"os"
	"strconv"
	"time"

	"go.uber.org/zap"

	"rankcall/engine/control/internal/failover"
	"rankcall/engine/control/internal/once"
	"rankcall/engine/control/internal/wire"
	"rankcall/engine/internal/acclink"
)

// chaosRank outlives its workers.
type chaosRank struct {
	health
	worker       *chaosWorker
	delayedUntil time.Duration   // For all its traffic.
	cutUntil     []time.Duration // From each address.
}

// chaosWorker stands in for the Worker round a workerCore and a route.
type chaosWorker struct {
	process
	core     workerCore
	route    failover.Route
	socket   *chaosSocket // Nil between tries.
	dialedAt time.Duration
	probing  bool

	// obeyed is the newest term that has started a handler here.
	obeyed           wire.Term
	firstJoinedUnder string // The controller that told it when it first joined.
	// original is true if it was with the job's first controller before the first action.
	original bool
	// lastRun is, by name, the last handler that it started.
	lastRun map[string]*chaosRun
	// busyUntil is, by name, when its last overdue handler or late poll ended, or will at the latest.
	busyUntil map[string]time.Duration
}

func (c *chaos) startWorker(rank int32) {
	w := &chaosWorker{process: c.newProcess("w", int(rank)), route: failover.NewRoute(len(c.controllers), 0)}
	w.core = workerCore{rank: rank, log: zap.NewNop(), self: wire.Introduction{
		Version: wire.Version, Incarnation: w.name, Standbys: len(c.controllers) > 1,
	}}
	w.lastRun, w.busyUntil = map[string]*chaosRun{}, map[string]time.Duration{}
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
			w.core.heard(w.now)
		}
		if n := min(missing, len(data)); n > 0 {
			missing, data = missing-n, data[n:]
			if missing == 0 {
				answered()
			}
		}
		if err := decoder.Feed(data, acclink.MaxBody, deliver); err != nil {
			broken(err)
		}
		if s == w.socket {
			w.dispatch()
		}
	}
	s.write(acclink.AppendHello(nil, w.core.rank), nil)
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
	s = w.hello(w.route.Current(), func() {
		w.core.connect(w.now)
		w.flush()
		w.timer(chaosHeartbeatTimeout/5, func() { w.beat(s) })
		unless(&w.core.joined, registerTimeout)
	}, w.receive, w.hangUp)
	w.socket, w.dialedAt = s, w.now
	unless(&w.core.connected, w.route.DialTimeout())
}

func (w *chaosWorker) hangUp(cause error) {
	if w.core.joined {
		w.log("%s leaves %s: %v", w.name, w.core.controller, cause)
	}
	pause, again := w.route.Next(w.core.joined, w.now-w.dialedAt, cause)
	w.check(again, "%s gave up: %v", w.name, cause)
	w.socket.close()
	w.socket = nil
	w.core.disconnect()
	w.timer(pause, w.connect)
}

func (w *chaosWorker) flush() {
	for _, f := range w.core.outbox {
		w.socket.write(frameStart(f), nil)
	}
	w.core.outbox = nil
}

func (w *chaosWorker) beat(s *chaosSocket) {
	if w.socket != s {
		return
	}
	w.core.heartbeat(w.now)
	w.flush()
	probe, err := w.core.tickFollower(w.core.interval)
	if err != nil {
		w.hangUp(err)
		return
	}
	if probe && !w.probing {
		w.probe(s, 0)
	}
	w.timer(w.core.interval, func() { w.beat(s) })
}

// probe tries each other address in turn, starting at this address, for as long as the connection home lasts.
func (w *chaosWorker) probe(home *chaosSocket, address int) {
	if address == home.address {
		address++
	}
	w.probing = w.socket == home && address < len(w.controllers)
	if !w.probing {
		return
	}
	var s *chaosSocket
	end := func(error) {
		if !s.closed {
			s.close()
			w.probe(home, address+1)
		}
	}
	s = w.hello(address, func() { s.write(frameStart(w.core.probeFrame()), nil) }, func(f acclink.Frame) error {
		if w.socket == home && w.core.follower.Prefers(w.core.controller, f, address < home.address) {
			w.tally["moves"]++
			w.hangUp(failover.Move{To: address})
		}
		return errHungUp
	}, end)
	w.timer(probeTimeout, func() { end(os.ErrDeadlineExceeded) })
}

func (w *chaosWorker) receive(f acclink.Frame) error {
	joined, firstJoined := w.core.joined, w.core.self.FirstJoined
	f.Body = bytes.Clone(f.Body)
	if held := w.core.queue.Unbegun(); held != nil && f.Type == wire.TypeCall {
		// The next call may be long in coming, so the withdrawal must have come before it.
		call, _ := wire.DecodeCall(f.Body)
		w.check(call.Serial == held.Call.Serial, "%s could still begin call %d, which had ended", w.name, held.Call.Serial)
	}
	err := w.core.receive(f)
	if w.core.self.FirstJoined != firstJoined {
		w.firstJoinedUnder = w.core.controller
	}
	if w.core.joined && !joined {
		w.log("%s joins %s", w.name, w.core.controller)
	}
	w.flush()
	return err
}

// caughtUp is false while something that has reached the worker's socket is unread.
func (w *chaosWorker) caughtUp() bool {
	s := w.socket
	return s == nil || len(s.inFlight) == 0 || max(s.inFlight[0].at, w.ranks[s.rank].cutUntil[s.address]) > w.now
}

// dispatch offers the runs whose turn has come. Most begin at once, and some when the training loop next polls.
func (w *chaosWorker) dispatch() {
	for w.caughtUp() {
		var run *once.Run
		run = w.core.offerNext(func() { w.cancelled(run) })
		if run == nil {
			return
		}
		if w.actionsLeft > 0 && w.chance(0.02/float64(len(w.ranks))) {
			wait := w.between(0, 2*chaosTimeout)
			w.busyUntil[run.Name] = max(w.busyUntil[run.Name], w.now+wait)
			w.timer(wait, func() { w.begin(run) })
		} else {
			w.begin(run)
		}
	}
	w.timer(time.Microsecond, w.dispatch)
}

func (w *chaosWorker) begin(run *once.Run) {
	switch {
	case !w.caughtUp():
		w.timer(time.Microsecond, func() { w.begin(run) })
	case w.core.begin(run, w.now):
		w.handle(run)
	}
	w.flush()
}

// handle runs a handler, which may be slow, hang or fail. Its reply is the number of the run.
func (w *chaosWorker) handle(run *once.Run) {
	r := w.started(w, run)
	takes := w.between(0, 3*time.Millisecond)
	switch luck := w.rand.Float64() * float64(len(w.ranks)); {
	case w.actionsLeft <= 0:
	case luck < 0.005:
		r.overdue, w.busyUntil[run.Name] = true, math.MaxInt64
		return
	case luck < 0.025:
		r.overdue, takes = true, w.between(0, 2*chaosTimeout)
		w.busyUntil[run.Name] = max(w.busyUntil[run.Name], w.now+takes)
	case luck < 0.1:
		takes = w.between(0, chaosTimeout/4)
	case luck < 0.15:
		r.fails = true
	}
	w.timer(takes, func() {
		r.ended = true
		number := strconv.Itoa(r.number)
		if r.fails {
			w.core.finish(run, resultOf(run, w.core.rank, nil, errors.New(number)))
		} else {
			w.core.finish(run, resultOf(run, w.core.rank, []byte(number), nil))
		}
		w.flush()
		w.dispatch()
	})
}
