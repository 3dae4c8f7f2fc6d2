package mtls_test

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"math/big"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"rankcall/engine/internal/testcert"
)

func pemOf(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

func TestAPartialListDoesNotClearAPeer(t *testing.T) {
	delta, point := asn1.ObjectIdentifier{2, 5, 29, 27}, asn1.ObjectIdentifier{2, 5, 29, 28}
	for name, c := range map[string]struct {
		extension pkix.Extension
		enough    bool
	}{
		"delta":        {pkix.Extension{Id: delta, Value: []byte{0x02, 1, 1}}, false},
		"only CAs":     {pkix.Extension{Id: point, Value: []byte{0x30, 3, 0x82, 1, 0xff}}, false},
		"some reasons": {pkix.Extension{Id: point, Value: []byte{0x30, 4, 0x83, 2, 6, 0x40}}, false},
		"only leaves":  {pkix.Extension{Id: point, Value: []byte{0x30, 3, 0x81, 1, 0xff}}, true},
		"another part": {pkix.Extension{Id: point, Value: []byte{0x30, 7, 0xa0, 5, 0xa0, 3, 0x86, 1, 'y'}}, false},
		"with a name":  {pkix.Extension{Id: point, Value: []byte{0x30, 7, 0xa0, 5, 0xa0, 3, 0x86, 1, 'x'}}, true},
	} {
		t.Run(name, func(t *testing.T) {
			root := testcert.New(t)
			issuerFiles := root.Valid(func(c *x509.Certificate) {
				c.IsCA, c.KeyUsage = true, x509.KeyUsageCertSign|x509.KeyUsageCRLSign
			})
			issuer := testcert.Unchecked(t, issuerFiles).Certificates[0]
			signer := issuer.PrivateKey.(crypto.Signer)
			list := func(extensions ...pkix.Extension) string {
				der, err := x509.CreateRevocationList(rand.Reader, &x509.RevocationList{
					Number: big.NewInt(2), NextUpdate: time.Now().Add(time.Hour), ExtraExtensions: extensions,
				}, issuer.Leaf, signer)
				require.NoError(t, err)
				return pemOf("X509 CRL", der)
			}
			own := root.Valid()
			leaf := testcert.Unchecked(t, own).Certificates[0].Leaf
			leaf.CRLDistributionPoints = []string{"x"}
			der, err := x509.CreateCertificate(rand.Reader, leaf, issuer.Leaf, leaf.PublicKey, signer)
			require.NoError(t, err)
			write(t, own.CertFile, pemOf("CERTIFICATE", der))
			own.CAFiles = []string{issuerFiles.CertFile}
			write(t, own.CRLFiles[0], list(c.extension))

			source := load(t, own)
			if !c.enough {
				assertBothEndsRefuse(t, source, own, "no complete revocation list")
				write(t, own.CRLFiles[0], list(c.extension)+list())
			}
			connect(t, source.Server(), source.Client())
		})
	}
}
