package main

// #include "core_bridge.h"
import "C"

import (
	"context"
	"runtime/cgo"
	"sync/atomic"
	"unsafe"

	"rankcall/engine/snapshot"
)

// snapshotRank is the Go half of a rankcall_snapshot_rank. Whatever asks the keeper, maps memory or copies runs as a task,
// and so never on the host's thread, whose signals are blocked while it is in Go.
type snapshotRank struct {
	service
	*snapshot.Rank
	// declared is the pieces of the last step. The slice is never changed.
	declared atomic.Pointer[[]snapshot.Piece]
}

func snapshotRankOf(object C.rc_object) *snapshotRank {
	return cgo.Handle(object).Value().(*snapshotRank)
}

//export rc_go_snapshot_rank_create
func rc_go_snapshot_rank_create(in *C.rankcall_snapshot_rank_config, futexes *C.rc_futexes, out *C.rc_object,
	failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() (err error) {
		var r reader
		config := snapshot.RankConfig{
			Job:       C.GoString(in.job),
			Machine:   C.GoString(in.machine),
			Run:       C.GoString(in.run),
			Keepers:   r.texts(in.keepers, in.keeper_count, snapshot.MaxKeepers, "the keepers"),
			Rank:      int32(in.rank),
			WorldSize: int(in.world_size),
		}
		if r.err != nil {
			return r.err
		}
		s := &snapshotRank{}
		if _, err = s.setUp(futexes, nil, 0); err != nil {
			return err
		}
		if s.Rank, err = snapshot.NewRank(config); err != nil {
			return err
		}
		s.closer = s.Rank
		s.declared.Store(new([]snapshot.Piece))
		*out = C.rc_object(cgo.NewHandle(s))
		return nil
	})
}

//export rc_go_snapshot_rank_wait_joined
func rc_go_snapshot_rank_wait_joined(object C.rc_object, wait *C.rc_wait, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		s := snapshotRankOf(object)
		_, err := s.pollTask(wait, onGoroutine(s.WaitJoined))
		return err
	})
}

//export rc_go_snapshot_rank_discard
func rc_go_snapshot_rank_discard(object C.rc_object, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		snapshotRankOf(object).Discard()
		return nil
	})
}

func recordedInto(call *C.rc_snapshot_step) func(bool) error {
	return func(recorded bool) error {
		call.recorded = C.bool(recorded)
		return nil
	}
}

//export rc_go_snapshot_rank_begin
func rc_go_snapshot_rank_begin(object C.rc_object, wait *C.rc_wait, call *C.rc_snapshot_step, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		s := snapshotRankOf(object)
		begin := func(ctx context.Context) (bool, error) { return s.Begin(ctx, int64(call.number), bool(call.force)) }
		return pollResult(&s.service, wait, begin, recordedInto(call))
	})
}

// readPieces reads a step's pieces. A job declares thousands, mostly as in the step before, so it reuses those.
func (s *snapshotRank) readPieces(r *reader, call *C.rc_snapshot_step) []snapshot.Piece {
	pieces := r.snapshotPieces(call.pieces, call.count, *s.declared.Load())
	if r.err == nil {
		s.declared.Store(&pieces)
	}
	return pieces
}

//export rc_go_snapshot_rank_reserve
func rc_go_snapshot_rank_reserve(object C.rc_object, wait *C.rc_wait, call *C.rc_snapshot_step, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		s := snapshotRankOf(object)
		reserve := func(ctx context.Context) ([]snapshot.Span, error) {
			var r reader
			pieces := s.readPieces(&r, call)
			if r.err != nil {
				return nil, r.err
			}
			return s.Reserve(ctx, pieces)
		}
		return pollResult(&s.service, wait, reserve, func(spans []snapshot.Span) error {
			putSpans(unsafe.Slice(call.spans, call.count), spans)
			return nil
		})
	})
}

//export rc_go_snapshot_rank_commit
func rc_go_snapshot_rank_commit(object C.rc_object, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error { return snapshotRankOf(object).Commit() })
}

//export rc_go_snapshot_rank_abort
func rc_go_snapshot_rank_abort(object C.rc_object, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error { return snapshotRankOf(object).Abort() })
}

//export rc_go_snapshot_rank_save
func rc_go_snapshot_rank_save(object C.rc_object, wait *C.rc_wait, call *C.rc_snapshot_step, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		s := snapshotRankOf(object)
		save := func(ctx context.Context) (bool, error) {
			var r reader
			pieces := s.readPieces(&r, call)
			data := r.snapshotData(call.data, pieces)
			if r.err != nil {
				return false, r.err
			}
			return s.Save(ctx, int64(call.number), bool(call.force), pieces, data)
		}
		return pollResult(&s.service, wait, save, recordedInto(call))
	})
}

//export rc_go_snapshot_rank_finish
func rc_go_snapshot_rank_finish(object C.rc_object, wait *C.rc_wait, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		s := snapshotRankOf(object)
		_, err := s.pollTask(wait, onGoroutine(s.Finish))
		return err
	})
}

//export rc_go_snapshot_rank_leave
func rc_go_snapshot_rank_leave(object C.rc_object, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error { return snapshotRankOf(object).Leave() })
}
