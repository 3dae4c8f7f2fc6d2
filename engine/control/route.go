package control

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"

	"rankcall/engine/internal/endpoint"
	"rankcall/engine/internal/errs"
)

// MaxAddresses is how many controllers a worker may be given.
const MaxAddresses = 16

const (
	// rejoinSpacing is the least time between two dials that join. It is well within the controller's grace.
	rejoinSpacing = 50 * time.Millisecond
	// firstPatience is how long one of several controllers has to answer a hello. It doubles with every round in
	// which none took the worker, because thousands of handshakes at once are slow.
	firstPatience = 5 * time.Second
	// visitPatience is how long a visit may take.
	visitPatience = 5 * time.Second
)

func parseAddresses(list string, mayExpose bool) (addresses []string, err error) {
	for address := range strings.SplitSeq(list, ",") {
		if address = strings.TrimSpace(address); address == "" || slices.Contains(addresses, address) {
			continue
		}
		if err := endpoint.Check(address, mayExpose); err != nil {
			return nil, err
		}
		if addresses = append(addresses, address); len(addresses) > MaxAddresses {
			return nil, errs.Argument("a worker takes at most %d addresses", MaxAddresses)
		}
	}
	if addresses == nil {
		return nil, errs.Argument("a worker needs an address such as 127.0.0.1:29600, not %q", list)
	}
	return addresses, nil
}

// route decides which of a worker's addresses to dial, and when. It reads no clock.
type route struct {
	addresses int
	at        int // The one in use, or to dial next.
	failures  int // Tries since the worker last joined.
	outside   int // Tries in a row that found the rank outside a world.
	pauses    backoff.ExponentialBackOff
}

// newRoute spreads its pauses by a fraction of their length. The first tries come well within a controller's grace.
func newRoute(addresses int, spread float64) route {
	return route{addresses: addresses, pauses: backoff.ExponentialBackOff{
		InitialInterval: 10 * time.Millisecond, Multiplier: 2, MaxInterval: time.Second / 2, RandomizationFactor: spread,
	}}
}

// patience is how long the next dial and its hello may take.
func (r *route) patience() time.Duration {
	if r.addresses == 1 {
		return strangerLimit
	}
	return min(firstPatience<<min(r.failures/r.addresses, 5), strangerLimit)
}

// errSilent ends a connection to a controller that has stopped answering beats.
var errSilent = errors.New("the controller has gone silent")

// move ends a connection because the controller at another address has the better claim.
type move struct{ to int }

func (move) Error() string { return "moving to another controller" }

// after takes how a try ended and how long it lasted, and returns the pause before the next, if there is to be one.
func (r *route) after(joined bool, lasted time.Duration, cause error) (pause time.Duration, again bool) {
	refused, _ := errors.AsType[*refusal](cause)
	// One controller may be a leftover of a smaller job, so a rank is outside the world only if all say so.
	if r.outside++; refused == nil || !refused.outside {
		r.outside = 0
	} else if r.outside < r.addresses {
		refused = nil
	}
	if refused != nil && !refused.retry {
		return 0, false
	}
	if joined {
		r.failures = 0
		r.pauses.Reset()
		if better, ok := errors.AsType[move](cause); ok {
			r.at = better.to
		} else if cause == errSilent {
			r.at = (r.at + 1) % r.addresses
		}
		return max(rejoinSpacing-lasted, 0), true
	}
	// That controller is alive. Workers that wait for their ranks to be free must not make a standby take command.
	if refused != nil && !refused.superseded {
		return r.pauses.NextBackOff(), true
	}
	r.at = (r.at + 1) % r.addresses
	if r.failures++; r.failures%r.addresses != 0 {
		return 0, true
	}
	return r.pauses.NextBackOff(), true
}
