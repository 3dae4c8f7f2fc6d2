package main

// #include "core_bridge.h"
import "C"

import (
	"slices"
	"sync/atomic"
	"unsafe"

	"rankcall/engine/action/statustable"
)

// viewStatusTable lets Go arm and read a status table whose events C records.
func viewStatusTable(table *C.rc_status_table) *statustable.Table {
	takeAttachments := func() (attachments []statustable.Attachment) {
		list := (*C.rc_attachment)(atomic.SwapPointer((*unsafe.Pointer)(unsafe.Pointer(&table.attachments)), nil))
		if list == nil {
			return nil
		}
		defer C.rc_attachments_free(list)
		for attachment := list; attachment != nil; attachment = attachment.next {
			attachments = append(attachments, attachmentOf(attachment))
		}
		slices.Reverse(attachments)
		return attachments
	}
	return statustable.View(unsafe.Pointer(&table.signals), unsafe.Pointer(table.cells), int(table.world), takeAttachments)
}

func attachmentOf(in *C.rc_attachment) statustable.Attachment {
	data := unsafe.Add(unsafe.Pointer(in), unsafe.Sizeof(*in))
	attachment := statustable.Attachment{
		Rank: int32(in.rank),
		Word: statustable.Word(in.word),
		Text: C.GoStringN((*C.char)(unsafe.Add(data, in.data_size)), C.int(in.text_size)),
	}
	if in.data_size > 0 {
		attachment.Data = C.GoBytes(data, C.int(in.data_size))
	}
	return attachment
}
