package dgl

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"rankcall/engine/internal/endpoint"
)

const (
	lengthSize = 8
	// batchBlocks is how many go into one write. Their room is free only after it.
	batchBlocks = 4
	// streamGap tells a stream of small messages, which is best written in batches, from a call that awaits its
	// reply, which is best written by the caller.
	streamGap = 20 * time.Microsecond
	// A message of largeMessage bytes is worth a system call of its own even in a stream.
	largeMessage = 32 << 10
	// A receiver that makes room within directWriteTimeout takes a large message sooner than it could be copied.
	directWriteTimeout = 5 * time.Millisecond
	// maxPieces is well within what one system call takes.
	maxPieces = 256
)

// clockBase lets a send read only the monotonic clock, which halves the cost.
var clockBase = time.Now()

// queueUsage is the use of one queue, which several outboxes may share.
type queueUsage struct {
	payload, wire int64
	reserved      int64 // To messages that are being put.
}

// outbox is the way to one receiver. Its sender's lock guards it.
type outbox struct {
	id      int
	address string
	usage   *queueUsage

	dialling bool
	conn     *endpoint.Conn // Nil until it has been dialled.
	raw      syscall.RawConn
	work     sync.Cond // Wakes its writer.

	queued   []*block
	unsent   int64         // Bytes that are queued or in the writer's hands.
	lastSend time.Duration // Since began.
	pieces   [][]byte      // Scratch.
	lengths  []byte        // Likewise.

	writing  bool  // Its writer has blocks in hand, which may or may not have left.
	readErr  error // What watch saw meanwhile.
	filling  bool  // A message is being put, at times without the lock.
	ending   bool  // The end signal is queued.
	finished bool  // Its writer has returned.
	err      error // Why it takes no more: a PeerError, or why it could not be dialled.
	lost     bool  // The receiver went away before it had all that was sent.
}

// put sends what the socket takes at once, if that is worth a system call, and queues a copy of the rest. It
// lets go of the lock meanwhile if the message fills a block.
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

// sendDirectly writes the pieces for as long as the socket has room again within a pause. It leaves errors for the
// writer to meet.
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

// skipBytes is what follows the first n bytes of some pieces.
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

func (o *outbox) unacknowledged() int64 {
	bytes := 0
	_ = o.raw.Control(func(fd uintptr) { bytes, _ = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ) })
	return int64(bytes)
}

// fail keeps the first cause, frees the queue and closes the connection.
func (o *outbox) fail(cause error) {
	if o.err != nil || o.finished {
		return
	}
	missed := o.unsent + o.unacknowledged()
	if o.ending {
		missed -= lengthSize
	}
	o.lost = missed > 0 || errors.Is(cause, syscall.ECONNRESET)
	if missed > 0 {
		cause = fmt.Errorf("%w, with %d bytes not delivered", cause, missed)
	}
	o.err = &PeerError{Role: "receiver", ID: o.id, Address: o.address, Cause: cause}
	o.release(o.queued)
	o.queued = nil
	o.work.Signal()
	_ = o.conn.SetDeadline(time.Now())
}

// write sends an outbox's queue, up to the end signal or a failure.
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

		s.mu.Change(func() {
			o.writing = false
			if err != nil {
				o.fail(cmp.Or(o.readErr, withoutAddresses(err)))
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

// awaitAcknowledgement keeps the socket open, because the kernel gives up on a closed one if its receiver is slow.
func (s *Sender) awaitAcknowledgement(o *outbox) {
	for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		s.mu.Lock()
		done := o.err != nil || o.unacknowledged() == 0
		s.mu.Unlock()
		if done {
			return
		}
		time.Sleep(pause)
	}
}

var errHungUp = errors.New("it closed the connection")

// watch learns at once that a receiver has gone, since none ever writes.
func (s *Sender) watch(o *outbox) {
	_, err := o.conn.Read(make([]byte, 1))
	switch err {
	case nil:
		err = errors.New("it sent bytes, which no receiver does")
	case io.EOF:
		err = errHungUp
	}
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

// withoutAddresses leaves out the addresses, which a PeerError has.
func withoutAddresses(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err
	}
	return err
}
