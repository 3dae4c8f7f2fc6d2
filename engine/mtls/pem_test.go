package mtls

import (
	"bytes"
	"encoding/pem"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// No file crashes a reader, and none is accepted with a block passed over. The keys are read without a password,
// because a file sets the cost of its own decryption.
func FuzzPEMFile(f *testing.F) {
	for _, name := range []string{"ca.pem", "crl-v1.pem", "crl-v2.pem", "revoked.key", "good-pkcs8.key", "good-legacy.key"} {
		data, err := os.ReadFile("testdata/openssl/" + name)
		require.NoError(f, err)
		f.Add(data)
		f.Add(slices.Concat(data, data[:len(data)/2]))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		content := &file{data: data}
		certificates, err := content.certificates()
		require.Equal(t, err == nil, len(certificates) > 0)
		lists, err := content.revocationLists()
		require.Equal(t, err == nil, len(lists) > 0)
		key, err := content.privateKey("")
		require.Equal(t, err == nil, key != nil)

		blocks, err := content.blocks("")
		if err != nil {
			return
		}
		require.Len(t, blocks, bytes.Count(data, []byte("-----BEGIN")))
		halfWritten := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: data})
		_, err = (&file{data: slices.Concat(data, []byte("\n"), halfWritten[:len(halfWritten)/2])}).blocks("")
		require.Error(t, err)
	})
}
