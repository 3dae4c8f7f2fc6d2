package snapshot

// This file has every keeper's worker: finding a controller, and answering its directives.

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"rankcall/engine/control"
	"rankcall/engine/snapshot/internal/coordinator"
	"rankcall/engine/snapshot/internal/link"
)

// follow keeps a worker joined to the first controller that can be reached.
func (r *rounds) follow(roster *coordinator.Roster) {
	k := r.keeper
	var f follower
	defer func() {
		r.drain()
		f.close()
	}()
	pauses := newPauses(5*time.Millisecond, 250*time.Millisecond)
	for r.ctx.Err() == nil {
		k.mu.Lock()
		forming, silence := k.core.Forming(), time.Since(r.heardAt)
		k.mu.Unlock()
		if f.shouldSearch(forming, silence) {
			// A run that is forming needs every keeper, and so the first.
			if err := f.findController(r, roster, forming); err != nil && silence > busyWait {
				r.coordinateCutOff(roster, err)
			}
		}
		pause, cancel := context.WithTimeout(r.ctx, pauses.NextBackOff())
		if k.mu.Until(pause, func() bool { return k.core.Forming() != forming }) {
			pauses.Reset()
		}
		cancel()
	}
}

// follower is a keeper's worker, and the controller that it is for.
type follower struct {
	worker     *control.Worker
	candidate  int
	controller link.Controller
	since      time.Time
}

func (f *follower) close() {
	if f.worker != nil {
		_ = f.worker.Close()
	}
	*f = follower{}
}

// shouldSearch reports that there may be a better controller: an earlier candidate, or a new one at the same address.
func (f *follower) shouldSearch(forming bool, silence time.Duration) bool {
	if f.worker == nil || f.candidate > 0 || silence > silenceLimit {
		return true
	}
	now, cancel := context.WithCancel(context.Background())
	cancel()
	return silence > busyWait && (forming || f.worker.WaitJoined(now) != nil)
}

// findController moves the worker to the first keeper that has a controller. The error says why there is none to follow.
func (f *follower) findController(r *rounds, roster *coordinator.Roster, onlyFirst bool) (first error) {
	for candidate, address := range roster.Addresses[:min(len(roster.Addresses), candidates)] {
		var controller link.Controller
		var err error
		if candidate == r.self {
			controller, err = store{r.keeper}.Controller(r.ctx, r.id)
			address = r.network.ownAddress()
		} else {
			controller, err = r.network.client.Controller(r.ctx, address, r.id)
		}
		if err == nil {
			return f.join(r, roster, candidate, controller, withPort(address, controller.Port))
		}
		if first = cmp.Or(first, fmt.Errorf("the keeper at %s: %w", address, err)); onlyFirst {
			break
		}
	}
	return first
}

func (f *follower) join(r *rounds, roster *coordinator.Roster, candidate int, controller link.Controller, address string) error {
	if f.worker != nil && f.controller == controller && f.worker.Err() == nil {
		ctx, cancel := context.WithTimeout(r.ctx, time.Until(f.since.Add(silenceLimit)))
		defer cancel()
		if err := f.worker.WaitJoined(ctx); err != nil {
			return fmt.Errorf("the controller at %s: %w", address, err)
		}
		return nil
	}
	f.close()
	worker, err := control.NewWorker(control.WorkerConfig{
		Connect: address, Rank: int32(r.self), Job: r.id, TLS: r.network.security.Config(), Insecure: r.network.Insecure,
	})
	if err != nil {
		return err
	}
	*f = follower{worker, candidate, controller, time.Now()}
	worker.HandleOthers(func(ctx context.Context, request control.Request) ([]byte, error) {
		defer r.exchange()()
		report, err := r.answer(ctx, roster, request.Payload)
		worker.Reply(request, report, err) // Before the exchange is over, after which the worker may be closed.
		return report, err
	})
	return worker.Start()
}

// answer takes a directive, and returns the keeper's report.
func (r *rounds) answer(ctx context.Context, roster *coordinator.Roster, payload []byte) ([]byte, error) {
	directive := &coordinator.Directive{}
	if err := cmp.Or(json.Unmarshal(payload, directive), directive.Check(roster, r.self)); err != nil {
		return nil, err
	}
	k := r.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	if err := r.ctx.Err(); err != nil {
		return nil, err
	}
	r.heardAt = time.Now()
	k.core.Apply(directive)
	if len(directive.Held) > 0 && k.core.Idle() {
		k.lingerFrom(r.heardAt.Add(silenceLimit)) // A reader on another machine may need this keeper.
	}
	k.changed()
	ctx, cancel := context.WithTimeout(ctx, busyWait)
	defer cancel()
	k.mu.Await(ctx, func() bool { return r.ctx.Err() != nil || !k.core.Busy() })
	if err := r.ctx.Err(); err != nil {
		return nil, err
	}
	return json.Marshal(k.core.Report())
}

// coordinateCutOff runs a round with this keeper alone, so that its ranks and readers learn what they are waiting for.
func (r *rounds) coordinateCutOff(roster *coordinator.Roster, cause error) {
	k := r.keeper
	k.change(func() {
		if r.ctx.Err() != nil || time.Since(r.heardAt) <= busyWait {
			return
		}
		reports := make([]*coordinator.Report, len(roster.Addresses))
		reports[r.self] = k.core.Report()
		directive := coordinator.Decide(roster, reports)
		directive.Missing = fmt.Sprint("no word from ", cause)
		k.core.Apply(directive)
	})
}
