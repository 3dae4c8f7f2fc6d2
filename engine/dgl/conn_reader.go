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
	// A frame's length is only the peer's claim. So a frame gets initialAllocation bytes at first, and later at most
	// growth times the bytes that have really arrived.
	initialAllocation = 4 << 20
	growth            = 8
)

// connReader is the goroutine that reads one connection into its inbox. No other goroutine uses its fields.
type connReader struct {
	*Receiver
	in          *inbox
	conn        *endpoint.Conn
	backlog     int64 // The bytes that were queued ahead of the current frame when its room was reserved.
	unannounced bool  // The inbox has changed since waiting receives were last woken.
}

// Read reads from the socket, and first wakes the waiting receives. Waking them only before a read that may block means
// that a burst of frames costs one wake-up.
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
	r.readAll(bufio.NewReaderSize(r, readSize))
}

func (r *connReader) readAll(source *bufio.Reader) {
	more, err := r.readFrame(source)
	if err != nil && !errors.Is(err, errNoMemory) { // A lack of memory is this end's failure, and is reported at once.
		r.conn.Abort()
		r.mu.Change(func() { r.releaseSlot(r.in, err) })
		return
	}
	r.mu.Change(func() { r.settleSlot(r.in) })
	for more && err == nil {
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

// readFrame reads one frame into the inbox. more is false after the end signal, or once the inbox has ended.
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
	if writer := r.claimForPull(int(size)); writer != nil {
		return r.readRows(source, int(size), writer)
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

// reserve waits until the queue has room for a frame, and reserves that room. It returns false if the inbox has ended.
func (r *connReader) reserve(size int64) bool {
	in, limit := r.in, r.config.QueueSize
	full := func() bool {
		overhead := frameOverhead * int64(len(in.frames))
		// Up to MaxTensors frames may all belong to one message, which cannot leave until it is whole. Counting their
		// gaps could therefore block the reader for ever.
		if len(in.frames) > MaxTensors {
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
