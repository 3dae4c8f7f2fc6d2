package ps

// This file has what a save, a load and a clear share: they lock all of our servers, and then take steps on them.

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	"rankcall/engine/internal/brpc"
	"rankcall/engine/internal/monitor"
	"rankcall/engine/internal/pb"
	"rankcall/engine/ps/internal/saves"
)

const (
	// lockRetry is the pause before a busy lock is asked for again.
	lockRetry = 5 * time.Millisecond
	// cleanUpWait is how long a call waits for its last requests, which only free what it held. They go on for up to
	// lockLease, after which a server frees the lock by itself.
	cleanUpWait = time.Second
)

var errLastStepSent = errors.New("the last step has been sent, and goes on")

// clientOperation is a save, a load or a clear whose turn it is.
type clientOperation struct {
	*Client
	id            string
	table         uint32
	params        [][]byte // The path and the mode, unless it is a clear.
	ours, paddles []*brpc.Client
	// decided is set before the last step is sent. From then on nothing may be undone, since a server may have taken it.
	decided bool
	// end ends the call's future. Only its first use counts.
	end func(error)
}

func pathParams(path string, mode SaveMode) [][]byte {
	return [][]byte{[]byte(path), []byte(strconv.Itoa(int(mode)))}
}

// operate starts an operation on a table or AllTables. steps runs while all of our servers are locked.
func (c *Client) operate(ctx context.Context, cmd command, id uint32, params [][]byte, steps func(context.Context, *clientOperation) error) *Future {
	if _, err := c.tables.find(id); err != nil && id != AllTables {
		return failed(err)
	}
	return c.submit(&queuedCall{ctx: ctx, cmd: cmd, run: func(ctx context.Context, end func(error)) {
		var ended sync.Once
		op := c.newOperation(id, params)
		op.end = func(err error) { ended.Do(func() { end(err) }) }
		stopRenewing := op.keepRenewing()
		err := op.lock(ctx, cmd)
		if err == nil {
			err = steps(ctx, op)
		}
		stopRenewing()
		op.release(ctx)
		op.end(err)
	}})
}

func (c *Client) newOperation(id uint32, params [][]byte) *clientOperation {
	op := &clientOperation{Client: c, id: saves.NewID(), table: id, params: params}
	if op.ours, op.paddles = c.serversByKind(); c.ofServer {
		op.paddles = nil
	}
	return op
}

func (op *clientOperation) stepRequest(cmd command) *pb.PsRequest {
	request := op.request(cmd, op.table, op.params...)
	request.Operation = &op.id
	return request
}

// lock waits for the first server's lock, and then for the others'.
func (op *clientOperation) lock(ctx context.Context, purpose command) error {
	first := min(1, len(op.ours))
	for i, servers := range [][]*brpc.Client{op.ours[:first], op.ours[first:]} {
		request, busy := op.stepRequest(takeLock), make([]bool, len(op.servers))
		if i == 0 {
			request.LockPathFor = new(uint32(purpose))
		}
		for len(servers) > 0 {
			if err := op.exchange(ctx, optionsFor(takeLock), partsFor(servers, request, func(server int, reply *pb.PsReply, _ []byte) error {
				busy[server] = reply.GetBusy()
				return nil
			})); err != nil {
				return err
			}
			if servers = slices.DeleteFunc(slices.Clone(servers), func(s *brpc.Client) bool { return !busy[s.ID] }); len(servers) == 0 {
				break
			}
			// If the first lock has been lost, its new holder may be waiting for one that this operation has.
			if i > 0 {
				if err := op.exchange(ctx, optionsFor(renewLock), partsFor(op.ours[:first], op.stepRequest(renewLock), nil)); err != nil {
					return err
				}
			}
			monitor.Sleep(ctx, lockRetry)
		}
	}
	return nil
}

// keepRenewing renews each server's lock until stop is called. A server that is in a long step has one renewal waiting,
// and does not hold up those of the others.
func (op *clientOperation) keepRenewing() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var renewers sync.WaitGroup
	for i, server := range op.ours {
		incarnation := op.members[server.ID].incarnation()
		renewers.Go(func() {
			for monitor.Sleep(ctx, renewalInterval) {
				renewal, parts := newFuture(), partsFor(op.ours[i:i+1], op.stepRequest(renewLock), nil)
				setIncarnation(parts[0].body, incarnation)
				gather(ctx, optionsFor(renewLock), parts, renewal.end)
				_ = renewal.Wait() // If the lock is lost, the next step says so.
			}
		})
	}
	return func() {
		cancel()
		renewers.Wait()
	}
}

// release undoes an operation that has not been decided, and frees the locks.
func (op *clientOperation) release(ctx context.Context) {
	options, released := optionsFor(releaseLock), newFuture()
	options.Timeout = lockLease
	if !op.decided {
		op.transmit(context.Background(), options, partsFor(op.ours, op.stepRequest(abort), nil), func(error) {})
	}
	op.transmit(context.Background(), options, partsFor(op.ours, op.stepRequest(releaseLock), nil), released.end)
	select {
	case <-released.Done():
	case <-ctx.Done():
	case <-time.After(cleanUpWait):
	}
}

// step sends a request to all of our servers and waits. It returns the ids of saves in each reply, by server.
func (op *clientOperation) step(ctx context.Context, request *pb.PsRequest) ([][]string, error) {
	lists := make([][]string, len(op.servers))
	return lists, op.exchange(ctx, optionsFor(command(request.GetCommand())), partsFor(op.ours, request, func(server int, reply *pb.PsReply, _ []byte) error {
		lists[server] = reply.Saves
		if len(reply.Data) == 0 {
			return nil
		}
		return op.takeReport(server, reply, nil)
	}))
}

// lastStep is the step that must reach all servers or none. So the end of ctx ends the call's future, but not the step.
func (op *clientOperation) lastStep(ctx context.Context, request *pb.PsRequest) error {
	op.decided = true
	defer context.AfterFunc(ctx, func() { op.end(interrupted(ctx, op.ours, errLastStepSent)) })()
	_, err := op.step(context.WithoutCancel(ctx), request)
	return err
}

// paddleStep sends Paddle's servers one of its own commands: one for a single table, or all for AllTables.
func (op *clientOperation) paddleStep(ctx context.Context, one, all command) error {
	if op.table == AllTables {
		one = all
	}
	return op.exchange(ctx, optionsFor(one), partsFor(op.paddles, op.request(one, op.table, op.params...), nil))
}
