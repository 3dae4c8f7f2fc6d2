package mtls_test

import (
	"encoding/asn1"
	"encoding/pem"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/internal/testcert"
	"rankcall/engine/mtls"
)

func TestLoadNamesTheFileAndTheCause(t *testing.T) {
	ca := testcert.New(t)
	good, other, expired := ca.Valid(), ca.Valid(), ca.Expired()
	dir := t.TempDir()
	fileOf := func(name string, content []byte) string {
		write(t, filepath.Join(dir, name), string(content))
		return filepath.Join(dir, name)
	}
	caText, keyText := read(t, ca.CertFile), read(t, good.KeyFile)

	list, _ := pem.Decode([]byte(read(t, ca.CRLFile)))
	list.Bytes[len(list.Bytes)-1]++

	encrypted, _ := pem.Decode([]byte(read(t, fromOpenSSL+"good-pkcs8.key")))
	var envelope struct {
		Algorithm  asn1.RawValue
		Ciphertext []byte
	}
	_, err := asn1.Unmarshal(encrypted.Bytes, &envelope)
	require.NoError(t, err)
	envelope.Ciphertext = envelope.Ciphertext[1:]
	encrypted.Bytes, err = asn1.Marshal(envelope)
	require.NoError(t, err)

	for want, edit := range map[string]func(*mtls.Config){
		"needs a certificate":            func(c *mtls.Config) { c.CertFile = "" },
		"needs a private key":            func(c *mtls.Config) { c.KeyFile = "" },
		"both as a file and as text":     func(c *mtls.Config) { c.KeyPEM = []byte(keyText) },
		"at least one CA":                func(c *mtls.Config) { c.CAFiles = nil },
		"PEM text in place":              func(c *mtls.Config) { c.KeyFile = keyText },
		"gone: no such file":             func(c *mtls.Config) { c.CRLFiles = []string{dir + "/gone"} },
		"CA file .*: not a regular":      func(c *mtls.Config) { c.CAFiles = []string{dir} },
		"cert.pem: .* expired at":        func(c *mtls.Config) { *c = expired },
		"key.pem: does not match .*cert": func(c *mtls.Config) { c.KeyFile = other.KeyFile },
		"key.pem: .* type CERTIFICATE":   func(c *mtls.Config) { c.CertFile = c.KeyFile },
		"ca.pem: .* type X509 CRL":       func(c *mtls.Config) { c.CRLFiles = c.CAFiles },
		"pkcs8.key: wrong password":      func(c *mtls.Config) { *c = openSSLConfig("good-pkcs8.key", "hunter2") },
		"legacy.key: wrong password":     func(c *mtls.Config) { *c = openSSLConfig("good-legacy.key", "hunter2") },
		"pkcs8.key: .* no password":      func(c *mtls.Config) { *c = openSSLConfig("good-pkcs8.key", "") },
		"legacy.key: .* no password":     func(c *mtls.Config) { *c = openSSLConfig("good-legacy.key", "") },
		"TLS key: .* damaged": func(c *mtls.Config) {
			c.KeyFile, c.KeyPEM, c.KeyPassword = "", pem.EncodeToMemory(encrypted), "hunter2"
		},
		"half: .* cut short":    func(c *mtls.Config) { c.CAFiles = []string{fileOf("half", []byte(caText+caText[:99]))} },
		"begun: .* cut short":   func(c *mtls.Config) { c.CAFiles = []string{fileOf("begun", []byte(caText+"---"))} },
		"forged: is not signed": func(c *mtls.Config) { c.CRLFiles = []string{fileOf("forged", pem.EncodeToMemory(list))} },
		"huge: .* 16 MiB":       func(c *mtls.Config) { c.CertFile = fileOf("huge", make([]byte, 16<<20+1)) },
	} {
		config := good
		edit(&config)
		_, err := mtls.Load(config, nil)
		require.Error(t, err, want)
		assert.Regexp(t, want, err.Error())
		assert.NotRegexp(t, "hunter2|BEGIN", err.Error())
	}
}

func TestLoadWarnsOfARevokedOwnCertificate(t *testing.T) {
	ca := testcert.New(t)
	_, warnings := loadWatched(t, ca.Revoked())
	require.Equal(t, 1, warnings.Len())
	assert.Contains(t, warnings.All()[0].ContextMap()["error"], "is revoked")

	fromAnotherCA := testcert.New(t).Valid()
	fromAnotherCA.CAFiles, fromAnotherCA.CRLFiles = []string{ca.CertFile}, nil
	_, warnings = loadWatched(t, fromAnotherCA)
	assert.Zero(t, warnings.Len())
}

func TestKeyFromAPipeIsReadOnce(t *testing.T) {
	config := testcert.New(t).Valid()
	key := read(t, config.KeyFile)
	config.KeyFile = filepath.Join(t.TempDir(), "pipe")
	require.NoError(t, syscall.Mkfifo(config.KeyFile, 0o600))
	go os.WriteFile(config.KeyFile, []byte(key), 0o600)
	source, warnings := loadWatched(t, config)
	connect(t, source.Server(), source.Client())
	assert.Zero(t, warnings.Len())
}
