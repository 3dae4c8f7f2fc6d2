package recovery

// This file serves the relay's Unix socket.

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"time"

	"go.uber.org/zap"

	"rankcall/engine/internal/endpoint"
	"rankcall/engine/internal/monitor"
	"rankcall/engine/recovery/internal/decide"
)

// message is a line of at most 64 KiB from a supervisor, with any of these parts. Anyone else who has seen trouble
// may send a line with only a report. Each line that comes back is a directive.
type message struct {
	State  *decide.Rank    `json:"state"`
	Report *decide.Trouble `json:"report"`
	Note   string          `json:"note"`
}

func (r *Relay) accept() {
	for {
		conn, err := r.listener.AcceptUnix()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			r.log.Warn("cannot accept a connection", zap.Error(err))
			monitor.Sleep(r.lifetime, 100*time.Millisecond)
		case endpoint.RequireOwnUser(conn) != nil:
			_ = conn.Close()
		default:
			r.goroutines.Go(func() { r.serve(conn) })
		}
	}
}

func (r *Relay) serve(conn net.Conn) {
	ctx, cancel := context.WithCancel(r.lifetime)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = conn.Close() })

	var state *decide.Rank // It stays nil unless the other end is a supervisor.
	for lines := bufio.NewScanner(conn); lines.Scan(); {
		m, err := r.parse(lines.Bytes())
		if err != nil {
			r.log.Warn("dropped a supervisor's connection", zap.Error(err))
			break
		}
		if state == nil && m.State != nil {
			state = m.State
			r.goroutines.Go(func() { r.sendDirectives(ctx, conn) })
		}
		r.mu.Change(func() { r.take(m) })
	}
	if state != nil {
		r.mu.Change(func() { r.machine.Leave(state.Rank); r.hasUpdate = true })
	}
}

func (r *Relay) parse(line []byte) (m message, err error) {
	switch err := json.Unmarshal(line, &m); {
	case err != nil:
		return m, err
	case m.State != nil && (m.State.Rank < 0 || int(m.State.Rank) >= r.config.WorldSize):
		return m, fmt.Errorf("rank %d is outside the world of %d", m.State.Rank, r.config.WorldSize)
	case m.Report != nil && !m.Report.Kind.Known():
		return m, fmt.Errorf("%q is no kind of trouble", m.Report.Kind)
	}
	return m, nil
}

// take applies a supervisor's message. The caller holds r.mu.
func (r *Relay) take(m message) {
	if m.State != nil {
		r.machine.Update(*m.State)
	}
	if m.Report != nil {
		r.machine.Report(m.Report)
	}
	if m.Note != "" {
		r.notes[m.Note] = true
	}
	r.hasUpdate = true
}

// sendDirectives sends the directive whenever it changes. An attempt's Kill may overtake its Run, but nothing except
// End overtakes a Kill, because the coordinator waits for the supervisor's answer.
func (r *Relay) sendDirectives(ctx context.Context, conn net.Conn) {
	var sent, next decide.Directive
	changed := func() bool {
		next = r.machine.Directive()
		return next.Order != sent.Order || next.Attempt != sent.Attempt
	}
	for lines := json.NewEncoder(conn); r.mu.Until(ctx, changed) && lines.Encode(next) == nil; {
		sent = next
	}
}
