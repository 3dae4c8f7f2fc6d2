package local

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

	"rankcall/engine/action"
	"rankcall/engine/internal/monitor"
	"rankcall/engine/snapshot/internal/frame"
)

// Client asks a keeper. It is safe for concurrent use.
type Client struct {
	conn  *Conn
	ended chan struct{} // Closed when the goroutine that reads has returned.

	mu     sync.Mutex // Guards the fields below, and those of the calls.
	err    error      // Why nothing more can be asked.
	lastID uint64
	calls  map[uint64]*Call // Those that have no answer yet.
	// unsent has the requests that the socket had no room for, as when the keeper is frozen. A goroutine is sending the first.
	unsent [][]byte
}

func NewClient(conn *Conn) *Client {
	c := &Client{conn: conn, ended: make(chan struct{}), calls: map[uint64]*Call{}}
	go c.read()
	return c
}

// Call is a request on its way. It outlasts a wait whose context ends, so the wait can be taken up again.
type Call struct {
	client  *Client
	id      uint64
	done    chan struct{}
	waiting string

	// These are set before done is closed. Whoever waits for the call must close the files.
	Answer Answer
	Files  []*os.File
	err    error
}

// Start sends a request. A failure to send is the call's error.
func (c *Client) Start(request Request) *Call {
	c.mu.Lock()
	c.lastID++
	call := &Call{client: c, id: c.lastID, done: make(chan struct{}), waiting: "the keeper has not answered"}
	c.calls[call.id] = call
	c.mu.Unlock()
	request.ID = call.id
	if err := c.Tell(request); err != nil {
		c.finish(call.id, func(call *Call) { call.err = err })
	}
	return call
}

// Tell sends a request that gets no answer. It never waits.
func (c *Client) Tell(request Request) error {
	request.Version = frame.Version
	rest := frame.Encode(request)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil && len(c.unsent) == 0 {
		sent, err := c.conn.sendSome(rest, nil, false)
		if err != nil {
			c.err = gone(err)
		}
		rest = rest[sent:]
	}
	if c.err == nil && len(rest) > 0 {
		if c.unsent = append(c.unsent, rest); len(c.unsent) == 1 {
			go c.sendUnsent(rest)
		}
	}
	return c.err
}

func (c *Client) sendUnsent(next []byte) {
	for next != nil && c.conn.SendBytes(next) == nil { // The reading notices a broken connection.
		c.mu.Lock()
		if c.unsent, next = c.unsent[1:], nil; len(c.unsent) > 0 {
			next = c.unsent[0]
		}
		c.mu.Unlock()
	}
}

// Ask is Start and Wait, for a request that is not taken up again.
func (c *Client) Ask(ctx context.Context, request Request) (*Call, error) {
	call := c.Start(request)
	err := call.Wait(ctx)
	if err != nil {
		call.Abandon()
	}
	return call, err
}

// Wait returns once the call has its answer.
func (call *Call) Wait(ctx context.Context) error {
	select {
	case <-call.done:
	case <-ctx.Done():
	}
	if call.Done() {
		return call.err
	}
	return call.Unfinished(ctx)
}

// Unfinished is the error of a wait whose context has ended.
func (call *Call) Unfinished(ctx context.Context) error {
	call.client.mu.Lock()
	defer call.client.mu.Unlock()
	return monitor.Unfinished(ctx, errors.New(call.waiting))
}

func (call *Call) Done() bool {
	select {
	case <-call.done:
		return true
	default:
		return false
	}
}

// Connection returns the connection that came with the answer, in place of its file.
func (call *Call) Connection() (*Conn, error) {
	defer CloseAll(call.Files)
	if len(call.Files) != 1 {
		return nil, errors.New("the keeper's answer came without its connection")
	}
	return fromFile(call.Files[0])
}

// Abandon closes the files of the call's answer, now or when it comes.
func (call *Call) Abandon() {
	call.client.mu.Lock()
	defer call.client.mu.Unlock()
	delete(call.client.calls, call.id)
	CloseAll(call.Files)
}

// finish ends a call, and reports whether anyone still wanted it.
func (c *Client) finish(id uint64, set func(*Call)) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	call := c.calls[id]
	if call != nil {
		delete(c.calls, id)
		set(call)
		close(call.done)
	}
	return call != nil
}

func (c *Client) read() {
	defer close(c.ended)
	for {
		var answer Answer
		files, err := c.conn.Receive(&answer)
		switch {
		case err != nil || c.Err() == action.ErrClosed: // The keeper may answer a half-closed connection with a failure.
			CloseAll(files)
			_ = c.conn.Close() // If the fault is this end's, the keeper must not go on counting on it.
			c.failCalls(c.fail(gone(err)))
			return
		case answer.Waiting != "":
			c.mu.Lock()
			if call := c.calls[answer.ID]; call != nil {
				call.waiting = answer.Waiting
			}
			c.mu.Unlock()
		case answer.Failure != nil:
			c.finish(answer.ID, func(call *Call) { call.err = answer.Failure.Err() })
		default:
			if wanted := c.finish(answer.ID, func(call *Call) { call.Answer, call.Files = answer, files }); !wanted {
				CloseAll(files)
			}
		}
	}
}

func gone(cause error) error {
	return fmt.Errorf("%w: the connection to it has ended (%v)", ErrNoKeeper, cause)
}

// fail sets the client's error unless it has one, and returns it.
func (c *Client) fail(err error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil {
		c.err = err
	}
	return c.err
}

func (c *Client) failCalls(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, call := range c.calls {
		call.err = err
		close(call.done)
	}
	clear(c.calls)
}

// Err is nil until the client is closed or the keeper has gone.
func (c *Client) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

// Close ends every call with [action.ErrClosed].
func (c *Client) Close() {
	c.mu.Lock()
	c.err = action.ErrClosed
	c.mu.Unlock()
	_ = c.conn.Close()
	<-c.ended
}
