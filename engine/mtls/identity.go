package mtls

import (
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"time"
)

// identity is the own certificate, with its key and chain.
type identity struct {
	certificate tls.Certificate
	chain       []*x509.Certificate
}

func parseIdentity(certFile, keyFile *file, password string) (*identity, error) {
	chain, err := certFile.certificates()
	if err != nil {
		return nil, certFile.wrapError(err)
	}
	if err := checkDates(chain[0]); err != nil {
		return nil, certFile.wrapError(err)
	}
	key, err := keyFile.privateKey(password)
	if err != nil {
		return nil, keyFile.wrapError(err)
	}
	public, ok := key.Public().(interface{ Equal(crypto.PublicKey) bool })
	if !ok || !public.Equal(chain[0].PublicKey) {
		return nil, keyFile.wrapError(fmt.Errorf("does not match the %s", certFile))
	}
	own := &identity{tls.Certificate{PrivateKey: key, Leaf: chain[0]}, chain}
	for _, certificate := range chain {
		own.certificate.Certificate = append(own.certificate.Certificate, certificate.Raw)
	}
	return own, nil
}

// checkDates leaves the present time out of its error, so that a repeat can be recognised.
func checkDates(certificate *x509.Certificate) error {
	switch now := time.Now(); {
	case now.After(certificate.NotAfter):
		return fmt.Errorf("%s expired at %s", describe(certificate), formatTime(certificate.NotAfter))
	case now.Before(certificate.NotBefore):
		return fmt.Errorf("%s is not valid before %s", describe(certificate), formatTime(certificate.NotBefore))
	}
	return nil
}

func describe(certificate *x509.Certificate) string {
	return fmt.Sprintf("%.200q (serial %.64s)", certificate.Subject, certificate.SerialNumber.Text(16))
}

func formatTime(t time.Time) string { return t.UTC().Format(time.RFC3339) }
