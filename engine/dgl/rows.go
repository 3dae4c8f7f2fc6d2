package dgl

// This file sends chosen rows of a table, which is how a server answers a pull.

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"rankcall/engine/internal/errs"
)

// chunks are buffers for rows on their way to or from a socket. A chunk fits in a core's cache, so the extra copy costs
// little. Passing the scattered rows straight to the kernel takes twice as long, because it waits for each row's cache
// misses in turn.
var chunks = sync.Pool{New: func() any { return new([blockSize]byte) }}

// rowSize checks a tensor, and returns the bytes for each index of its first dimension.
func (t *Tensor) rowSize() (int, error) {
	if len(t.Shape) == 0 {
		return 0, errs.Argument("a table must not be a scalar")
	}
	row := Tensor{Code: t.Code, Bits: t.Bits, Shape: t.Shape[1:]}
	rowSize, rowErr := row.size()
	size, err := t.size()
	if err == nil && size != int64(len(t.Data)) {
		err = t.mismatch(size, int64(len(t.Data)))
	}
	if err != nil || rowErr != nil {
		return 0, errs.Argument("the table: %v", cmp.Or(err, rowErr))
	}
	return int(rowSize), nil
}

func (t *Tensor) checkRows(rows []int64) error {
	for _, row := range rows {
		if uint64(row) >= uint64(t.Shape[0]) {
			return errs.Argument("there is no row %d in a table of %d", row, t.Shape[0])
		}
	}
	return nil
}

const (
	cacheLine = 64
	// prefetchRows is how many rows are prefetched together. Rows longer than maxPrefetchedRow bytes are left to the
	// processor's own prefetcher.
	prefetchRows     = 64
	maxPrefetchedRow = 2 << 10
)

// prefetch reads a byte of every cache line of the next rows. Their misses then overlap, where a copy would wait for
// each row in turn and take nearly twice as long. The sum only keeps the compiler from dropping the reads.
//
//go:noinline
func prefetch(table []byte, rowSize int, rows []int64) (sum byte) {
	if rowSize > maxPrefetchedRow {
		return 0
	}
	for _, row := range rows[:min(len(rows), prefetchRows)] {
		bytes := table[int(row)*rowSize:][:rowSize]
		for i := 0; i < len(bytes); i += cacheLine {
			sum += bytes[i]
		}
	}
	return sum
}

// selection is the body of a frame, which is gathered as it is sent.
type selection struct {
	table   []byte
	rowSize int
	rows    []int64 // Those that are left.
	offset  int     // How much of the first has been gathered.
}

func (s *selection) size() int64 { return int64(len(s.rows)) * int64(s.rowSize) }

// gather fills as much of a chunk as it can, and returns that part.
func (s *selection) gather(chunk []byte) []byte {
	filled := 0
	for len(s.rows) > 0 && filled < len(chunk) {
		if len(s.rows)%prefetchRows == 0 {
			prefetch(s.table, s.rowSize, s.rows)
		}
		row := s.table[int(s.rows[0])*s.rowSize:][s.offset:s.rowSize]
		n := copy(chunk[filled:], row)
		filled, s.offset = filled+n, s.offset+n
		if n == len(row) {
			s.rows, s.offset = s.rows[1:], 0
		}
	}
	return chunk[:filled]
}

// SendRows is [Sender.SendMessage] for a message whose one tensor is a table, of which it sends only these rows. The
// first are on their way while the later ones are gathered.
func (s *Sender) SendRows(ctx context.Context, message *Message, rows []int64, id int) error {
	if len(message.Tensors) != 1 {
		return errs.Argument("rows come from one tensor, not from %d", len(message.Tensors))
	}
	table := &message.Tensors[0]
	rowSize, err := table.rowSize()
	if err == nil {
		err = table.checkRows(rows)
	}
	if err != nil {
		return err
	}
	chosen := *message
	chosen.Tensors = []Tensor{{Code: table.Code, Bits: table.Bits, Shape: slices.Concat([]int64{int64(len(rows))}, table.Shape[1:])}}
	frames, err := chosen.encode(false)
	if err != nil {
		return err
	}
	return s.send(ctx, frames[:1], &selection{table: table.Data, rowSize: rowSize, rows: rows}, id)
}

// putSelection sends one more frame, unless it has no bytes. The caller holds the lock, which this releases meanwhile.
func (s *Sender) putSelection(o *outbox, body *selection) {
	if body.size() == 0 {
		return
	}
	chunk := chunks.Get().(*[blockSize]byte)
	defer chunks.Put(chunk)
	le.PutUint64(chunk[:], uint64(body.size()))
	for prefix := lengthSize; len(body.rows) > 0 && o.err == nil; prefix = 0 {
		s.awaitEmptyQueue(o)
		isIdle, sent := o.unsent == 0, 0
		o.work.L.Unlock()
		bytes := chunk[:prefix+len(body.gather(chunk[prefix:]))]
		if isIdle {
			o.pieces = append(o.pieces[:0], bytes)
			sent = o.sendDirectly(directWriteTimeout)
		}
		o.work.L.Lock()
		o.enqueue(bytes[min(sent, prefix):prefix], false)
		o.enqueue(bytes[max(sent, prefix):], true)
		if o.unsent > 0 {
			o.work.Signal()
		}
	}
	clear(o.pieces)
}
