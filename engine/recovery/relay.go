package recovery

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"rankcall/engine/control"
	"rankcall/engine/internal/errs"
	"rankcall/engine/internal/monitor"
	"rankcall/engine/mtls"
	"rankcall/engine/recovery/internal/decide"
)

const (
	roundAction = "recovery.round"
	// roundInterval is the longest pause between two rounds.
	roundInterval = time.Second
	// firstSupervisorTimeout ends a relay whose starter has died. Supervisors come only once every machine's relay
	// has started, which can be slow on a network file system.
	firstSupervisorTimeout = 2 * time.Minute
)

// Config sets up a relay. All relays of a job have the same Job, WorldSize and Machines.
type Config struct {
	Job       string
	WorldSize int
	// Machine is this machine's number among Machines.
	Machine, Machines int
	// Coordinator is the HOST:PORT on which machine 0 listens, where port 0 takes a free port. The other machines
	// give what its [Relay.Status] says.
	Coordinator string

	TLS      *mtls.Config
	Insecure bool
	// HeartbeatTimeout is how long a machine may be silent before it is lost. Zero means 5 s.
	HeartbeatTimeout time.Duration
	Logger           *zap.Logger
}

// Status is a copy of what a relay knows.
type Status struct {
	// Socket is the name of the abstract Unix socket that supervisors connect to, with "@" for its leading zero byte.
	Socket      string `json:"socket"`
	Coordinator string `json:"coordinator"`
	Attempt     int    `json:"attempt"`
	// Notes has the texts that supervisors have left for the relay's owner, each once.
	Notes []string `json:"notes"`
}

// Relay stands between one machine's supervisors and the job's coordinator. It is safe for concurrent use.
type Relay struct {
	config     Config
	log        *zap.Logger
	listener   *net.UnixListener
	worker     *control.Worker
	controller *control.Controller // Only machine 0 has one.

	lifetime   context.Context
	stop       context.CancelFunc
	goroutines sync.WaitGroup
	done       chan struct{}

	mu           monitor.Monitor
	machine      *decide.Machine
	notes        map[string]bool
	hasUpdate    bool // A supervisor has said something since the coordinator was last alerted.
	missedRounds int  // How many round intervals have passed since the last round.
}

// NewRelay starts a relay.
func NewRelay(config Config) (_ *Relay, err error) {
	if config.Machine < 0 || config.Machine >= config.Machines || config.Machines > config.WorldSize {
		return nil, errs.Argument("there is no machine %d among %d machines with %d ranks", config.Machine, config.Machines, config.WorldSize)
	}
	config.HeartbeatTimeout = cmp.Or(config.HeartbeatTimeout, control.DefaultHeartbeatTimeout)
	r := &Relay{
		config: config, log: cmp.Or(config.Logger, zap.NewNop()),
		done: make(chan struct{}), machine: decide.NewMachine(), notes: map[string]bool{},
	}
	r.lifetime, r.stop = context.WithCancel(context.Background())
	defer func() {
		if err != nil {
			_ = r.Close()
		}
	}()
	if config.Machine == 0 {
		if err := r.startCoordinator(); err != nil {
			return nil, err
		}
	}
	if r.listener, err = net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: "@rankcall/relay/" + rand.Text()}); err != nil {
		return nil, err
	}
	r.worker, err = control.NewWorker(control.WorkerConfig{
		Connect: r.config.Coordinator, Rank: int32(config.Machine), Job: config.Job, TLS: config.TLS, Insecure: config.Insecure,
	})
	if err != nil {
		return nil, err
	}
	if err := errors.Join(r.worker.Handle(roundAction, r.answer), r.worker.Start()); err != nil {
		return nil, err
	}
	r.goroutines.Go(r.accept)
	r.goroutines.Go(r.alertCoordinator)
	r.goroutines.Go(r.watchCoordinator)
	r.goroutines.Go(r.awaitEnd)
	return r, nil
}

// Status copies what the relay knows.
func (r *Relay) Status() Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	notes := slices.AppendSeq([]string{}, maps.Keys(r.notes))
	slices.Sort(notes)
	return Status{Socket: r.listener.Addr().String(), Coordinator: r.config.Coordinator, Attempt: r.machine.Directive().Attempt, Notes: notes}
}

// Done is closed once no rank of this machine runs or will run again, or the relay is closed. The supervisors of a job
// that has failed then wait for [Relay.Close], so that the relay's owner can save what the ranks could not.
func (r *Relay) Done() <-chan struct{} { return r.done }

// Close disconnects the supervisors, whose ranks go on but are not started again.
func (r *Relay) Close() error {
	r.stop()
	if r.listener != nil {
		_ = r.listener.Close()
	}
	r.goroutines.Wait()
	if r.worker != nil {
		_ = r.worker.Close()
	}
	if r.controller != nil {
		return r.controller.Close()
	}
	return nil
}

// answer takes a round's directive, and returns the machine's summary.
func (r *Relay) answer(_ context.Context, request control.Request) ([]byte, error) {
	var directive decide.Directive
	if err := json.Unmarshal(request.Payload, &directive); err != nil {
		return nil, err
	}
	var summary decide.Summary
	r.mu.Change(func() {
		r.machine.Apply(directive)
		summary, r.missedRounds = r.machine.Summary(), 0
	})
	return json.Marshal(summary)
}

// alertCoordinator raises a fault whenever a supervisor has sent a message, so that the coordinator calls a round at
// once.
func (r *Relay) alertCoordinator() {
	for r.mu.Until(r.lifetime, func() bool { return r.hasUpdate }) && r.lifetime.Err() == nil {
		r.mu.Change(func() { r.hasUpdate = false })
		_ = r.worker.RaiseFault("news") // If this fails, the next regular round is soon enough.
	}
}

// watchCoordinator ends the job on this machine once the rounds have stopped. It counts ticks and not time, so that a
// job that is suspended as a whole can go on.
func (r *Relay) watchCoordinator() {
	// One round may wait a whole heartbeat timeout for a lost machine. The limit leaves time for the next round, which
	// tells this relay the real cause.
	limit := int(2*r.config.HeartbeatTimeout/roundInterval) + 3
	for monitor.Sleep(r.lifetime, roundInterval) {
		r.mu.Change(func() {
			if r.missedRounds++; r.missedRounds > limit {
				r.machine.Apply(r.machine.Directive().Abandon("the machine of rank 0 is lost"))
			}
		})
	}
}

func (r *Relay) awaitEnd() {
	defer close(r.done)
	first, cancel := context.WithTimeout(r.lifetime, firstSupervisorTimeout)
	defer cancel()
	if r.mu.Until(first, r.machine.Supervised) {
		r.mu.Until(r.lifetime, r.machine.Ended)
	}
}
