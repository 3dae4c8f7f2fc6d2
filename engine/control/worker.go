package control

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"sync"
	"time"

	"go.uber.org/zap"

	"rankcall/engine/action"
	"rankcall/engine/control/internal/wire"
	"rankcall/engine/control/mindio"
	"rankcall/engine/internal/endpoint"
	"rankcall/engine/internal/errs"
	"rankcall/engine/mtls"
)

// WorkerConfig sets up a worker. Only Connect and Rank are needed.
type WorkerConfig struct {
	// Connect is the controller's HOST:PORT, followed by those of its standbys, with commas between them.
	// All workers of a job must list them in the same order.
	Connect string
	Rank    int32
	// Job lets a controller refuse this worker if it is a leftover from another job.
	Job string
	// Host, unless empty, is stated in place of this machine's name.
	Host string

	TLS *mtls.Config
	// Insecure allows an address other than loopback without TLS.
	Insecure bool

	// Replicas, unless nil, is reported to a MindIO controller, which acts only once every rank has done so.
	Replicas *mindio.ReplicaReport

	// DeferBegin is for a program whose receivers queue their requests. It must call [Worker.Begin] before it acts on one.
	//
	// Unstable: exported for this module's own use, and may change in any release.
	DeferBegin bool

	Logger *zap.Logger
}

// Worker is one rank's end. Once started it stays joined to its controller, reconnecting as often as it takes,
// and runs each action once. It is safe for concurrent use.
type Worker struct {
	config    WorkerConfig
	addresses []string
	security  endpoint.Security
	log       *zap.Logger
	createdAt time.Time // The zero of the core's times.
	// ctx ends, with the reason as its cause, when the worker is closed or refused for good.
	ctx  context.Context
	stop context.CancelCauseFunc
	// wakeWriter tells the writer that there are frames to send.
	wakeWriter chan struct{}

	mu         sync.Mutex // Guards all the fields below.
	changed    sync.Cond  // Signalled when any of them changes.
	core       workerCore
	started    bool
	connecting bool                // stayConnected is running.
	writing    bool                // The writer of a connection is running.
	socket     *workerSocket       // Nil between connections.
	joined     chan struct{}       // Closed while the core is joined.
	address    string              // The address of the present connection.
	lastError  error               // Why the last connection failed.
	receivers  map[string]Receiver // By the action's name.
	others     Receiver            // For the names that are not in receivers.
	receiving  int                 // How many calls of receivers are in progress.
	direct     directWriter
	marksWaits bool // The loop has been in WaitPhase. Until then, cpuWaits is not worth its system calls.
	cpuWaits   cpuWaitMeter
}

// NewWorker makes a worker. Give it its handlers, then start it.
func NewWorker(config WorkerConfig) (*Worker, error) {
	if config.Rank < 0 || config.Rank >= action.MaxWorld {
		return nil, errs.Argument("a rank is from 0 to %d, not %d", action.MaxWorld-1, config.Rank)
	}
	log := cmp.Or(config.Logger, zap.NewNop()).WithLazy(zap.Int32("rank", config.Rank))
	security, err := endpoint.NewSecurity(config.TLS, config.Insecure, log)
	if err != nil {
		return nil, err
	}
	addresses, err := parseAddresses(config.Connect, security.MayExpose)
	if err := cmp.Or(err, wire.CheckName("job id", config.Job)); err != nil {
		return nil, err
	}
	w := &Worker{
		config:     config,
		addresses:  addresses,
		security:   security,
		log:        log,
		createdAt:  time.Now(),
		wakeWriter: make(chan struct{}, 1),
		joined:     make(chan struct{}),
		receivers:  map[string]Receiver{},
	}
	w.changed.L = &w.mu
	host, _ := os.Hostname()
	w.core = workerCore{rank: config.Rank, log: w.log, self: wire.Introduction{
		Version: wire.Version, Incarnation: rand.Text(), Host: wire.Truncate(cmp.Or(config.Host, host), MaxName),
		PID: os.Getpid(), Job: config.Job, Standbys: len(addresses) > 1,
	}}
	if config.Replicas != nil {
		report := *config.Replicas
		report.Rank = config.Rank
		w.core.replicas = report.Encode()
	}
	w.ctx, w.stop = context.WithCancelCause(context.Background())
	return w, nil
}

// Start joins the controller in the background.
func (w *Worker) Start() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ctx.Err() != nil {
		return context.Cause(w.ctx)
	}
	if w.started {
		return errs.State("the worker has been started already")
	}
	w.started, w.connecting = true, true
	go w.stayConnected()
	return nil
}

// WaitJoined returns once the controller has accepted the worker. If ctx ends first, the error also says why the
// last try failed.
func (w *Worker) WaitJoined(ctx context.Context) error {
	w.mu.Lock()
	joined := w.joined
	w.mu.Unlock()
	select {
	case <-joined:
	case <-w.ctx.Done():
	case <-ctx.Done():
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.ctx.Err() != nil:
		return context.Cause(w.ctx)
	case ctx.Err() == nil || w.core.joined:
		return nil
	case w.lastError != nil:
		return fmt.Errorf("not joined: %w; the last try ended with: %w", context.Cause(ctx), w.lastError)
	default:
		return fmt.Errorf("not joined: %w", context.Cause(ctx))
	}
}

