package snapshot

// This file keeps a lingering keeper from blocking a new run. One of the same job takes over the new settings, and keeps
// its state. One of another job ends if the new keeper needs its port or its memory.

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"reflect"
	"syscall"
	"time"

	"go.uber.org/zap"

	"rankcall/engine/internal/endpoint"
	"rankcall/engine/internal/errs"
	"rankcall/engine/internal/monitor"
	"rankcall/engine/snapshot/internal/local"
	"rankcall/engine/snapshot/internal/shm"
)

const (
	// handoverTime is how long a keeper that is ending may take to free its name and its ports.
	handoverTime = 2 * time.Second
	// neighbourTimeout limits a request to another keeper of the host, which may be frozen, or waiting for a port.
	neighbourTimeout = portGrace + 5*time.Second
	// A keeper without ranks may be waiting for their restart, and must have been idle for so long before it gives way.
	// Two jobs cannot both have a port, but they may well share a machine's memory.
	portGrace   = 10 * time.Second
	memoryGrace = 30 * time.Second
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
	sameNetwork := reflect.DeepEqual(k.settings.Network, wanted.Network)
	if !sameNetwork {
		// Files that cannot be used must not cost the keeper its present port.
		if _, err := endpoint.NewSecurity(wanted.Network.TLS, wanted.Network.Insecure, nil); err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(k.lifetime, handoverTime)
		defer cancel()
		if !k.mu.Await(ctx, func() bool { return !k.core.Occupied() && !k.core.Starting() }) {
			return errs.State("its ranks depend on its address and TLS settings, which are not these")
		}
	}
	if k.core.Occupied() {
		return nil
	}
	k.idleSince = time.Time{} // The keeper must not expire while its network is replaced.
	if !sameNetwork {
		if err := k.replaceNetwork(wanted.Network); err != nil {
			if again := k.replaceNetwork(k.settings.Network); again != nil {
				k.settings.Network = networkSettings{}
			}
			return err
		}
	}
	k.settings, k.idleSince = wanted, time.Time{} // The time to linger starts anew.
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
		if socket != k.socket && k.askToYield(socket, request) {
			return
		}
	}
}

func (k *Keeper) askToYield(socket string, request local.Request) (ended bool) {
	for range 2 {
		ctx, cancel := context.WithTimeout(k.lifetime, neighbourTimeout)
		call, err := askOnce(ctx, socket, request)
		if err == nil && call.Answer.AskAgain == 0 {
			ended = awaitEnded(ctx, call) == nil
		}
		cancel()
		if err != nil || call.Answer.AskAgain == 0 {
			break
		}
		k.log.Info("waiting for an idle keeper of another job to give way", zap.Duration("wait", call.Answer.AskAgain))
		monitor.Sleep(k.lifetime, call.Answer.AskAgain)
	}
	return ended
}

// askForMemory does not ask for the sake of a third buffer, which is not worth another job's state.
func (k *Keeper) askForMemory(shortage shm.Shortage) {
	k.mu.Lock()
	held := k.core.HeldInJob()
	k.mu.Unlock()
	if held {
		return
	}
	request := local.Request{Size: shortage.Bytes}
	if shortage.InCgroup {
		request.Cgroup = ownCgroup()
	}
	k.askNeighbours(request)
}

func ownCgroup() string {
	text, _ := os.ReadFile("/proc/self/cgroup")
	return string(text)
}

// yield ends an idle keeper that is in a neighbour's way, or says when it would. The lock is held.
func (k *Keeper) yield(c *call) error {
	what, grace, inTheWay := "memory", memoryGrace, k.memory.Used() >= c.Size && (c.Cgroup == "" || c.Cgroup == ownCgroup())
	if c.Wanted.IsValid() {
		what, grace, inTheWay = "port", portGrace, k.network != nil && k.network.uses(c.Wanted)
	}
	if !inTheWay || k.idleSince.IsZero() || k.settings.Linger < 0 {
		return errs.State("the keeper is in use, or not in the way")
	}
	if left := grace - time.Since(k.idleSince); left > 0 {
		c.answer.AskAgain = left
		return nil
	}
	return k.endFor(c, fmt.Errorf("%w: it had no ranks, and another job needed its %s", ErrStopped, what))
}

// uses reports that the keeper listens, or may come to listen, where it is in the way of an address.
func (n *network) uses(wanted netip.AddrPort) bool {
	own, other := n.bound.Addr(), wanted.Addr()
	return (wanted.Port() == n.bound.Port() || int(wanted.Port()) == n.ControlPort) &&
		(own == other || own.IsUnspecified() || other.IsUnspecified())
}
