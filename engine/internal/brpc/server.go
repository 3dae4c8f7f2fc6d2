package brpc

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"rankcall/engine/internal/endpoint"
	"rankcall/engine/internal/pb"
	"rankcall/engine/transport"
)

// flushTimeout is how long closing waits for peers to take the replies that have been made.
const flushTimeout = time.Second

// Handler is given one caller's requests in order, and the next request waits until it returns. It must answer each
// request once, before or after it returns.
type Handler func(*Request)

// Server answers calls at one address. Each connection has a goroutine that reads it and runs the handlers.
type Server struct {
	settings    *Settings
	handlers    map[Method]Handler
	listener    *endpoint.Listener
	lifetime    context.Context
	endLifetime context.CancelFunc
	running     sync.WaitGroup
	callers     callers

	mu    sync.Mutex
	links map[*link]struct{}
}

// Listen starts a server.
func Listen(address string, settings *Settings, handlers map[Method]Handler) (*Server, error) {
	listener, err := endpoint.Listen(address, settings.security.MayExpose)
	if err != nil {
		return nil, err
	}
	s := &Server{settings: settings, handlers: map[Method]Handler{}, listener: listener, links: map[*link]struct{}{}}
	for method, handler := range handlers {
		bare := method.Service[strings.LastIndexByte(method.Service, '.')+1:]
		s.handlers[method], s.handlers[Method{bare, method.Name}] = handler, handler
	}
	s.handlers[withdrawMethod] = serveWithdrawal
	s.lifetime, s.endLifetime = context.WithCancel(context.Background())
	s.running.Go(s.accept)
	return s, nil
}

// Address is what was bound.
func (s *Server) Address() string { return s.listener.Addr().String() }

func (s *Server) accept() {
	for {
		tcp := s.listener.Next(s.lifetime, s.settings.Logger)
		if tcp == nil {
			return
		}
		s.running.Go(func() { s.serve(tcp) })
	}
}

func (s *Server) serve(tcp *endpoint.Conn) {
	l, err := openLink(s.lifetime, tcp, s.settings.security, false)
	if err == nil {
		s.mu.Lock()
		s.links[l] = struct{}{}
		s.mu.Unlock()
		// The peer may have closed only its own half.
		if err = s.read(l); err == io.EOF || s.lifetime.Err() != nil {
			flush(l)
		}
		s.mu.Lock()
		delete(s.links, l)
		s.mu.Unlock()
		l.finish()
	}
	if err != io.EOF && !errors.Is(err, net.ErrClosed) && s.lifetime.Err() == nil {
		s.settings.Logger.Warn("closed a connection", zap.Stringer("from", tcp.RemoteAddr()), zap.Error(err))
	}
}

func (s *Server) read(l *link) error {
	var from *Caller
	defer func() { s.callers.leave(from, l) }()
	// Stop reading requests while the peer leaves its replies unread.
	for s.lifetime.Err() == nil && l.drain(s.lifetime, s.settings.MaxBodySize) {
		f, err := readFrame(l.reader, s.settings.MaxBodySize)
		switch {
		case err != nil:
			return err
		case f.meta.Request == nil:
			return fmt.Errorf("%w: a frame has no request", errProtocol)
		}
		if from == nil {
			from = s.callers.join(f.meta.Greeting, l, s.settings)
		}
		if f.meta.GetWelcome() {
			l.send(&pb.Meta{Welcome: f.meta.Welcome}, nil, false)
		}
		if err := s.handle(from, l, f); err != nil {
			return err
		}
	}
	return nil
}

func (s *Server) handle(from *Caller, l *link, f *frame) error {
	from.handlerMu.Lock()
	defer from.handlerMu.Unlock()
	r, overload, err := from.admit(l, f)
	if r == nil {
		return err
	}
	defer r.Recover()
	handler, fault := s.find(f.meta.Request)
	switch {
	case f.fault != nil:
		r.Refuse(transport.ErrBadRequest, f.fault)
	case handler == nil:
		r.Refuse(fault, fmt.Errorf("%.100q of %.100q", f.meta.Request.GetMethod(), f.meta.Request.GetService()))
	case overload != nil:
		r.Refuse(transport.ErrLimit, overload)
	default:
		handler(r)
	}
	return nil
}

// find returns a request's handler, or nil and the error code that brpc would give.
func (s *Server) find(request *pb.RequestMeta) (Handler, transport.Code) {
	if handler := s.handlers[Method{request.GetService(), request.GetMethod()}]; handler != nil {
		return handler, 0
	}
	for method := range s.handlers {
		// brpc reports a missing service only for a name without a package. Otherwise it reports a missing method.
		if method.Service == request.GetService() || strings.Contains(request.GetService(), ".") {
			return nil, transport.ErrNoMethod
		}
	}
	return nil, transport.ErrNoService
}

func (s *Server) allLinks() []*link {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.links))
}

// Flush waits up to flushTimeout for the queued replies to reach the kernel, which sends them even if this process
// exits.
func (s *Server) Flush() { flush(s.allLinks()...) }

func flush(links ...*link) {
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	for _, l := range links {
		l.drain(ctx, 0)
	}
}

// Close waits for the handlers that are running, flushes, and ends all connections. Later replies go nowhere.
func (s *Server) Close() {
	_ = s.listener.Close()
	s.endLifetime()
	for _, l := range s.allLinks() {
		_ = l.tcp.CloseRead()
	}
	s.running.Wait()
	s.callers.close()
}
