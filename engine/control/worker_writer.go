package control

import (
	"context"
	"net"
	"syscall"
	"time"

	"rankcall/engine/internal/acclink"
)

// shortcut lets the thread that has a reply write it. Waking the writer would cost more than the write does.
type shortcut struct {
	socket  syscall.RawConn // Nil under TLS, which cannot write without waiting.
	blocked bool            // The writer has frames in hand, which must go first.
	unsent  []byte          // What the socket did not take.
}

// sendAtOnce writes a lone small frame, without waiting. The caller holds the lock.
func (w *Worker) sendAtOnce() {
	s, outbox := &w.shortcut, w.agent.outbox
	if s.socket == nil || s.blocked || len(s.unsent) > 0 || len(outbox) != 1 || len(outbox[0].Body) > chunk {
		return
	}
	s.unsent, w.agent.outbox = frameStart(outbox[0]), nil
	_ = s.socket.Write(func(fd uintptr) (done bool) {
		n, _ := syscall.Write(int(fd), s.unsent) // The writer will meet any error again.
		s.unsent = s.unsent[max(n, 0):]
		return true
	})
}

// write sends the agent's frames and makes it beat, until ctx ends. It shares nothing with handlers but the lock.
func (w *Worker) write(ctx context.Context, link net.Conn) error {
	interval := defaultHeartbeat
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for last := false; !last; {
		select {
		case <-w.posted:
		case <-ticker.C:
			w.update((*agent).heartbeat)
			continue
		case <-ctx.Done():
			last = true
		}
		w.mu.Lock()
		unsent, frames, wanted := w.shortcut.unsent, w.agent.outbox, w.agent.interval
		w.shortcut.unsent, w.shortcut.blocked, w.agent.outbox = nil, true, nil
		w.mu.Unlock()
		if wanted > 0 && wanted != interval {
			interval = wanted
			ticker.Reset(interval)
		}
		if err := writeAll(link, unsent, frames); err != nil {
			return err
		}
		w.mu.Lock()
		w.shortcut.blocked = false
		w.mu.Unlock()
	}
	return nil
}

// writeAll makes one write of a small frame, and no copy of a large one.
func writeAll(link net.Conn, first []byte, frames []acclink.Frame) (err error) {
	write := func(bytes []byte) {
		if err == nil && len(bytes) > 0 {
			_, err = link.Write(bytes)
		}
	}
	write(first)
	for _, f := range frames {
		write(frameStart(f))
		write(f.Body[min(len(f.Body), chunk):])
	}
	return err
}

// frameStart is a frame's header and up to a chunk of its body.
func frameStart(f acclink.Frame) []byte {
	body := f.Body[:min(len(f.Body), chunk)]
	return append(f.AppendHeader(make([]byte, 0, acclink.HeaderSize+len(body))), body...)
}
