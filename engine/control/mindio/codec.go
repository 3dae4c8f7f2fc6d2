package mindio

import (
	"bytes"
	"encoding/binary"
	"fmt"
)

var le = binary.LittleEndian

// A codec walks a body's fields in order, and either appends them or reads them. So each body of variable size
// is described once, for both directions. When it appends, it never writes to a field: callers may share them.
type codec struct {
	decoding bool
	data     []byte // The bytes written so far, or those still to be read.
	problem  string // The first thing wrong with the bytes read.
}

func (c *codec) fail(format string, args ...any) {
	if c.problem == "" {
		c.problem = fmt.Sprintf(format, args...)
	}
	c.data = nil
}

// finish ends the reading of body.
func (c *codec) finish(what string, body []byte) error {
	if len(c.data) > 0 {
		c.fail("it should end after %d", len(body)-len(c.data))
	}
	if c.problem != "" {
		return malformed("malformed %s of %d bytes: %s", what, len(body), c.problem)
	}
	return nil
}

// take reads n bytes, or fails and returns nil.
func (c *codec) take(n int) []byte {
	if n > len(c.data) {
		c.fail("it ends early")
		return nil
	}
	taken := c.data[:n]
	c.data = c.data[n:]
	return taken
}

func (c *codec) pad(n int) {
	if c.decoding {
		c.take(n)
	} else {
		c.data = append(c.data, make([]byte, n)...)
	}
}

func (c *codec) flag(v *bool) {
	if !c.decoding {
		c.data = append(c.data, boolByte(*v))
	} else if b := c.take(1); b != nil {
		*v = b[0] != 0
	}
}

func boolByte(v bool) byte {
	if v {
		return 1
	}
	return 0
}

func field16[T ~int16 | ~uint16](c *codec, v *T) {
	if !c.decoding {
		c.data = le.AppendUint16(c.data, uint16(*v))
	} else if b := c.take(2); b != nil {
		*v = T(le.Uint16(b))
	}
}

func field32[T ~int32 | ~uint32](c *codec, v *T) {
	if !c.decoding {
		c.data = le.AppendUint32(c.data, uint32(*v))
	} else if b := c.take(4); b != nil {
		*v = T(le.Uint32(b))
	}
}

func field64(c *codec, v *int64) {
	if !c.decoding {
		c.data = le.AppendUint64(c.data, uint64(*v))
	} else if b := c.take(8); b != nil {
		*v = int64(le.Uint64(b))
	}
}

// count writes n, or reads a count in its place. It returns the count that is on the wire.
func (c *codec) count(n int) uint32 {
	count := uint32(n)
	field32(c, &count)
	return count
}

// sized returns the list to walk. When reading, it allocates the list, but only if count entries of at least
// entrySize bytes have really arrived.
func sized[T any](c *codec, list *[]T, count uint32, entrySize int, what string) []T {
	if c.decoding && count > 0 {
		if uint64(count) > uint64(len(c.data)/entrySize) {
			c.fail("it has no room for the %d %s that it claims", count, what)
			return nil
		}
		*list = make([]T, count)
	}
	return *list
}

func (c *codec) ranks(list *[]int32, count uint32) {
	ranks := sized(c, list, count, 4, "ranks")
	for i := range ranks {
		field32(c, &ranks[i])
	}
}

func (c *codec) countedRanks(list *[]int32) {
	c.ranks(list, c.count(len(*list)))
}

// text walks a string: a length that counts the closing NUL, then the characters and that NUL.
func (c *codec) text(s *string) {
	size := c.count(len(*s) + 1)
	if !c.decoding {
		c.data = append(append(c.data, *s...), 0)
		return
	}
	end := bytes.IndexByte(c.data, 0)
	if end < 0 || int64(end)+1 != int64(size) {
		c.fail("its text does not have the %d bytes that it claims", size)
		return
	}
	*s = string(c.take(end + 1)[:end])
}
