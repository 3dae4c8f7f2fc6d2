package dgl

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"rankcall/engine/internal/endpoint"
	"rankcall/engine/internal/errs"
	"rankcall/engine/internal/monitor"
)

const (
	// tryInterval is DGL's pause between two tries. We try more often, for as long as it would.
	tryInterval = 3 * time.Second
	dialPause   = time.Second / 4
	dialTimeout = 10 * time.Second
)

// ConnectReceiver records "tcp://HOST:PORT" under an id. A later call with the same id replaces the address, unless it
// has been dialled.
func (s *Sender) ConnectReceiver(address string, id int) error {
	hostPort, err := parseAddress(address)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch old := s.outboxes[id]; {
	case s.ending:
		return ErrClosed
	case id < 0:
		return errs.Argument("the receiver's id is negative: %d", id)
	case old == nil && len(s.outboxes) == MaxPeers:
		return errs.Argument("a sender has at most %d receivers", MaxPeers)
	case old != nil && (old.dialling || old.conn != nil) && old.address != hostPort:
		return errs.State("receiver %d has been dialled at %s", id, old.address)
	case old != nil && old.address == hostPort:
		return nil
	}
	queue := id
	if threads := s.config.MaxThreadCount; threads > 0 {
		queue %= threads
	}
	if s.queues[queue] == nil {
		s.queues[queue] = &queueUsage{}
	}
	s.outboxes[id] = &outbox{id: id, address: hostPort, usage: s.queues[queue], failures: s.failures, work: sync.Cond{L: &s.mu}}
	return nil
}

// ConnectReceiverFinalize dials all recorded receivers in parallel. It keeps trying for 3 s for each try after the
// first. Its error names the receivers that it did not reach, and another call dials those again. If ctx ends, the
// dialling goes on, and the next call waits for its result.
func (s *Sender) ConnectReceiverFinalize(ctx context.Context, tries int) error {
	if tries < 1 {
		return errs.Argument("it takes at least one try, not %d", tries)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ending {
		return ErrClosed
	}
	if s.dialling == 0 { // Otherwise this call resumes a round, whose files are already reserved.
		if err := endpoint.ReserveFiles(len(s.outboxes)); err != nil {
			return err
		}
	}
	for _, o := range s.outboxes {
		if o.conn == nil && !o.dialling && (o.err == nil || s.tries != tries) {
			o.dialling, o.err = true, nil
			s.dialling++
			s.running.Go(func() { s.dial(o, time.Duration(min(tries-1, 1<<30))*tryInterval) })
		}
	}
	s.tries = tries
	if !s.mu.Await(ctx, func() bool { return s.dialling == 0 }) {
		return monitor.Unfinished(ctx, fmt.Errorf("receivers %s have not been reached", s.ids(func(o *outbox) bool { return o.dialling })))
	}
	s.tries = 0
	return s.failure(func(o *outbox) bool { return o.conn == nil && o.err != nil })
}

func (s *Sender) dial(o *outbox, retryFor time.Duration) {
	limit := backoff.WithMaxElapsedTime(retryFor + 2*dialPause) // So that the last try is no earlier than DGL's.
	if retryFor == 0 {
		limit = backoff.WithMaxTries(1)
	}
	conn, err := backoff.Retry(s.ctx, func() (*endpoint.Conn, error) {
		ctx, cancel := context.WithTimeout(s.ctx, dialTimeout)
		defer cancel()
		return endpoint.Dial(ctx, o.address, true, 0) // A receiver may be slow for as long as it likes.
	}, limit, backoff.WithBackOff(&backoff.ExponentialBackOff{
		InitialInterval: 10 * time.Millisecond, Multiplier: 2, MaxInterval: dialPause, RandomizationFactor: 0.5,
	}))
	s.mu.Change(func() {
		o.dialling = false
		s.dialling--
		if err != nil {
			o.err = fmt.Errorf("receiver %d cannot be reached: %w", o.id, err)
			return
		}
		o.conn, o.watched = conn, make(chan error, 1)
		o.raw, _ = conn.SyscallConn()
		s.running.Go(func() { s.write(o) })
		s.running.Go(func() { s.watch(o) })
		if s.ctx.Err() != nil {
			o.fail(ErrClosed)
		} else if s.ending {
			o.end()
		}
	})
}
