package dgl

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"rankcall/engine/internal/endpoint"
)

const (
	lengthSize = 8
	// batchBlocks is how many blocks go into one write. Their room in the queue is freed only after the write.
	batchBlocks = 4
	// streamGap tells two kinds of traffic apart. Sends closer together than this are a stream, which the writer
	// goroutine batches. A send after a longer gap probably awaits a reply, so the caller writes it directly.
	streamGap = 20 * time.Microsecond
	// A message of largeMessage bytes is worth a system call of its own even in a stream.
	largeMessage = 32 << 10
	// directWriteTimeout is how long a direct write waits for room in the socket. If the receiver makes room that fast,
	// waiting is cheaper than copying a large message into the queue.
	directWriteTimeout = 5 * time.Millisecond
	// maxPieces bounds the buffers of one system call, well below the kernel's limit.
	maxPieces = 256
)

// clockBase lets a send call time.Since, which reads only the monotonic clock and costs half as much as time.Now.
var clockBase = time.Now()

// queueUsage counts the bytes in one queue, which several outboxes may share.
type queueUsage struct {
	payload, wire int64 // The queued bytes, without and with the length prefixes.
	reserved      int64 // Room for the messages that put is still writing or copying.
}

// outbox is a sender's connection to one receiver, with the bytes that wait for it. Sender.mu guards it.
//
// Invariants:
//   - Only one put runs at a time, which filling marks, so the frames of two messages never interleave.
//   - A caller writes to the socket directly only while unsent is zero, so it never overtakes the writer goroutine.
//   - Nothing is queued behind the end signal.
//   - Once a connected outbox has an err, it keeps that err and its queue stays empty.
type outbox struct {
	id       int
	address  string
	usage    *queueUsage
	failures firstFailure

	dialling bool
	conn     *endpoint.Conn // Nil until it has been dialled.
	raw      syscall.RawConn
	work     sync.Cond  // Wakes the writer goroutine.
	watched  chan error // Gets what watch has read.

	queued   []*block
	unsent   int64         // The bytes that are queued or being written.
	lastSend time.Duration // The time since clockBase.
	pieces   [][]byte      // Scratch space for put.
	lengths  []byte        // Scratch space for put's length prefixes.

	writing  bool  // The writer is in a write, so how many of its bytes have left is unknown.
	readErr  error // An error that watch saw during a write, left for the writer to handle.
	filling  bool  // A put is running. It may have released the lock.
	ending   bool  // The end signal is queued.
	finished bool  // The writer has returned.
	err      error // Why sends fail: a PeerError, or the error of the last dial.
	lost     bool  // The receiver went away before it had all that was sent.
}

// put sends a message. If that is worth a system call, it first writes directly what the socket will take. It queues a
// copy of the rest. The caller holds the lock, which put releases for a while if the message fills a block.
func (o *outbox) put(frames []frame, payload int64) {
	o.pieces, o.lengths = o.pieces[:0], append(o.lengths[:0], make([]byte, lengthSize*len(frames))...)
	for i, f := range frames {
		length := o.lengths[lengthSize*i:][:lengthSize]
		le.PutUint64(length, uint64(f.size()))
		o.pieces = append(append(o.pieces, length), f...)
	}
	defer clear(o.pieces)

	sent := 0
	switch {
	case o.unsent > 0:
	case payload >= blockSize:
		o.work.L.Unlock()
		sent = o.sendDirectly(directWriteTimeout)
		o.work.L.Lock()
	case payload >= largeMessage || time.Since(clockBase)-o.lastSend > streamGap:
		sent = o.sendDirectly(0)
	}
	pieces := o.pieces
	for _, f := range frames {
		for i, piece := range pieces[:1+len(f)] {
			skipped := min(sent, len(piece))
			sent -= skipped
			o.enqueue(piece[skipped:], i > 0)
		}
		pieces = pieces[1+len(f):]
	}
	if o.unsent > 0 {
		o.work.Signal()
	}
	o.lastSend = time.Since(clockBase)
}

// sendDirectly writes o.pieces until the socket has had no room for the length of pause. It ignores errors, because the
// writer goroutine will get the same error when it sends the rest.
func (o *outbox) sendDirectly(pause time.Duration) (sent int) {
	_ = o.raw.Write(func(fd uintptr) (done bool) {
		rest := o.pieces
		for {
			n, err := unix.SendmsgBuffers(int(fd), rest[:min(len(rest), maxPieces)], nil, nil, unix.MSG_NOSIGNAL)
			sent += max(n, 0)
			if pause == 0 || err != nil && err != unix.EAGAIN {
				return true
			}
			rest = skipBytes(rest, max(n, 0))
			if len(rest) == 0 {
				return true
			}
			if ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}, int(pause.Milliseconds())); ready <= 0 {
				return true
			}
		}
	})
	return sent
}

// skipBytes returns the pieces without their first n bytes.
func skipBytes(pieces [][]byte, n int) [][]byte {
	for len(pieces) > 0 && n >= len(pieces[0]) {
		n, pieces = n-len(pieces[0]), pieces[1:]
	}
	if n > 0 {
		pieces = append([][]byte{pieces[0][n:]}, pieces[1:]...)
	}
	return pieces
}

func (f frame) size() (size int64) {
	for _, piece := range f {
		size += int64(len(piece))
	}
	return size
}

