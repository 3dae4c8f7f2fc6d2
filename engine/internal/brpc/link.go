package brpc

import (
	"bufio"
	"context"
	"crypto/tls"
	"net"
	"runtime"
	"time"

	"rankcall/engine/internal/endpoint"
	"rankcall/engine/internal/monitor"
	"rankcall/engine/internal/pb"
)

const (
	readBufferSize = 16 << 10
	// A body up to this size is copied in among its neighbours, which is cheaper than an entry of writev.
	copiedSize = 2 << 10
	// After this many writes of one frame each, the writer no longer waits for company.
	maxUnbatchedWrites = 64
	handshakeTimeout   = 10 * time.Second
)

// link is one connection. Sending never waits: its own goroutine writes all that has gathered in one go.
type link struct {
	tcp    *endpoint.Conn
	stream net.Conn // That, or TLS over it.
	reader *bufio.Reader
	wake   chan struct{}
	ended  chan struct{} // The writer has returned.

	mu      monitor.Monitor // Announces what has been written.
	next    batch
	frames  uint64 // How many have been sent.
	backlog int    // Bytes that have been sent and not written.
	closed  bool
}

// batch is a run of frames. Large bodies stay where they are, and belong at offsets in the rest.
type batch struct {
	bytes  []byte
	bodies []placedBody
}

type placedBody struct {
	offset int
	*Body
}

// openLink starts a connection, or closes it. secure is tls.Client or tls.Server, and is used if config is not nil.
func openLink(ctx context.Context, tcp *endpoint.Conn, secure func(net.Conn, *tls.Config) *tls.Conn, config *tls.Config) (*link, error) {
	l := &link{tcp: tcp, stream: tcp, wake: make(chan struct{}, 1), ended: make(chan struct{})}
	if config != nil {
		ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
		defer cancel()
		stream := secure(tcp, config)
		if err := stream.HandshakeContext(ctx); err != nil {
			_ = tcp.Close()
			return nil, err
		}
		l.stream = stream
	}
	l.reader = bufio.NewReaderSize(l.stream, readBufferSize)
	go l.write()
	return l, nil
}

// send leaves the caller its share of the body, and gives the frame's number, from 1.
func (l *link) send(meta *pb.Meta, body *Body) uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.frames++
	if l.closed {
		return l.frames
	}
	before := len(l.next.bytes)
	l.next.bytes = appendHead(l.next.bytes, meta, body)
	l.backlog += len(l.next.bytes) - before + body.size()
	if body.size() > copiedSize {
		l.next.bodies = append(l.next.bodies, placedBody{len(l.next.bytes), body.share()})
	} else if body != nil {
		l.next.bytes = append(append(l.next.bytes, body.Message...), body.Attachment...)
	}
	if before == 0 {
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
	var taken, lastShared uint64 // Frames: all that were taken, and those up to the last write that had several.
	for range l.wake {
		if taken-lastShared < maxUnbatchedWrites { // Those who are about to send then share this write.
			runtime.Gosched()
		}
		l.mu.Lock()
		current, l.next = l.next, current
		closed, size := l.closed, l.backlog
		if l.frames > taken+1 {
			lastShared = l.frames
		}
		taken = l.frames
		l.mu.Unlock()
		if closed {
			return
		}
		if err := current.writeTo(l.stream); err != nil {
			// The reader learns of it too, after the frames that had come.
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

// drain waits until no more than this many bytes are unwritten, or none ever will be.
func (l *link) drain(ctx context.Context, bytes int) bool {
	return l.mu.Until(ctx, func() bool { return l.backlog <= bytes || l.closed })
}

// close drops what is unwritten, and ends a read.
func (l *link) close() {
	l.mu.Change(func() { l.closed = true })
	l.wakeWriter()
	_ = l.tcp.Close()
}

// finish is the reader's last call.
func (l *link) finish() {
	l.close()
	<-l.ended
}
