// Package bus is the MessageBus of Paddle's FleetExecutor, on its wire: ranks send messages to one another's
// interceptors, and meet in a barrier. docs/bus.md has the whole contract.
//
// A call to another rank fails with a [*transport.PeerError], and a barrier with a [*transport.BarrierError].
package bus

import (
	"cmp"
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"rankcall/engine/action"
	"rankcall/engine/internal/brpc"
	"rankcall/engine/internal/errs"
	"rankcall/engine/internal/mesh"
	"rankcall/engine/transport"
)

var messageMethod = brpc.Method{Service: mesh.BusService, Name: "ReceiveInterceptorMessage"}

// Config sets up a bus. The zero Config has Paddle's timeouts, 100 s to connect and 100 s for a send.
type Config struct {
	// Options.QueueSize bounds the messages that wait for one interceptor too.
	transport.Options
	// Changed, unless nil, is called whenever a blocked receive might be able to return. It is for programs that wait
	// by their own means, and must not call the bus.
	//
	// Unstable: exported for this module's own use, and may change in any release.
	Changed func()
}

// Bus is one rank's end of the message bus. It is safe for concurrent use.
type Bus struct {
	settings *brpc.Settings
	carrier  carrier

	lifecycle sync.Mutex // Held by Init and Close.
	closed    bool
	// mesh is nil until Init succeeds, and never changes afterwards.
	mesh atomic.Pointer[mesh.Mesh]
}

// New makes a bus that does not listen yet, so that interceptors can be added before the first message arrives.
func New(config Config) (*Bus, error) {
	const defaultTimeout = 100 * time.Second
	config.ConnectTimeout, config.CallTimeout = cmp.Or(config.ConnectTimeout, defaultTimeout), cmp.Or(config.CallTimeout, defaultTimeout)
	settings, err := brpc.NewSettings(config.Options)
	if err != nil {
		return nil, err
	}
	b := &Bus{settings: settings}
	b.carrier.init(settings.QueueSize, config.Changed)
	return b, nil
}

// Init listens at table[rank]. The address argument must be empty or equal to that entry. An empty entry leaves its
// rank out, and an empty table makes a single rank that does not listen. Init may be called again only if it failed.
func (b *Bus) Init(rank int, table []string, address string) error {
	b.lifecycle.Lock()
	defer b.lifecycle.Unlock()
	if b.closed {
		return action.ErrClosed
	}
	if b.IsInit() {
		return errs.State("the bus is initialised already")
	}
	m, err := mesh.New(rank, table, b.settings)
	if err != nil {
		return err
	}
	address = strings.TrimSpace(address)
	if address != "" && address != m.Table[rank] {
		return errs.Argument("the address is %q, but the table has %q for rank %d", address, m.Table[rank], rank)
	}
	if err := m.Listen(map[brpc.Method]brpc.Handler{messageMethod: b.carrier.serve}); err != nil {
		return err
	}
	b.mesh.Store(m)
	return nil
}

// IsInit reports whether Init has succeeded.
func (b *Bus) IsInit() bool { return b.mesh.Load() != nil }

func (b *Bus) initialised() (*mesh.Mesh, error) {
	if m := b.mesh.Load(); m != nil {
		return m, nil
	}
	return nil, errs.State("the bus has not been initialised")
}

// Send returns once the message is in its interceptor's queue, and waits while that queue is full. A timeout or a
// cancel withdraws the message, so after those errors it never arrives and may be sent again. If the message was queued
// first, Send succeeds. If the peer does not say which within a second, the error is [transport.ErrUnconfirmed]. After
// that, or a connection error, the message may still arrive, but never twice, and never after a later message.
func (b *Bus) Send(ctx context.Context, rank int, message *Message) error {
	sent := make(chan error, 1)
	if err := b.StartSend(ctx, rank, message, func(err error) { sent <- err }); err != nil {
		return err
	}
	return <-sent
}

// StartSend copies the message and returns without waiting. Unless StartSend fails, done is called once with the error
// that Send would return, and must not block. Messages to one rank arrive in the order in which they were started.
func (b *Bus) StartSend(ctx context.Context, rank int, message *Message, done func(error)) error {
	m, err := b.initialised()
	if err != nil {
		return err
	}
	if rank == m.Rank && m.Table[rank] == "" {
		if err = b.Dispatch(message); err == nil {
			done(nil)
		}
		return err
	}
	client, err := m.Client(rank, 0)
	if err != nil {
		return err
	}
	call := &brpc.Call{Method: messageMethod, Ordered: true, Withdrawal: brpc.WithdrawAndWait, Done: func(reply *brpc.Body, err error) {
		_, err = mesh.ReadReply(client.Peer, reply, err)
		done(err)
	}}
	if message.Control {
		call.Method = mesh.ControlMethod
	}
	if call.Body, err = message.marshal(b.settings); err != nil {
		return err
	}
	return client.Start(ctx, call)
}

// Dispatch is Paddle's DispatchMsgToCarrier: it queues a copy of the message for an interceptor of this rank. It never
// waits, so a full queue gives [transport.ErrOvercrowded].
func (b *Bus) Dispatch(message *Message) error {
	body, err := message.marshal(b.settings)
	if err != nil {
		return err
	}
	defer body.Release()
	copied, err := parseMessage(body.Message)
	if err != nil {
		return err
	}
	return b.carrier.put(copied, len(body.Message), nil)
}

// Barrier waits until every rank has called it. If ctx ends first, this rank still counts as having arrived, and the
// next call resumes the same barrier. After a timeout, a rank other than 0 takes up to a second more to ask rank 0 who
// is missing.
func (b *Bus) Barrier(ctx context.Context) error {
	m, err := b.initialised()
	if err != nil {
		return err
	}
	return m.Barrier(ctx, "the bus's barrier")
}

// IncreaseBarrierCount acts as if one of Paddle's ranks had sent a control message. At rank 0 it counts the rank from
// as having arrived, once per barrier. At any other rank it is the release by rank 0. It does nothing for a rank that
// numbers its barriers, as our ranks do.
func (b *Bus) IncreaseBarrierCount(from int) error {
	m, err := b.initialised()
	if err != nil {
		return err
	}
	return m.Count(from)
}

// Close stops listening, drops what is queued, and ends every call with [action.ErrClosed].
func (b *Bus) Close() error {
	b.lifecycle.Lock()
	defer b.lifecycle.Unlock()
	if !b.closed {
		b.closed = true
		b.carrier.close()
		if m := b.mesh.Load(); m != nil {
			m.Close()
		}
	}
	return nil
}
