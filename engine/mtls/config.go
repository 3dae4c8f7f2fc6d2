// Package mtls is mutual TLS 1.3 as MindIO TFT does it: each end checks the other's chain and its revocation
// lists, but no host name. The files can be replaced while the process runs.
package mtls

import (
	"errors"
	"slices"
	"strings"
)

// Config names one end's certificate and key, and whom it trusts.
type Config struct {
	// CertFile holds the own certificate in PEM, then any intermediates that peers need.
	CertFile string
	// Set one of KeyFile and KeyPEM.
	KeyFile string
	KeyPEM  []byte
	// KeyPassword is ignored unless the key is encrypted.
	KeyPassword string
	CAFiles     []string
	// CRLFiles is optional. With any, every issuer in a peer's chain needs a list that is in date.
	CRLFiles []string

	skippedItems []int   // Of the tls_info that this came from, for Load to log.
	loaded       *Source // If it is set, the other fields are not.
}

func (c Config) check() error {
	switch {
	case c.CertFile == "":
		return errors.New("TLS needs a certificate file")
	case c.KeyFile == "" && len(c.KeyPEM) == 0:
		return errors.New("TLS needs a private key")
	case c.KeyFile != "" && len(c.KeyPEM) > 0:
		return errors.New("the TLS key is given both as a file and as text")
	case len(c.CAFiles) == 0:
		return errors.New("TLS needs at least one CA file")
	}
	// Errors name files, so a key must not pass for a name.
	for _, path := range slices.Concat([]string{c.CertFile, c.KeyFile}, c.CAFiles, c.CRLFiles) {
		if strings.Contains(path, pemBegin) {
			return errors.New("TLS was given PEM text in place of a file's name")
		}
	}
	return nil
}
