package dgl

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"rankcall/engine/internal/endpoint"
)

const (
	readSize = 64 << 10
	// frameOverhead is about what a queued frame takes besides its bytes.
	frameOverhead = 64
	// A frame is given firstGrant bytes on its length alone, and then growth times as many as have come.
	firstGrant = 4 << 20
	growth     = 8
)

// inbox is one sender's place. Its receiver's lock guards it.
type inbox struct {
	id   int
	conn *endpoint.Conn // Nil while the place is free.
	room sync.Cond      // Wakes its reader.

	frames [][]byte
	bytes  int64   // Of the frames, and of the one that is being read.
	coming int64   // The length of that one, from before it has room.
	header *header // Of frames[0], once that has been asked for as a message.

	ended    bool
	err      error // Why, unless by the end signal.
	reported bool  // To a receive from any sender.
}

func (in *inbox) pop() []byte {
	frame := in.frames[0]
	in.frames[0], in.frames, in.header = nil, in.frames[1:], nil
	in.bytes -= int64(len(frame))
	in.room.Signal()
	return frame
}

// popMessage takes a message only when all of it has come, so that no two callers can split one. It returns the
// header frame too. A malformed message is an error.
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
		size := in.coming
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
	frame = in.pop()
	for _, awaited := range h.awaited {
		h.Tensors[awaited.index].Data = in.pop()
	}
	return &h.Message, frame, nil
}

// end keeps the first cause. The frames that have come stay.
func (in *inbox) end(cause error) {
	if in.ended = true; cause != nil && in.err == nil {
		in.err = &PeerError{"sender", in.id, in.conn.RemoteAddr().String(), cause}
	}
	_ = in.conn.SetDeadline(time.Now())
	in.room.Signal()
}

func (in *inbox) discard(memory Memory) {
	for len(in.frames) > 0 {
		memory.Free(in.pop())
	}
}

// intake reads one connection into its inbox.
type intake struct {
	*Receiver
	in   *inbox
	conn *endpoint.Conn
	news bool // The inbox has changed since that was last announced.
}

// Read announces only when it is about to wait, so that a burst of frames wakes a caller once.
func (t *intake) Read(buffer []byte) (int, error) {
	t.announceNews()
	return t.conn.Read(buffer)
}

func (t *intake) announceNews() {
	if t.news {
		t.news = false
		t.mu.announce()
	}
}

func (t *intake) run() {
	defer t.conn.Close()
	source := bufio.NewReaderSize(t, readSize)
	if _, err := source.Peek(1); err != nil {
		t.mu.change(func() { t.vacate(t.in) })
		return
	}
	t.mu.change(func() { t.settle() })
	var err error
	for more := true; more && err == nil; {
		more, err = t.readFrame(source)
	}
	t.mu.change(func() {
		if !t.in.ended {
			t.in.end(err)
		}
	})
}

// readFrame is false after the end signal, or once the inbox has been ended.
func (t *intake) readFrame(source *bufio.Reader) (more bool, err error) {
	length, err := source.Peek(lengthSize)
	switch {
	case err == io.EOF && len(length) == 0:
		return false, errors.New("it closed the connection without the end signal")
	case err != nil:
		return false, cutShort("a frame's length", len(length), lengthSize, err)
	}
	size := int64(le.Uint64(length))
	_, _ = source.Discard(lengthSize)
	switch limit := t.config.QueueSize; {
	case size < 0:
		return false, fmt.Errorf("a frame has the negative length %d", size)
	case size > limit:
		return false, fmt.Errorf("a frame has %d bytes, and the queue %d", size, limit)
	case size == 0 || !t.reserve(size):
		return false, nil
	}

	frame, err := t.readBody(source, int(size))
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.in.coming = 0; err != nil || t.in.ended {
		t.config.Memory.Free(frame)
		return false, err
	}
	t.in.frames, t.news = append(t.in.frames, frame), true
	return true, nil
}

// reserve waits until the queue has room for a frame. It is false if the inbox has been ended instead.
func (t *intake) reserve(size int64) bool {
	in, limit := t.in, t.config.QueueSize
	full := func() bool {
		return !in.ended && (in.bytes+size > limit || in.bytes+size+frameOverhead*int64(len(in.frames)) > limit+queueSlack)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if in.coming = size; full() {
		t.mu.Unlock()
		t.news = true // This length may show that the message in front is malformed.
		t.announceNews()
		for t.mu.Lock(); full(); {
			in.room.Wait()
		}
	}
	in.bytes += size
	return !in.ended
}

func (t *intake) readBody(source io.Reader, size int) (frame []byte, err error) {
	for have := 0; have < size; have = len(frame) {
		grown := t.config.Memory.Grow(frame, min(size, max(firstGrant, growth*have)))
		if grown == nil {
			return frame, fmt.Errorf("there is no memory for a frame of %d bytes", size)
		}
		frame = grown
		if n, err := io.ReadFull(source, frame[have:]); err != nil {
			return frame, cutShort("a frame", have+n, size, err)
		}
	}
	return frame, nil
}

func cutShort(what string, have, size int, cause error) error {
	if cause == io.EOF || cause == io.ErrUnexpectedEOF {
		cause = errHungUp
	}
	if have == 0 && size == lengthSize {
		return bare(cause)
	}
	return fmt.Errorf("%s was cut after %d of %d bytes: %w", what, have, size, bare(cause))
}
