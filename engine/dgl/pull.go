package dgl

// This file has a client's pull from DGL's key-value store.

import (
	"context"
	"math/rand/v2"
	"slices"
	"unsafe"

	"rankcall/engine/internal/errs"
)

// Pull asks for rows of a table that is partitioned over machines.
type Pull struct {
	// Request has all fields of the messages to the servers but ServerID and Tensors. Its MsgSeq names the pull.
	Request Message
	// IDs are the rows that are wanted, and Owners has the machine of each.
	IDs, Owners []int64
	// Machine is this one. Machine m has the servers from m*ServersPerMachine on, and any of them will do.
	Machine, Machines, ServersPerMachine int
	// Local is this machine's part of the table. LocalRows has the place in it of each id that this machine owns.
	Local     Tensor
	LocalRows []int64
	// Result gets the rows, in the order of IDs.
	Result []byte
}

// pullProgress is what a pull has done so far.
type pullProgress struct {
	*pullResult
	unasked []int // The machines whose request has not been sent.
	// own has the places in the result of this machine's rows, until they are copied.
	own []int32
}

// maxPullRows bounds a pull, so that a row's place in the result fits in an int32.
const maxPullRows = 1<<31 - 1

// Pull sends one request to each other machine that owns some of the rows, copies this machine's rows meanwhile, and
// puts the responses in their places as they arrive.
//
// If ctx ends, the error wraps [ErrFull] or [ErrEmpty]. The result then goes on being filled, and a call with the same
// pull waits for the rest. A call with another, or [Node.Close], gives that pull up and leaves its result alone.
func (n *Node) Pull(ctx context.Context, p *Pull) error {
	n.pulling.Lock()
	defer n.pulling.Unlock()
	if err := n.Err(); err != nil {
		return err
	}
	rowSize, err := p.check()
	if err != nil {
		return err
	}
	if n.pull == nil || n.pull.seq != p.Request.MsgSeq {
		n.endPull()
		if n.pull, err = p.split(rowSize); err != nil {
			return err
		}
		n.receiver.pull.Store(n.pull.pullResult)
	}
	progress := n.pull
	for ; len(progress.unasked) > 0; progress.unasked = progress.unasked[1:] {
		if err := n.ask(ctx, p, progress.unasked[0]); err != nil {
			return err
		}
	}
	for i, place := range progress.own {
		if i%prefetchRows == 0 {
			prefetch(p.Local.Data, rowSize, p.LocalRows[i:])
		}
		copy(p.Result[int(place)*rowSize:][:rowSize], p.Local.Data[int(p.LocalRows[i])*rowSize:])
	}
	progress.own = nil
	for !progress.isComplete() {
		if err := n.takeResponse(ctx); err != nil {
			return err
		}
	}
	n.endPull()
	return nil
}

// takeResponse waits until the pull is complete, or a response has come that its reader did not put in place.
func (n *Node) takeResponse(ctx context.Context) error {
	r, result := n.receiver, n.pull.pullResult
	d := r.awaitDelivery(ctx, anySender, true, result.isComplete)
	if d.message == nil {
		return d.err
	}
	d.message.Data = d.frame // release must free the whole frame, of which Data was only a part.
	defer r.release(d.message)
	if result.isStale(d.message) {
		return nil
	}
	writer, err := result.claim(d.message)
	if err != nil {
		n.Fail(err.Error()) // The responses no longer match the requests.
		return err
	}
	writer.write(d.message.Tensors[0].Data)
	writer.finish()
	return nil
}

func (n *Node) endPull() {
	n.receiver.abandonPull()
	n.pull = nil
}

func (r *Receiver) abandonPull() {
	if result := r.pull.Swap(nil); result != nil {
		result.abandon()
	}
}

func (p *Pull) check() (rowSize int, err error) {
	rowSize, err = p.Local.rowSize()
	switch {
	case err != nil:
		return 0, err
	case p.Machine < 0 || p.Machine >= p.Machines || p.ServersPerMachine < 1 || p.Machines > MaxPeers/p.ServersPerMachine:
		return 0, errs.Argument("there is no machine %d of %d, with %d servers each", p.Machine, p.Machines, p.ServersPerMachine)
	case len(p.IDs) > maxPullRows || len(p.Owners) != len(p.IDs):
		return 0, errs.Argument("a pull has %d ids and %d owners; it needs as many of each, up to %d", len(p.IDs), len(p.Owners), maxPullRows)
	case rowSize > 0 && len(p.Result)/rowSize < len(p.IDs):
		return 0, errs.Argument("%d rows of %d bytes do not fit a result of %d", len(p.IDs), rowSize, len(p.Result))
	}
	return rowSize, nil
}

func (p *Pull) split(rowSize int) (*pullProgress, error) {
	counts := make([]int, p.Machines)
	for i, owner := range p.Owners {
		if uint64(owner) >= uint64(p.Machines) {
			return nil, errs.Argument("the id %d is on machine %d, and there are %d", p.IDs[i], owner, p.Machines)
		}
		counts[owner]++
	}
	if counts[p.Machine] != len(p.LocalRows) {
		return nil, errs.Argument("this machine owns %d of the ids, and %d have a local row", counts[p.Machine], len(p.LocalRows))
	}
	progress := &pullProgress{pullResult: &pullResult{
		serviceID: p.Request.ServiceID, seq: p.Request.MsgSeq, serversPerMachine: p.ServersPerMachine,
		row: Tensor{Code: p.Local.Code, Bits: p.Local.Bits, Shape: slices.Clone(p.Local.Shape[1:])}, rowSize: rowSize,
		memory: p.Result, places: make([][]int32, p.Machines),
	}}
	room := make([]int32, len(p.IDs))
	for machine, count := range counts {
		progress.places[machine], room = room[:0:count], room[count:]
		if count > 0 && machine != p.Machine {
			progress.unasked = append(progress.unasked, machine)
		}
	}
	for place, owner := range p.Owners {
		progress.places[owner] = append(progress.places[owner], int32(place))
	}
	progress.own, progress.places[p.Machine] = progress.places[p.Machine], nil
	progress.awaited = len(progress.unasked)
	if err := p.Local.checkRows(p.LocalRows); err != nil {
		return nil, err
	}
	return progress, nil
}

func (n *Node) ask(ctx context.Context, p *Pull, machine int) error {
	n.pull.mu.Lock()
	places := n.pull.places[machine]
	n.pull.mu.Unlock()
	ids := make([]int64, len(places))
	for i, place := range places {
		ids[i] = p.IDs[place]
	}
	request := p.Request
	request.ServerID = int32(machine*p.ServersPerMachine + rand.IntN(p.ServersPerMachine))
	data := unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(ids))), 8*len(ids))
	request.Tensors = []Tensor{{Code: Int, Bits: 64, Shape: []int64{int64(len(ids))}, Data: data}}
	return n.sender.SendMessage(ctx, &request, int(request.ServerID))
}

func (r *Receiver) release(m *Message) {
	r.config.Memory.Free(m.Data)
	for i := range m.Tensors {
		r.config.Memory.Free(m.Tensors[i].Data)
	}
}
