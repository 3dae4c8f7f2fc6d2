package link

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"rankcall/engine/internal/endpoint"
	"rankcall/engine/snapshot/internal/frame"
	"rankcall/engine/snapshot/internal/layout"
	"rankcall/engine/snapshot/internal/parity"
)

// Stretch is some bytes of a keeper, and where they are in its files.
type Stretch struct {
	Bytes []byte
	File  int
	At    int64
}

// Store is the keeper that a server answers for. Its methods wait, until their context ends, for what may yet come.
type Store interface {
	Manifest(ctx context.Context, generation layout.ID, role int) (*layout.Manifest, error)
	// Open returns the bytes of a range, which stay as they are until release is called.
	Open(r parity.Range) (stretches []Stretch, release func(), err error)
	Controller(ctx context.Context, roster string) (Controller, error)
}

// Server answers other keepers.
type Server struct {
	Job      string
	Security endpoint.Security
	Store    Store
	Sent     *atomic.Int64 // Counts the bytes of ranges.
	Log      *zap.Logger
}

// Serve returns once ctx has ended and all links are closed. It closes the listener.
func (s *Server) Serve(ctx context.Context, listener *endpoint.Listener) {
	var links sync.WaitGroup
	defer links.Wait()
	links.Go(func() {
		<-ctx.Done()
		_ = listener.Close()
	})
	for tcp := listener.Next(ctx, s.Log); tcp != nil; tcp = listener.Next(ctx, s.Log) {
		links.Go(func() {
			defer context.AfterFunc(ctx, func() { _ = tcp.Close() })()
			l, err := open(ctx, tcp, s.Security, false)
			if err == nil {
				err = s.serve(ctx, l)
				l.close()
			}
			s.Log.Debug("a link has ended", zap.Stringer("from", tcp.RemoteAddr()), zap.Error(err))
		})
	}
}

// serve answers requests until one fails. Only a peer that has shown the job's name may keep an idle link.
func (s *Server) serve(ctx context.Context, l *link) error {
	requests := bufio.NewReaderSize(l.stream, 512)
	_ = l.tcp.SetReadDeadline(time.Now().Add(readTimeout))
	for {
		var r request
		if err := frame.Read(requests, maxRequest, &r); err != nil {
			return err
		}
		var stranger error
		switch {
		case r.Version != frame.Version:
			stranger = fmt.Errorf("it speaks version %d of the keepers' protocol, not %d", frame.Version, r.Version)
		case r.Job != s.Job:
			stranger = errors.New("it keeps another job")
		}
		if stranger != nil {
			return errors.Join(stranger, l.write(frame.Encode(answer{Refusal: stranger.Error()})))
		}
		_ = l.tcp.SetReadDeadline(time.Time{})
		if err := s.answer(ctx, l, &r); err != nil {
			return err
		}
	}
}

func (s *Server) answer(ctx context.Context, l *link, r *request) error {
	ctx, cancel := context.WithTimeout(ctx, longestWait)
	defer cancel()
	var a answer
	err := errors.New("the request is empty")
	switch {
	case r.Range != nil:
		stretches, release, refusal := s.Store.Open(*r.Range)
		if err = refusal; err == nil {
			defer release()
			s.Sent.Add(r.Range.Size)
			return s.send(l, stretches, r.Range.Size)
		}
	case r.Manifest != nil:
		a.Manifest, err = s.Store.Manifest(ctx, r.Manifest.Generation, r.Manifest.Role)
		if err == nil && a.Manifest.IndexHash == r.Manifest.KnownIndex {
			short := *a.Manifest
			short.Index, a.Manifest = nil, &short
		}
	case r.Controller != nil:
		a.Controller, err = s.Store.Controller(ctx, *r.Controller)
	}
	if err != nil {
		a = answer{Refusal: err.Error()}
	}
	return l.write(frame.Encode(a))
}

func (s *Server) send(l *link, stretches []Stretch, size int64) error {
	if size < minLent || s.Security.HasTLS() {
		parts := [][]byte{frame.Encode(answer{})}
		for _, stretch := range stretches {
			parts = append(parts, stretch.Bytes)
		}
		return l.write(parts...)
	}
	err := l.write(frame.Encode(answer{Lent: true}))
	for i := 0; err == nil && i < len(stretches); i++ {
		err = l.lend(stretches[i])
	}
	if err != nil {
		return err
	}
	received := make([]byte, 1)
	_ = l.tcp.SetReadDeadline(time.Now().Add(writeTimeout))
	if _, err := l.stream.Read(received); err != nil {
		return err
	}
	_ = l.tcp.SetReadDeadline(time.Time{})
	return l.write(received)
}
