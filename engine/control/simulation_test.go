package control

import (
	"cmp"
	"crypto/rand"
	"io"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"rankcall/engine/action"
	"rankcall/engine/action/statustable"
	"rankcall/engine/control/internal/liveness"
	"rankcall/engine/control/internal/once"
	"rankcall/engine/control/internal/wire"
	"rankcall/engine/control/mindio"
	"rankcall/engine/internal/acclink"
)

// simulation is the cores of a controller and its workers, wired in memory, on time that passes only when a test says so.
type simulation struct {
	t         testing.TB
	now       time.Duration
	core      *controllerCore
	logs      *observer.ObservedLogs
	workers   []*fakeWorker
	callbacks []callbackMade
}

type callbackMade struct {
	rank   int32
	sn     uint16
	result action.SendResult
}

func simulate(t testing.TB, config ControllerConfig) *simulation {
	core, logs := observer.New(zap.InfoLevel)
	config.Logger = zap.New(core)
	s := &simulation{t: t, logs: logs}
	s.startController(config)
	return s
}

func (s *simulation) startController(config ControllerConfig) {
	config, err := config.checked()
	require.NoError(s.t, err)
	s.core = newControllerCore(config, rand.Text(), time.Unix(1e9, 0), func() time.Duration { return s.now })
	s.core.callback = func(rank int32, sn uint16, result int32) statustable.Outcome {
		s.callbacks = append(s.callbacks, callbackMade{rank, sn, action.SendResult(result)})
		return s.core.table.Callback(rank, sn, result)
	}
}

// settle carries bytes both ways until none is left, in no time.
func (s *simulation) settle() {
	for moved := true; moved; {
		moved = false
		for _, w := range s.workers {
			moved = w.exchange() || moved
		}
		s.core.caughtUp()
	}
}

func (s *simulation) pass(d time.Duration) {
	s.settle()
	for end := s.now + d; s.now < end; s.settle() {
		s.now += min(liveness.Tick/2, end-s.now)
	}
}

// events takes all that are queued.
func (s *simulation) events() (all []Event) {
	for event, ok := s.core.events.take(); ok; event, ok = s.core.events.take() {
		all = append(all, event)
	}
	return all
}

func (s *simulation) kinds() (all []EventKind) {
	for _, event := range s.events() {
		all = append(all, event.Kind)
	}
	return all
}

// outcome has no report while its action runs.
type outcome struct {
	report *action.Report
	err    error
}

func (s *simulation) begin(call Call) *outcome {
	s.t.Helper()
	o := &outcome{}
	require.NoError(s.t, s.core.begin(call, func(report *action.Report, err error) {
		require.Nil(s.t, o.report, "an action ends once")
		*o = outcome{report, err}
	}))
	s.settle()
	return o
}

func (o *outcome) states() []string {
	if o.report == nil {
		return nil
	}
	return states(o.report)
}

// fakeLink is the controller's end of a connection.
type fakeLink struct {
	peer    *peer
	sent    []byte // With the kernel, and not yet read by the other end.
	queue   []byte
	full    bool // The kernel takes nothing.
	failure error
	onSend  func()
	closed  bool
}

func (l *fakeLink) Send(head, body []byte) (queued bool, err error) {
	if l.closed {
		panic("a send on a closed link")
	}
	if l.onSend != nil {
		l.onSend()
	}
	switch {
	case l.failure != nil:
	case l.full:
		l.queue = append(append(l.queue, head...), body...)
	default:
		l.sent = append(append(l.sent, head...), body...)
	}
	return l.full, l.failure
}

func (l *fakeLink) Secure([]byte)           { panic("the simulation has no TLS") }
func (l *fakeLink) Drain(cause error)       { l.peer.Broken(cause) }
func (l *fakeLink) Close()                  { l.closed = true }
func (l *fakeLink) Address() netip.AddrPort { return netip.MustParseAddrPort("127.0.0.1:4000") }

func (l *fakeLink) flush() {
	l.sent, l.queue, l.full = append(l.sent, l.queue...), nil, false
	l.peer.Flushed()
}

func (l *fakeLink) hangUp() {
	l.sent = nil
	l.peer.Broken(io.EOF)
}

func (l *fakeLink) write(t action.MessageType, body []byte) { l.peer.Received(encodeFrame(t, body)) }

// frames takes those that have been sent.
func (l *fakeLink) frames(t testing.TB) (all []acclink.Frame) {
	require.NoError(t, new(acclink.Decoder).Feed(l.sent, acclink.MaxBody, func(f acclink.Frame) error {
		all = append(all, f)
		return nil
	}))
	l.sent = nil
	return all
}

func encodeFrame(t action.MessageType, body []byte) []byte {
	return append(acclink.Frame{Type: t, Body: body}.AppendHeader(nil), body...)
}

