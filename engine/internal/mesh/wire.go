package mesh

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"rankcall/engine/internal/brpc"
	"rankcall/engine/internal/pb"
	"rankcall/engine/transport"
)

// BusService is Paddle's name for the bus.
const BusService = "paddle.distributed.MessageService"

var (
	// ControlMethod carries arrivals to rank 0, and releases from it.
	ControlMethod = brpc.Method{Service: BusService, Name: "IncreaseBarrierCount"}
	missingMethod = brpc.Method{Service: "rankcall.Barrier", Name: "Missing"}
)

func (b *barrier) serveControl(r *brpc.Request) {
	var message pb.BusMessage
	err := proto.Unmarshal(r.Body.Message, &message)
	from := int(message.GetSrcId())
	switch {
	case err != nil:
	case message.GetDstId() != int64(b.mesh.Rank):
		err = fmt.Errorf("a control message for rank %d came to rank %d", message.GetDstId(), b.mesh.Rank)
	case message.Arrival == nil:
		if err = b.mesh.Count(from); err == nil {
			answer(r, nil)
		}
	case b.mesh.Rank != 0 || from == 0 || b.mesh.CheckRank(from) != nil:
		err = fmt.Errorf("rank %d has no part in the barrier of rank %d, of %d", from, b.mesh.Rank, len(b.mesh.Table))
	default:
		b.mu.Change(func() { b.handleArrival(from, arrival{r, message.Arrival}) })
	}
	if err != nil {
		r.Refuse(transport.ErrBadRequest, err)
	}
}

func answer(r *brpc.Request, state *pb.BarrierState) {
	_ = r.Reply(brpc.Marshal(&pb.BusReply{Accepted: new(true), Barrier: state}, 0))
}

func control(from, to int, arrival *pb.Arrival) *brpc.Body {
	return brpc.Marshal(&pb.BusMessage{SrcId: new(int64(from)), DstId: new(int64(to)), Control: new(true), Arrival: arrival}, 0)
}

// ReadReply decodes the result of a call to the bus's service. A reply that does not accept the message is an error.
func ReadReply(from brpc.Peer, body *brpc.Body, err error) (*pb.BusReply, error) {
	if err != nil {
		return nil, err
	}
	defer body.Release()
	var reply pb.BusReply
	if err := proto.Unmarshal(body.Message, &reply); err != nil {
		return nil, from.Error(transport.ErrBadResponse, err)
	}
	if !reply.GetAccepted() {
		return nil, from.Error(transport.ErrInternal, errors.New("it did not accept the message"))
	}
	return &reply, nil
}

// sendControl starts a control call that has no timeout. The caller holds b.mu, and done is called with b.mu held.
func (b *barrier) sendControl(rank int, arrival *pb.Arrival, done func(*pb.BusReply, error)) {
	client, err := b.mesh.Client(rank, 0)
	if err == nil {
		err = client.Start(context.Background(), &brpc.Call{
			Method: ControlMethod, Body: control(b.mesh.Rank, rank, arrival), Urgent: true, Timeout: brpc.Forever,
			// The round number makes a duplicate harmless, but Paddle ignores it.
			Repeatable: arrival != nil, RepeatableOnlyAtOurs: true,
			Done: func(body *brpc.Body, err error) { b.mu.Change(func() { done(ReadReply(client.Peer, body, err)) }) },
		})
	}
	if err != nil {
		done(nil, err)
	}
}
