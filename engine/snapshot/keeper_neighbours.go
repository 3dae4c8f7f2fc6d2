package snapshot

// This file keeps a lingering keeper from blocking a new run. One of the same job takes over the new settings, and keeps
// its state. One of another job ends if the new keeper needs its port or its memory.

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"syscall"
	"time"

	"rankcall/engine/internal/errs"
	"rankcall/engine/snapshot/internal/local"
)

const (
	// handoverTime is how long a keeper that is ending may take to free its name and its ports.
	handoverTime = 2 * time.Second
	// neighbourTimeout limits a request to another keeper of the host, which may be frozen.
	neighbourTimeout = 10 * time.Second
	// restartTime is how long a keeper without ranks is taken to be waiting for them, and not to be a leftover.
	restartTime = 30 * time.Second
)

// retryWhileInUse calls try until it succeeds, fails in another way, or has found its address in use for too long.
func retryWhileInUse(try func() error) error {
	for start := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		if err := try(); !errors.Is(err, syscall.EADDRINUSE) || time.Since(start) > handoverTime {
			return err
		}
	}
}

// claimSocket listens on a job's socket, or else hands the settings to the keeper that does.
func claimSocket(socket string, wanted settings) (listener *local.Listener, err error) {
	encoded, _ := json.Marshal(wanted) // Strings and numbers cannot fail.
	err = retryWhileInUse(func() error {
		if listener, err = local.Listen(socket); !errors.Is(err, syscall.EADDRINUSE) {
			return err
		}
		ctx, cancel := context.WithTimeout(context.Background(), neighbourTimeout)
		defer cancel()
		switch _, refusal := askOnce(ctx, socket, local.Request{Op: local.OpAdopt, Settings: encoded}); {
		case refusal == nil:
			return ErrKeeperRunning
		case errors.Is(refusal, ErrNoKeeper):
			return err
		default:
			return errs.Wrap(refusal, "the job's keeper, which is running already")
		}
	})
	return listener, err
}

// adopt takes over the settings of a keeper that was to be started, unless a run depends on the present ones.
func (k *Keeper) adopt(encoded json.RawMessage) error {
	var wanted settings
	if err := json.Unmarshal(encoded, &wanted); err != nil {
		return err
	}
	k.adopting.Lock()
	defer k.adopting.Unlock()
	k.mu.Lock()
	defer k.mu.Unlock()
	defer k.changed()
	if state := k.core.Status().State; k.core.Occupied() || state == "joining" || state == "recovering" {
		return nil
	}
	k.idleSince = time.Time{} // The time to linger starts anew.
	if before := k.settings.Network; !reflect.DeepEqual(before, wanted.Network) {
		if err := k.replaceNetwork(wanted.Network); err != nil {
			if again := k.replaceNetwork(before); again != nil {
				k.settings.Network = networkSettings{}
			}
			return err
		}
	}
	k.settings, k.idleSince = wanted, time.Time{}
	k.memory.SetLimit(wanted.MemoryLimit)
	return nil
}

// replaceNetwork releases the lock.
func (k *Keeper) replaceNetwork(wanted networkSettings) (err error) {
	n := k.network
	k.network = nil
	k.unlocked(func() {
		n.close()
		n, err = k.openNetwork(wanted)
	})
	k.network = n
	return err
}

// askNeighbours asks the user's other keepers to give way, until one has. It returns once that one has ended.
func (k *Keeper) askNeighbours(request local.Request) {
	request.Op = local.OpYield
	for _, socket := range local.Names() {
		if socket == k.socket {
			continue
		}
		ctx, cancel := context.WithTimeout(k.lifetime, neighbourTimeout)
		err := askToEnd(ctx, socket, request)
		cancel()
		if err == nil {
			return
		}
	}
}

func (k *Keeper) askForMemory(bytes int64) { k.askNeighbours(local.Request{Size: bytes}) }

// giveWay returns why the keeper ends for a neighbour's sake, or nil if it does not.
func (k *Keeper) giveWay(request *local.Request) error {
	if !request.Wanted.IsValid() {
		if k.hasLingered(restartTime) && k.memory.Used() >= request.Size {
			return fmt.Errorf("%w: it had no ranks, and another job needed its memory", ErrStopped)
		}
		return nil
	}
	roster, _ := k.core.Roster()
	hadRanks := roster != nil
	if k.network != nil && k.network.uses(request.Wanted) && (hadRanks && k.hasLingered(0) || k.hasLingered(restartTime)) {
		return fmt.Errorf("%w: it had no ranks, and another job needed its port", ErrStopped)
	}
	return nil
}

// uses reports that the keeper listens, or may come to listen, where it is in the way of an address.
func (n *network) uses(wanted netip.AddrPort) bool {
	own, other := n.bound.Addr(), wanted.Addr()
	return (wanted.Port() == n.bound.Port() || int(wanted.Port()) == n.ControlPort) &&
		(own == other || own.IsUnspecified() || other.IsUnspecified())
}
