package wire

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// Whatever decodes must encode to the same bytes again.
func FuzzExtensionBodies(f *testing.F) {
	key := ActionKey{"a", "save", DigestOf(nil), Position{5, 6}, Position{3, 4}}
	f.Add(Call{1, key, []byte("payload")}.Encode())
	f.Add(Answer{1, 2, 3, SourceRecalled, "a", "text", []byte("data")}.Encode())
	f.Add(Record{key, StatusRunning}.Append(Record{key, 0}.Append(nil)))

	f.Fuzz(func(t *testing.T, body []byte) {
		if call, err := DecodeCall(body); err == nil {
			require.Equal(t, body, call.Encode())
		}
		if a, err := DecodeAnswer(body); err == nil { // Decoding repairs the text, so the bytes may differ.
			again, err := DecodeAnswer(a.Encode())
			require.NoError(t, err)
			require.Equal(t, a, again)
		}
		if records, err := DecodeRecords(body); err == nil {
			again := []byte{}
			for _, r := range records {
				again = r.Append(again)
			}
			require.Equal(t, string(body), string(again))
		}
	})
}
