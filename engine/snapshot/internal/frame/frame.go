// Package frame has the messages of a keeper's sockets: four bytes of length, and then that much JSON.
package frame

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
)

// Version changes whenever a rank or a keeper of the version before could misread a message.
const Version = 1

const (
	HeaderSize = 4
	// MaxSize is the limit of a message that lists pieces.
	MaxSize = 1 << 30
)

// Encode returns a whole frame. Messages have only strings and numbers, so that cannot fail.
func Encode(message any) []byte {
	frame := bytes.NewBuffer(make([]byte, HeaderSize, 256))
	_ = json.NewEncoder(frame).Encode(message)
	binary.LittleEndian.PutUint32(frame.Bytes(), uint32(frame.Len()-HeaderSize))
	return frame.Bytes()
}

// Read reads one frame, and no byte more. Its memory grows as the bytes arrive.
func Read(from io.Reader, limit int64, message any) error {
	var header [HeaderSize]byte
	if _, err := io.ReadFull(from, header[:]); err != nil {
		return err
	}
	size := int64(binary.LittleEndian.Uint32(header[:]))
	if size > limit {
		return fmt.Errorf("a message has %d bytes, and the limit is %d", size, limit)
	}
	body := bytes.NewBuffer(make([]byte, 0, min(size, 64<<10)+bytes.MinRead))
	if _, err := io.CopyN(body, from, size); err != nil {
		return err
	}
	return json.Unmarshal(body.Bytes(), message)
}
