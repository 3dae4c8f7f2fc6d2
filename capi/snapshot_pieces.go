package main

// #include "core_bridge.h"
import "C"

import (
	"math"
	"slices"
	"unsafe"

	"rankcall/engine/snapshot"
)

// These fail to compile if a limit in the header differs from the package's.
var (
	_ [snapshot.MaxName]struct{}    = [C.RANKCALL_SNAPSHOT_MAX_NAME]struct{}{}
	_ [snapshot.MaxPieces]struct{}  = [C.RANKCALL_SNAPSHOT_MAX_PIECES]struct{}{}
	_ [snapshot.MaxWorld]struct{}   = [C.RANKCALL_SNAPSHOT_MAX_WORLD]struct{}{}
	_ [snapshot.MaxKeepers]struct{} = [C.RANKCALL_SNAPSHOT_MAX_KEEPERS]struct{}{}
)

// snapshotPieces reads an array of pieces. If they equal known it returns that slice and allocates nothing. It never
// changes known.
func (r *reader) snapshotPieces(first *C.rankcall_snapshot_piece, count C.size_t, known []snapshot.Piece) []snapshot.Piece {
	if !checkStructs(r, first, count, snapshot.MaxPieces, "rankcall_snapshot_piece", C.RC_FIRST_SIZE_rankcall_snapshot_piece) {
		return nil
	}
	pieces, shared := known, true
	if len(known) != int(count) {
		pieces, shared = make([]snapshot.Piece, count), false
		copy(pieces, known)
	}
	for i := range pieces {
		in, old := element(first, i), &pieces[i]
		holders := array(r, (*int32)(in.holders), in.holder_count, snapshot.MaxWorld, "a piece's holders")
		switch {
		case in.name == nil:
			r.fail(badArgument("the name of piece %d is NULL", i))
		case in.size > math.MaxInt64:
			r.fail(badArgument("piece %d has %d bytes, which no memory has", i, in.size))
		}
		if r.err != nil {
			return nil
		}
		if isText(in.name, old.Name) && old.Size == int64(in.size) && old.Everyone == (in.everyone != 0) && slices.Equal(old.Holders, holders) {
			continue
		}
		if shared {
			pieces, shared = slices.Clone(pieces), false
		}
		pieces[i] = snapshot.Piece{Name: C.GoString(in.name), Size: int64(in.size), Holders: slices.Clone(holders), Everyone: in.everyone != 0}
	}
	return pieces
}

// isText reports whether a C string equals text, which has no NUL. It reads nothing past the string's end.
func isText(first *C.char, text string) bool {
	bytes := unsafe.Pointer(first)
	for i := range len(text) {
		if *(*byte)(unsafe.Add(bytes, i)) != text[i] {
			return false
		}
	}
	return *(*byte)(unsafe.Add(bytes, len(text))) == 0
}

// snapshotData returns slices over the caller's bytes of each piece.
func (r *reader) snapshotData(first *unsafe.Pointer, pieces []snapshot.Piece) [][]byte {
	data := make([][]byte, len(pieces))
	for i, bytes := range array(r, first, C.size_t(len(pieces)), snapshot.MaxPieces, "the data") {
		data[i] = r.borrow(bytes, C.size_t(pieces[i].Size), "a piece's data")
	}
	return data
}

// putSpans fills the caller's array. An empty span gets an address too, because memcpy may not be given NULL.
func putSpans(out []C.rankcall_snapshot_span, spans []snapshot.Span) {
	clear(bytesOf(out)) // Go's write barrier reads the old pointers.
	for i, span := range spans {
		bytes := unsafe.Pointer(&C.rc_snapshot_no_bytes)
		if len(span.Bytes) > 0 {
			bytes = dataPointer(span.Bytes)
		}
		out[i] = C.rankcall_snapshot_span{bytes: bytes, offset: C.size_t(span.Offset), size: C.size_t(len(span.Bytes))}
	}
}