func (o *outbox) enqueue(bytes []byte, isPayload bool) {
	for len(bytes) > 0 && o.err == nil {
		if n := len(o.queued); n > 0 && len(o.queued[n-1].bytes) < blockSize {
			last := o.queued[n-1]
			part := bytes[:min(len(bytes), blockSize-len(last.bytes))]
			last.bytes, bytes = append(last.bytes, part...), bytes[len(part):]
			o.count(last, len(part), isPayload)
			continue
		}
		b, err := newBlock(len(o.queued) > 0)
		if err != nil {
			o.fail(fmt.Errorf("there is no memory for its queue: %w", err))
			return
		}
		if len(bytes) >= blockSize {
			o.work.Signal()
			o.work.L.Unlock()
			b.bytes, bytes = append(b.bytes, bytes[:blockSize]...), bytes[blockSize:]
			o.work.L.Lock()
		}
		if o.err != nil {
			b.free()
			return
		}
		o.queued = append(o.queued, b)
		o.count(b, len(b.bytes), isPayload)
	}
}

func (o *outbox) count(b *block, added int, isPayload bool) {
	o.unsent += int64(added)
	o.usage.wire += int64(added)
	if isPayload {
		b.payload += int64(added)
		o.usage.payload += int64(added)
	}
}

func (o *outbox) release(done []*block) {
	for i, b := range done {
		o.unsent -= int64(len(b.bytes))
		o.usage.wire -= int64(len(b.bytes))
		o.usage.payload -= b.payload
		done[i] = nil
		b.free()
	}
}

// end queues the end signal.
func (o *outbox) end() {
	if o.conn != nil && o.err == nil && !o.ending && !o.filling {
		o.ending = true
		o.enqueue(make([]byte, lengthSize), false)
		o.work.Signal()
	}
}

// fail records the cause, frees the queue and interrupts the connection's goroutines. Only the first call has an
// effect.
func (o *outbox) fail(cause error) {
	if o.err != nil || o.finished {
		return
	}
	missed := o.unsent + o.conn.Unacknowledged()
	if o.ending {
		missed -= lengthSize
	}
	o.lost = missed > 0 || errors.Is(cause, syscall.ECONNRESET)
	if missed > 0 {
		cause = fmt.Errorf("%w, with %d bytes not delivered", cause, missed)
	}
	failure := &PeerError{Role: "receiver", ID: o.id, Address: o.address, Cause: cause}
	o.err = failure
	if !errors.Is(cause, ErrClosed) && !o.ending {
		o.failures.report(failure)
	}
	o.release(o.queued)
	o.queued = nil
	o.work.Signal()
	_ = o.conn.SetDeadline(time.Now())
}

// write is an outbox's writer goroutine. It sends the queue, up to the end signal or a failure.
func (s *Sender) write(o *outbox) {
	defer o.conn.Close()
	var batch net.Buffers
	for written := false; !written; {
		s.mu.Lock()
		for len(o.queued) == 0 && o.err == nil {
			o.work.Wait()
		}
		taken := o.queued[:min(len(o.queued), batchBlocks)]
		o.queued, o.writing = o.queued[len(taken):], true
		s.mu.Unlock()

		batch = batch[:0]
		for _, b := range taken {
			batch = append(batch, b.bytes)
		}
		consumed := batch
		_, err := consumed.WriteTo(o.conn.TCPConn)
		if err != nil {
			err = o.explain(withoutAddresses(err))
		}

		s.mu.Change(func() {
			o.writing = false
			if err != nil {
				o.fail(cmp.Or(o.readErr, err))
			}
			o.release(taken)
			if o.readErr != nil {
				o.fail(o.readErr)
			}
			written = o.err != nil || o.ending && o.unsent == 0
		})
	}
	s.awaitAcknowledgement(o)
	s.mu.Change(func() { o.finished = true })
}

// explain returns the cause that a failing node has relayed, or else the write's own error. It waits briefly for watch,
// because the node's reset can reach the writer before watch has read the cause.
func (o *outbox) explain(err error) error {
	select {
	case read := <-o.watched:
		if _, isRelayed := errors.AsType[relayedCause](read); isRelayed {
			return read
		}
	case <-time.After(2 * relayTimeout):
	}
	return err
}

// awaitAcknowledgement waits until the receiver's host has acknowledged every byte. The socket must stay open until
// then, because the kernel drops the data of a closed socket whose receiver is slow.
func (s *Sender) awaitAcknowledgement(o *outbox) {
	for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		s.mu.Lock()
		done := o.err != nil || o.conn.Unacknowledged() == 0
		s.mu.Unlock()
		if done {
			return
		}
		time.Sleep(pause)
	}
}

var errHungUp = errors.New("it closed the connection")

// watch notices at once when a receiver goes away. Only a failing [Node] ever writes to a sender, so any result of a read
// is a failure.
func (s *Sender) watch(o *outbox) {
	_, err := o.conn.Read(make([]byte, 1))
	switch err {
	case nil:
		err = readRelayedCause(o.conn)
	case io.EOF:
		err = errHungUp
	}
	o.watched <- err
	s.mu.Change(func() {
		if !o.writing {
			o.fail(withoutAddresses(err))
			return
		}
		// The receiver may have closed because it has read the end signal. Only the writer can tell.
		o.readErr = withoutAddresses(err)
		_ = o.conn.SetDeadline(time.Now())
	})
}

// readRelayedCause reads what follows the first byte that a receiver has written.
func readRelayedCause(conn *endpoint.Conn) error {
	_ = conn.SetReadDeadline(time.Now().Add(relayTimeout))
	rest, _ := io.ReadAll(io.LimitReader(conn, int64(len(relayPrefix)+maxCause)))
	if cause, ok := strings.CutPrefix(string(rest), relayPrefix[1:]); ok {
		return relayedCause(strings.ToValidUTF8(cause, ""))
	}
	return errors.New("it sent bytes, which no receiver does")
}

// withoutAddresses strips the addresses from a network error, because the PeerError around it has the peer's address.
func withoutAddresses(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err
	}
	return err
}
