package dgl

import (
	"fmt"
	"sync"
	"time"

	"rankcall/engine/internal/endpoint"
)

// inbox is one sender's place. Its receiver's lock guards it.
type inbox struct {
	id   int
	conn *endpoint.Conn // Nil while the place is free.
	room sync.Cond      // Wakes its reader.

	memory       Memory
	small        frameBuffer
	frames       [][]byte // The small ones lie in the spool, and the others in memory.
	bytes        int64    // Of the frames, and of the one that is being read.
	incomingSize int64    // The length of that one, from before it has room.
	header       *header  // Of frames[0], once that has been asked for as a message.

	ended    bool
	err      error // Why, unless by the end signal.
	seen     bool  // By any receive.
	reported bool  // To a receive from any sender.
}

// pop takes the first frame. Of a small one it gives only the wanted part, in memory of its own.
func (in *inbox) pop(wanted []byte) (own []byte, err error) {
	switch frame := in.frames[0]; {
	case !isSmall(len(frame)):
		own = frame
	case len(wanted) == 0:
		own = []byte{}
	default:
		own = in.memory.Grow(nil, len(wanted), 0)
		if own == nil {
			return nil, noMemory(len(frame))
		}
		copy(own, wanted)
	}
	in.advance()
	return own, nil
}

func (in *inbox) advance() {
	frame := in.frames[0]
	if isSmall(len(frame)) {
		in.small.drop(frame)
	}
	in.frames[0], in.frames, in.header = nil, in.frames[1:], nil
	in.bytes -= int64(len(frame))
	in.room.Signal()
}

func noMemory(size int) error { return fmt.Errorf("there is no memory for a frame of %d bytes", size) }

// popMessage takes a message only when all of it has come, so that no two callers can split one. It returns the
// memory in which its Data lies too. A malformed message is an error.
func (in *inbox) popMessage(limit int64) (m *Message, frame []byte, err error) {
	if in.header == nil {
		if in.header, err = decodeHeader(in.frames[0]); err != nil {
			return nil, nil, fmt.Errorf("a malformed header: %w", err)
		}
	}
	h, following := in.header, in.frames[1:]
	if h.bytes > limit {
		return nil, nil, fmt.Errorf("a message has %d bytes, and the queue %d", h.bytes, limit)
	}
	for i, awaited := range h.awaited {
		size := in.incomingSize
		if i < len(following) {
			size = int64(len(following[i]))
		}
		switch {
		case size > 0 && size != awaited.size:
			return nil, nil, fmt.Errorf("tensor %d: %w", awaited.index, h.Tensors[awaited.index].mismatch(awaited.size, size))
		case i == len(following) && in.ended:
			return nil, nil, fmt.Errorf("a message ended before its tensor %d", awaited.index)
		case i == len(following):
			return nil, nil, nil
		}
	}
	return in.popWhole(h)
}

func (in *inbox) popWhole(h *header) (m *Message, frame []byte, err error) {
	buffered := isSmall(len(in.frames[0]))
	frame, err = in.pop(h.Data)
	if buffered {
		h.Data = frame
	}
	for i := 0; i < len(h.awaited) && err == nil; i++ {
		h.Tensors[h.awaited[i].index].Data, err = in.pop(in.frames[0])
	}
	if err != nil {
		in.memory.Free(frame)
		for i := range h.Tensors {
			in.memory.Free(h.Tensors[i].Data)
		}
		return nil, nil, err
	}
	return &h.Message, frame, nil
}

// end keeps the first cause. The frames that have come stay.
func (in *inbox) end(cause error) {
	in.ended = true
	if cause != nil && in.err == nil {
		in.err = &PeerError{Role: "sender", ID: in.id, Address: in.conn.RemoteAddr().String(), Cause: cause}
	}
	_ = in.conn.SetDeadline(time.Now())
	in.room.Signal()
}

// discard resets the connection if that loses anything, so that the sender learns of it.
func (in *inbox) discard() {
	if len(in.frames) > 0 || in.incomingSize > 0 {
		in.conn.Abort()
	}
	for len(in.frames) > 0 {
		if frame := in.frames[0]; !isSmall(len(frame)) {
			in.memory.Free(frame)
		}
		in.advance()
	}
}
