package snapshot

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"rankcall/engine/action"
	"rankcall/engine/internal/endpoint"
	"rankcall/engine/internal/errs"
	"rankcall/engine/internal/monitor"
	"rankcall/engine/snapshot/internal/coordinator"
	"rankcall/engine/snapshot/internal/layout"
	"rankcall/engine/snapshot/internal/local"
)

// keeperWait is how long a rank waits for a keeper that has not started yet.
const keeperWait = 30 * time.Second

// RankConfig sets up a rank.
type RankConfig struct {
	Job, Machine string // As its keeper has them.
	Rank         int32
	WorldSize    int
	// Keepers has the address of every machine's keeper, in any order. A job on one machine needs none.
	Keepers []string
	// Run is optional. Only ranks that give the same text start together, so a launcher's id keeps two launches apart.
	Run string
}

// roster checks the config, and returns what all ranks must give alike.
func (c RankConfig) roster() (*coordinator.Roster, error) {
	var addresses []string
	for address := range strings.SplitSeq(strings.Join(c.Keepers, ","), ",") {
		if address = strings.ToLower(strings.TrimSpace(address)); address == "" {
			continue
		}
		if err := endpoint.Check(address, true); err != nil { // Only the keeper knows whether it has TLS.
			return nil, errs.Wrap(err, "the list of keepers")
		}
		addresses = append(addresses, address)
	}
	slices.Sort(addresses)
	for i := 1; i < len(addresses); i++ {
		if addresses[i] == addresses[i-1] {
			return nil, errs.Argument("the list of keepers has %s twice", addresses[i])
		}
	}
	switch {
	case c.WorldSize < 1 || c.WorldSize > MaxWorld:
		return nil, errs.Argument("the world size is %d, and must be from 1 to %d", c.WorldSize, MaxWorld)
	case c.Rank < 0 || int(c.Rank) >= c.WorldSize:
		return nil, errs.Argument("rank %d is outside the world of %d", c.Rank, c.WorldSize)
	case len(addresses) > MaxKeepers:
		return nil, errs.Argument("there are %d keepers, and the limit is %d", len(addresses), MaxKeepers)
	case len(addresses) > c.WorldSize:
		return nil, errs.Argument("there are %d keepers for a world of %d, and each needs a rank", len(addresses), c.WorldSize)
	case len(addresses) <= 1:
		addresses = []string{""}
	}
	return &coordinator.Roster{Name: c.Run, World: c.WorldSize, Addresses: addresses}, layout.CheckName("run's name", c.Run)
}

// Rank is one rank's end. Its methods are for one goroutine at a time, and give [action.ErrBusy] otherwise; Close, Leave
// and Status may be called from any.
//
// If the context of WaitJoined, Begin, Reserve, Save or Finish ends, the same call again goes on waiting where that left
// off. To go on to a later step, or to Finish, gives up the step of the interrupted call instead.
type Rank struct {
	rank    int32
	world   int
	discard atomic.Bool

	lifetime context.Context
	end      func()

	joining monitor.Monitor // Guards the next four fields until settled is set, after which they do not change.
	client  *local.Client   // Nil while the rank has no keeper.
	join    *local.Call
	joinErr error
	settled bool

	calling  sync.Mutex // Is held during a call, and guards the fields below.
	step     step
	owed     []turn // Those of Begin that the keeper has not been asked about yet.
	pieces   declarer
	mappings mappings
	finish   *local.Call
	left     bool // Leave has been called.
}

// NewRank checks the settings, and joins in the background. It waits up to 30 s for a keeper that has not started yet.
func NewRank(config RankConfig) (*Rank, error) {
	socket, err := socketOf(config.Job, config.Machine)
	if err != nil {
		return nil, err
	}
	roster, err := config.roster()
	if err != nil {
		return nil, err
	}
	r := &Rank{rank: config.Rank, world: config.WorldSize}
	r.lifetime, r.end = context.WithCancel(context.Background())
	go func() {
		err := r.joinKeeper(socket, roster)
		if errors.Is(err, ErrNoKeeper) {
			err = fmt.Errorf("job %q: %w", config.Job, err)
		}
		r.joining.Change(func() { r.joinErr, r.settled = err, true })
	}()
	return r, nil
}

// joinKeeper returns once the run has started. A keeper that ends meanwhile may be one from before, so the rank waits for
// another.
func (r *Rank) joinKeeper(socket string, roster *coordinator.Roster) error {
	pauses := newPauses(2*time.Millisecond, 50*time.Millisecond)
	for since := time.Now(); ; {
		client, err := dial(socket)
		if err == nil {
			join := client.Start(local.Request{Op: local.OpJoin, Roster: roster, Rank: r.rank})
			r.joining.Change(func() { r.client, r.join = client, join })
			if err = join.Wait(r.lifetime); errors.Is(err, ErrNoKeeper) {
				r.joining.Change(func() { r.client, r.join = nil, nil })
				client.Close()
				since = time.Now()
			}
		}
		if !errors.Is(err, ErrNoKeeper) || time.Since(since) > keeperWait || !monitor.Sleep(r.lifetime, pauses.NextBackOff()) {
			return err
		}
	}
}

