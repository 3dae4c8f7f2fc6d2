package brpc

import (
	"bufio"
	"context"
	"io"
	"net"
	"runtime"
	"slices"
	"time"

	"rankcall/engine/internal/endpoint"
	"rankcall/engine/internal/monitor"
	"rankcall/engine/internal/pb"
)

const (
	readBufferSize = 16 << 10
	// A body up to this size is copied into the batch, which is cheaper than giving it its own entry in writev.
	copiedSize = 2 << 10
	// After this many writes of one frame each, the writer stops yielding to let a batch gather.
	maxUnbatchedWrites = 64
	handshakeTimeout   = 10 * time.Second
)

// link is one connection. send never blocks: it adds the frame to a batch, and the link's writer goroutine writes each
// batch with one system call. A small frame that nothing would share a batch with is written by send itself, because
// waking the writer costs more than the write.
//
// Frames are written in the order of the calls to send. Once closed is set it stays set, and later frames are dropped.
type link struct {
	tcp    *endpoint.Conn
	stream net.Conn // tcp itself, or TLS over it.
	socket *socket  // Nil with TLS.
	reader *bufio.Reader
	wake   chan struct{}
	ended  chan struct{} // The writer has returned.
	// stopWatching ends the watch for the peer's revocation.
	stopWatching func()

	mu      monitor.Monitor // Guards the fields below. drain waits on it for the backlog to fall.
	next    batch
	frames  uint64 // How many frames send has been given.
	backlog int    // The bytes that send has been given and the writer has not written.
	closed  bool
}

// batch is a run of frames. bytes has the heads and the small bodies. Large bodies are not copied: each is in bodies,
// with the offset in bytes at which it belongs.
type batch struct {
	bytes    []byte
	bodies   []placedBody
	isShared bool // It has more than one frame.
}

type placedBody struct {
	offset int
	*Body
}

// openLink starts a link on a connection, and closes the connection if that fails.
func openLink(ctx context.Context, tcp *endpoint.Conn, security endpoint.Security, dialled bool) (_ *link, err error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	l := &link{tcp: tcp, wake: make(chan struct{}, 1), ended: make(chan struct{})}
	if l.stream, l.stopWatching, err = security.Secure(ctx, tcp, dialled, func(error) { l.close() }); err != nil {
		return nil, err
	}
	source := io.Reader(l.stream)
	if !security.HasTLS() {
		l.socket = newSocket(tcp)
		source = l.socket
	}
	l.reader = bufio.NewReaderSize(source, readBufferSize)
	go l.write()
	return l, nil
}

// send queues a frame, and returns its number on this link, counted from 1. The caller keeps its own reference to the
// body. alone says that no other frame is expected soon.
func (l *link) send(meta *pb.Meta, body *Body, alone bool) uint64 {
	noteSending()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.frames++
	if l.closed {
		return l.frames
	}
	before, idle := len(l.next.bytes), l.backlog == 0
	l.next.bytes, l.next.isShared = appendHead(l.next.bytes, meta, body), before > 0
	l.backlog += len(l.next.bytes) - before + body.size()
	if body.size() > copiedSize {
		l.next.bodies = append(l.next.bodies, placedBody{len(l.next.bytes), body.share()})
	} else if body != nil {
		l.next.bytes = append(append(l.next.bytes, body.Message...), body.Attachment...)
	}
	if alone && idle && l.socket != nil && len(l.next.bodies) == 0 {
		// The writer gets what the kernel does not take, and so meets any error.
		written := l.socket.writeWithoutWaiting(l.next.bytes)
		l.next.bytes, l.backlog = slices.Delete(l.next.bytes, 0, written), l.backlog-written
	}
	if before == 0 && l.backlog > 0 {
		l.wakeWriter()
	}
	return l.frames
}

func (l *link) wakeWriter() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func (l *link) write() {
	defer close(l.ended)
	var current batch
	unbatchedWrites := 0 // Since the last batch that had several frames.
	for range l.wake {
		if unbatchedWrites < maxUnbatchedWrites { // Yield, so that goroutines that are about to send share this write.
			runtime.Gosched()
		}
		l.mu.Lock()
		current, l.next = l.next, current
		closed, size := l.closed, l.backlog
		l.mu.Unlock()
		unbatchedWrites++
		if current.isShared {
			unbatchedWrites = 0
		}
		if closed {
			return
		}
		if err := current.writeTo(l.stream); err != nil {
			// CloseRead makes the reader fail too, once it has read the frames that have already arrived.
			l.mu.Change(func() { l.closed = true })
			_ = l.tcp.CloseRead()
			return
		}
		current.reset()
		l.mu.Change(func() { l.backlog -= size })
	}
}

func (b *batch) writeTo(stream net.Conn) (err error) {
	if len(b.bodies) == 0 {
		_, err = stream.Write(b.bytes)
		return err
	}
	parts, start := make(net.Buffers, 0, 3*len(b.bodies)+1), 0
	for _, body := range b.bodies {
		parts, start = append(parts, b.bytes[start:body.offset], body.Message, body.Attachment), body.offset
	}
	parts = append(parts, b.bytes[start:])
	_, err = parts.WriteTo(stream)
	return err
}

func (b *batch) reset() {
	const maxKeptSize = 64 << 10
	for _, body := range b.bodies {
		body.Release()
	}
	clear(b.bodies)
	b.bytes, b.bodies = b.bytes[:0], b.bodies[:0]
	if cap(b.bytes) > maxKeptSize {
		*b = batch{}
	}
}

func (l *link) unwritten() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.backlog
}

// drain waits until at most this many bytes are unwritten, or the link is closed. It returns false if ctx ended first.
func (l *link) drain(ctx context.Context, bytes int) bool {
	return l.mu.Until(ctx, func() bool { return l.backlog <= bytes || l.closed })
}

// close drops what is unwritten, and interrupts the reader.
func (l *link) close() {
	l.mu.Change(func() { l.closed = true })
	l.wakeWriter()
	_ = l.tcp.Close()
}

// finish closes the link and waits for its writer. The reader calls it last.
func (l *link) finish() {
	l.stopWatching()
	l.close()
	<-l.ended
}
