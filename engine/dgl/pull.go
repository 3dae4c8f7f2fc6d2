package dgl

// This file has both ends of a pull from DGL's key-value store.

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"unsafe"

	"rankcall/engine/action"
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

// pullProgress is what a pull has done so far. It holds none of the caller's memory.
type pullProgress struct {
	seq int64
	// places has, for each machine, the places in the result of the rows that are still to come from it.
	places  [][]int32
	unasked []int // The machines whose request has not been sent.
	awaited int   // How many other machines have places.
}

// maxPullRows lets a place be an int32.
const maxPullRows = 1<<31 - 1

// Pull sends one request to each other machine that owns some of the rows, copies this machine's rows meanwhile, and
// puts the responses in their places. If ctx ends, the error wraps [ErrFull] or [ErrEmpty], and a call with the same
// pull goes on from there. A call with another gives that one up, and drops its responses as they come.
func (n *Node) Pull(ctx context.Context, p *Pull) error {
	n.pulling.Lock()
	defer n.pulling.Unlock()
	rowSize, err := p.check()
	if err != nil {
		return err
	}
	if n.pull == nil || n.pull.seq != p.Request.MsgSeq {
		if n.pull, err = p.split(); err != nil {
			return err
		}
	}
	progress := n.pull
	for ; len(progress.unasked) > 0; progress.unasked = progress.unasked[1:] {
		if err := n.ask(ctx, p, progress.unasked[0]); err != nil {
			return err
		}
	}
	for i, place := range progress.places[p.Machine] {
		copy(p.Result[int(place)*rowSize:][:rowSize], p.Local.Data[int(p.LocalRows[i])*rowSize:])
	}
	progress.places[p.Machine] = nil
	for progress.awaited > 0 {
		response, _, err := n.receiver.RecvMessage(ctx)
		if err != nil {
			return err
		}
		err = progress.place(p, response, rowSize)
		n.receiver.release(response)
		if err != nil {
			n.Fail(err.Error()) // The responses no longer match the requests.
			return err
		}
	}
	n.pull = nil
	return nil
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

// rowSize checks a tensor, and returns the bytes for each index of its first dimension.
func (t *Tensor) rowSize() (int, error) {
	if len(t.Shape) == 0 {
		return 0, errs.Argument("a table must not be a scalar")
	}
	row := Tensor{Code: t.Code, Bits: t.Bits, Shape: t.Shape[1:]}
	rowSize, rowErr := row.size()
	size, err := t.size()
	if err == nil && size != int64(len(t.Data)) {
		err = t.mismatch(size, int64(len(t.Data)))
	}
	if err != nil || rowErr != nil {
		return 0, errs.Argument("the table: %v", cmp.Or(err, rowErr))
	}
	return int(rowSize), nil
}

func (t *Tensor) checkRows(rows []int64) error {
	for _, row := range rows {
		if uint64(row) >= uint64(t.Shape[0]) {
			return errs.Argument("there is no row %d in a table of %d", row, t.Shape[0])
		}
	}
	return nil
}

func (p *Pull) split() (*pullProgress, error) {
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
	progress, room := &pullProgress{seq: p.Request.MsgSeq, places: make([][]int32, p.Machines)}, make([]int32, len(p.IDs))
	for machine, count := range counts {
		progress.places[machine], room = room[:0:count], room[count:]
		if count > 0 && machine != p.Machine {
			progress.unasked = append(progress.unasked, machine)
		}
	}
	for place, owner := range p.Owners {
		progress.places[owner] = append(progress.places[owner], int32(place))
	}
	progress.awaited = len(progress.unasked)
	if err := p.Local.checkRows(p.LocalRows); err != nil {
		return nil, err
	}
	return progress, nil
}

func (n *Node) ask(ctx context.Context, p *Pull, machine int) error {
	ids := make([]int64, len(n.pull.places[machine]))
	for i, place := range n.pull.places[machine] {
		ids[i] = p.IDs[place]
	}
	request := p.Request
	request.ServerID = int32(machine*p.ServersPerMachine + rand.IntN(p.ServersPerMachine))
	data := unsafe.Slice((*byte)(unsafe.Pointer(&ids[0])), 8*len(ids))
	request.Tensors = []Tensor{{Code: Int, Bits: 64, Shape: []int64{int64(len(ids))}, Data: data}}
	return n.sender.SendMessage(ctx, &request, int(request.ServerID))
}

// place copies a response's rows into the result.
func (progress *pullProgress) place(p *Pull, response *Message, rowSize int) error {
	refuse := func(format string, args ...any) error {
		return errs.OfKind(action.ErrPeer, fmt.Sprintf("server %d has answered a pull with ", response.ServerID)+fmt.Sprintf(format, args...))
	}
	machine := int(response.ServerID) / p.ServersPerMachine
	switch {
	case response.ServiceID != p.Request.ServiceID:
		return refuse("a response of service %d", response.ServiceID)
	case response.MsgSeq != progress.seq: // It is for a pull that was given up.
		return nil
	case response.ServerID < 0 || machine >= p.Machines || len(progress.places[machine]) == 0 || len(response.Tensors) != 1:
		return refuse("a response that was not asked for")
	}
	places, rows := progress.places[machine], &response.Tensors[0]
	shape := slices.Concat([]int64{int64(len(places))}, p.Local.Shape[1:])
	if rows.Code != p.Local.Code || rows.Bits != p.Local.Bits || !slices.Equal(rows.Shape, shape) {
		return refuse("the shape %v and type %d of %d bits, for %v and type %d of %d bits",
			rows.Shape, rows.Code, rows.Bits, shape, p.Local.Code, p.Local.Bits)
	}
	for i, place := range places {
		copy(p.Result[int(place)*rowSize:][:rowSize], rows.Data[i*rowSize:])
	}
	progress.places[machine] = nil
	progress.awaited--
	return nil
}

func (r *Receiver) release(m *Message) {
	r.config.Memory.Free(m.Data)
	for i := range m.Tensors {
		r.config.Memory.Free(m.Tensors[i].Data)
	}
}

// SendRows is [Sender.SendMessage] for a message whose one tensor is a table, of which it sends only these rows. They go
// from the table to the socket, and are copied only if that has no room.
func (s *Sender) SendRows(ctx context.Context, message *Message, rows []int64, id int) error {
	if len(message.Tensors) != 1 {
		return errs.Argument("rows come from one tensor, not from %d", len(message.Tensors))
	}
	table := &message.Tensors[0]
	rowSize, err := table.rowSize()
	if err == nil {
		err = table.checkRows(rows)
	}
	if err != nil {
		return err
	}
	body := make(frame, len(rows))
	for i, row := range rows {
		body[i] = table.Data[int(row)*rowSize:][:rowSize]
	}
	selection := *message
	selection.Tensors = []Tensor{{Code: table.Code, Bits: table.Bits, Shape: slices.Concat([]int64{int64(len(rows))}, table.Shape[1:])}}
	frames, err := selection.framesWith(body)
	if err != nil {
		return err
	}
	return s.send(ctx, frames, id)
}
