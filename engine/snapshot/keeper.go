package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"go.uber.org/zap"

	"rankcall/engine/action"
	"rankcall/engine/internal/monitor"
	"rankcall/engine/snapshot/internal/coordinator"
	"rankcall/engine/snapshot/internal/local"
	"rankcall/engine/snapshot/internal/machine"
	"rankcall/engine/snapshot/internal/shm"
)

const (
	// smallBytes is the most data of a machine whose parity is exchanged in every step.
	smallBytes = 1 << 20
	// absenceLimit is how long a run waits for a keeper that is dead or cut off.
	absenceLimit = 30 * time.Second
	// finishedLinger is how long the keeper of a finished job stays once it hears of no more readers.
	finishedLinger = 5 * time.Second
)

// Keeper holds one machine's part of a job's state. It is safe for concurrent use.
type Keeper struct {
	job, socket    string
	log            *zap.Logger
	memory         *shm.Memory
	listener       *local.Listener
	sent, received atomic.Int64

	// lifetime ends, with the lock held, when the keeper begins to end. No goroutine is started after that.
	lifetime    context.Context
	endLifetime context.CancelCauseFunc
	goroutines  sync.WaitGroup
	done        chan struct{}
	adopting    sync.Mutex // Is held while the settings are replaced.

	mu       monitor.Monitor // Guards the fields below. Whoever changes the core calls changed.
	core     *machine.Keeper
	settings settings
	network  *network // Nil without an address to listen on.
	rounds   *rounds  // Nil unless the roster has other keepers.
	// idleSince is zero while the keeper has ranks or readers. expiry fires when it has lingered long enough.
	idleSince time.Time
	expiry    *time.Timer
	// missingSince is zero unless the run lacks a keeper.
	missingSince time.Time
	// watchers are closed last of all, which tells another process that the keeper's memory and ports are free.
	watchers []*local.Conn
}

// NewKeeper starts a keeper. The state ends with the keeper's process, so make it in one that outlives the ranks.
func NewKeeper(config KeeperConfig) (*Keeper, error) {
	socket, err := socketOf(config.Job, config.Machine)
	if err != nil {
		return nil, err
	}
	settings, err := config.settings()
	if err != nil {
		return nil, err
	}
	k := &Keeper{job: config.Job, socket: socket, log: cmp.Or(config.Logger, zap.NewNop()), settings: settings, done: make(chan struct{})}
	if k.listener, err = claimSocket(socket, settings); err != nil {
		return nil, err
	}
	k.memory = shm.NewMemory(k.askForMemory)
	k.memory.SetLimit(settings.MemoryLimit)
	k.core = machine.New(machine.Config{
		Memory: k.memory, Random: rand.Uint64, UnixMilli: func() int64 { return time.Now().UnixMilli() },
		Unlocked: k.unlocked, Start: k.startTask, SmallBytes: smallBytes, Log: k.log,
	})
	k.lifetime, k.endLifetime = context.WithCancelCause(context.Background())
	if k.network, err = k.openNetwork(settings.Network); err != nil {
		k.listener.Close()
		k.endLifetime(err)
		return nil, err
	}
	k.change(func() {
		k.expiry = time.AfterFunc(DefaultLinger, k.expire)
		k.start(k.accept)
	})
	go k.shutDown()
	return k, nil
}

// Address is the keeper's entry in [RankConfig.Keepers], or "" without Listen.
func (k *Keeper) Address() string { return k.Status().Address }

// Done is closed once the keeper has ended and freed its memory.
func (k *Keeper) Done() <-chan struct{} { return k.done }

// errFinished ends the keeper at the job's normal end.
var errFinished = errors.New("the job has finished")

// Err is nil while the keeper runs and after the job's normal end. Otherwise it is [action.ErrClosed] or wraps [ErrStopped].
func (k *Keeper) Err() error {
	if err := context.Cause(k.lifetime); err != errFinished {
		return err
	}
	return nil
}

// Close ends the keeper, and with it the state that it holds.
func (k *Keeper) Close() error {
	k.mu.Change(func() { k.end(action.ErrClosed) })
	<-k.done
	return nil
}

// Status is a copy of what a keeper knows.
type Status struct {
	Job     string `json:"job"`
	PID     int    `json:"pid"`
	Address string `json:"address,omitempty"`
	// State is "idle" (no ranks), "joining", "recovering", "recording", "paused" or "ended".
	State string `json:"state"`
	// Reason says why it is paused or has ended, or whom it waits for.
	Reason    string  `json:"reason,omitempty"`
	Ranks     []int32 `json:"ranks"`      // Those that are connected to this keeper.
	Step      int64   `json:"step"`       // Of the newest committed generation, or -1.
	AgeMS     int64   `json:"age_ms"`     // The time since this keeper got that generation.
	Held      []int64 `json:"held"`       // The steps of the generations that are held.
	EveryStep bool    `json:"every_step"` // No bulk parity is needed, so every step is recorded.
	Committed int64   `json:"committed"`  // How many generations this keeper has seen committed.
	// The bytes of shared memory, and those of state and parity that have gone to and come from other keepers.
	MemoryBytes   int64 `json:"memory_bytes"`
	SentBytes     int64 `json:"sent_bytes"`
	ReceivedBytes int64 `json:"received_bytes"`
}

// Status says what the keeper has, and what it waits for.
func (k *Keeper) Status() *Status {
	k.mu.Lock()
	defer k.mu.Unlock()
	core := k.core.Status()
	status := &Status{
		Job: k.job, PID: os.Getpid(), State: core.State, Reason: core.Reason, Ranks: core.Ranks, Step: core.Step, Held: core.Held,
		AgeMS: core.AgeMS, EveryStep: core.EveryStep, Committed: core.Committed,
		MemoryBytes: k.memory.Used(), SentBytes: k.sent.Load(), ReceivedBytes: k.received.Load(),
	}
	if k.network != nil {
		status.Address = k.network.address
	}
	if cause := context.Cause(k.lifetime); cause != nil {
		status.State, status.Reason, status.Step = "ended", cause.Error(), -1
	}
	return status
}

