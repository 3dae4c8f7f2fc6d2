package mtls

import (
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"

	"github.com/youmark/pkcs8"
)

var (
	errNoPassword    = errors.New("is encrypted, and no password was given")
	errWrongPassword = errors.New("wrong password")
)

func (f *file) privateKey(password string) (crypto.Signer, error) {
	blocks, err := f.blocks("PRIVATE KEY")
	if err != nil {
		return nil, err
	}
	block := blocks[0]
	var key any
	switch {
	case block.Type == "ENCRYPTED PRIVATE KEY":
		key, err = decryptPKCS8(block.Bytes, password)
	case block.Headers["DEK-Info"] != "":
		key, err = decryptLegacy(block, password)
	default:
		key, err = parseKey(block.Type, block.Bytes)
	}
	if err != nil {
		return nil, err
	}
	signer, ok := key.(crypto.Signer)
	if !ok {
		return nil, fmt.Errorf("a key of type %T cannot sign", key)
	}
	return signer, nil
}

func parseKey(pemType string, der []byte) (any, error) {
	switch pemType {
	case "RSA PRIVATE KEY":
		return x509.ParsePKCS1PrivateKey(der)
	case "EC PRIVATE KEY":
		return x509.ParseECPrivateKey(der)
	case "PRIVATE KEY":
		return x509.ParsePKCS8PrivateKey(der)
	}
	return nil, fmt.Errorf("PEM type %.40q is not supported", pemType)
}

func decryptPKCS8(der []byte, password string) (key any, err error) {
	if password == "" {
		return nil, errNoPassword
	}
	// The library panics on an IV or a ciphertext of the wrong length, and a bad file must not end the job.
	defer func() {
		if recover() != nil {
			key, err = nil, errors.New("the encrypted key is damaged")
		}
	}()
	key, err = pkcs8.ParsePKCS8PrivateKey(der, []byte(password))
	// The library has no type or value for this error, only its text.
	if err != nil && strings.Contains(err.Error(), "incorrect password") {
		return nil, errWrongPassword
	}
	return key, err
}

func decryptLegacy(block *pem.Block, password string) (any, error) {
	if password == "" {
		return nil, errNoPassword
	}
	//lint:ignore SA1019 "openssl genrsa -traditional" writes these, and no peer can use the file as an oracle.
	der, err := x509.DecryptPEMBlock(block, []byte(password))
	if errors.Is(err, x509.IncorrectPasswordError) {
		return nil, errWrongPassword
	} else if err != nil {
		return nil, err
	}
	key, err := parseKey(block.Type, der)
	if err != nil {
		// One wrong password in 256 yields valid padding.
		return nil, errWrongPassword
	}
	return key, nil
}
