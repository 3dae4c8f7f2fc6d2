package main

// #include "core_bridge.h"
import "C"

import (
	"slices"
	"sync/atomic"
	"unsafe"

	"rankcall/engine/action/statustable"
)

// viewBoard lets Go arm and read a board whose events C records.
func viewBoard(b *C.rc_board) *statustable.Table {
	takeNotes := func() (notes []statustable.Note) {
		list := (*C.rc_note)(atomic.SwapPointer((*unsafe.Pointer)(unsafe.Pointer(&b.notes)), nil))
		if list == nil {
			return nil
		}
		defer C.rc_notes_free(list)
		for note := list; note != nil; note = note.next {
			notes = append(notes, noteOf(note))
		}
		slices.Reverse(notes)
		return notes
	}
	return statustable.View(unsafe.Pointer(&b.signals), unsafe.Pointer(b.cells), int(b.world), takeNotes)
}

func noteOf(n *C.rc_note) statustable.Note {
	data := unsafe.Add(unsafe.Pointer(n), unsafe.Sizeof(*n))
	note := statustable.Note{
		Rank: int32(n.rank),
		Word: statustable.Word(n.word),
		Text: C.GoStringN((*C.char)(unsafe.Add(data, n.data_size)), C.int(n.text_size)),
	}
	if n.data_size > 0 {
		note.Data = C.GoBytes(data, C.int(n.data_size))
	}
	return note
}
