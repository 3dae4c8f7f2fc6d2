package mtls

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
)

// retryEvery is how often refused files are tried again even if they have not changed, because a new certificate may
// simply not be valid yet.
const retryEvery = time.Second

// Source hands out TLS settings that follow the files on disk. It is safe for concurrent use, and needs no closing:
// it works in the background only while a link is watched.
//
// A handshake always gets credentials that passed every check together. Changed files replace them all at once, or not
// at all. The exception is a new revocation list, which counts whatever is wrong with the other files.
type Source struct {
	log      *zap.Logger
	password string
	links    linkSet

	mu        sync.Mutex
	cert, key *file
	cas, crls []*file
	lastGood  *credentials
	// refusal says why the files on disk were refused. It is empty while they are the files in use.
	refusal   string
	refusedAt time.Time
}

// credentials are one consistent reading of all the files.
type credentials struct {
	own        *identity
	peers      *trust
	ownExpired *sync.Once
	// version is 0 for the files as Load read them, and rises whenever peers may have changed.
	version uint64
}

// Load reads and checks the files. log may be nil.
func Load(c Config, log *zap.Logger) (*Source, error) {
	if c.loaded != nil {
		return c.loaded, nil
	}
	if log == nil {
		log = zap.NewNop()
	}
	if len(c.skippedItems) > 0 {
		log.Warn("tls_info has items with no known key, which are skipped", zap.Ints("positions", c.skippedItems))
	}
	if err := c.check(); err != nil {
		return nil, err
	}
	s := &Source{log: log, password: c.KeyPassword, cert: openFile("certificate", c.CertFile)}
	s.links.all = map[*link]struct{}{}
	if c.KeyFile != "" {
		s.key = openFile("key", c.KeyFile)
	} else {
		s.key = &file{role: "key", data: bytes.Clone(c.KeyPEM), fixed: true}
	}
	for _, path := range c.CAFiles {
		s.cas = append(s.cas, openFile("CA file", path))
	}
	for _, path := range c.CRLFiles {
		s.crls = append(s.crls, openFile("revocation list", path))
	}
	if err := s.loadFiles(0); err != nil {
		return nil, err
	}
	return s, nil
}

// Config returns a config that stands for this source, so that more ends can share it without reading the files again.
//
// Unstable: exported for this module's own use, and may change in any release.
func (s *Source) Config() *Config { return &Config{loaded: s} }

// Server returns the settings for the end that accepts.
func (s *Source) Server() *tls.Config {
	config := s.common(x509.ExtKeyUsageClientAuth)
	config.ClientAuth = tls.RequireAnyClientCert // VerifyConnection does the rest.
	config.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return s.certificate(), nil }
	return config
}

// Client returns the settings for the end that dials. In TLS 1.3 a client learns that it was refused only at its
// first read, and not why: the server's error has the cause.
func (s *Source) Client() *tls.Config {
	config := s.common(x509.ExtKeyUsageServerAuth)
	config.InsecureSkipVerify = true // The built-in check wants a host name; VerifyConnection replaces it.
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		return s.certificate(), nil
	}
	return config
}

func (s *Source) common(peerUsage x509.ExtKeyUsage) *tls.Config {
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		MaxVersion:             tls.VersionTLS13,
		SessionTicketsDisabled: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if len(state.PeerCertificates) == 0 {
				return errors.New("the peer sent no certificate")
			}
			if err := s.current().peers.verify(state.PeerCertificates, peerUsage); err != nil {
				return fmt.Errorf("the peer's certificate %w", err)
			}
			return nil
		},
	}
}

// certificate returns this end's certificate even if it has expired, so that the peer's error can name the cause too.
func (s *Source) certificate() *tls.Certificate {
	c := s.current()
	if err := checkDates(c.own.chain[0]); err != nil {
		c.ownExpired.Do(func() { s.warnOfOwnCertificate(err) })
	}
	return &c.own.certificate
}

func (s *Source) current() *credentials {
	s.mu.Lock()
	defer s.mu.Unlock()
	changed := false
	for _, f := range slices.Concat([]*file{s.cert, s.key}, s.cas, s.crls) {
		changed = f.refresh() || changed
	}
	retry := s.refusal != "" && time.Since(s.refusedAt) >= retryEvery
	if !changed && !retry {
		return s.lastGood
	}
	if err := s.loadFiles(s.lastGood.version + 1); err != nil {
		if err.Error() != s.refusal {
			s.log.Warn("the changed TLS files are unusable; keeping the last good ones", zap.Error(err))
		}
		s.refusal, s.refusedAt = err.Error(), time.Now()
		if changed {
			kept := *s.lastGood
			kept.peers = kept.peers.withNewLists(s.crls)
			kept.version++
			s.lastGood = &kept
		}
	} else {
		s.refusal = ""
		s.log.Info("loaded the changed TLS files", zap.Time("expires", s.lastGood.own.chain[0].NotAfter))
	}
	return s.lastGood
}

func (s *Source) loadFiles(version uint64) error {
	own, err := parseIdentity(s.cert, s.key, s.password)
	if err != nil {
		return err
	}
	peers, err := parseTrust(s.cas, s.crls)
	if err != nil {
		return err
	}
	s.lastGood = &credentials{own: own, peers: peers, ownExpired: new(sync.Once), version: version}
	// This is only a warning, because refusing a revocation list that names this end would also drop the list's other
	// entries. An unknown authority is not even that, because the two ends may have different CAs.
	if err := peers.verify(own.chain, x509.ExtKeyUsageAny); err != nil && !errors.Is(err, errUnknownAuthority) {
		s.warnOfOwnCertificate(err)
	}
	return nil
}

func (s *Source) warnOfOwnCertificate(err error) {
	s.log.Warn("peers are likely to refuse the own TLS certificate", zap.Error(s.cert.wrapError(err)))
}
