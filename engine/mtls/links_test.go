package mtls_test

import (
	"crypto/x509"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/internal/testcert"
	"rankcall/engine/mtls"
)

func certificatesOf(t *testing.T, peer mtls.Config) []*x509.Certificate {
	return []*x509.Certificate{testcert.Unchecked(t, peer).Certificates[0].Leaf}
}

// watch follows a link to a peer. Its result lets two seconds pass, and returns the cause if the link ended meanwhile.
func watch(t *testing.T, source *mtls.Source, peer mtls.Config) (ended func() error) {
	causes := make(chan error, 2)
	t.Cleanup(source.Watch(certificatesOf(t, peer), func(cause error) { causes <- cause }))
	return func() error {
		select {
		case cause := <-causes:
			return cause
		case <-time.After(2 * time.Second):
			return nil
		}
	}
}

func TestARevocationEndsOnlyThatPeersLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ca := testcert.New(t).Intermediate()
		source, warnings := loadWatched(t, ca.Valid())
		peer := ca.Valid()
		ended, otherEnded := watch(t, source, peer), watch(t, source, ca.Valid())
		require.NoError(t, ended())

		ca.Revoke(peer.CertFile)
		assert.ErrorContains(t, ended(), "is revoked")
		ca.Revoked()
		assert.NoError(t, ended(), "a link ends once")
		assert.NoError(t, otherEnded())
		assert.Equal(t, 1, warnings.Len())
	})
}

func TestARevokedIntermediateEndsItsPeersLinks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		root := testcert.New(t)
		ca := root.Intermediate()
		ended := watch(t, load(t, ca.Valid()), ca.Valid())
		root.Revoke(ca.CertFile)
		assert.ErrorContains(t, ended(), "is revoked")
	})
}

func TestARevocationDuringTheHandshakeEndsTheLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ca := testcert.New(t)
		source := load(t, ca.Valid())
		peer := ca.Revoked()
		_, _ = source.Server().GetCertificate(nil) // Another handshake reads the list before the link is watched.
		assert.ErrorContains(t, watch(t, source, peer)(), "is revoked")
	})
}

func TestRemovingACAEndsItsPeersLinks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old, next := testcert.New(t), testcert.New(t)
		own, kept := next.Valid(), read(t, next.CertFile)
		own.CRLFiles = nil
		write(t, next.CertFile, kept+read(t, old.CertFile))
		source := load(t, own)
		ended, otherEnded := watch(t, source, old.Valid()), watch(t, source, next.Valid())

		require.NoError(t, os.Remove(next.CertFile))
		require.NoError(t, ended(), "a missing file withdraws nothing")
		write(t, next.CertFile, kept)
		assert.ErrorContains(t, ended(), "unknown authority")
		assert.NoError(t, otherEnded())
	})
}

func TestDatesNeitherEndALinkNorShieldItFromRevocation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ca := testcert.New(t)
		source, peer := load(t, ca.Valid()), ca.Valid()
		time.Sleep(testcert.CALife + time.Hour)
		ended := watch(t, source, peer)
		write(t, ca.CRLFile, read(t, ca.CRLFile)+"\n")
		require.NoError(t, ended())
		ca.Revoke(peer.CertFile)
		assert.ErrorContains(t, ended(), "is revoked")
	})
}

func TestAClosedLinkIsForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ca := testcert.New(t)
		own, peer := ca.Valid(), ca.Valid()
		source, warnings := loadWatched(t, own)
		source.Watch(certificatesOf(t, peer), func(error) { t.Error("a closed link was ended") })()
		ca.Revoke(peer.CertFile)
		require.NoError(t, os.Remove(own.KeyFile))
		time.Sleep(time.Minute)
		assert.Zero(t, warnings.Len(), "no file is read while there is no link")
		assert.ErrorContains(t, watch(t, source, peer)(), "is revoked")
	})
}
