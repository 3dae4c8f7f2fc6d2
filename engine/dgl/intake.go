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
	// A frame is given firstGrant bytes on its length alone, and then growth times as many as have come.
	firstGrant = 4 << 20
	growth     = 8
)

// intake reads one connection into its inbox.
type intake struct {
	*Receiver
	in      *inbox
	conn    *endpoint.Conn
	backlog int64 // What the inbox held when the frame being read was given room.
	news    bool  // The inbox has changed since that was last announced.
}

// Read announces only when it is about to wait, so that a burst of frames wakes a caller once.
func (t *intake) Read(buffer []byte) (int, error) {
	t.announceNews()
	return t.conn.Read(buffer)
}

func (t *intake) announceNews() {
	if t.news {
		t.news = false
		t.mu.Announce()
	}
}

func (t *intake) run() {
	defer t.conn.Close()
	source := bufio.NewReaderSize(t, readSize)
	if _, err := source.Peek(1); err != nil {
		t.mu.Change(func() { t.vacate(t.in) })
		return
	}
	t.mu.Change(t.settle)
	t.readAll(source)
}

func (t *intake) readAll(source *bufio.Reader) {
	var err error
	for more := true; more && err == nil; {
		more, err = t.readFrame(source)
	}
	t.mu.Change(func() {
		if !t.in.ended {
			t.in.end(err)
		}
		if err != nil {
			t.conn.Abort()
		}
	})
}

// readFrame is false after the end signal, or once the inbox has been ended.
func (t *intake) readFrame(source *bufio.Reader) (more bool, err error) {
	length, err := source.Peek(lengthSize)
	switch {
	case err == io.EOF && len(length) == 0:
		return false, errors.New("it closed the connection without the end signal")
	case err != nil && len(length) == 0:
		return false, bare(err)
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

	if isSmall(int(size)) {
		return t.readSmall(source, int(size))
	}
	return t.readLarge(source, int(size))
}

func (t *intake) readSmall(source *bufio.Reader, size int) (more bool, err error) {
	frame, err := source.Peek(size)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.in.coming = 0
	if err != nil {
		return false, cutShort("a frame", len(frame), size, err)
	}
	if t.in.ended {
		return false, nil
	}
	if frame, err = t.in.spool.add(frame); err != nil {
		return false, noMemory(size)
	}
	_, _ = source.Discard(size)
	t.in.frames, t.news = append(t.in.frames, frame), true
	return true, nil
}

func (t *intake) readLarge(source io.Reader, size int) (more bool, err error) {
	frame, err := t.readBody(source, size)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.in.coming = 0
	if err != nil || t.in.ended {
		t.in.memory.Free(frame)
		return false, err
	}
	t.in.frames, t.news = append(t.in.frames, frame), true
	return true, nil
}

// reserve waits until the queue has room for a frame. It is false if the inbox has been ended instead.
func (t *intake) reserve(size int64) bool {
	in, limit := t.in, t.config.QueueSize
	full := func() bool {
		overhead := frameOverhead * int64(len(in.frames))
		if len(in.frames) > MaxTensors { // Fewer may be one message, of which nothing leaves until all has come.
			overhead += in.spool.gaps
		}
		return !in.ended && in.bytes+size+max(overhead-queueSlack, 0) > limit
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	in.coming = size
	if full() {
		t.mu.Unlock()
		t.news = true // This length may show that the message in front is malformed.
		t.announceNews()
		t.mu.Lock()
		for full() {
			in.room.Wait()
		}
	}
	t.backlog = in.bytes
	in.bytes += size
	return !in.ended
}

func (t *intake) readBody(source io.Reader, size int) (frame []byte, err error) {
	for have := 0; have < size; have = len(frame) {
		grown := t.in.memory.Grow(frame, min(size, max(firstGrant, growth*have)), t.backlog)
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
	return fmt.Errorf("%s was cut after %d of %d bytes: %w", what, have, size, bare(cause))
}
