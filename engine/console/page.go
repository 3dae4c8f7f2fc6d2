package console

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"sync"
	"syscall"
	"time"

	"go.uber.org/zap"

	"rankcall/engine/internal/endpoint"
	"rankcall/engine/internal/httpserver"
	"rankcall/engine/internal/monitor"
)

// bindInterval is the time between two tries of an address that is in use.
const bindInterval = time.Second

var pageSecret = regexp.MustCompile(`^[A-Z2-7]{26}$`)

// pageServer serves the page at the address that the user has given, or else at a default one.
type pageServer struct {
	handler http.Handler
	log     *zap.Logger
	given   string

	mu     sync.Mutex
	server *httpserver.Server // Nil until an address is bound.
	path   string
	closed bool
}

// claim tries to bind the user's address, if there is one. An address that is in use is not an error, because the
// previous attempt may still have it, and a missing page must not keep a job from restarting.
func (p *pageServer) claim(address string) error {
	p.given = address
	if address == "" {
		return nil
	}
	if _, err := p.serve(address, ""); !errors.Is(err, syscall.EADDRINUSE) {
		return err
	}
	return nil
}

// retryUntilBound returns once the user's address, if there is one, is bound.
func (p *pageServer) retryUntilBound(ctx context.Context) {
	for first := true; p.given != "" && p.url() == ""; first = false {
		_, err := p.serve(p.given, "")
		if err != nil && first {
			p.log.Warn("console: the job has no page until its status address is free", zap.Error(err))
		}
		if err == nil || !monitor.Sleep(ctx, bindInterval) {
			return
		}
	}
}

// serveDefault serves on loopback unless the user has given an address. It takes the port and the secret of the attempt
// before if it can, and returns those for the next. The secret keeps out the users who cannot read the job's directory.
func (p *pageServer) serveDefault(port uint16, secret string) (uint16, string) {
	if p.given != "" {
		return port, secret
	}
	if !pageSecret.MatchString(secret) {
		secret = rand.Text()
	}
	bound, err := p.serve(fmt.Sprint("127.0.0.1:", port), "/"+secret)
	if err != nil {
		bound, err = p.serve("127.0.0.1:0", "/"+secret)
	}
	if err != nil {
		p.log.Warn("console: the job has no page", zap.Error(err))
	}
	return bound, secret
}

func (p *pageServer) serve(address, path string) (port uint16, err error) {
	listener, err := endpoint.Listen(address, true)
	if err != nil {
		return 0, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return 0, listener.Close()
	}
	routes := http.NewServeMux()
	routes.Handle(path+"/", http.StripPrefix(path, p.handler))
	p.server, p.path = httpserver.Serve(listener, routes, p.log), path
	return listener.Port(), nil
}

// url is "" while there is no page.
func (p *pageServer) url() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.server == nil {
		return ""
	}
	return "http://" + p.server.Address() + p.path + "/"
}

func (p *pageServer) close() {
	p.mu.Lock()
	server := p.server
	p.server, p.closed = nil, true
	p.mu.Unlock()
	if server != nil {
		server.Close(0)
	}
}
