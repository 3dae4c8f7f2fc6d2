// Package fields takes little-endian fields from the front of a message.
package fields

import (
	"encoding/binary"
	"errors"
)

var ErrShort = errors.New("it ends too soon")

// Reader reads fields in order. Past the end of the message it returns zeros and sets Err, so a decoder needs to check
// Err only once, at the end.
type Reader struct {
	Rest []byte
	Err  error
}

// Bytes takes the next n bytes without copying them.
func (r *Reader) Bytes(n uint64) (field []byte) {
	if n > uint64(len(r.Rest)) {
		r.Rest, r.Err = nil, ErrShort
		return nil
	}
	field, r.Rest = r.Rest[:n], r.Rest[n:]
	return field
}

var zeros [8]byte

func (r *Reader) number(size uint64) []byte {
	if field := r.Bytes(size); field != nil {
		return field
	}
	return zeros[:]
}

func (r *Reader) Uint8() uint8   { return r.number(1)[0] }
func (r *Reader) Uint16() uint16 { return binary.LittleEndian.Uint16(r.number(2)) }
func (r *Reader) Uint32() uint32 { return binary.LittleEndian.Uint32(r.number(4)) }
func (r *Reader) Uint64() uint64 { return binary.LittleEndian.Uint64(r.number(8)) }
func (r *Reader) Int32() int32   { return int32(r.Uint32()) }
func (r *Reader) Int64() int64   { return int64(r.Uint64()) }
