package mtls_test

import (
	"crypto/tls"
	"crypto/x509"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/internal/testcert"
	"rankcall/engine/mtls"
)

func assertBothEndsRefuse(t *testing.T, source *mtls.Source, peer mtls.Config, cause string) {
	t.Helper()
	asServer := handshake(source.Server(), testcert.Unchecked(t, peer))
	assert.ErrorContains(t, asServer.serverErr, cause)
	assert.Error(t, asServer.clientErr)
	assert.ErrorContains(t, handshake(testcert.Unchecked(t, peer), source.Client()).clientErr, cause)
}

func TestHandshakeIsTLS13WithoutNamesOrTickets(t *testing.T) {
	ca := testcert.New(t)
	server, client := load(t, ca.Valid()).Server(), load(t, ca.Valid()).Client()
	client.ServerName = "not-in-the-certificate"
	client.ClientSessionCache, client.SessionTicketsDisabled = tls.NewLRUClientSessionCache(1), false
	assert.EqualValues(t, tls.VersionTLS13, connect(t, server, client).Version)
	assert.False(t, connect(t, server, client).DidResume)

	old := testcert.Unchecked(t, ca.Valid())
	old.MaxVersion = tls.VersionTLS12
	assert.ErrorContains(t, handshake(server, old).serverErr, "version")
	assert.ErrorContains(t, handshake(old, client).clientErr, "version")
	assert.ErrorContains(t, handshake(server, &tls.Config{InsecureSkipVerify: true}).serverErr, "certificate")
}

func TestRefusalsNameTheirCause(t *testing.T) {
	ca := testcert.New(t)
	source := load(t, ca.Valid())
	for cause, peer := range map[string]mtls.Config{
		"expired at":        ca.Expired(),
		"not valid before":  ca.Valid(func(c *x509.Certificate) { c.NotBefore = time.Now().Add(time.Hour) }),
		"is revoked":        ca.Revoked(),
		"unknown authority": testcert.New(t).Valid(),
	} {
		assertBothEndsRefuse(t, source, peer, cause)
	}
}

func TestExtendedKeyUsageMustFitTheEnd(t *testing.T) {
	ca := testcert.New(t)
	only := func(usage x509.ExtKeyUsage) *mtls.Source {
		return load(t, ca.Valid(func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{usage} }))
	}
	server, client := only(x509.ExtKeyUsageServerAuth), only(x509.ExtKeyUsageClientAuth)
	connect(t, server.Server(), client.Client())
	assert.ErrorContains(t, handshake(server.Server(), server.Client()).serverErr, "key usage clientAuth")
	assert.ErrorContains(t, handshake(client.Server(), client.Client()).clientErr, "key usage serverAuth")
}

func TestRevocationCoversTheWholeChain(t *testing.T) {
	for name, sentByPeer := range map[string]bool{"intermediate in the CA files": false, "sent by the peer": true} {
		t.Run(name, func(t *testing.T) {
			root := testcert.New(t)
			middle := root.Intermediate()
			own, peer := root.Valid(), middle.Valid()
			if sentByPeer {
				write(t, peer.CertFile, read(t, peer.CertFile)+read(t, middle.CertFile))
			} else {
				own.CAFiles = peer.CAFiles
			}
			assertBothEndsRefuse(t, load(t, own), peer, "no revocation list is from its CA")

			own.CRLFiles = peer.CRLFiles
			source := load(t, own)
			connect(t, source.Server(), load(t, peer).Client())
			root.Revoke(middle.CertFile)
			assertBothEndsRefuse(t, source, peer, "is revoked by the revocation list "+root.CRLFile)
		})
	}
}

func TestFilesFromOpenSSL(t *testing.T) {
	revoked := mtls.Config{CertFile: fromOpenSSL + "revoked.pem", KeyFile: fromOpenSSL + "revoked.key"}
	for key, list := range map[string]string{"good-pkcs8.key": "crl-v1.pem", "good-legacy.key": "crl-v2.pem"} {
		config := openSSLConfig(key, "secret")
		config.CRLFiles = []string{fromOpenSSL + list}
		source := load(t, config)
		connect(t, source.Server(), source.Client())
		assertBothEndsRefuse(t, source, revoked, "is revoked")
	}
}

func TestExpiryWhileRunning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ca := testcert.New(t)
		lasting := ca.Valid(func(c *x509.Certificate) { c.NotAfter = time.Now().Add(2 * testcert.CALife) })
		source := load(t, lasting)
		brief, warnings := loadWatched(t, ca.Valid())

		time.Sleep(testcert.LeafLife + time.Minute)
		for range 2 {
			assert.ErrorContains(t, handshake(source.Server(), brief.Client()).serverErr, "expired at")
		}
		require.Equal(t, 1, warnings.Len())
		assert.Contains(t, warnings.All()[0].ContextMap()["error"], "expired at")

		time.Sleep(testcert.ListLife - testcert.LeafLife)
		assertBothEndsRefuse(t, source, lasting, ca.CRLFile+": expired at")
		_, err := mtls.Load(lasting, nil)
		assert.ErrorContains(t, err, ca.CRLFile+": expired at")

		time.Sleep(testcert.CALife - testcert.ListLife)
		assertBothEndsRefuse(t, source, lasting, `its CA "CN=ca-`)
		_, err = mtls.Load(lasting, nil)
		assert.ErrorContains(t, err, ca.CertFile+": no CA is in date")
	})
}
