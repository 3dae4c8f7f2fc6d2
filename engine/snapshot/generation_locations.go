package snapshot

// This file lets a reader copy the pieces that its own machine has, without a request for each.

import (
	"context"
	"os"
	"sync"

	"rankcall/engine/guest"
	"rankcall/engine/snapshot/internal/layout"
	"rankcall/engine/snapshot/internal/local"
)

// readsBeforeLocating spares a long list to a reader that wants only a few pieces of each of many ranks.
const readsBeforeLocating = 8

// locations knows where in the keeper's buffers some ranks' pieces are. The generation's hold keeps them there.
type locations struct {
	mu      sync.Mutex
	reads   map[int32]int
	pieces  map[int32]map[string]local.Location
	buffers map[uint64]*os.File // By their ids. It is nil once the generation is closed.
}

func newLocations() *locations {
	return &locations{reads: map[int32]int{}, pieces: map[int32]map[string]local.Location{}, buffers: map[uint64]*os.File{}}
}

// read reports whether it has copied a piece that has the right checksum. If it has not, the keeper must be asked for the
// piece, and has the other sources or the error.
func (l *locations) read(ctx context.Context, client *local.Client, rank int32, name string, into []byte) bool {
	if l.shouldLocate(rank) {
		if call, err := client.Ask(ctx, local.Request{Op: local.OpLocate, Rank: rank}); err == nil {
			l.add(rank, call.Answer, call.Files)
		} else if ctx.Err() == nil {
			l.add(rank, local.Answer{}, nil) // An older keeper does not know the request.
		}
	}
	piece, files, found := l.find(rank, name)
	return found && piece.Size == int64(len(into)) && client.Err() == nil &&
		readExtents(ctx, files, piece.Extents, into) == nil && layout.Checksum(into) == piece.Checksum
}

// shouldLocate counts a read.
func (l *locations) shouldLocate(rank int32) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reads[rank]++
	return l.pieces[rank] == nil && l.reads[rank] > readsBeforeLocating
}

// add takes over the files of an answer.
func (l *locations) add(rank int32, answer local.Answer, files []*os.File) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, file := range files {
		if id := answer.Buffers[i]; l.buffers != nil && l.buffers[id] == nil {
			guest.Opened(int(file.Fd()))
			l.buffers[id] = file
		} else {
			_ = file.Close()
		}
	}
	l.pieces[rank] = make(map[string]local.Location, len(answer.Locations))
	for _, piece := range answer.Locations {
		l.pieces[rank][piece.Name] = piece
	}
}

// find returns a piece's location, and the file of each of its extents.
func (l *locations) find(rank int32, name string) (piece local.Location, files []*os.File, found bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	piece, found = l.pieces[rank][name]
	for _, extent := range piece.Extents {
		files = append(files, l.buffers[extent.Buffer])
	}
	return piece, files, found && l.buffers != nil
}

func (l *locations) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, file := range l.buffers {
		guest.Closing(int(file.Fd()))
		_ = file.Close()
	}
	l.buffers = nil
}
