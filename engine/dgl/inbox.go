package dgl

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"rankcall/engine/internal/endpoint"
)

// inbox is one sender's slot in a receiver, with the frames that have arrived and not been taken. Receiver.mu guards
// it.
//
// Invariants:
//   - frames holds only whole frames, in the order of their arrival.
//   - Once ended is set, no frame is added, but the frames that are queued can still be taken.
//   - err is set only together with ended, and is reported after the last frame.
type inbox struct {
	id       int
	failures firstFailure
	conn     *endpoint.Conn // Nil while the slot is free.
	room     sync.Cond      // Wakes the connReader when a frame leaves or the inbox ends.

	accepted time.Time   // When conn got the slot.
	expiry   time.Time   // When the slot expires if it is free. Zero until it has been released.
	timer    *time.Timer // Runs while a released slot is free.
	cutErr   error       // Names the slot's last sender if that died within its first frame and none has come since.

	memory       Memory
	small        frameBuffer
	frames       [][]byte // Small frames point into small, and the others are allocated from memory.
	bytes        int64    // The size of the frames, with the frame that is being read.
	incomingSize int64    // The size of the frame that is being read or is waiting for room, or 0.
	header       *header  // frames[0] decoded, once a receive has asked for a message.

	ended    bool
	err      error // Why the inbox ended. Nil after the end signal or Close.
	seen     bool  // Some receive, or Drain, has returned err.
	reported bool  // A receive from any sender has returned err.
}

// pop removes the first frame, and returns memory that the caller owns. For a large frame that is the whole frame. For
// a small frame it is a copy of wanted, which must be a part of the frame.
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

var errNoMemory = errors.New("there is no memory")

func noMemory(size int) error { return fmt.Errorf("%w for a frame of %d bytes", errNoMemory, size) }

// popMessage removes the first message, but only once all its frames have arrived, so that two callers can never split
// a message. Until then it returns only nils. The returned frame is the allocation in which the message's Data lies. A
// malformed message is an error.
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

// end stops the inbox's connReader, and records the cause unless there already is one. Queued frames stay.
func (in *inbox) end(cause error) {
	in.ended = true
	if cause != nil && in.err == nil {
		failure := senderError(in.id, in.conn, cause)
		in.err = failure
		in.failures.report(failure)
	}
	_ = in.conn.SetDeadline(time.Now())
	in.room.Signal()
}

func senderError(id int, conn *endpoint.Conn, cause error) *PeerError {
	return &PeerError{Role: "sender", ID: id, Address: conn.RemoteAddr().String(), Cause: cause}
}

// discard drops the queued frames. If that loses any data, it resets the connection so that the sender learns of the
// loss.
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
