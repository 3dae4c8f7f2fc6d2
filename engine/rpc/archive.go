package rpc

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// ErrPastEnd is wrapped by the error of an archive that was asked for more than it has.
var ErrPastEnd = errors.New("reading past the end of the archive")

// Archive is Paddle's BinaryArchive: values end to end, little-endian, without tags or padding. A pair, tuple or fixed
// array is its members in order. A set has the form of a slice, and a map that of a slice of pairs: use [PutEach].
//
// A read that fails consumes nothing and returns zero, and so does every later read. A decoder therefore needs to check
// Err only once, at the end.
type Archive struct {
	bytes []byte
	err   error
}

// Scalar is what has a fixed size in an archive.
type Scalar interface {
	~bool | ~int8 | ~int16 | ~int32 | ~int64 | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~float32 | ~float64
}

// NewArchive reads these bytes, and never changes them. The zero Archive is an empty one.
func NewArchive(bytes []byte) *Archive { return &Archive{bytes: bytes[:len(bytes):len(bytes)]} }

// Bytes is what has been put and not yet read.
func (a *Archive) Bytes() []byte { return a.bytes }

// Err is the failure of the first read that failed.
func (a *Archive) Err() error { return a.err }

// has fails the archive unless it holds count values of this size.
func (a *Archive) has(count uint64, size int) bool {
	if a.err == nil && count > uint64(len(a.bytes)/size) {
		a.err = fmt.Errorf("%w: it has %d bytes left, not %d times %d", ErrPastEnd, len(a.bytes), count, size)
	}
	return a.err == nil
}

// PutRaw appends bytes without a count.
func (a *Archive) PutRaw(bytes []byte) { a.bytes = append(a.bytes, bytes...) }

// GetRaw takes bytes from the front, without copying them.
func (a *Archive) GetRaw(size uint64) (bytes []byte) {
	if a.has(size, 1) {
		bytes, a.bytes = a.bytes[:size:size], a.bytes[size:]
	}
	return bytes
}

// GetRawBack takes bytes from the back, without copying them.
func (a *Archive) GetRawBack(size uint64) (bytes []byte) {
	if a.has(size, 1) {
		rest := len(a.bytes) - int(size)
		bytes, a.bytes = a.bytes[rest:], a.bytes[:rest:rest]
	}
	return bytes
}

// count reads the length of a collection, and checks that the archive can hold that many members of this size.
func (a *Archive) count(size int) int {
	before := a.bytes
	if count := Get[uint64](a); a.has(count, size) {
		return int(count)
	}
	a.bytes = before
	return 0
}

func (a *Archive) PutString(text string) {
	Put(a, uint64(len(text)))
	a.bytes = append(a.bytes, text...)
}

func (a *Archive) GetString() string { return string(a.GetRaw(uint64(a.count(1)))) }

func Put[T Scalar](a *Archive, value T) {
	a.bytes, _ = binary.Append(a.bytes, binary.LittleEndian, value)
}

func Get[T Scalar](a *Archive) T { return decode[T](a.GetRaw) }

// GetBack takes the last value.
func GetBack[T Scalar](a *Archive) T { return decode[T](a.GetRawBack) }

func decode[T Scalar](take func(size uint64) []byte) (value T) {
	_, _ = binary.Decode(take(uint64(binary.Size(value))), binary.LittleEndian, &value)
	return value
}

// PutSlice appends a count and the values.
func PutSlice[T Scalar](a *Archive, values []T) {
	Put(a, uint64(len(values)))
	a.bytes, _ = binary.Append(a.bytes, binary.LittleEndian, values)
}

func GetSlice[T Scalar](a *Archive) []T {
	size := binary.Size(*new(T))
	values := make([]T, a.count(size))
	_, _ = binary.Decode(a.GetRaw(uint64(len(values)*size)), binary.LittleEndian, values)
	return values
}

// PutEach appends a count, and has put append each value.
func PutEach[T any](a *Archive, values []T, put func(*Archive, T)) {
	Put(a, uint64(len(values)))
	for _, value := range values {
		put(a, value)
	}
}

// GetEach takes a count, and has get take each value, which must be at least one byte.
func GetEach[T any](a *Archive, get func(*Archive) T) (values []T) {
	before := a.bytes
	for count := a.count(1); count > 0 && a.err == nil; count-- {
		values = append(values, get(a))
	}
	if a.err != nil {
		a.bytes, values = before, nil
	}
	return values
}
