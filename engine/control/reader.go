package control

import (
	"encoding/binary"
	"errors"
)

var le = binary.LittleEndian

var errTooShort = errors.New("the body is too short")

// reader takes fields from the front of a body. Past its end it gives zeros, and sets err.
type reader struct {
	rest []byte
	err  error
}

// bytes points into the body.
func (r *reader) bytes(n int) (field []byte) {
	if n > len(r.rest) {
		r.rest, r.err = nil, errTooShort
		return nil
	}
	field, r.rest = r.rest[:n], r.rest[n:]
	return field
}

func (r *reader) number(size int) uint64 {
	var padded [8]byte
	copy(padded[:], r.bytes(size))
	return le.Uint64(padded[:])
}

func (r *reader) uint8() uint8   { return uint8(r.number(1)) }
func (r *reader) uint16() uint16 { return uint16(r.number(2)) }
func (r *reader) uint32() uint32 { return uint32(r.number(4)) }
func (r *reader) uint64() uint64 { return r.number(8) }
func (r *reader) name() string   { return string(r.bytes(int(r.uint8()))) }

func appendName(b []byte, name string) []byte { return append(append(b, byte(len(name))), name...) }
