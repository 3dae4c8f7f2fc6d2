package endpoint

import (
	"context"
	"crypto/tls"
	"net"

	"go.uber.org/zap"

	"rankcall/engine/internal/errs"
	"rankcall/engine/mtls"
)

// Security is the result of a user's TLS and Insecure settings. The zero value allows only traffic in clear, on
// loopback.
type Security struct {
	// MayExpose allows addresses other than loopback.
	MayExpose bool
	source    *mtls.Source // Nil without TLS.
}

// NewSecurity reads the TLS files, unless config is nil. The logger may be nil.
func NewSecurity(config *mtls.Config, insecure bool, log *zap.Logger) (Security, error) {
	if config == nil {
		return Security{MayExpose: insecure}, nil
	}
	source, err := mtls.Load(*config, log)
	if err != nil {
		return Security{}, errs.Argument("%w", err)
	}
	return Security{MayExpose: true, source: source}, nil
}

func (s Security) HasTLS() bool { return s.source != nil }

// Config returns a config for another end with the same credentials, or nil without TLS.
func (s Security) Config() *mtls.Config {
	if s.source == nil {
		return nil
	}
	return s.source.Config()
}

// Client returns the TLS settings for dialling, or nil without TLS.
func (s Security) Client() *tls.Config {
	if s.source == nil {
		return nil
	}
	return s.source.Client()
}

// Server returns the TLS settings for accepting, or nil without TLS.
func (s Security) Server() *tls.Config {
	if s.source == nil {
		return nil
	}
	return s.source.Server()
}

// Secure returns the stream to use on a connection: the connection itself, or TLS over it once the handshake has succeeded.
// It closes the connection if that fails. Until stopWatching is called, end is called if the peer stops being trusted.
func (s Security) Secure(ctx context.Context, tcp *Conn, dialled bool, end func(cause error)) (stream net.Conn, stopWatching func(), err error) {
	if s.source == nil {
		return tcp, func() {}, nil
	}
	var secured *tls.Conn
	if dialled {
		secured = tls.Client(tcp, s.Client())
	} else {
		secured = tls.Server(tcp, s.Server())
	}
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = tcp.Close()
		return nil, nil, err
	}
	return secured, s.Watch(secured, end), nil
}

// Watch calls end if the peer of a link, whose handshake has succeeded, stops being trusted. See [mtls.Source.Watch].
func (s Security) Watch(link *tls.Conn, end func(cause error)) (stop func()) {
	return s.source.Watch(link.ConnectionState().PeerCertificates, end)
}
