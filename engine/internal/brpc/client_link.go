package brpc

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"
	"go.uber.org/zap"

	"rankcall/engine/action"
	"rankcall/engine/internal/endpoint"
	"rankcall/engine/internal/monitor"
	"rankcall/engine/transport"
)

const (
	// A peer that is known to have started is dead once its host has refused connections for refusalGrace, or has been
	// silent for hostTimeout.
	refusalGrace = 250 * time.Millisecond
	hostTimeout  = 30 * time.Second
)

var errLinkNotNeeded = errors.New("nothing needs the connection")

func newBackOff() *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{
		InitialInterval: 2 * time.Millisecond, MaxInterval: 250 * time.Millisecond, Multiplier: 1.5, RandomizationFactor: 0.25,
	}
}

// MarkStarted tells the client that the peer has started. From then on, refused connections mean that the peer is dead.
func (c *Client) MarkStarted() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.peerStarted = true
}

// Connected reports whether there is a connection now.
func (c *Client) Connected() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.link != nil
}

// Connection returns a number that differs for each connection, or zero if there is none now.
func (c *Client) Connection() uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.link == nil {
		return 0
	}
	return c.links
}

// Watch keeps a connection to the peer until the peer dies, and returns the cause of death. It returns nil if ctx ends
// or the client is closed first.
func (c *Client) Watch(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lifetime.Err() != nil {
		return nil
	}
	c.watchers++
	c.startLinkLoop()
	deaths := c.deaths
	c.mu.Await(ctx, func() bool { return c.deaths != deaths || c.lifetime.Err() != nil })
	c.watchers--
	c.noteIdle()
	if c.deaths == deaths {
		return nil
	}
	return c.death
}

func (c *Client) needsLink() bool { return len(c.calls)+c.watchers > 0 }

// startLinkLoop starts linkLoop unless it is running. The caller holds c.mu.
func (c *Client) startLinkLoop() {
	if !c.linkLoopRunning {
		c.linkLoopRunning = true
		c.running.Go(c.linkLoop)
	}
}

// noteIdle restarts the idle timer if nothing needs the link. The caller holds c.mu.
func (c *Client) noteIdle() {
	if c.idleTimer != nil && !c.needsLink() {
		c.idleTimer.Reset(c.settings.IdleTimeout)
	}
}

// linkLoop dials, serves the link until it breaks, and dials again, for as long as a link is needed.
func (c *Client) linkLoop() {
	for pauses := newBackOff(); ; {
		began := time.Now()
		l, err := c.dial()
		if err == nil {
			err = c.serveLink(l)
		}
		if !c.handleLinkEnd(err, l != nil) {
			return
		}
		if l != nil && c.repliesRead > 1 || time.Since(began) > time.Second {
			pauses.Reset()
		}
		monitor.Sleep(c.lifetime, pauses.NextBackOff()) // A peer that hangs up at once must not be called in a tight loop.
	}
}

// waitingSince returns the time from which ConnectTimeout counts. While the peer has yet to start, that is when the
// oldest call began. Otherwise it is now.
func (c *Client) waitingSince() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	since := time.Now()
	for _, call := range c.calls {
		if !c.peerStarted && call.began.Before(since) {
			since = call.began
		}
	}
	return since
}

func (c *Client) dial() (*link, error) {
	began := time.Now()
	ctx, cancel := context.WithDeadline(c.lifetime, c.waitingSince().Add(c.settings.ConnectTimeout))
	defer cancel()
	var refusedSince time.Time
	tcp, err := backoff.Retry(ctx, func() (*endpoint.Conn, error) {
		tcp, err := endpoint.Dial(ctx, c.Address, c.settings.security.MayExpose, hostTimeout)
		if err == nil || ctx.Err() != nil {
			return tcp, err
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.dialError = err
		if !c.peerStarted || !errors.Is(err, syscall.ECONNREFUSED) {
			refusedSince = time.Time{}
		} else if refusedSince.IsZero() {
			refusedSince = time.Now()
		}
		switch {
		case !c.needsLink():
			return nil, backoff.Permanent(errLinkNotNeeded)
		case errors.Is(err, endpoint.ErrExposed),
			c.peerStarted && time.Since(began) >= hostTimeout,
			!refusedSince.IsZero() && time.Since(refusedSince) >= refusalGrace:
			return nil, backoff.Permanent(err)
		}
		return nil, err
	}, backoff.WithBackOff(newBackOff()), backoff.WithMaxElapsedTime(0))
	if err != nil {
		return nil, err
	}
	l, err := openLink(c.lifetime, tcp, c.settings.security, true)
	if err != nil {
		return nil, handshakeError{err}
	}
	return l, nil
}

type handshakeError struct{ error }

func (e handshakeError) Error() string { return "the TLS handshake: " + e.error.Error() }
func (e handshakeError) Unwrap() error { return e.error }

// brokeHandshake reports whether a connection closed or stalled during its TLS handshake, as opposed to being refused
// by either end.
func brokeHandshake(err error) bool {
	return errors.As(err, new(handshakeError)) && (errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) || errors.Is(err, context.DeadlineExceeded))
}

