package failover

import (
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"

	"rankcall/engine/control/internal/wire"
)

const (
	// rejoinSpacing is the least time between two dials that join. It is well within the controller's grace.
	rejoinSpacing = 50 * time.Millisecond
	// firstDialTimeout is how long one of several controllers has to answer a hello. It doubles with every round in
	// which no controller took the worker, because thousands of handshakes at once are slow.
	firstDialTimeout = 5 * time.Second
)

// ErrRefused is what every [Refusal] wraps.
var ErrRefused = errors.New("the controller refused this worker")

// Refusal ends a connection because the controller will not have the worker.
type Refusal struct {
	Reason       string
	Retry        bool // The worker may try again.
	Superseded   bool // Another controller has taken command of the job.
	OutsideWorld bool // The controller's world is too small for this rank.
}

func (r *Refusal) Error() string { return fmt.Sprintf("%v: %q", ErrRefused, r.Reason) }
func (r *Refusal) Unwrap() error { return ErrRefused }

// Move ends a connection because the worker prefers the controller at the address with the index To.
type Move struct{ To int }

func (Move) Error() string { return "moving to another controller" }

// Route decides which of a worker's addresses to dial, and when. After a broken link the worker dials the same
// address first. It then tries each address in turn, and pauses only between rounds.
type Route struct {
	addresses    int
	current      int
	failures     int // The tries that have failed since the worker last joined.
	outsideWorld int // The tries in a row that found the rank outside the controller's world.
	pauses       backoff.ExponentialBackOff
}

// NewRoute returns a route over a number of addresses. Its pauses vary at random by the fraction jitter, and the
// first of them are well within a controller's grace.
func NewRoute(addresses int, jitter float64) Route {
	return Route{addresses: addresses, pauses: backoff.ExponentialBackOff{
		InitialInterval: 10 * time.Millisecond, Multiplier: 2, MaxInterval: time.Second / 2, RandomizationFactor: jitter,
	}}
}

// Current is the index of the address that is in use, or is to be dialled next.
func (r *Route) Current() int { return r.current }

// DialTimeout is how long the next dial and its hello may take.
func (r *Route) DialTimeout() time.Duration {
	if r.addresses == 1 {
		return wire.JoinTimeout
	}
	return min(firstDialTimeout<<min(r.failures/r.addresses, 5), wire.JoinTimeout)
}

// Next takes the outcome of a try: whether the worker joined, how long the try lasted and why it ended. It chooses
// the next address and returns the pause before dialling it. If again is false, the worker must give up.
func (r *Route) Next(joined bool, lasted time.Duration, cause error) (pause time.Duration, again bool) {
	refusal := r.countRefusal(cause)
	if refusal != nil && !refusal.Retry {
		return 0, false
	}
	if joined {
		r.failures = 0
		r.pauses.Reset()
		if move, ok := errors.AsType[Move](cause); ok {
			r.current = move.To
		} else if cause == ErrSilent {
			r.current = (r.current + 1) % r.addresses
		}
		return max(rejoinSpacing-lasted, 0), true
	}
	if refusal != nil && !refusal.Superseded {
		// The controller is alive, so the worker stays with it. Workers that only wait for their ranks to be free
		// must not gather at a standby and make it take command.
		return r.pauses.NextBackOff(), true
	}
	r.current = (r.current + 1) % r.addresses
	r.failures++
	if r.failures%r.addresses != 0 {
		return 0, true
	}
	return r.pauses.NextBackOff(), true
}

// countRefusal returns the refusal in cause, if there is one to act on. A controller may be a leftover of a smaller
// job, so "outside the world" counts only once every address has said it.
func (r *Route) countRefusal(cause error) *Refusal {
	refusal, _ := errors.AsType[*Refusal](cause)
	if refusal == nil || !refusal.OutsideWorld {
		r.outsideWorld = 0
		return refusal
	}
	r.outsideWorld++
	if r.outsideWorld < r.addresses {
		return nil
	}
	return refusal
}
