package recovery

// This file runs the coordinator's rounds. Only machine 0's relay does that.

import (
	"context"
	"encoding/json"
	"time"

	"rankcall/engine/action"
	"rankcall/engine/control"
	"rankcall/engine/recovery/internal/decide"
)

func (r *Relay) startCoordinator() (err error) {
	c := r.config
	r.controller, err = control.NewController(control.ControllerConfig{
		Listen: c.Coordinator, WorldSize: c.Machines, Job: c.Job, TLS: c.TLS, Insecure: c.Insecure, HeartbeatTimeout: c.HeartbeatTimeout,
	})
	if err == nil {
		r.config.Coordinator = r.controller.Address()
		r.goroutines.Go(r.callRounds)
	}
	return err
}

func (r *Relay) callRounds() {
	coordinator := decide.NewCoordinator(r.config.WorldSize, r.config.Machines)
	directive, began := decide.Directive{Order: decide.Run}, time.Now()
	for r.lifetime.Err() == nil {
		payload, _ := json.Marshal(directive) // Strings and numbers cannot fail.
		// The round that ends the job may close this relay, and must still reach the others.
		report, _ := r.controller.Call(context.Background(), control.Named(roundAction, payload))
		next := directive
		if report != nil {
			next = coordinator.Decide(time.Since(began), summaries(report))
		}
		switch {
		case next != directive:
			directive = next
		case coordinator.Waiting():
			r.awaitEvent(decide.SettleTime / 10)
		default:
			r.awaitEvent(roundInterval)
		}
	}
}

// awaitEvent waits for the controller's next event, and then discards all queued events. They serve only to start the
// next round early, and that round finds out what has happened.
func (r *Relay) awaitEvent(limit time.Duration) {
	ctx, cancel := context.WithTimeout(r.lifetime, limit)
	defer cancel()
	for {
		if _, err := r.controller.NextEvent(ctx); err != nil {
			return
		}
		cancel()
	}
}

// summaries returns each machine's summary, or nil for one that gave none.
func summaries(report *action.Report) []*decide.Summary {
	all := make([]*decide.Summary, len(report.Ranks))
	for _, line := range report.Ranks {
		var summary decide.Summary
		if line.State == action.StateOK && json.Unmarshal(line.Data, &summary) == nil {
			all[line.Rank] = &summary
		}
	}
	return all
}
