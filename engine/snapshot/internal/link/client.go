package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"rankcall/engine/internal/endpoint"
	"rankcall/engine/snapshot/internal/frame"
	"rankcall/engine/snapshot/internal/layout"
	"rankcall/engine/snapshot/internal/parity"
)

// Refusal is the answer of a keeper that was reached, and does not have what it was asked for.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// maxIdle bounds the links that are kept for later. It is what a rebuild in the largest group has open at once.
const maxIdle = layout.MaxGroup * layout.MaxGroup

// Client asks other keepers. It is safe for concurrent use.
type Client struct {
	Job      string
	Security endpoint.Security
	Received *atomic.Int64 // Counts the bytes of ranges.

	mu     sync.Mutex // Guards the fields below.
	closed bool
	idle   []idleLink // The oldest first.
	// known has the last manifest of each of a few roles. The next one most likely has the same index.
	known map[int]*layout.Manifest
}

type idleLink struct {
	*link
	address string
}

// exchange is a request whose answer has come. Its link is closed if its context ends first.
type exchange struct {
	answer
	client *Client
	idleLink
	stopCancel func() bool
	left       int64 // The bytes of a range that are still to be read.
}

// ask tries a link that it has kept, and then a new one, because the peer may have closed the first.
func (c *Client) ask(ctx context.Context, address string, r request) (*exchange, error) {
	r.Version, r.Job = frame.Version, c.Job
	if l := c.takeIdle(address); l != nil {
		e, err := c.askOn(ctx, idleLink{l, address}, r)
		if timeout, is := errors.AsType[net.Error](err); err == nil || IsRefusal(err) || is && timeout.Timeout() {
			return e, err
		}
	}
	dialling, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	tcp, err := endpoint.Dial(dialling, address, c.Security.MayExpose, 0)
	if err != nil {
		return nil, err
	}
	l, err := open(ctx, tcp, c.Security, true)
	if err != nil {
		return nil, err
	}
	return c.askOn(ctx, idleLink{l, address}, r)
}

func IsRefusal(err error) bool { return errors.As(err, new(Refusal)) }

func (c *Client) askOn(ctx context.Context, l idleLink, r request) (*exchange, error) {
	e := &exchange{client: c, idleLink: l, stopCancel: context.AfterFunc(ctx, l.close)}
	err := l.write(frame.Encode(r))
	if err == nil {
		err = frame.Read(l, frame.MaxSize, &e.answer)
	}
	if err != nil {
		e.discard()
		return nil, err
	}
	if e.Refusal != "" {
		_ = e.Close()
		return nil, Refusal(e.Refusal)
	}
	return e, nil
}

func (e *exchange) Read(into []byte) (int, error) {
	if e.left == 0 {
		return 0, io.EOF
	}
	n, err := e.link.Read(into[:min(int64(len(into)), e.left)])
	e.left -= int64(n)
	e.client.Received.Add(int64(n))
	if e.left == 0 && e.Lent {
		if err := e.confirm(); err != nil {
			e.link.close()
			return 0, fmt.Errorf("the bytes were not confirmed: %w", err)
		}
	}
	return n, err
}

func (e *exchange) confirm() error {
	received := make([]byte, 1)
	err := e.write(received)
	if err == nil {
		_, err = e.link.Read(received)
	}
	return err
}

// Close keeps the link for another request, if all that was sent on it has been read.
func (e *exchange) Close() error {
	if e.stopCancel() && e.left == 0 {
		e.client.keep(e.idleLink)
	} else {
		e.link.close()
	}
	return nil
}

func (e *exchange) discard() {
	e.stopCancel()
	e.link.close()
}

func (c *Client) takeIdle(address string) *link {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, l := range slices.Backward(c.idle) {
		if l.address == address {
			c.idle = slices.Delete(c.idle, i, i+1)
			return l.link
		}
	}
	return nil
}

func (c *Client) keep(l idleLink) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.idle = append(c.idle, l)
	if c.closed || len(c.idle) > maxIdle {
		c.idle[0].close()
		c.idle = slices.Delete(c.idle, 0, 1)
	}
}

// Close closes the links that are idle, and the others when they become so.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, l := range c.idle {
		l.close()
	}
	c.closed, c.idle = true, nil
}

// Open asks for a range.
func (c *Client) Open(ctx context.Context, address string, r parity.Range) (io.ReadCloser, error) {
	e, err := c.ask(ctx, address, request{Range: &r})
	if err != nil {
		return nil, err
	}
	e.left = r.Size
	return e, nil
}

// Manifest asks for a role's manifest, and checks it.
func (c *Client) Manifest(ctx context.Context, address string, generation layout.ID, role int) (*layout.Manifest, error) {
	c.mu.Lock()
	known := cmp.Or(c.known[role], &layout.Manifest{})
	c.mu.Unlock()
	e, err := c.ask(ctx, address, request{Manifest: &manifestKey{generation, role, known.IndexHash}})
	if err != nil {
		return nil, err
	}
	_ = e.Close()
	manifest := cmp.Or(e.Manifest, &layout.Manifest{})
	if manifest.IndexHash == known.IndexHash {
		manifest.Index = known.Index
	}
	if err := manifest.Check(); err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.known == nil || len(c.known) > 2*layout.MaxGroup {
		c.known = map[int]*layout.Manifest{}
	}
	c.known[role] = manifest
	return manifest, nil
}

// Controller asks a keeper to run the controller of a roster. It keeps no link, because every keeper asks the same one.
func (c *Client) Controller(ctx context.Context, address, roster string) (Controller, error) {
	e, err := c.ask(ctx, address, request{Controller: &roster})
	if err != nil {
		return Controller{}, err
	}
	e.discard()
	return e.Controller, nil
}
