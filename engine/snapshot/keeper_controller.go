package snapshot

// This file has the keeper that runs the controller, and calls the rounds.

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"go.uber.org/zap"

	"rankcall/engine/action"
	"rankcall/engine/control"
	"rankcall/engine/internal/monitor"
	"rankcall/engine/snapshot/internal/coordinator"
	"rankcall/engine/snapshot/internal/link"
)

// requestController returns this keeper's controller, which starts if need be. The lock is held.
func (r *rounds) requestController(ctx context.Context) (link.Controller, error) {
	if r.controller.Port == 0 {
		r.wanted, r.failure = true, nil
		r.keeper.mu.AnnounceLocked()
		if !r.keeper.mu.Await(ctx, func() bool { return !r.wanted }) || r.controller.Port == 0 {
			return link.Controller{}, cmp.Or(r.failure, errors.New("its controller has not started"))
		}
	}
	return r.controller, nil
}

// lead runs the controller whenever it is asked for.
func (r *rounds) lead(roster *coordinator.Roster) {
	k, n := r.keeper, r.network
	for k.mu.Until(r.ctx, func() bool { return r.wanted }) && r.ctx.Err() == nil {
		controller, err := control.NewController(control.ControllerConfig{
			Listen: n.controlAddress(), WorldSize: len(roster.Addresses), Job: r.id, TLS: n.security.Config(), Insecure: n.Insecure,
			Timeout: roundTimeout, HeartbeatTimeout: silenceLimit,
		})
		if err != nil {
			k.mu.Change(func() { r.wanted, r.failure = false, fmt.Errorf("its controller cannot start: %w", err) })
			continue
		}
		port := netip.MustParseAddrPort(controller.Address()).Port()
		k.mu.Change(func() { r.wanted, r.controller = false, link.Controller{Port: int(port), Incarnation: rand.Text()} })
		err = r.callRounds(controller, roster)
		k.log.Debug("the controller has ended", zap.Error(err))
		k.mu.Change(func() { r.controller = link.Controller{} })
		_ = controller.Close()
	}
}

// callRounds calls one round after another. They slow down while the directive stays the same.
func (r *rounds) callRounds(controller *control.Controller, roster *coordinator.Roster) error {
	// The round that ends a finished job ends this keeper too, and must still reach the others.
	calls, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer context.AfterFunc(r.ctx, func() { r.drain(); cancel() })()

	pauses := newPauses(2*time.Millisecond, 50*time.Millisecond)
	for directive := []byte("{}"); ; {
		if err := cmp.Or(r.ctx.Err(), controller.WaitForRanks(r.ctx, 1)); err != nil {
			return err
		}
		began, done := time.Now(), r.exchange()
		outcome, err := controller.Call(calls, control.Named(roundAction, directive))
		done()
		if outcome == nil {
			return err
		}
		next, _ := json.Marshal(coordinator.Decide(roster, r.decode(outcome, roster))) // Strings and numbers cannot fail.
		if bytes.Equal(next, directive) {
			monitor.Sleep(r.ctx, pauses.NextBackOff()-time.Since(began))
		} else {
			pauses.Reset()
		}
		directive = next
	}
}

// decode returns the report of each keeper that gave a valid one.
func (r *rounds) decode(outcome *action.Report, roster *coordinator.Roster) []*coordinator.Report {
	reports := make([]*coordinator.Report, len(roster.Addresses))
	for _, line := range outcome.Ranks {
		if line.State != action.StateOK {
			continue
		}
		report := &coordinator.Report{}
		if err := cmp.Or(json.Unmarshal(line.Data, report), report.Check(roster)); err != nil {
			r.keeper.log.Debug("a report is malformed", zap.String("keeper", roster.Addresses[line.Rank]), zap.Error(err))
			continue
		}
		reports[line.Rank] = report
	}
	return reports
}
