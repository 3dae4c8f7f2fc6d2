package brpc

import (
	"io"
	"math/bits"
	"sync"
	"sync/atomic"
	"unsafe"

	"google.golang.org/protobuf/proto"
)

// Body is the payload of a frame. The transport reads into its memory and writes from it without copying, so a body
// must not change once it has been handed over.
//
// A body is reference-counted. Each holder calls Release at most once, and the last Release recycles the memory.
type Body struct {
	Message, Attachment []byte

	memory []byte
	shares atomic.Int32 // Holders besides the first.
}

// NewBody returns a body with a message and an attachment of these sizes. Their bytes are not zeroed.
func NewBody(message, attachment int) *Body {
	return split(allocate(message+attachment), message)
}

func split(memory []byte, message int) *Body {
	return &Body{Message: memory[:message:message], Attachment: memory[message:len(memory):len(memory)], memory: memory}
}

// Marshal makes a body of a message, with room for an attachment.
func Marshal(message proto.Message, attachment int) *Body {
	body := NewBody(proto.Size(message), attachment)
	// Our messages can fail to marshal only for a missing required field, which AllowPartial permits.
	_, _ = proto.MarshalOptions{UseCachedSize: true, AllowPartial: true}.MarshalAppend(body.Message[:0], message)
	return body
}

func (b *Body) size() int {
	if b == nil {
		return 0
	}
	return len(b.Message) + len(b.Attachment)
}

// share adds a holder.
func (b *Body) share() *Body {
	if b != nil {
		b.shares.Add(1)
	}
	return b
}

// Release lets the memory be used again. It is optional: the collector takes a body that is only dropped.
func (b *Body) Release() {
	if b != nil && b.shares.Add(-1) == -1 {
		recycle(b.memory)
	}
}

// pooledSize is the smallest size that is pooled. Smaller bodies are cheap to collect.
const pooledSize = 4 << 10

// pools has eight size classes for each power of two.
var pools [32 * 8]sync.Pool

func poolFor(size int) (pool *sync.Pool, capacity int) {
	shift := bits.Len(uint(size-1)) - 4
	steps := (size-1)>>shift + 1 // From 9 to 16.
	return &pools[shift*8+steps-9], steps << shift
}

// reuse returns pooled memory of this size, or nil if there is none.
func reuse(size int) []byte {
	if size < pooledSize {
		return nil
	}
	pool, capacity := poolFor(size)
	if first, found := pool.Get().(*byte); found {
		return unsafe.Slice(first, capacity)[:size]
	}
	return nil
}

func allocate(size int) []byte {
	if size < pooledSize {
		return make([]byte, size)
	}
	if spare := reuse(size); spare != nil {
		return spare
	}
	_, capacity := poolFor(size)
	if capacity < skewedSize {
		return make([]byte, size, capacity)
	}
	return make([]byte, skew+size, skew+capacity)[skew:]
}

// Large memory begins half a page in. Go would align it to a page, and the kernel would then copy it to just past the
// start of a page, behind the frame's head. AMD's processors make such a copy seven times more slowly, because they take
// addresses that are close within their pages for an overlap.
const skewedSize, skew = 32 << 10, 2 << 10

func recycle(memory []byte) {
	if len(memory) >= pooledSize {
		pool, _ := poolFor(len(memory))
		pool.Put(&memory[0])
	}
}

// receive reads size bytes. The size is only the peer's claim, so new memory is allocated as the bytes arrive.
func receive(r io.Reader, size int) ([]byte, error) {
	const initialSize, growth = 2 << 20, 8
	memory := reuse(size)
	if memory == nil {
		memory = allocate(min(size, initialSize))
	}
	for filled := 0; ; {
		if _, err := io.ReadFull(r, memory[filled:]); err != nil || len(memory) == size {
			return memory, err
		}
		grown := allocate(min(size, growth*len(memory)))
		filled = copy(grown, memory)
		recycle(memory)
		memory = grown
	}
}