// Done is closed when the worker has stopped and will not reconnect. Err then says why.
func (w *Worker) Done() <-chan struct{} { return w.ctx.Done() }

// Err is nil until Done is closed. Then it is [action.ErrClosed], or wraps [ErrRefused] or [action.ErrArgument].
func (w *Worker) Err() error { return context.Cause(w.ctx) }

// SetProgress says where the training loop is. The next heartbeat carries it. A loop that marks its waits
// for other ranks with [WaitPhase] has its stragglers named.
func (w *Worker) SetProgress(step int64, phase string) error { return w.setProgress(step, phase, 0) }

// SetProgressWithLimit is [Worker.SetProgress] for a phase that may stand still for limit, which is at most 30 days
// or else [action.Forever]. The phase lasts until the next call of either, and each call restarts its time.
//
// While any rank is in such a phase, the longest of those limits takes the place of the controller's ProgressLimit,
// also for the ranks that wait, and nothing is overdue. A controller older than version 3 of the wire ignores the limit.
func (w *Worker) SetProgressWithLimit(step int64, phase string, limit time.Duration) error {
	if limit != action.Forever {
		if err := checkDuration("phase's limit", limit, time.Millisecond); err != nil {
			return err
		}
	}
	return w.setProgress(step, phase, limit)
}

func (w *Worker) setProgress(step int64, phase string, limit time.Duration) error {
	if step < 0 {
		return errs.Argument("the step is negative: %d", step)
	}
	if err := wire.CheckName("phase", phase); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.marksWaits = w.marksWaits || phase == WaitPhase
	if w.marksWaits && w.ctx.Err() == nil {
		w.core.stopwatch.Discount(w.cpuWaits.sinceLastCall())
	}
	if w.core.setProgressWithLimit(time.Since(w.createdAt), step, phase, limit) {
		w.updateLocked(func(*workerCore) {}) // This wakes the writer.
	}
	return nil
}

// RaiseFault tells the controller that this rank is in trouble, now or as soon as the worker has joined. It waits up
// to a second for the fault to be sent, so the process may exit straight afterwards. A MindIO controller learns only
// that the rank is abnormal.
func (w *Worker) RaiseFault(text string) (err error) {
	if err := w.Err(); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.updateLocked(func(c *workerCore) { err = c.raiseFault(text) })
	if err == nil && len(w.core.unsentFaults) <= 1 { // An absent controller costs the caller only one wait.
		w.awaitFaultsSent()
	}
	return err
}

// awaitFaultsSent waits until the controller's host has all faults, for up to closeTimeout. It is not enough that this
// kernel has them, because an exit may reset the connection. The caller holds the lock.
func (w *Worker) awaitFaultsSent() {
	deadline := time.Now().Add(closeTimeout)
	for w.connecting && w.ctx.Err() == nil && w.isSending() && time.Now().Before(deadline) {
		w.mu.Unlock()
		time.Sleep(time.Millisecond) // The kernel gives no signal of an acknowledgement.
		w.mu.Lock()
	}
}

// isSending reports whether anything has yet to reach the controller's host. The caller holds the lock.
func (w *Worker) isSending() bool {
	return len(w.core.unsentFaults) > 0 || len(w.core.outbox) > 0 || len(w.direct.unsent) > 0 || w.direct.writerBusy ||
		w.socket != nil && w.socket.Unacknowledged() > 0
}

// Close sends what is waiting to go, for up to a second, and disconnects. If a fault is waiting, the worker first has
// a second to join. Close does not wait for handlers or receivers, so they may call it.
func (w *Worker) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.core.unsentFaults) > 0 {
		w.awaitFaultsSent()
	}
	w.updateLocked(func(c *workerCore) {
		c.leave()
		w.stop(action.ErrClosed)
	})
	w.cpuWaits.close()
	// A receiver may be holding up the reader, and may be the caller. Then only the writer is waited for.
	for w.writing || w.connecting && w.receiving == 0 {
		w.changed.Wait()
	}
	return nil
}

// update changes the core under the lock. It then wakes the waits and the writer, if the change concerns them.
func (w *Worker) update(change func(*workerCore)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.updateLocked(change)
}

func (w *Worker) updateLocked(change func(*workerCore)) {
	wasJoined := w.core.joined
	change(&w.core)
	if w.core.joined && !wasJoined {
		w.lastError = nil
		close(w.joined)
		w.log.Info("joined the controller", zap.String("at", w.address))
	} else if wasJoined && !w.core.joined {
		w.joined = make(chan struct{})
	}
	w.changed.Broadcast()
	if len(w.core.outbox) > 0 || len(w.direct.unsent) > 0 {
		select {
		case w.wakeWriter <- struct{}{}:
		default:
		}
	}
}
