package dgl

// This file puts the responses to a pull into its result. A large response is copied there piece by piece as it
// arrives, so it needs no buffer of its own.

import (
	"fmt"
	"io"
	"slices"
	"sync"

	"rankcall/engine/action"
	"rankcall/engine/internal/errs"
)

// pullResult is shared by a pull's caller and the readers of its servers' connections.
type pullResult struct {
	// These do not change.
	serviceID         int32
	seq               int64
	serversPerMachine int
	row               Tensor // The type and the shape of one row.
	rowSize           int

	// Writers of memory hold memoryMu's read lock. They may run at once, because they write different rows. abandon
	// takes the write lock.
	memoryMu sync.RWMutex
	memory   []byte // The caller's. It is nil once the pull is over.

	mu sync.Mutex
	// places has, for each machine whose response has not begun, the places of its rows in memory.
	places  [][]int32
	awaited int // How many other machines' rows are not all in place.
}

// abandon returns once nothing writes to the caller's memory, and nothing will.
func (r *pullResult) abandon() {
	r.memoryMu.Lock()
	defer r.memoryMu.Unlock()
	r.memory = nil
}

func (r *pullResult) isComplete() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.awaited == 0
}

// isStale reports whether a response is for a pull that was given up.
func (r *pullResult) isStale(response *Message) bool {
	return response.ServiceID == r.serviceID && response.MsgSeq != r.seq
}

// claim checks a response, whose tensor need not have its bytes yet. It returns the writer for those bytes.
func (r *pullResult) claim(response *Message) (*rowWriter, error) {
	refuse := func(format string, args ...any) (*rowWriter, error) {
		what := fmt.Sprintf(format, args...)
		return nil, errs.OfKind(action.ErrPeer, fmt.Sprintf("server %d has answered a pull with %s", response.ServerID, what))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	machine := int(response.ServerID) / r.serversPerMachine
	switch {
	case response.ServiceID != r.serviceID:
		return refuse("a response of service %d", response.ServiceID)
	case response.MsgSeq != r.seq, response.ServerID < 0, machine >= len(r.places), len(r.places[machine]) == 0, len(response.Tensors) != 1:
		return refuse("a response that was not asked for")
	}
	places, rows := r.places[machine], &response.Tensors[0]
	shape := slices.Concat([]int64{int64(len(places))}, r.row.Shape)
	if rows.Code != r.row.Code || rows.Bits != r.row.Bits || !slices.Equal(rows.Shape, shape) {
		return refuse("the shape %v and type %d of %d bits, for %v and type %d of %d bits",
			rows.Shape, rows.Code, rows.Bits, shape, r.row.Code, r.row.Bits)
	}
	r.places[machine] = nil
	return &rowWriter{result: r, places: places}, nil
}

// rowWriter takes one machine's rows, in pieces of any size.
type rowWriter struct {
	result *pullResult
	places []int32 // Of the rows that are left.
	offset int     // How much of the first has come.
}

func (w *rowWriter) write(bytes []byte) {
	r := w.result
	r.memoryMu.RLock()
	defer r.memoryMu.RUnlock()
	for len(bytes) > 0 && r.memory != nil {
		n := copy(r.memory[int(w.places[0])*r.rowSize:][w.offset:r.rowSize], bytes)
		bytes, w.offset = bytes[n:], w.offset+n
		if w.offset == r.rowSize {
			w.places, w.offset = w.places[1:], 0
		}
	}
}

func (w *rowWriter) finish() {
	w.result.mu.Lock()
	defer w.result.mu.Unlock()
	w.result.awaited--
}

// claimForPull returns a writer if the frame that is arriving has the rows of a response to the running pull.
func (r *connReader) claimForPull(size int) *rowWriter {
	result := r.pull.Load()
	if result == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.in.frames) != 1 || r.in.ended {
		return nil
	}
	h, err := decodeHeader(r.in.frames[0])
	if err != nil || len(h.awaited) != 1 || h.awaited[0].size != int64(size) {
		return nil
	}
	// An error is ignored here, because the pull finds it again when it receives the whole message.
	writer, _ := result.claim(&h.Message)
	if writer != nil {
		if header := r.in.frames[0]; !isSmall(len(header)) {
			r.in.memory.Free(header)
		}
		r.in.advance()
		r.in.bytes, r.in.incomingSize = r.in.bytes-int64(size), 0
	}
	return writer
}

// readRows reads a frame that claimForPull has taken out of the queue.
func (r *connReader) readRows(source io.Reader, size int, writer *rowWriter) (more bool, err error) {
	chunk := chunks.Get().(*[blockSize]byte)
	defer chunks.Put(chunk)
	for have := 0; have < size; {
		n, err := source.Read(chunk[:min(size-have, blockSize)])
		writer.write(chunk[:n])
		have += n
		if err != nil {
			return false, cutShort("a frame", have, size, err)
		}
	}
	writer.finish()
	r.unannounced = true
	return true, nil
}
