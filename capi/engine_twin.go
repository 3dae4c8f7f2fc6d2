package main

// #include "engine_events.h"
import "C"

import (
	"time"
	"unsafe"

	"rankcall/engine/action/statustable"
)

// cBoard gives the C event path the methods of its Go reference. Only tests use it; they cannot call C.
type cBoard struct{ c *C.rc_board }

func newCBoard(world int) cBoard { return cBoard{C.rc_board_new(C.int32_t(world))} }

func (b cBoard) free() { C.rc_boards_free(b.c) }

func (b cBoard) view() *statustable.Table { return viewBoard(b.c) }

// memory is the signals and then the cells.
func (b cBoard) memory() []byte {
	signals := C.GoBytes(unsafe.Pointer(&b.c.signals), C.sizeof_rc_signals)
	return append(signals, C.GoBytes(unsafe.Pointer(b.c.cells), C.sizeof_rc_cell*b.c.world)...)
}

func (b cBoard) Callback(rank int32, sn uint16, result int32) statustable.Outcome {
	return statustable.Outcome(C.rc_board_callback(b.c, C.int32_t(rank), C.uint16_t(sn), C.int32_t(result)))
}

func (b cBoard) Reply(rank int32, sn uint16, status int32, now time.Duration) (statustable.Outcome, statustable.Word) {
	var word C.uint64_t
	outcome := C.rc_board_reply(b.c, C.int32_t(rank), C.uint16_t(sn), C.int32_t(status), C.int64_t(now), &word)
	return statustable.Outcome(outcome), statustable.Word(word)
}

func (b cBoard) Settle(rank int32, replied statustable.Word) {
	C.rc_board_settle(b.c, C.int32_t(rank), C.uint64_t(replied))
}

func (b cBoard) DeclareLost(rank int32) statustable.Outcome {
	return statustable.Outcome(C.rc_board_declare_lost(b.c, C.int32_t(rank)))
}

func (b cBoard) SetLink(rank int32, link statustable.Link) statustable.Outcome {
	return statustable.Outcome(C.rc_board_set_link(b.c, C.int32_t(rank), C.rc_link(link)))
}

func (b cBoard) DeclareBack(rank int32) statustable.Outcome {
	return statustable.Outcome(C.rc_board_declare_back(b.c, C.int32_t(rank)))
}
