package dgl

// Memory allocates the memory of received frames. It must be safe for concurrent use.
//
// A slice that is handed to the caller, as bytes or as the Data of a message or a tensor, starts at the start of its
// allocation, and the caller must free it. A slice without capacity has no allocation, and Free ignores it.
type Memory interface {
	// Grow returns size bytes that begin with the contents of old, which may be nil, and frees old. If there is no
	// memory, it returns nil and leaves old alone. backlog is how many bytes are queued ahead of the frame.
	Grow(old []byte, size int, backlog int64) []byte
	Free([]byte)
}

type heap struct{}

func (heap) Grow(old []byte, size int, _ int64) []byte {
	grown := make([]byte, size)
	copy(grown, old)
	return grown
}

func (heap) Free([]byte) {}