// serveLink sends the unanswered calls on a new link, and reads it until it breaks.
func (c *Client) serveLink(l *link) error {
	defer l.finish()
	c.mu.Lock()
	if c.lifetime.Err() != nil {
		c.mu.Unlock()
		return action.ErrClosed
	}
	c.link, c.links, c.greeted, c.repliesRead, c.peerStarted, c.dialError = l, c.links+1, false, 0, true, nil
	c.idleTimer = time.AfterFunc(c.settings.IdleTimeout, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.link == l && !c.needsLink() {
			c.link = nil
			l.close()
		}
	})
	c.unsent, c.blocker, c.welcomed = c.unanswered(), nil, false
	c.probeIfNeeded()
	c.sendUnsent()
	c.mu.Unlock()
	for {
		f, err := readFrame(l.reader, c.settings.MaxBodySize)
		if err == nil && f.meta.Request != nil {
			err = fmt.Errorf("%w: a request came in place of a reply", errProtocol)
		}
		if err != nil {
			return err
		}
		c.deliver(f)
	}
}

// handleLinkEnd is called when a link has ended, or when dialling has failed and linked is false. It fails the calls
// that should not be retried, and reports whether to dial again.
func (c *Client) handleLinkEnd(cause error, linked bool) (again bool) {
	var failed []*Call
	var err error
	c.mu.Change(func() {
		shouldFail := func(*Call) bool { return true }
		op, fromSocket := errors.AsType[*net.OpError](cause)
		switch {
		case c.lifetime.Err() != nil:
			err = action.ErrClosed
		case cause == errLinkNotNeeded:
			shouldFail = func(*Call) bool { return false }
		case errors.Is(cause, errProtocol):
			err = c.Error(transport.ErrBadResponse, cause)
		case c.peerStarted && brokeHandshake(cause):
			err = c.Error(transport.ErrBroken, cause)
			shouldFail = func(call *Call) bool { call.sends++; return call.sends > c.settings.MaxRetry }
		case errors.As(cause, new(handshakeError)), fromSocket && op.Op == "remote error": // The peer's TLS alert.
			err = c.Error(transport.ErrUnreachable, cause)
			if c.peerStarted { // Otherwise a barrier would wait for ever for a peer that has been revoked.
				c.deaths, c.death = c.deaths+1, err
			}
		case linked:
			err = c.Error(transport.ErrBroken, fmt.Errorf("its connection broke %d times: %w", c.settings.MaxRetry+1, cause))
			probing := c.probing()
			shouldFail = func(call *Call) bool {
				if probing { // The probe was sent in the call's place.
					call.sends++
				}
				return call.sends > c.settings.MaxRetry
			}
		default:
			err = c.dialFailure(cause)
			if !c.peerStarted && errors.Is(cause, context.DeadlineExceeded) {
				shouldFail = func(call *Call) bool { return time.Since(call.began) >= c.settings.ConnectTimeout }
			}
		}
		if c.idleTimer != nil {
			c.idleTimer.Stop()
		}
		c.link, c.idleTimer = nil, nil
		failed = c.takeIf(shouldFail)
		again = c.needsLink() && c.lifetime.Err() == nil
		c.linkLoopRunning = again
	})
	if len(failed) > 0 && err != action.ErrClosed {
		c.settings.Logger.Warn("calls failed", zap.Int("calls", len(failed)), zap.Error(err))
	}
	for _, call := range failed {
		call.end(nil, err)
	}
	return again
}

// dialFailure returns the error for a peer that could not be dialled. If the peer had started, this records its death.
// The caller holds c.mu.
func (c *Client) dialFailure(cause error) error {
	if errors.Is(cause, context.DeadlineExceeded) && c.dialError != nil {
		cause = c.dialError
	}
	if !c.peerStarted {
		return c.Error(transport.ErrUnreachable, cause)
	}
	c.deaths, c.death = c.deaths+1, c.Error(transport.ErrBroken, cause)
	return c.death
}
