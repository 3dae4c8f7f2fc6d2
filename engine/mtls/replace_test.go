package mtls_test

import (
	"crypto/x509"
	"os"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/internal/testcert"
)

func named(name string) func(*x509.Certificate) {
	return func(c *x509.Certificate) { c.Subject.CommonName = name }
}

func TestReplacementTakesEffectOnceItIsWhole(t *testing.T) {
	ca := testcert.New(t)
	own, next := ca.Valid(named("first")), ca.Valid(named("second"))
	source, warnings := loadWatched(t, own)
	server, client := source.Server(), load(t, ca.Valid()).Client()
	expect := func(name string, logged int) {
		t.Helper()
		for range 2 {
			assert.Equal(t, name, connect(t, server, client).PeerCertificates[0].Subject.CommonName)
		}
		assert.Equal(t, logged, warnings.Len())
	}
	expect("first", 0)
	require.NoError(t, os.Remove(own.CertFile))
	expect("first", 1)
	write(t, own.CertFile, read(t, next.CertFile)[:200])
	expect("first", 2)
	write(t, own.CertFile, read(t, next.CertFile))
	expect("first", 3)
	write(t, own.KeyFile, read(t, next.KeyFile))
	expect("second", 3)
}

func TestARevocationCountsWhileAnotherFileIsUnusable(t *testing.T) {
	root := testcert.New(t)
	ca := root.Intermediate()
	own, peer := ca.Valid(), ca.Valid()
	source := load(t, own)
	require.NoError(t, os.Remove(own.KeyFile))
	require.NoError(t, os.Remove(root.CRLFile))
	connect(t, source.Server(), testcert.Unchecked(t, peer))

	ca.Revoke(peer.CertFile)
	assertBothEndsRefuse(t, source, peer, "is revoked")
	require.NoError(t, os.Remove(ca.CRLFile))
	assertBothEndsRefuse(t, source, peer, "is revoked")
	connect(t, source.Server(), testcert.Unchecked(t, ca.Valid()))
}

func TestOnlyAChangeIsParsed(t *testing.T) {
	ca := testcert.New(t)
	own, next := ca.Valid(), ca.Valid(named("second"))
	age := func(by time.Duration) {
		for _, path := range []string{own.CertFile, own.KeyFile} {
			require.NoError(t, os.Chtimes(path, time.Time{}, time.Now().Add(-by)))
		}
	}
	age(time.Hour)
	server := load(t, own).Server()
	first, _ := server.GetCertificate(nil)
	write(t, own.CertFile, read(t, own.CertFile))
	age(time.Minute)
	same, _ := server.GetCertificate(nil)
	assert.Same(t, first, same)

	write(t, own.CertFile, read(t, next.CertFile))
	write(t, own.KeyFile, read(t, next.KeyFile))
	second, _ := server.GetCertificate(nil)
	assert.Equal(t, "second", second.Leaf.Subject.CommonName)
}

func TestCAsCanBeAdded(t *testing.T) {
	own, newcomer := testcert.New(t).Valid(), testcert.New(t).Valid()
	own.CRLFiles = nil
	source := load(t, own)
	assertBothEndsRefuse(t, source, newcomer, "unknown authority")
	write(t, own.CAFiles[0], read(t, own.CAFiles[0])+read(t, newcomer.CAFiles[0]))
	connect(t, source.Server(), testcert.Unchecked(t, newcomer))
}

func TestAnEarlyCertificateIsTakenWhenItsTimeComes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ca := testcert.New(t)
		own := ca.Valid(named("first"))
		next := ca.Valid(named("second"), func(c *x509.Certificate) { c.NotBefore = time.Now().Add(time.Minute) })
		source, warnings := loadWatched(t, own)
		write(t, own.CertFile, read(t, next.CertFile))
		write(t, own.KeyFile, read(t, next.KeyFile))
		for _, name := range []string{"first", "first", "second"} {
			state := connect(t, source.Server(), source.Client())
			assert.Equal(t, name, state.PeerCertificates[0].Subject.CommonName)
			time.Sleep(40 * time.Second)
		}
		assert.Equal(t, 1, warnings.Len())
	})
}

func TestHandshakesGoOnWhileListsChange(t *testing.T) {
	ca := testcert.New(t)
	source := load(t, ca.Valid())
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			for range 5 {
				assert.NoError(t, handshake(source.Server(), source.Client()).clientErr)
			}
		})
	}
	for range 5 {
		assertBothEndsRefuse(t, source, ca.Revoked(), "is revoked")
	}
	group.Wait()
}