func (s *simulation) accept() *fakeLink {
	l := &fakeLink{}
	l.peer = s.core.accepted(l)
	return l
}

func (s *simulation) hello(rank int32) *fakeLink {
	l := s.accept()
	l.peer.Received(acclink.AppendHello(nil, rank))
	require.NoError(s.t, acclink.CheckAnswer(l.sent[:acclink.AnswerSize]))
	l.sent = l.sent[acclink.AnswerSize:]
	return l
}

// processor registers as MindIO's do. The test writes all else that it says.
func (s *simulation) processor(rank int32) *fakeLink {
	l := s.hello(rank)
	l.write(mindio.TypeRegister, mindio.EncodeRegister(rank))
	return l
}

// fakeWorker stands in for the Worker round a workerCore. Its actions echo their payload at once, unless it is slow.
type fakeWorker struct {
	workerCore
	sim      *simulation
	link     *fakeLink
	beatAt   time.Duration
	slow     bool
	stopped  bool
	requests []Request // The requests that it has run.
	running  *once.Run
	polling  bool // Its runs begin only when the test calls poll.
	offered  *once.Run
	cancels  int
	ended    error // Why it last gave up a link.
}

func newWorkerCore(rank int32) workerCore {
	return workerCore{rank: rank, log: zap.NewNop(), self: wire.Introduction{
		Version: wire.Version, Incarnation: rand.Text(), Host: "node", PID: 100 + int(rank),
	}}
}

func (s *simulation) worker(rank int32, job string) *fakeWorker {
	w := &fakeWorker{workerCore: newWorkerCore(rank), sim: s}
	w.self.Job = job
	s.workers = append(s.workers, w)
	w.dial()
	return w
}

// populated has a worker on every rank, and no events left.
func populated(t testing.TB, config ControllerConfig) (*simulation, []*fakeWorker) {
	s := simulate(t, config)
	for rank := range int32(config.WorldSize) {
		s.worker(rank, config.Job)
	}
	require.Len(t, s.events(), config.WorldSize)
	return s, s.workers
}

func (w *fakeWorker) dial() {
	w.link, w.ended = w.sim.hello(w.rank), nil
	w.connect(w.sim.now)
	w.sim.settle()
}

func (w *fakeWorker) setProgress(step int64, phase string) {
	w.setProgressWithLimit(w.sim.now, step, phase, 0)
}

func (w *fakeWorker) cutOff() {
	w.link.hangUp()
	w.disconnect()
}

func (w *fakeWorker) complete(data []byte, err error) {
	w.finish(w.running, resultOf(w.running, w.rank, data, err))
}

// offerNext offers the run whose turn has come, if there is one, and arranges for cancelled to be called for it.
func (c *workerCore) offerNext(cancelled func()) *once.Run {
	run := c.nextRun()
	if run != nil {
		run.Stage, run.Cancel = once.Offered, cancelled
	}
	return run
}

// receiveAndBegin returns the run that a frame lets begin at once, if any.
func (c *workerCore) receiveAndBegin(f acclink.Frame) (*once.Run, error) {
	err := c.receive(f)
	if run := c.offerNext(func() {}); run != nil && c.begin(run, c.lease.heardAt) {
		return run, err
	}
	return nil, err
}

// dispatch begins the runs whose turn has come. A polling worker only takes them.
func (w *fakeWorker) dispatch() (moved bool) {
	for {
		run := w.offerNext(func() { w.cancels++ })
		if run == nil {
			return moved
		}
		moved, w.offered = true, run
		if !w.polling {
			w.poll()
		}
	}
}

// poll begins the run that was last offered, if it may.
func (w *fakeWorker) poll() (begun bool) {
	run := w.offered
	if !w.begin(run, w.sim.now) {
		return false
	}
	w.running, w.requests = run, append(w.requests, requestOf(run))
	if !w.slow {
		w.complete(run.Payload, nil)
	}
	return true
}

func (w *fakeWorker) exchange() (moved bool) {
	if w.stopped || !w.connected {
		return false
	}
	for _, f := range w.link.frames(w.sim.t) {
		w.heard(w.sim.now)
		moved, w.ended = true, cmp.Or(w.ended, w.receive(f))
	}
	if w.link.closed || w.ended != nil {
		w.cutOff()
		return moved
	}
	moved = w.dispatch() || moved
	if w.sim.now >= w.beatAt+w.interval {
		w.beatAt = w.sim.now
		w.heartbeat(w.sim.now)
	}
	for _, f := range w.outbox {
		moved = true
		if !w.link.closed {
			w.link.peer.Received(append(f.AppendHeader(nil), f.Body...))
		}
	}
	w.outbox = nil
	return moved
}
