package ps

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"rankcall/engine/internal/brpc"
	"rankcall/engine/internal/errs"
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
// that a pull fills must be left alone until its future has ended. Calls take effect in the order in which they were
// made, barriers, saves and loads included. When too much is unanswered, a call fails with [transport.ErrOvercrowded]
// and nothing of it is sent.
type Client struct {
	tables   *Tables
	id       int32
	settings *brpc.Settings
	servers  []*brpc.Client
	peers    peers
	// ofServer marks the client with which a server acts for Paddle's client. That one calls Paddle's servers itself,
	// and pushes past this client, so what this client knew of a server before a restart proves nothing.
	ofServer bool
	// presence is nil unless there is a barrier table. Its entry for a server is true while a showPresence call is open
	// there, and for good once the server has turned out to be Paddle's.
	presence []atomic.Bool

	queue    callQueue
	open     openCalls
	geoPulls geoPulls

	// These belong to the call whose turn it is in the queue.
	members    []member
	pushes     uint64 // How many have been sent.
	unreported map[uint32]*sentBarrier
}

// noTrainer is the id of a server's own client, whose calls must not show that any trainer is alive.
const noTrainer = -1

// NewClient checks the configuration. It connects to a server only when there is a call for it.
func NewClient(config ClientConfig) (*Client, error) {
	switch {
	case config.Tables == nil:
		return nil, errNoTables
	case len(config.Servers) == 0:
		return nil, errs.Argument("there are no servers")
	case config.ID < 0 || config.ID >= transport.MaxPeers:
		return nil, errs.Argument("the id of a client is from 0 to %d, not %d", transport.MaxPeers-1, config.ID)
	}
	return newClient(config)
}

func newClient(config ClientConfig) (c *Client, err error) {
	c = &Client{
		tables: config.Tables, id: int32(config.ID), ofServer: config.ID == noTrainer,
		members: make([]member, len(config.Servers)), unreported: map[uint32]*sentBarrier{},
	}
	c.queue.bytes, c.open.current, c.geoPulls.states = make([]int, len(config.Servers)), new(batch), map[geoSource]*geoState{}
	config.ConnectTimeout, config.CallTimeout = cmp.Or(config.ConnectTimeout, 10*time.Second), cmp.Or(config.CallTimeout, 500*time.Second)
	if c.settings, err = newSettings(config.Options); err != nil {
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
	if addresses, err = checkAddresses(role, addresses, settings); err != nil {
		return nil, err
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

// Close ends all calls with [action.ErrClosed], and stops listening. It waits for a Handler that is running.
func (c *Client) Close() error {
	closeAll(c.servers)
	c.peers.close()
	c.queue.mu.Until(context.Background(), func() bool { return !c.queue.running })
	return nil
}
