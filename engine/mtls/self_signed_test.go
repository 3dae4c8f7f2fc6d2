package mtls_test

import (
	"crypto/tls"
	"crypto/x509"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"rankcall/engine/mtls"
)

// selfSignedEnds returns the settings of ends that each trust all the others.
func selfSignedEnds(t *testing.T, count int) (ends []mtls.Config) {
	trusted, all := filepath.Join(t.TempDir(), "all.pem"), ""
	for range count {
		key, certificate, err := mtls.SelfSigned()
		require.NoError(t, err)
		end := mtls.Config{CertFile: filepath.Join(t.TempDir(), "own.pem"), KeyPEM: key, CAFiles: []string{trusted}}
		write(t, end.CertFile, string(certificate))
		ends, all = append(ends, end), all+string(certificate)
	}
	write(t, trusted, all)
	return ends
}

func TestSelfSignedEndsConnectBothWaysAndLogNothing(t *testing.T) {
	ends := selfSignedEnds(t, 2)
	first, logs := loadWatched(t, ends[0])
	second := load(t, ends[1])
	connect(t, first.Server(), second.Client())
	connect(t, second.Server(), first.Client())
	connect(t, first.Server(), first.Client())
	require.Empty(t, logs.All())
}

func TestSelfSignedStrangerIsRefused(t *testing.T) {
	member, stranger := selfSignedEnds(t, 1)[0], selfSignedEnds(t, 1)[0]
	stranger.CAFiles = member.CAFiles
	require.ErrorContains(t, handshake(load(t, member).Server(), load(t, stranger).Client()).serverErr, "unknown authority")
	require.ErrorContains(t, handshake(load(t, stranger).Server(), load(t, member).Client()).clientErr, "unknown authority")
}

func TestSelfSignedCertificateHoldsOnAnyClock(t *testing.T) {
	ends := selfSignedEnds(t, 2)
	synctest.Test(t, func(t *testing.T) { // Its clock starts in the year 2000.
		for range 2 {
			connect(t, load(t, ends[0]).Server(), load(t, ends[1]).Client())
			time.Sleep(100 * 365 * 24 * time.Hour)
		}
	})
}

func TestSelfSignedCertificateVouchesForNoOther(t *testing.T) {
	key, certificate, err := mtls.SelfSigned()
	require.NoError(t, err)
	pair, err := tls.X509KeyPair(certificate, key)
	require.NoError(t, err)
	require.ErrorIs(t, pair.Leaf.CheckSignatureFrom(pair.Leaf), x509.ConstraintViolationError{})
}
