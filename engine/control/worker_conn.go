package control

// This file has the worker's sockets and goroutines: it dials, reads frames into the core and writes its outbox.

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"go.uber.org/zap"

	"rankcall/engine/control/internal/failover"
	"rankcall/engine/control/internal/wire"
	"rankcall/engine/internal/acclink"
	"rankcall/engine/internal/endpoint"
	"rankcall/engine/internal/monitor"
)

const (
	// linkTimeout is how long a controller's host may leave a dial or a write unacknowledged.
	linkTimeout = 10 * time.Second
	// registerTimeout is how long a controller has to answer the registration. It is MindIO's own value.
	registerTimeout = 6 * time.Second
	// closeTimeout is how long Close lets the last frames take.
	closeTimeout = time.Second
	// tlsSettleDelay is the pause between the hello's answer and the first frame, under TLS. If a frame reaches a
	// MindIO controller while it is still writing that answer, it uses its TLS state from two threads.
	tlsSettleDelay = 20 * time.Millisecond
	// chunkSize is the most that is read at once, or copied to make one write of a frame.
	chunkSize = 64 << 10
)

// stayConnected dials until the worker stops.
func (w *Worker) stayConnected() {
	defer w.update(func(*workerCore) { w.connecting = false })
	route := failover.NewRoute(len(w.addresses), 0.5)
	var warnings logLimiter
	logged := map[string]bool{} // The causes that have been logged since the worker last joined.
	for {
		began, address := time.Now(), w.addresses[route.Current()]
		joined, err := w.connectOnce(route.Current(), route.DialTimeout())
		if w.ctx.Err() != nil {
			return
		}
		pause, again := route.Next(joined, time.Since(began), err)
		if !again || errors.Is(err, endpoint.ErrExposed) {
			w.log.Error("cannot join the controller", zap.Error(err))
			w.stop(err)
			return
		}
		w.update(func(*workerCore) { w.lastError = err })
		if joined {
			clear(logged)
		}
		if cause := address + rootCause(err); !logged[cause] && warnings.allow() {
			logged[cause] = true
			w.log.Warn("no link to the controller; still trying", zap.String("at", address), zap.Error(err))
		}
		if !monitor.Sleep(w.ctx, pause) {
			return
		}
	}
}

// connectOnce serves one connection, to w.addresses[at], until it fails or the worker stops. It reads on this
// goroutine, and waits for the goroutines that it starts to write and to probe.
func (w *Worker) connectOnce(at int, dialTimeout time.Duration) (joined bool, err error) {
	dialling, cancel := context.WithTimeout(w.ctx, dialTimeout)
	socket, link, err := w.dial(dialling, w.addresses[at])
	cancel()
	if err != nil {
		return false, err
	}
	defer socket.Close()

	w.update(func(c *workerCore) {
		c.connect(time.Since(w.createdAt))
		w.address, w.socket, w.writing = w.addresses[at], socket, true
		socket.worker = w
		if !w.security.HasTLS() {
			w.direct.socket = socket.raw
		}
	})
	// A controller that does not accept the worker in time has its connection ended by a failed read.
	unanswered := time.AfterFunc(registerTimeout, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if !w.core.joined {
			_ = socket.SetReadDeadline(time.Now())
		}
	})
	defer unanswered.Stop()

	// When ctx ends, the writer has closeTimeout to send what is left.
	ctx, hangUp := context.WithCancelCause(w.ctx)
	defer context.AfterFunc(ctx, func() { _ = socket.SetDeadline(time.Now().Add(closeTimeout)) })()
	var helpers sync.WaitGroup
	helpers.Go(func() {
		defer w.update(func(*workerCore) { w.writing = false })
		if w.write(ctx, link) != nil { // The reader ends once it has read what has come, such as an op or a refusal.
			_ = socket.CloseRead()
		} else { // A close with bytes unread would reset the connection, and lose the last frames.
			_ = socket.CloseWrite()
		}
	})
	leave := func(cause error) {
		hangUp(cause)
		_ = socket.Close()
	}
	if secured, ok := link.(*tls.Conn); ok {
		defer w.security.Watch(secured, leave)()
	}
	if len(w.addresses) > 1 {
		probeDue := make(chan struct{}, 1)
		helpers.Go(func() { w.watchController(ctx, probeDue, leave) })
		helpers.Go(func() { w.probeOthers(ctx, at, probeDue, leave) })
	}

	err = w.read(link)
	w.update(func(c *workerCore) {
		joined = c.joined
		if !joined && errors.Is(err, os.ErrDeadlineExceeded) {
			err = fmt.Errorf("no answer to the registration: %w", err)
		}
		c.disconnect()
		w.socket = nil
	})
	hangUp(err)
	_ = socket.Close()
	helpers.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.direct = directWriter{}
	w.dispatch() // An op that asks for no reply runs even if the link ended just behind it.
	return joined, context.Cause(ctx)
}

// dial returns a socket and the link over it, secured if need be, once the controller has answered the hello.
func (w *Worker) dial(ctx context.Context, address string) (*workerSocket, net.Conn, error) {
	conn, err := endpoint.Dial(ctx, address, w.security.MayExpose, linkTimeout)
	if err != nil {
		return nil, nil, err
	}
	socket := &workerSocket{Conn: conn}
	socket.raw, _ = conn.SyscallConn() // It fails only for a nil connection.
	disarm := context.AfterFunc(ctx, func() { _ = socket.SetDeadline(time.Now()) })
	link, err := w.sayHello(socket)
	if !disarm() && err == nil {
		err = context.Cause(ctx)
	}
	if err != nil {
		_ = socket.Close()
		return nil, nil, err
	}
	if w.security.HasTLS() {
		time.Sleep(tlsSettleDelay)
	}
	return socket, link, nil
}

