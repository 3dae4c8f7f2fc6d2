// Package testcert makes certificates for tests, as files in a temporary directory. Its keys are EC, which is
// fast, but too short for a real MindIO peer to use as its own.
package testcert

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"rankcall/engine/mtls"
)

// How long things last from the moment they are made.
const (
	LeafLife = 24 * time.Hour
	ListLife = 2 * LeafLife
	CALife   = 3 * LeafLife
)

// CA is an authority with a revocation list. It is not for concurrent use.
type CA struct {
	CertFile, CRLFile string

	t           testing.TB
	parent      *CA
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
	revoked     []x509.RevocationListEntry
}

// New makes a root CA. A certificate from a second one is a foreign one.
func New(t testing.TB) *CA { return newCA(t, nil) }

// Intermediate makes a CA below ca.
func (ca *CA) Intermediate() *CA { return newCA(ca.t, ca) }

func newCA(t testing.TB, parent *CA) *CA {
	dir := t.TempDir()
	ca := &CA{CertFile: filepath.Join(dir, "ca.pem"), CRLFile: filepath.Join(dir, "crl.pem"), t: t, parent: parent}
	template := newTemplate("ca", CALife)
	template.IsCA, template.KeyUsage = true, x509.KeyUsageCertSign|x509.KeyUsageCRLSign
	ca.certificate, ca.key = sign(t, template, parent)
	writePEM(t, ca.CertFile, "CERTIFICATE", ca.certificate.Raw)
	ca.writeList()
	return ca
}

// Valid issues a certificate for either end, after applying edits to its template. The config has the
// certificates and the lists of ca and of those above it.
func (ca *CA) Valid(edits ...func(*x509.Certificate)) mtls.Config {
	template := newTemplate("rank", LeafLife)
	for _, edit := range edits {
		edit(template)
	}
	certificate, key := sign(ca.t, template, ca)
	der, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(ca.t, err)
	dir := ca.t.TempDir()
	config := mtls.Config{CertFile: filepath.Join(dir, "cert.pem"), KeyFile: filepath.Join(dir, "key.pem")}
	writePEM(ca.t, config.CertFile, "CERTIFICATE", certificate.Raw)
	writePEM(ca.t, config.KeyFile, "PRIVATE KEY", der)
	for issuer := ca; issuer != nil; issuer = issuer.parent {
		config.CAFiles = append(config.CAFiles, issuer.CertFile)
		config.CRLFiles = append(config.CRLFiles, issuer.CRLFile)
	}
	return config
}

// Expired issues a certificate that [mtls.Load] refuses. Present it with [Unchecked].
func (ca *CA) Expired() mtls.Config {
	return ca.Valid(func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Minute) })
}

// Revoked issues a certificate and revokes it.
func (ca *CA) Revoked() mtls.Config {
	config := ca.Valid()
	ca.Revoke(config.CertFile)
	return config
}

// Revoke adds a certificate to the list on disk.
func (ca *CA) Revoke(certFile string) {
	data, err := os.ReadFile(certFile)
	require.NoError(ca.t, err)
	block, _ := pem.Decode(data)
	require.NotNil(ca.t, block)
	certificate, err := x509.ParseCertificate(block.Bytes)
	require.NoError(ca.t, err)
	ca.revoked = append(ca.revoked,
		x509.RevocationListEntry{SerialNumber: certificate.SerialNumber, RevocationTime: time.Now()})
	ca.writeList()
}

// Unchecked returns settings for either end that present the config's certificate, whatever its state, and
// accept any peer.
func Unchecked(t testing.TB, config mtls.Config) *tls.Config {
	pair, err := tls.LoadX509KeyPair(config.CertFile, config.KeyFile)
	require.NoError(t, err)
	return &tls.Config{Certificates: []tls.Certificate{pair}, InsecureSkipVerify: true, SessionTicketsDisabled: true}
}

func (ca *CA) writeList() {
	der, err := x509.CreateRevocationList(rand.Reader, &x509.RevocationList{
		Number:                    big.NewInt(int64(len(ca.revoked))),
		ThisUpdate:                time.Now().Add(-time.Hour),
		NextUpdate:                time.Now().Add(ListLife),
		RevokedCertificateEntries: ca.revoked,
	}, ca.certificate, ca.key)
	require.NoError(ca.t, err)
	writePEM(ca.t, ca.CRLFile, "X509 CRL", der)
}

func newTemplate(kind string, life time.Duration) *x509.Certificate {
	return &x509.Certificate{
		Subject:               pkix.Name{CommonName: kind + "-" + rand.Text()[:8]},
		NotBefore:             time.Now().Add(-time.Hour),
		NotAfter:              time.Now().Add(life),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		BasicConstraintsValid: true,
	}
}

// sign makes a key and its certificate, which is self-signed if issuer is nil.
func sign(t testing.TB, template *x509.Certificate, issuer *CA) (*x509.Certificate, *ecdsa.PrivateKey) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	if issuer == nil {
		issuer = &CA{certificate: template, key: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.certificate, key.Public(), issuer.key)
	require.NoError(t, err)
	certificate, err := x509.ParseCertificate(der)
	require.NoError(t, err)
	return certificate, key
}

// writePEM replaces the file in one step, since a handshake may be reading it.
func writePEM(t testing.TB, path, kind string, der []byte) {
	require.NoError(t, os.WriteFile(path+".new", pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
	require.NoError(t, os.Rename(path+".new", path))
}
