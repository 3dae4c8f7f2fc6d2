package endpoint

import (
	"crypto/tls"

	"go.uber.org/zap"

	"rankcall/engine/internal/errs"
	"rankcall/engine/mtls"
)

// Security is what a user's TLS and Insecure settings come to. The zero value is traffic in clear, on loopback.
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

// Client is nil without TLS.
func (s Security) Client() *tls.Config {
	if s.source == nil {
		return nil
	}
	return s.source.Client()
}

// Server is nil without TLS.
func (s Security) Server() *tls.Config {
	if s.source == nil {
		return nil
	}
	return s.source.Server()
}