// The methods below are called with the lock held, except where they take it.

// change runs work on the core.
func (k *Keeper) change(work func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	work()
	k.changed()
}

// changed does what follows from a change of the core, and wakes the calls that wait.
func (k *Keeper) changed() {
	defer k.mu.AnnounceLocked()
	if k.lifetime.Err() != nil {
		return
	}
	if roster, self := k.core.Roster(); roster != nil {
		k.takePart(roster, self)
		if len(roster.Addresses) == 1 {
			k.coordinateAlone(roster)
		}
	}
	k.watchMissing()
	switch {
	case !k.core.Idle():
		k.idleSince = time.Time{}
	case k.idleSince.IsZero():
		k.lingerFrom(time.Now())
	}
	if k.core.Finished() {
		// The next job of this name gets a keeper of its own, even while this one's readers write their files.
		k.listener.Close()
		if !k.core.HeldInJob() {
			k.end(errFinished)
		}
	}
}

// watchMissing ends a run that has lacked a keeper for too long. Rounds, if only this keeper's own, keep calling it.
func (k *Keeper) watchMissing() {
	switch missing := k.core.Missing(); {
	case missing == "" && !k.missingSince.IsZero():
		k.log.Info("no keeper is missing any more")
		k.missingSince = time.Time{}
	case missing == "":
	case k.missingSince.IsZero():
		k.log.Warn("a keeper is missing", zap.String("cause", missing))
		k.missingSince = time.Now()
	case time.Since(k.missingSince) > absenceLimit:
		k.core.GiveUpMissing()
	}
}

// coordinateAlone runs the rounds of a job on one machine, until they have nothing more to say.
func (k *Keeper) coordinateAlone(roster *coordinator.Roster) {
	var last *coordinator.Directive
	for {
		directive := coordinator.Decide(roster, []*coordinator.Report{k.core.Report()})
		if reflect.DeepEqual(directive, last) {
			return
		}
		k.core.Apply(directive)
		last = directive
	}
}

// await calls try after each change, until that no longer returns a [machine.Waiting]. Unless tell is nil, it is told
// without the lock what the wait is for.
func (k *Keeper) await(ctx context.Context, tell func(reason string), try func() error) error {
	var waiting machine.Waiting
	for {
		var err error
		hasNews := func() bool {
			err = try()
			return err != waiting
		}
		if !k.mu.Await(ctx, hasNews) {
			return monitor.Unfinished(ctx, waiting)
		}
		k.changed()
		if !errors.As(err, &waiting) {
			return err
		}
		if tell != nil {
			k.mu.Unlock()
			tell(string(waiting))
			k.mu.Lock()
		}
	}
}

func (k *Keeper) unlocked(work func()) {
	k.changed()
	k.mu.Unlock()
	defer k.mu.Lock()
	work()
}

// start runs work in the background, unless the keeper is ending.
func (k *Keeper) start(work func()) {
	if k.lifetime.Err() == nil {
		k.goroutines.Go(work)
	}
}

func (k *Keeper) startTask(task *machine.Task) {
	ctx, cancel := context.WithCancel(k.lifetime)
	task.Cancel = cancel
	k.start(func() {
		defer cancel()
		pauses := newPauses(10*time.Millisecond, 200*time.Millisecond)
		for {
			var err error
			k.change(func() { err = task.Try(peers{ctx: ctx, keeper: k}) })
			if err == nil || !monitor.Sleep(ctx, pauses.NextBackOff()) {
				return
			}
			k.log.Debug("trying again", zap.Error(err))
		}
	})
}

func newPauses(first, longest time.Duration) *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: first, MaxInterval: longest, Multiplier: 1.5, RandomizationFactor: 0.2}
}

// linger is how long the keeper may be idle, or negative.
func (k *Keeper) linger() time.Duration {
	if k.core.Finished() {
		return finishedLinger
	}
	return k.settings.Linger
}

// lingerFrom starts the time that an idle keeper has left.
func (k *Keeper) lingerFrom(start time.Time) {
	k.idleSince = start
	if linger := k.linger(); linger > 0 {
		k.expiry.Reset(time.Until(start.Add(linger)))
	}
}

func (k *Keeper) expire() {
	k.change(func() {
		switch linger := k.linger(); {
		case linger < 0 || k.idleSince.IsZero() || time.Since(k.idleSince) < linger:
		case k.core.Finished():
			k.end(errFinished)
		default:
			k.end(fmt.Errorf("%w: it has had no rank or reader for %v", ErrStopped, linger))
		}
	})
}

// end has the keeper end. Its name is free at once.
func (k *Keeper) end(cause error) {
	k.listener.Close()
	k.endLifetime(cause)
}

// shutDown frees everything once the keeper's lifetime has ended. The core goes last, so that calls which have their
// answer already, such as Finish, still give it.
func (k *Keeper) shutDown() {
	<-k.lifetime.Done()
	k.mu.Change(func() { k.expiry.Stop() }) // Whoever had the lock has started its goroutines by now.
	k.goroutines.Wait()
	k.network.close()
	k.mu.Change(func() { k.core.Close(ErrNoKeeper) })
	k.memory.AwaitFreed()
	k.log.Info("the keeper has ended", zap.NamedError("cause", context.Cause(k.lifetime)))
	for _, watcher := range k.watchers {
		_ = watcher.Close()
	}
	close(k.done)
}
