package main

// #include "core_bridge.h"
import "C"

import (
	"context"
	"runtime"
	"runtime/cgo"
	"unsafe"

	"rankcall/engine/snapshot"
)

// snapshotGeneration is the Go half of a rankcall_snapshot_generation.
type snapshotGeneration struct {
	service
	generation *snapshot.Generation

	// Guarded by the service's lock. A rank's list is made once, and stays pinned until the generation is closed.
	lists  map[C.int32_t][]C.rankcall_snapshot_piece_info
	pinner runtime.Pinner
}

func snapshotGenerationOf(object C.rc_object) *snapshotGeneration {
	return cgo.Handle(object).Value().(*snapshotGeneration)
}

// rc_go_snapshot_hold is a poll of a rank or a client. The last poll makes the generation's Go half.
//
//export rc_go_snapshot_hold
func rc_go_snapshot_hold(object C.rc_object, wait *C.rc_wait, which C.int, futexes *C.rc_futexes, out *C.rc_object,
	failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() error {
		user := keeperUserOf(object)
		hold := user.Newest
		if which == C.RC_LAST_COMMIT {
			hold = snapshotRankOf(object).Hold
		}
		return pollResult(user.self(), wait, hold, func(held *snapshot.Generation) error {
			g := &snapshotGeneration{
				service:    service{logQueue: noLog, futexes: futexes, fd: -1},
				generation: held,
				lists:      map[C.int32_t][]C.rankcall_snapshot_piece_info{},
			}
			g.closer = g
			*out = C.rc_object(cgo.NewHandle(g))
			return nil
		})
	})
}

func (g *snapshotGeneration) Close() error {
	g.update(g.pinner.Unpin)
	return g.generation.Close()
}

//export rc_go_snapshot_generation_describe
func rc_go_snapshot_generation_describe(object C.rc_object, step *C.int64_t, worldSize *C.int32_t, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		held := snapshotGenerationOf(object).generation
		*step, *worldSize = C.int64_t(held.Step()), C.int32_t(held.WorldSize())
		return nil
	})
}

//export rc_go_snapshot_generation_wait
func rc_go_snapshot_generation_wait(object C.rc_object, wait *C.rc_wait, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		g := snapshotGenerationOf(object)
		_, err := g.pollTask(wait, onGoroutine(g.generation.Wait))
		return err
	})
}

//export rc_go_snapshot_generation_pieces
func rc_go_snapshot_generation_pieces(object C.rc_object, wait *C.rc_wait, rank C.int32_t,
	first **C.rankcall_snapshot_piece_info, count *C.size_t, failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() error {
		g := snapshotGenerationOf(object)
		ask := func(ctx context.Context) ([]snapshot.PieceInfo, error) { return g.generation.Pieces(ctx, int32(rank)) }
		return pollResult(&g.service, wait, ask, func(pieces []snapshot.PieceInfo) error {
			list := g.pinnedList(rank, pieces)
			*first, *count = unsafe.SliceData(list), C.size_t(len(list))
			return nil
		})
	})
}

// pinnedList returns a rank's pieces as C sees them, or nil if it has none.
func (g *snapshotGeneration) pinnedList(rank C.int32_t, pieces []snapshot.PieceInfo) []C.rankcall_snapshot_piece_info {
	g.mu.Lock()
	defer g.mu.Unlock()
	list := g.lists[rank]
	if list == nil {
		for _, piece := range pieces {
			list = append(list, C.rankcall_snapshot_piece_info{name: pinText(&g.pinner, piece.Name), size: C.size_t(piece.Size)})
		}
		pin(&g.pinner, list)
		g.lists[rank] = list
	}
	return list
}

//export rc_go_snapshot_generation_read
func rc_go_snapshot_generation_read(object C.rc_object, wait *C.rc_wait, rank C.int32_t, name *C.char,
	buffer unsafe.Pointer, size C.size_t, failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() error {
		var r reader
		g, into := snapshotGenerationOf(object), r.borrow(buffer, size, "the buffer")
		if r.err != nil {
			return r.err
		}
		_, err := g.pollTask(wait, onGoroutine(func(ctx context.Context) error {
			return g.generation.Read(ctx, int32(rank), C.GoString(name), into)
		}))
		return err
	})
}
