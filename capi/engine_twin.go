package main

// #include <stdlib.h>
// #include "engine_events.h"
import "C"

import (
	"time"
	"unsafe"

	"rankcall/engine/action/statustable"
)

// cStatusTable gives the C event path the methods of its Go reference. Only tests use it, but it cannot be in a test
// file, since those may not use cgo.
type cStatusTable struct{ c *C.rc_status_table }

func newCStatusTable(world int) cStatusTable { return cStatusTable{C.rc_table_new(C.int32_t(world))} }

func (t cStatusTable) free() { C.rc_table_free(t.c) }

func (t cStatusTable) view() *statustable.Table { return viewStatusTable(t.c) }

// memory returns a copy of the signals and then the cells.
func (t cStatusTable) memory() []byte {
	signals := C.GoBytes(unsafe.Pointer(&t.c.signals), C.sizeof_rc_signals)
	return append(signals, C.GoBytes(unsafe.Pointer(t.c.cells), C.sizeof_rc_cell*t.c.world)...)
}

func (t cStatusTable) Callback(rank int32, sn uint16, result int32) statustable.Outcome {
	return statustable.Outcome(C.rc_table_callback(t.c, C.int32_t(rank), C.uint16_t(sn), C.int32_t(result)))
}

func (t cStatusTable) Reply(rank int32, sn uint16, status int32, now time.Duration, data []byte, text string) (statustable.Outcome, statustable.Word) {
	var attachment *C.rc_attachment
	if len(data) > 0 || text != "" {
		attachment = C.rc_attachment_new(unsafe.Pointer(unsafe.SliceData(data)), C.size_t(len(data)),
			(*C.char)(unsafe.Pointer(unsafe.StringData(text))), C.size_t(len(text)))
	}
	var word C.uint64_t
	outcome := C.rc_table_reply(t.c, C.int32_t(rank), C.uint16_t(sn), C.int32_t(status), C.int64_t(now), &attachment, &word)
	C.free(unsafe.Pointer(attachment))
	return statustable.Outcome(outcome), statustable.Word(word)
}

func (t cStatusTable) Settle(rank int32, replied statustable.Word) {
	C.rc_table_settle(t.c, C.int32_t(rank), C.uint64_t(replied))
}

func (t cStatusTable) DeclareLost(rank int32) statustable.Outcome {
	return statustable.Outcome(C.rc_table_declare_lost(t.c, C.int32_t(rank)))
}

func (t cStatusTable) SetLink(rank int32, link statustable.Link) statustable.Outcome {
	return statustable.Outcome(C.rc_table_set_link(t.c, C.int32_t(rank), C.rc_link(link)))
}

func (t cStatusTable) DeclareBack(rank int32) statustable.Outcome {
	return statustable.Outcome(C.rc_table_declare_back(t.c, C.int32_t(rank)))
}
