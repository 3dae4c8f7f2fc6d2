package brpc

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"fmt"
	"io"

	"github.com/golang/snappy"

	"rankcall/engine/transport"
)

// minCompressedSize is the size below which compressing a message would gain too little.
const minCompressedSize = 512

// compress returns a body's message in compressed form, and the kind of compression. It returns nil and Uncompressed if
// that would not make the message shorter.
func compress(body *Body, kind transport.Compression) ([]byte, transport.Compression) {
	if kind != transport.Uncompressed && body != nil && len(body.Message) >= minCompressedSize {
		if packed := pack(body.Message, kind); len(packed) < len(body.Message) {
			return packed, kind
		}
	}
	return nil, transport.Uncompressed
}

func pack(message []byte, kind transport.Compression) []byte {
	if kind == transport.Snappy {
		return snappy.Encode(nil, message)
	}
	var packed bytes.Buffer
	var w io.WriteCloser = zlib.NewWriter(&packed)
	if kind == transport.Gzip {
		w = gzip.NewWriter(&packed)
	}
	_, _ = w.Write(message)
	_ = w.Close()
	return packed.Bytes()
}

// unpack refuses to yield more than limit bytes.
func unpack(packed []byte, kind transport.Compression, limit int) (message []byte, err error) {
	errTooLarge := fmt.Errorf("it is past the limit of %d bytes", limit)
	var r io.Reader
	switch kind {
	case transport.Snappy:
		const bestRatio = 22 // At best, three bytes of snappy expand to 64.
		size, err := snappy.DecodedLen(packed)
		switch {
		case err != nil || size > bestRatio*len(packed):
			return nil, snappy.ErrCorrupt
		case size > limit:
			return nil, errTooLarge
		}
		return snappy.Decode(nil, packed)
	case transport.Gzip:
		r, err = gzip.NewReader(bytes.NewReader(packed))
	case transport.Zlib:
		r, err = zlib.NewReader(bytes.NewReader(packed))
	default:
		err = fmt.Errorf("compression %d is not snappy, gzip or zlib", kind)
	}
	if err == nil {
		message, err = io.ReadAll(io.LimitReader(r, int64(limit)+1))
	}
	if len(message) > limit {
		return nil, errTooLarge
	}
	return message, err
}
