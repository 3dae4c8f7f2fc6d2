package ps

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"sync/atomic"

	"rankcall/engine/internal/brpc"
	"rankcall/engine/internal/errs"
	"rankcall/engine/internal/pb"
	"rankcall/engine/ps/internal/table"
)

// sentBarrier is a barrier at which this trainer has arrived. It outlasts a wait that times out.
type sentBarrier struct {
	*Future
	passed []atomic.Bool // By server.
	pushes uint64        // How many the client had sent before it.
}

// Barrier ends when every trainer that has not left has arrived at every server, and synchronous tables have applied
// their gradients. With our servers, a failure is a [*transport.BarrierError] that names the trainers that are dead or
// late, and it drops the gradients. Later calls wait for the barrier.
//
// If ctx ends first, the trainer still counts as having arrived, and its next Barrier gives the result of this one.
// That does not hold if the barrier has ended meanwhile and the trainer has pushed since, which begins a new step.
func (c *Client) Barrier(ctx context.Context, id uint32, kind BarrierType) *Future {
	if kind < SendBarrier || kind > Leave {
		return failed(errs.Argument("the type of a barrier is 0, 1 or 2, not %d", kind))
	}
	if _, err := c.tables.find(id, table.BarrierKind); err != nil {
		return failed(err)
	}
	return c.alone(ctx, barrier, func(ctx context.Context) error {
		b := c.unreported[id]
		delete(c.unreported, id)
		if b == nil || kind == Leave || b.hasEnded() && b.pushes != c.pushes {
			b = c.arrive(id, kind)
		}
		select {
		case <-b.Done():
			return b.Wait()
		case <-ctx.Done():
		}
		if kind != Leave {
			c.unreported[id] = b
		}
		waiting := slices.DeleteFunc(slices.Clone(c.servers), func(server *brpc.Client) bool { return b.passed[server.ID].Load() })
		if len(waiting) == 0 {
			waiting = c.servers // They are being sent the confirmation.
		}
		return interrupted(ctx, waiting, errors.New("the barrier has not ended"))
	})
}

func (c *Client) arrive(id uint32, kind BarrierType) *sentBarrier {
	c.showPresence()
	b := &sentBarrier{Future: newFuture(), passed: make([]atomic.Bool, len(c.servers)), pushes: c.pushes}
	request, steps := c.request(barrier, id, []byte(strconv.Itoa(int(kind)))), make([]uint64, len(c.servers))
	if len(c.servers) > 1 && slices.ContainsFunc(c.tables.inOrder(), (*table.Spec).Synchronous) {
		request.WillConfirm = new(true)
	}
	incarnations := make([]uint64, len(c.servers))
	for i := range c.members {
		incarnations[i] = c.members[i].incarnation()
	}
	c.transmit(context.Background(), optionsFor(barrier), partsFor(c.servers, request, func(server int, reply *pb.PsReply, _ []byte) error {
		steps[server] = reply.GetStep()
		b.passed[server].Store(true)
		return nil
	}), func(err error) {
		// The barrier's turn may be over, so this uses nothing that belongs to the call whose turn it is.
		var parts []call
		for i, step := range steps {
			if step != 0 {
				confirmation := c.request(confirmBarrier, id)
				confirmation.Step, confirmation.Passed = &step, new(err == nil)
				parts = append(parts, partsFor(c.servers[i:i+1], confirmation, nil)...)
				setIncarnation(parts[len(parts)-1].body, incarnations[i])
			}
		}
		gather(context.Background(), optionsFor(confirmBarrier), parts, func(refusal error) { b.end(cmp.Or(err, refusal)) })
	})
	return b
}

// showPresence keeps a call open at every server for as long as this trainer lives. When the call's connection goes
// away, the server knows that the trainer is dead, and fails barriers instead of waiting for it.
func (c *Client) showPresence() {
	for i := range c.presence {
		if c.presence[i].Swap(true) {
			continue
		}
		ended := func(_ *brpc.Body, err error) { c.presence[i].Store(isPaddle(err)) }
		if err := c.servers[i].Start(context.Background(), &brpc.Call{
			Method: ownMethod, Body: brpc.Marshal(c.request(showPresence, AllTables), 0), Repeatable: true, Urgent: true,
			Timeout: brpc.Forever, Done: ended,
		}); err != nil {
			ended(nil, err)
		}
	}
}
