package mtls

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"
)

const pemBegin = "-----BEGIN"

// blocks returns the file's PEM blocks whose type ends in kind, at least one. Unlike [pem.Decode] it does not
// pass over a damaged block, or a half-written bundle would pass for a shorter one.
func (f *file) blocks(kind string) ([]*pem.Block, error) {
	if f.err != nil {
		return nil, f.err
	}
	var wanted []*pem.Block
	whole := 0
	block, rest := pem.Decode(f.data)
	for ; block != nil; block, rest = pem.Decode(rest) {
		whole++
		if strings.HasSuffix(block.Type, kind) {
			wanted = append(wanted, block)
		}
	}
	rest = bytes.TrimSpace(rest)
	if whole != bytes.Count(f.data, []byte(pemBegin)) || len(rest) > 0 && strings.HasPrefix(pemBegin, string(rest)) {
		return nil, errors.New("a PEM block is cut short or damaged")
	}
	if len(wanted) == 0 {
		return nil, fmt.Errorf("holds no PEM block of type %s", kind)
	}
	return wanted, nil
}

func (f *file) certificates() ([]*x509.Certificate, error) {
	blocks, err := f.blocks("CERTIFICATE")
	if err != nil {
		return nil, err
	}
	certificates := make([]*x509.Certificate, len(blocks))
	for i, block := range blocks {
		if certificates[i], err = x509.ParseCertificate(block.Bytes); err != nil {
			return nil, err
		}
	}
	return certificates, nil
}