// sayHello sends the hello in clear, and reads the answer inside TLS if the worker has it.
func (w *Worker) sayHello(socket *workerSocket) (link net.Conn, err error) {
	if _, err := socket.Write(acclink.AppendHello(nil, w.config.Rank)); err != nil {
		return nil, err
	}
	link = socket
	if w.security.HasTLS() {
		link = tls.Client(socket, w.security.Client())
	}
	answer := make([]byte, acclink.AnswerSize)
	if _, err := io.ReadFull(link, answer); err != nil {
		return nil, fmt.Errorf("no answer to the hello (is the rank in its world, and TLS set alike at both ends?): %w", err)
	}
	err = acclink.CheckAnswer(answer)
	if err == acclink.ErrOutside {
		err = &failover.Refusal{Reason: fmt.Sprintf("rank %d is outside the world", w.config.Rank), OutsideWorld: true}
	}
	return link, err
}

// read hands frames to the core, until the link fails or the core ends the connection.
func (w *Worker) read(link net.Conn) (err error) {
	defer func() {
		if cause := recover(); cause != nil { // A bug must cost the link, not the host's process.
			err = fmt.Errorf("internal error: %v", cause)
		}
	}()
	var decoder acclink.Decoder
	deliver := func(f acclink.Frame) (err error) {
		if f.Type == wire.TypeCall {
			f.Body = bytes.Clone(f.Body) // The run keeps the body. Copy it outside the lock, which heartbeats need.
		}
		w.update(func(c *workerCore) {
			if w.ctx.Err() == nil {
				err = c.receive(f)
			}
		})
		return err
	}
	// The buffer is small until a large frame fills it, because one process may stand in for thousands of ranks.
	buffer := make([]byte, 512)
	for {
		n, readErr := link.Read(buffer)
		w.update(func(c *workerCore) { c.heard(time.Since(w.createdAt)) })
		if err := decoder.Feed(buffer[:n], acclink.MaxBody, deliver); err != nil {
			return err
		}
		if readErr == io.EOF {
			return errors.New("the controller closed the connection")
		} else if readErr != nil {
			return readErr
		}
		if n == len(buffer) && n < chunkSize {
			buffer = make([]byte, min(4*n, chunkSize))
		}
	}
}

// directWriter lets the thread that has a reply write it, because waking the writer costs more than the write does.
//
// Invariant: bytes reach the socket in order. So nothing is written directly while the writer is busy or unsent
// has bytes, and the writer sends unsent first.
type directWriter struct {
	socket     syscall.RawConn // Nil under TLS, which cannot write without blocking.
	writerBusy bool            // The writer has taken frames from the outbox, and has not written them yet.
	unsent     []byte          // The end of a frame that the socket did not take.
}

// writeDirectly writes the outbox without blocking, if it holds one small frame. The caller holds the lock.
func (w *Worker) writeDirectly() {
	s, outbox := &w.direct, w.core.outbox
	if s.socket == nil || s.writerBusy || len(s.unsent) > 0 || len(outbox) != 1 || len(outbox[0].Body) > chunkSize {
		return
	}
	s.unsent, w.core.outbox = frameStart(outbox[0]), nil
	_ = s.socket.Write(func(fd uintptr) (done bool) {
		n, _ := syscall.Write(int(fd), s.unsent) // The writer will meet any error again.
		s.unsent = s.unsent[max(n, 0):]
		return true
	})
}

// write sends the core's outbox and makes the core beat, until ctx ends. A handler that hangs cannot hold it up.
func (w *Worker) write(ctx context.Context, link net.Conn) error {
	interval := defaultHeartbeat
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for last := false; !last; {
		select {
		case <-w.wakeWriter:
		case <-ticker.C:
			w.update(func(c *workerCore) { c.heartbeat(time.Since(w.createdAt)) })
			continue
		case <-ctx.Done():
			last = true
		}
		w.mu.Lock()
		unsent, frames, wanted := w.direct.unsent, w.core.outbox, w.core.interval
		w.direct.unsent, w.direct.writerBusy, w.core.outbox = nil, true, nil
		w.mu.Unlock()
		if wanted > 0 && wanted != interval {
			interval = wanted
			ticker.Reset(interval)
		}
		if err := writeAll(link, unsent, frames); err != nil {
			return err
		}
		w.mu.Lock()
		w.direct.writerBusy = false
		w.mu.Unlock()
	}
	return nil
}

// writeAll writes first and then the frames. A small frame takes one write, and a large frame is not copied.
func writeAll(link net.Conn, first []byte, frames []acclink.Frame) (err error) {
	write := func(bytes []byte) {
		if err == nil && len(bytes) > 0 {
			_, err = link.Write(bytes)
		}
	}
	write(first)
	for _, f := range frames {
		write(frameStart(f))
		write(f.Body[min(len(f.Body), chunkSize):])
	}
	return err
}

// frameStart is a frame's header and up to chunkSize bytes of its body.
func frameStart(f acclink.Frame) []byte {
	body := f.Body[:min(len(f.Body), chunkSize)]
	return append(f.AppendHeader(make([]byte, 0, acclink.HeaderSize+len(body))), body...)
}
