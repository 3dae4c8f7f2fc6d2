package ps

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

func (c *Client) request(cmd command, id uint32, params ...[]byte) *pb.PsRequest {
	return &pb.PsRequest{Command: new(uint32(cmd)), Table: &id, Client: &c.id, Params: params}
}

func (c command) isPush() bool {
	return c == pushDense || c == pushDenseParam || c == pushSparse || c == pushSparseRows || c == pushGlobalStep
}

func (c command) isPull() bool { return c == pullDense || c == pullSparse || c == pullGeoParam }

// isFollowUp reports whether the command may be a later step of a save or a load. A full queue must not refuse such a
// step, or the save or load would be left half done.
func (c command) isFollowUp() bool {
	return c >= saveOne && c <= loadAll || c.method() == ownMethod && c != stageSave
}

// start sends all the calls, or none.
func (c *Client) start(ctx context.Context, cmd command, calls []call) *Future {
	c.starting.Lock()
	defer c.starting.Unlock()
	if cmd.isPush() || cmd == barrier {
		for _, server := range c.servers { // Every server must see this trainer die, since a barrier waits for all of them.
			c.showPresence(server)
		}
	}
	for _, each := range calls {
		if err := each.to.CheckRoom(ctx, each.body, cmd.isFollowUp()); err != nil {
			return failed(err)
		}
	}
	f := newFuture()
	end := func(err error) { f.end(err) }
	if cmd.isPush() {
		end = c.track(f)
	}
	options := brpc.Call{Method: cmd.method(), Urgent: cmd.isFollowUp(), Repeatable: cmd == pullDense || cmd == pullSparse}
	if !cmd.isPush() && !cmd.isPull() {
		options.Timeout = brpc.Forever
	}
	gather(ctx, options, calls, end)
	return f
}

// gather starts the calls. When the last has ended, it calls end with their failures, or with nil.
func gather(ctx context.Context, options brpc.Call, calls []call, end func(error)) {
	failures := make(transport.PeerErrors, len(calls))
	var left atomic.Int64
	left.Store(int64(len(calls)) + 1)
	finish := func() {
		if left.Add(-1) > 0 {
			return
		}
		if failures = slices.DeleteFunc(failures, func(err error) bool { return err == nil }); len(failures) > 0 {
			end(failures)
		} else {
			end(nil)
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

// showPresence keeps a call open at a server for as long as this trainer lives. When the call's connection goes away,
// the server knows that the trainer is dead, and fails barriers instead of waiting for it.
func (c *Client) showPresence(server *brpc.Client) {
	if c.presence == nil || c.presence[server.ID].Swap(true) {
		return
	}
	ended := func(_ *brpc.Body, err error) { c.presence[server.ID].Store(isPaddle(err)) }
	if err := server.Start(context.Background(), &brpc.Call{
		Method: ownMethod, Body: brpc.Marshal(c.request(showPresence, AllTables), 0), Repeatable: true, Urgent: true,
		Timeout: brpc.Forever, Done: ended,
	}); err != nil {
		ended(nil, err)
	}
}

// isPaddle reports whether the error of a call to ownMethod shows that the server is Paddle's.
func isPaddle(err error) bool { return errors.Is(err, transport.ErrNoMethod) }

type replyHandler func(server int, reply *pb.PsReply, attachment []byte) error

func (c *Client) send(ctx context.Context, servers []*brpc.Client, request *pb.PsRequest, take replyHandler) *Future {
	calls := make([]call, len(servers))
	for i, server := range servers {
		calls[i] = call{to: server, body: brpc.Marshal(request, 0)}
		if take != nil {
			calls[i].take = func(reply *pb.PsReply, attachment []byte) error { return take(server.ID, reply, attachment) }
		}
	}
	return c.start(ctx, command(request.GetCommand()), calls)
}

func (c *Client) sendToAll(ctx context.Context, cmd command, id uint32, take replyHandler, params ...[]byte) *Future {
	return c.send(ctx, c.servers, c.request(cmd, id, params...), take)
}

// sendForTable sends a request to all servers. It fails if kinds are given and the request's table has none of them.
func (c *Client) sendForTable(ctx context.Context, request *pb.PsRequest, take replyHandler, kinds ...table.Kind) *Future {
	if _, err := c.tables.find(request.GetTable(), kinds...); err != nil {
		return failed(err)
	}
	return c.send(ctx, c.servers, request, take)
}
