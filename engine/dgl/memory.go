package dgl

// Memory holds received frames. A frame that is handed to the caller, as bytes or as the Data of a message or a
// tensor, begins where its memory does, and is then the caller's to free. It must be safe for concurrent use.
type Memory interface {
	// Grow returns size bytes that begin with those of old, which may be nil, and takes old back. If it cannot, it
	// returns nil and leaves old alone.
	Grow(old []byte, size int) []byte
	Free([]byte)
}

type heap struct{}

func (heap) Grow(old []byte, size int) []byte {
	grown := make([]byte, size)
	copy(grown, old)
	return grown
}

func (heap) Free([]byte) {}
