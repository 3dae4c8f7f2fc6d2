package simulation

import (
	"errors"

	"rankcall/engine/snapshot/internal/machine"
)

var errMemory = errors.New("no memory")

// memory is one keeper's. It overwrites every buffer that is freed or resized, so that a late use shows.
type memory struct {
	job         *job
	buffers     int
	used, limit int64 // A limit of zero is none.
	// allocated has the size of the last buffer of each actor, until that actor takes note of it.
	allocated map[*actor]int64
}

type buffer struct {
	memory *memory
	bytes  []byte
	freed  bool
}

func (m *memory) Fits(size int64) bool { return m.limit == 0 || size <= 0 || m.used+size <= m.limit }

func (m *memory) Resize(old machine.Buffer, size int64) (machine.Buffer, error) {
	var pages []byte
	if old != nil {
		pages = old.Bytes()
		old.Free()
	}
	if size > int64(len(pages)) && !m.Fits(size) {
		m.job.tally["refused allocations"]++
		return nil, errMemory
	}
	if size > int64(cap(pages)) {
		pages = make([]byte, size)
		poison(pages)
	}
	m.buffers++
	m.used += size
	m.allocated[m.job.current] = size
	return &buffer{memory: m, bytes: pages[:size]}, nil
}

func (b *buffer) Bytes() []byte {
	if b.freed {
		b.memory.job.failf("a buffer is used after it was freed")
	}
	return b.bytes
}

func (b *buffer) Free() {
	if b.freed {
		b.memory.job.failf("a buffer is freed twice")
	}
	b.freed = true
	b.memory.buffers--
	b.memory.used -= int64(len(b.bytes))
	poison(b.bytes)
}

func poison(bytes []byte) {
	for done := copy(bytes, "\xde\xad\xbe\xef\xfe\xed\xfa"); done < len(bytes); {
		done += copy(bytes[done:], bytes[:done])
	}
}
