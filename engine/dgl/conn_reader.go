package dgl

import (
	"bufio"
	"errors"
	"fmt"
	"io"

	"rankcall/engine/internal/endpoint"
)

const (
	readSize = 64 << 10
	// frameOverhead is about what a queued frame takes besides its bytes, with the garbage that it leaves.
	frameOverhead = 160
	// A frame is given initialAllocation bytes on its length alone, and then growth times as many as have come.
	initialAllocation = 4 << 20
	growth            = 8
)

// connReader reads one connection into its inbox.
type connReader struct {
	*Receiver
	in          *inbox
	conn        *endpoint.Conn
	backlog     int64 // What the inbox held when the frame being read was given room.
	unannounced bool  // The inbox has changed since that was last announced.
}

// Read announces only when it is about to wait, so that a burst of frames wakes a caller once.
func (r *connReader) Read(buffer []byte) (int, error) {
	r.announceChanges()
	return r.conn.Read(buffer)
}

func (r *connReader) announceChanges() {
	if r.unannounced {
		r.unannounced = false
		r.mu.Announce()
	}
}

func (r *connReader) run() {
	defer r.conn.Close()
	source := bufio.NewReaderSize(r, readSize)
	if _, err := source.Peek(1); err != nil {
		r.mu.Change(func() { r.releaseSlot(r.in) })
		return
	}
	r.mu.Change(r.confirmSlot)
	r.readAll(source)
}

func (r *connReader) readAll(source *bufio.Reader) {
	var err error
	for more := true; more && err == nil; {
		more, err = r.readFrame(source)
	}
	r.mu.Change(func() {
		if !r.in.ended {
			r.in.end(err)
		}
		if err != nil {
			r.conn.Abort()
		}
	})
}

// readFrame is false after the end signal, or once the inbox has been ended.
func (r *connReader) readFrame(source *bufio.Reader) (more bool, err error) {
	length, err := source.Peek(lengthSize)
	switch {
	case err == io.EOF && len(length) == 0:
		return false, errors.New("it closed the connection without the end signal")
	case err != nil && len(length) == 0:
		return false, withoutAddresses(err)
	case err != nil:
		return false, cutShort("a frame's length", len(length), lengthSize, err)
	}
	size := int64(le.Uint64(length))
	_, _ = source.Discard(lengthSize)
	switch limit := r.config.QueueSize; {
	case size < 0:
		return false, fmt.Errorf("a frame has the negative length %d", size)
	case size > limit:
		return false, fmt.Errorf("a frame has %d bytes, and the queue %d", size, limit)
	case size == 0 || !r.reserve(size):
		return false, nil
	}

	if isSmall(int(size)) {
		return r.readSmall(source, int(size))
	}
	return r.readLarge(source, int(size))
}

func (r *connReader) readSmall(source *bufio.Reader, size int) (more bool, err error) {
	frame, err := source.Peek(size)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.in.incomingSize = 0
	if err != nil {
		return false, cutShort("a frame", len(frame), size, err)
	}
	if r.in.ended {
		return false, nil
	}
	if frame, err = r.in.small.add(frame); err != nil {
		return false, noMemory(size)
	}
	_, _ = source.Discard(size)
	r.in.frames, r.unannounced = append(r.in.frames, frame), true
	return true, nil
}

func (r *connReader) readLarge(source io.Reader, size int) (more bool, err error) {
	frame, err := r.readBody(source, size)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.in.incomingSize = 0
	if err != nil || r.in.ended {
		r.in.memory.Free(frame)
		return false, err
	}
	r.in.frames, r.unannounced = append(r.in.frames, frame), true
	return true, nil
}

// reserve waits until the queue has room for a frame. It is false if the inbox has been ended instead.
func (r *connReader) reserve(size int64) bool {
	in, limit := r.in, r.config.QueueSize
	full := func() bool {
		overhead := frameOverhead * int64(len(in.frames))
		if len(in.frames) > MaxTensors { // Fewer may be one message, of which nothing leaves until all has come.
			overhead += in.small.gaps
		}
		return !in.ended && in.bytes+size+max(overhead-queueSlack, 0) > limit
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	in.incomingSize = size
	if full() {
		r.mu.Unlock()
		r.unannounced = true // This length may show that the message in front is malformed.
		r.announceChanges()
		r.mu.Lock()
		for full() {
			in.room.Wait()
		}
	}
	r.backlog = in.bytes
	in.bytes += size
	return !in.ended
}

func (r *connReader) readBody(source io.Reader, size int) (frame []byte, err error) {
	for have := 0; have < size; have = len(frame) {
		grown := r.in.memory.Grow(frame, min(size, max(initialAllocation, growth*have)), r.backlog)
		if grown == nil {
			return frame, noMemory(size)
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
	return fmt.Errorf("%s was cut after %d of %d bytes: %w", what, have, size, withoutAddresses(cause))
}
