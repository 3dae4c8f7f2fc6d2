package ps

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"rankcall/engine/internal/brpc"
	"rankcall/engine/internal/errs"
	"rankcall/engine/internal/monitor"
	"rankcall/engine/transport"
)

// ClientConfig sets up a client. Tables and Servers are needed. As in Paddle, a server has by default 10 s to be reached
// and 500 s to answer a pull or a push. Other calls have only the limit of their context.
type ClientConfig struct {
	Tables *Tables
	// Servers has the HOST:PORT of each server, in the order of their indices.
	Servers []string
	// ID is the trainer's id, by which barriers, geo tables and other clients know it.
	ID int
	// Listen, unless empty, is the address at which other clients' messages arrive. Port 0 takes a free port.
	Listen string
	// Handler is given those messages, in order for each sender. An error that it returns goes to the sender.
	Handler func(Message) error
	transport.Options
}

// Client calls all servers in parallel. It is safe for concurrent use.
//
// No call blocks: each copies what it sends and returns a future, which also ends if the call's context does. Memory
// that a pull fills must be left alone until its future has ended. Our servers run a client's calls in the order in
// which they were made; Paddle's servers do not. When too much is unanswered, a call fails with
// [transport.ErrOvercrowded] and nothing of it is sent.
type Client struct {
	tables   *Tables
	id       int32
	settings *brpc.Settings
	servers  []*brpc.Client
	peers    peers
	// presence is nil unless there is a barrier table. Its entry for a server is true while a showPresence call is open
	// there, and for good once the server has turned out to be Paddle's.
	presence []atomic.Bool

	// starting is held while a call is checked for room and started on its servers. So a call goes to all of them or to
	// none, and every server gets the calls in the same order.
	starting sync.Mutex

	mu        sync.Mutex
	pushes    map[*Future]struct{} // The pushes that have not ended.
	pushError error                // The first failure of a push since the last flush.
}

// NewClient checks the configuration. It connects to a server only when there is a call for it.
func NewClient(config ClientConfig) (c *Client, err error) {
	switch {
	case config.Tables == nil:
		return nil, errNoTables
	case len(config.Servers) == 0:
		return nil, errs.Argument("there are no servers")
	case config.ID < 0 || config.ID >= transport.MaxPeers:
		return nil, errs.Argument("the id of a client is from 0 to %d, not %d", transport.MaxPeers-1, config.ID)
	}
	c = &Client{tables: config.Tables, id: int32(config.ID), pushes: map[*Future]struct{}{}}
	config.ConnectTimeout, config.CallTimeout = cmp.Or(config.ConnectTimeout, 10*time.Second), cmp.Or(config.CallTimeout, 500*time.Second)
	if c.settings, err = brpc.NewSettings(config.Options); err != nil {
		return nil, err
	}
	if err := c.tables.checkFit(len(config.Servers), c.settings); err != nil {
		return nil, err
	}
	if c.servers, err = newClients("server", config.Servers, c.settings); err != nil {
		return nil, err
	}
	if c.tables.hasBarrier() {
		c.presence = make([]atomic.Bool, len(c.servers))
	}
	if err := c.listen(config.Listen, config.Handler); err != nil {
		closeAll(c.servers)
		return nil, err
	}
	return c, nil
}

func newClients(role string, addresses []string, settings *brpc.Settings) (clients []*brpc.Client, err error) {
	if addresses, err = settings.CheckTable(role, addresses); err != nil {
		return nil, err
	}
	if absent := slices.Index(addresses, ""); absent >= 0 {
		return nil, errs.Argument("%s %d has no address", role, absent)
	}
	for id, address := range addresses {
		clients = append(clients, brpc.NewClient(brpc.Peer{Role: role, ID: id, Address: address}, settings))
	}
	return clients, nil
}

func closeAll(clients []*brpc.Client) {
	for _, client := range clients {
		client.Close()
	}
}

// Servers returns the number of servers.
func (c *Client) Servers() int { return len(c.servers) }

// track registers a push so that Flush waits for it. It returns the function that ends the push.
func (c *Client) track(push *Future) func(error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pushes[push] = struct{}{}
	return func(err error) {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.pushes, push)
		c.pushError = cmp.Or(c.pushError, err)
		push.end(err)
	}
}

// Flush waits for the pushes that were made before it. Its error is that of the first push that has failed since the
// last flush.
func (c *Client) Flush(ctx context.Context) *Future {
	c.mu.Lock()
	pushes := slices.Collect(maps.Keys(c.pushes))
	c.mu.Unlock()
	return inBackground(func() (err error) {
		for _, push := range pushes {
			select {
			case <-push.done:
			case <-ctx.Done():
				return monitor.Unfinished(ctx, errors.New("pushes are unanswered"))
			}
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		err, c.pushError = c.pushError, nil
		return err
	})
}

// Finalize is Paddle's finalize_worker: a flush, and then Close.
func (c *Client) Finalize(ctx context.Context) error {
	defer c.Close()
	return c.Flush(ctx).Wait()
}

// Close ends all calls with [action.ErrClosed], and stops listening. It waits for a Handler that is running.
func (c *Client) Close() error {
	closeAll(c.servers)
	c.peers.close()
	return nil
}
