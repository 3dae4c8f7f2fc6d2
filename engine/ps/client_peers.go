package ps

import (
	"context"
	"sync"
	"time"

	"rankcall/engine/action"
	"rankcall/engine/internal/brpc"
	"rankcall/engine/internal/errs"
	"rankcall/engine/internal/pb"
	"rankcall/engine/transport"
)

// Message is from one client to another.
type Message struct {
	Type uint32
	From int
	// Data belongs to the receiver, which may keep it.
	Data []byte
}

// peers are the other clients.
type peers struct {
	listener *brpc.Server

	mu      sync.Mutex
	clients []*brpc.Client
	closed  bool
}

func (c *Client) listen(address string, handler func(Message) error) (err error) {
	if (address == "") != (handler == nil) {
		return errs.Argument("a client that takes messages needs both an address and a handler")
	}
	if address == "" {
		return nil
	}
	c.peers.listener, err = brpc.Listen(address, c.settings, map[brpc.Method]brpc.Handler{paddleMethod: func(r *brpc.Request) {
		request, err := parseRequest(r.Body.Message)
		if err != nil {
			r.Refuse(transport.ErrBadRequest, err)
			return
		}
		reply := new(pb.PsReply)
		if err := handler(Message{request.GetCommand(), int(request.GetClient()), request.Data}); err != nil {
			reply = refusal(err)
		}
		_ = r.Reply(marshalReply(reply, 0))
	}})
	return err
}

// Address is where this client takes messages, or empty.
func (c *Client) Address() string {
	if c.peers.listener == nil {
		return ""
	}
	return c.peers.listener.Address()
}

// PeerOptions replace the client's own options in calls to other clients, where they are not zero.
type PeerOptions struct {
	CallTimeout, ConnectTimeout time.Duration
	MaxRetry                    int
}

// ConnectClients is Paddle's create_client2client_connection. It takes the address of every client in the order of their
// ids, and fails the messages that are on their way under an earlier list.
func (c *Client) ConnectClients(addresses []string, options PeerOptions) error {
	clients, err := newClients("client", addresses, c.settings.With(options.ConnectTimeout, options.CallTimeout, options.MaxRetry))
	if err != nil {
		return err
	}
	c.peers.mu.Lock()
	if c.peers.closed {
		err = action.ErrClosed
	} else {
		clients, c.peers.clients = c.peers.clients, clients
	}
	c.peers.mu.Unlock()
	closeAll(clients)
	return err
}

// SendToClient is Paddle's send_client2client_msg. It ends when that client's handler has returned.
func (c *Client) SendToClient(ctx context.Context, to int, messageType uint32, data []byte) *Future {
	c.peers.mu.Lock()
	defer c.peers.mu.Unlock()
	if c.peers.closed {
		return failed(action.ErrClosed)
	}
	if to < 0 || to >= len(c.peers.clients) {
		return failed(errs.Argument("there is no client %d among the %d that are connected", to, len(c.peers.clients)))
	}
	if err := c.settings.CheckSize(len(data) + envelopeSize); err != nil {
		return failed(err)
	}
	body, room := marshalRequest(&pb.PsRequest{Command: &messageType, Client: &c.id}, len(data), 0)
	copy(room, data)
	f, end := c.open.add(messageToClient)
	gather(ctx, brpc.Call{Method: paddleMethod}, []call{{to: c.peers.clients[to], body: body}}, end)
	return f
}

func (p *peers) close() {
	p.mu.Lock()
	clients := p.clients
	p.clients, p.closed = nil, true
	p.mu.Unlock()
	closeAll(clients)
	if p.listener != nil {
		p.listener.Close()
	}
}
