package ps

// This file sends the parts of a call to their servers, and gathers the replies.

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"rankcall/engine/internal/brpc"
	"rankcall/engine/internal/pb"
	"rankcall/engine/ps/internal/table"
	"rankcall/engine/transport"
)

// call is one server's part of a client's call.
type call struct {
	to   *brpc.Client
	body *brpc.Body
	// take, unless nil, is given the reply if the server did not refuse the call. It must not keep the attachment.
	take func(reply *pb.PsReply, attachment []byte) error
}

func (c call) size() int {
	if c.body == nil {
		return 0
	}
	return len(c.body.Message) + len(c.body.Attachment)
}

func (c *Client) request(cmd command, id uint32, params ...[]byte) *pb.PsRequest {
	return &pb.PsRequest{Command: new(uint32(cmd)), Table: &id, Client: &c.id, Params: params}
}

// dispatch sends a call of one step, whose turn it is.
func (c *Client) dispatch(next *queuedCall) {
	if next.cmd.isPush() {
		c.showPresence()
		c.pushes++
	}
	if next.cmd.isPush() || next.cmd == shrink {
		for _, part := range next.parts {
			c.members[part.to.ID].noteWrite(next.table)
		}
	}
	c.transmit(next.ctx, optionsFor(next.cmd), next.parts, next.end)
}

// optionsFor returns how the transport is to treat a command. Room for the call has been checked when it was made.
func optionsFor(cmd command) brpc.Call {
	options := brpc.Call{
		Method: cmd.method(), Urgent: true, Ordered: cmd != barrier,
		Repeatable: cmd == pullDense || cmd == pullSparse || cmd == describe, KeepReply: cmd.isPull(),
	}
	if !cmd.isPush() && !cmd.isPull() {
		options.Timeout = brpc.Forever
	}
	return options
}

// transmit addresses each part to the life of its server that the client has checked, and sends it. It is for the call
// whose turn it is.
func (c *Client) transmit(ctx context.Context, options brpc.Call, parts []call, end func(error)) {
	for _, part := range parts {
		setIncarnation(part.body, c.members[part.to.ID].incarnation())
	}
	gather(ctx, options, parts, end)
}

// exchange is transmit for a step that is waited for.
func (c *Client) exchange(ctx context.Context, options brpc.Call, parts []call) error {
	f := newFuture()
	c.transmit(ctx, options, parts, f.end)
	return f.Wait()
}

// gather starts the calls. When the last has ended, it calls end with their failures, or with nil.
func gather(ctx context.Context, options brpc.Call, calls []call, end func(error)) {
	failures := make([]error, len(calls))
	var left atomic.Int64
	left.Store(int64(len(calls)) + 1)
	finish := func() {
		if left.Add(-1) == 0 {
			end(peerErrors(failures))
		}
	}
	for i, each := range calls {
		started := options
		started.Body, started.Done = each.body, func(reply *brpc.Body, err error) {
			failures[i] = err
			if err == nil {
				failures[i] = each.read(reply)
			}
			finish()
		}
		if err := each.to.Start(ctx, &started); err != nil {
			started.Done(nil, err)
		}
	}
	finish()
}

// peerErrors returns the failures that are not nil as one error, or nil. It changes the slice.
func peerErrors(failures []error) error {
	if failures = slices.DeleteFunc(failures, func(err error) bool { return err == nil }); len(failures) > 0 {
		return transport.PeerErrors(failures)
	}
	return nil
}

func (c call) read(body *brpc.Body) error {
	defer body.Release()
	reply, err := parseReply(c.to.Peer, body.Message)
	if err != nil || c.take == nil {
		return err
	}
	if err := c.take(reply, body.Attachment); err != nil {
		return c.to.Error(transport.ErrBadResponse, err)
	}
	return nil
}

// isPaddle reports whether the error of a call to ownMethod shows that the server is Paddle's.
func isPaddle(err error) bool { return errors.Is(err, transport.ErrNoMethod) }

type replyHandler func(server int, reply *pb.PsReply, attachment []byte) error

// partsFor makes the parts of a call that sends the same request to each server.
func partsFor(servers []*brpc.Client, request *pb.PsRequest, take replyHandler) []call {
	parts := make([]call, len(servers))
	for i, server := range servers {
		parts[i].to = server
		parts[i].body, _ = marshalRequest(request, 0, 0)
		if take != nil {
			parts[i].take = func(reply *pb.PsReply, attachment []byte) error { return take(server.ID, reply, attachment) }
		}
	}
	return parts
}

func (c *Client) sendToAll(ctx context.Context, cmd command, id uint32, take replyHandler, params ...[]byte) *Future {
	return c.start(ctx, cmd, id, partsFor(c.servers, c.request(cmd, id, params...), take))
}

// sendForTable sends a request to all servers. It fails if kinds are given and the request's table has none of them.
func (c *Client) sendForTable(ctx context.Context, request *pb.PsRequest, take replyHandler, kinds ...table.Kind) *Future {
	if _, err := c.tables.find(request.GetTable(), kinds...); err != nil {
		return failed(err)
	}
	return c.start(ctx, command(request.GetCommand()), request.GetTable(), partsFor(c.servers, request, take))
}
