package ps

import (
	"bytes"
	"compress/zlib"
	"encoding/json"
	"io"
	"sync"
)

// maxJSONSize is more than a report of MaxTables takes, or an introduction with the most servers.
const maxJSONSize = 32 << 20

// compressors are reused, because each takes about a megabyte.
var compressors = sync.Pool{New: func() any { return zlib.NewWriter(nil) }}

// packJSON encodes a report or an introduction. They repeat themselves for each table or server, and are compressed so
// that they fit in a body whose limit was chosen for a small model.
func packJSON(value any) []byte {
	var packed bytes.Buffer
	compressor := compressors.Get().(*zlib.Writer)
	defer compressors.Put(compressor)
	compressor.Reset(&packed)
	_ = json.NewEncoder(compressor).Encode(value) // Neither our types nor a buffer can fail.
	_ = compressor.Close()
	return packed.Bytes()
}

func unpackJSON(packed []byte, into any) error {
	text, err := zlib.NewReader(bytes.NewReader(packed))
	if err != nil {
		return err
	}
	return json.NewDecoder(io.LimitReader(text, maxJSONSize)).Decode(into)
}
