// Package acclink is the framing of MindIO TFT's control links: the hello that opens one, its answer, and the
// frames that follow. It does no I/O and knows nothing of what a body means.
package acclink

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
)

// Sizes in bytes.
const (
	HelloSize  = 16
	AnswerSize = 2
	HeaderSize = 16
	MaxBody    = 10 << 20
)

const (
	helloMagic   = 0
	helloVersion = 1
)

var le = binary.LittleEndian

// AppendHello appends a link's first bytes. Write them in one piece: MindIO refuses a split hello.
func AppendHello(b []byte, rank int32) []byte {
	b = le.AppendUint16(b, helloMagic)
	b = le.AppendUint16(b, helloVersion)
	b = le.AppendUint32(b, 0) // Padding.
	return le.AppendUint64(b, uint64(rank))
}

// ParseHello returns the rank that a hello claims, which may lie outside any world.
func ParseHello(b []byte) (rank uint64, err error) {
	switch {
	case isHTTPRequest(b):
		return 0, errors.New("got an HTTP request in place of a hello")
	case isTLSHandshake(b):
		return 0, errors.New("got a TLS ClientHello in place of a hello, which goes in clear before TLS starts")
	case len(b) != HelloSize:
		return 0, fmt.Errorf("a hello has %d bytes, not %d", HelloSize, len(b))
	case le.Uint16(b) != helloMagic:
		return 0, fmt.Errorf("not a hello: wrong magic in % x", b)
	case le.Uint16(b[2:]) != helloVersion:
		return 0, fmt.Errorf("the hello has version %d, not %d", le.Uint16(b[2:]), helloVersion)
	}
	return le.Uint64(b[8:]), nil
}

// AppendAnswer appends the acceptance of a hello.
func AppendAnswer(b []byte) []byte {
	return le.AppendUint16(b, 0)
}

// answerOutside is our own addition. A MindIO controller just closes the link, which a worker cannot tell from a
// passing fault.
const answerOutside = 2

// ErrOutside is what CheckAnswer returns for the answer that AppendOutside writes.
var ErrOutside = errors.New("the rank is outside the world")

// AppendOutside appends the refusal of a hello whose rank is outside the world.
func AppendOutside(b []byte) []byte {
	return le.AppendUint16(b, answerOutside)
}

// CheckAnswer returns nil if b accepts a hello, and otherwise an error that says what b is.
func CheckAnswer(b []byte) error {
	switch {
	case len(b) != AnswerSize:
		return fmt.Errorf("the answer to a hello has %d bytes, not %d", AnswerSize, len(b))
	case le.Uint16(b) == 0:
		return nil
	case le.Uint16(b) == answerOutside:
		return ErrOutside
	case string(b) == "HT":
		return errors.New("the peer answered the hello like an HTTP server")
	case b[0] == tlsAlert && b[1] == tlsMajorVersion:
		return errors.New("the peer answered the hello with a TLS alert")
	}
	return fmt.Errorf("the hello was answered with %d, not 0", int16(le.Uint16(b)))
}

// The first two bytes of a TLS record.
const (
	tlsAlert        = 0x15
	tlsHandshake    = 0x16
	tlsMajorVersion = 3
)

func isTLSHandshake(b []byte) bool {
	return len(b) >= 2 && b[0] == tlsHandshake && b[1] == tlsMajorVersion
}

func isHTTPRequest(b []byte) bool {
	method, _, _ := bytes.Cut(b, []byte(" "))
	switch string(method) {
	case "GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH", "PRI":
		return true
	}
	return false
}