var errNoKeeperYet = errors.New("the job has no keeper on this machine yet")

// awaitJoined returns nil once the run has started.
func (r *Rank) awaitJoined(ctx context.Context) error {
	r.joining.Lock()
	defer r.joining.Unlock()
	switch settled := r.joining.Await(ctx, func() bool { return r.settled }); {
	case r.lifetime.Err() != nil:
		return action.ErrClosed
	case settled:
		return r.joinErr
	case r.join != nil:
		return r.join.Unfinished(ctx)
	default:
		return monitor.Unfinished(ctx, errNoKeeperYet)
	}
}

var errRankBusy = errs.OfKind(action.ErrBusy, "another call of the rank is running")

// enter begins a call, which ends with r.calling.Unlock unless there is an error.
func (r *Rank) enter() error {
	locked := r.calling.TryLock()
	switch {
	case r.lifetime.Err() != nil:
		if locked {
			r.calling.Unlock()
		}
		return action.ErrClosed
	case !locked:
		return errRankBusy
	}
	return nil
}

// whenJoined runs a call once the run has started.
func (r *Rank) whenJoined(ctx context.Context, call func() error) error {
	if err := r.enter(); err != nil {
		return err
	}
	defer r.calling.Unlock()
	if err := r.awaitJoined(ctx); err != nil {
		return err
	}
	return call()
}

// WaitJoined returns once every rank of the job has joined, and what was lost has been rebuilt. The other calls wait
// for that too.
func (r *Rank) WaitJoined(ctx context.Context) error {
	return r.whenJoined(ctx, func() error { return nil })
}

// Newest holds the newest committed generation. Before the first Begin that is the same on every rank: the state to
// resume from. The error is [ErrEmpty] or wraps [ErrLost] if there is none.
func (r *Rank) Newest(ctx context.Context) (*Generation, error) { return r.hold(ctx, local.OpNewest) }

// Hold holds the generation of this rank's last Commit, and does not wait for the other ranks or the parity.
// [Generation.Wait] does.
func (r *Rank) Hold(ctx context.Context) (*Generation, error) { return r.hold(ctx, local.OpHold) }

func (r *Rank) hold(ctx context.Context, op local.Op) (generation *Generation, err error) {
	err = r.whenJoined(ctx, func() error {
		generation, err = newGeneration(r.client.Ask(ctx, local.Request{Op: op}))
		return err
	})
	return generation, err
}

// Discard says that the rank does not resume from the keepers. Without it, Begin refuses a step before the newest
// generation's, and any step if the state is lost. The old generation stays until a new one is committed.
func (r *Rank) Discard() { r.discard.Store(true) }

// Status asks the rank's keeper.
func (r *Rank) Status(ctx context.Context) (*Status, error) {
	r.joining.Lock()
	r.joining.Await(ctx, func() bool { return r.client != nil || r.settled })
	client, err := r.client, r.joinErr
	r.joining.Unlock()
	switch {
	case r.lifetime.Err() != nil:
		return nil, action.ErrClosed
	case client == nil && err != nil:
		return nil, err
	case client == nil:
		return nil, monitor.Unfinished(ctx, errNoKeeperYet)
	}
	return decodeStatus(client.Ask(ctx, local.Request{Op: local.OpStatus}))
}

// Finish is the job's normal end. It returns once every rank has called it. The keepers then end, as soon as nothing is
// held.
func (r *Rank) Finish(ctx context.Context) error {
	return r.whenJoined(ctx, func() error {
		if r.finish == nil {
			if err := r.sendOwed(ctx); err != nil {
				return err
			}
			if err := r.closeStep(ctx); err != nil {
				return err
			}
			r.finish = r.client.Start(local.Request{Op: local.OpFinish})
		}
		return r.finish.Wait(ctx)
	})
}

// disconnect ends the call that is running, and takes the lock.
func (r *Rank) disconnect() {
	r.end()
	r.joining.Until(context.Background(), func() bool { return r.settled })
	if r.client != nil {
		r.client.Close()
	}
	r.calling.Lock()
	if r.step.call != nil {
		r.step.call.Abandon()
	}
}

// Leave is Close, except that the spans' addresses stay valid until Close, as private memory that holds nothing of use.
// It is for a program that cannot tell when their last use is over.
func (r *Rank) Leave() error {
	r.disconnect()
	defer r.calling.Unlock()
	r.left = true
	return r.mappings.detach()
}

// Close leaves the job and unmaps the spans. Without Finish, the keepers keep the state for a restart. Generations stay
// open.
func (r *Rank) Close() (err error) {
	r.disconnect()
	defer r.calling.Unlock()
	if !r.left {
		err = r.mappings.abandonOpen() // Another goroutine may be copying into it.
	}
	r.mappings.unmap()
	return err
}
