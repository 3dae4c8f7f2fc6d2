// Package httpserver serves HTTP inside somebody else's process, so its connections and its waits are bounded.
package httpserver

import (
	"context"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/net/netutil"
)

const (
	// MaxConns is how many connections may be open. At most half of them may have asked for nothing yet.
	MaxConns     = 64
	maxIdleConns = MaxConns / 2
	timeout      = 10 * time.Second
)

// Server gives each connection one answer.
type Server struct {
	listener net.Listener
	server   http.Server
	running  sync.WaitGroup

	mu   sync.Mutex
	idle []net.Conn // The connections that have not sent a request yet, the oldest first.
}

// Serve takes the listener over, and answers in the background.
func Serve(listener net.Listener, handler http.Handler, log *zap.Logger) *Server {
	// A client's failed handshake is no news for the host, and the default would print it to stderr.
	errorLog, _ := zap.NewStdLogAt(log, zap.DebugLevel)
	s := &Server{listener: listener, server: http.Server{
		Handler: handler, ReadTimeout: timeout, WriteTimeout: timeout, MaxHeaderBytes: 16 << 10, ErrorLog: errorLog,
	}}
	s.server.ConnState = s.evictIdle
	s.server.SetKeepAlivesEnabled(false)
	s.running.Go(func() { _ = s.server.Serve(netutil.LimitListener(listener, MaxConns)) })
	return s
}

// Address is the address that was bound.
func (s *Server) Address() string { return s.listener.Addr().String() }

// evictIdle closes the oldest connection that has asked for nothing, so that idle clients cannot lock out the others.
func (s *Server) evictIdle(conn net.Conn, state http.ConnState) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if state != http.StateNew {
		s.idle = slices.DeleteFunc(s.idle, func(other net.Conn) bool { return other == conn })
		return
	}
	s.idle = append(s.idle, conn)
	if len(s.idle) > maxIdleConns {
		_ = s.idle[0].Close()
		s.idle = slices.Delete(s.idle, 0, 1)
	}
}

// Close gives the answers that are being sent this long to finish, and then closes every connection.
func (s *Server) Close(grace time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	_ = s.server.Shutdown(ctx)
	_ = s.server.Close()
	s.running.Wait()
}
