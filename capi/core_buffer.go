package main

// #include "core_bridge.h"
import "C"

import (
	"fmt"
	"strings"
	"unsafe"
)

// putTruncated writes as much of text as fits, in whole characters, and a NUL.
func putTruncated(buffer []C.char, text string) {
	text = strings.ToValidUTF8(text[:min(len(text), len(buffer)-1)], "")
	buffer[copy(unsafe.Slice((*byte)(unsafe.Pointer(&buffer[0])), len(buffer)), text)] = 0
}

// putWhole writes all of content or none of it, and sets the size needed either way.
func putWhole(out *C.rc_buffer, content []byte) error {
	out.size_needed = C.size_t(len(content))
	if out.size_needed > out.capacity {
		return fmt.Errorf("%w: it holds %d bytes and %d are needed", errBuffer, out.capacity, out.size_needed)
	}
	copy(unsafe.Slice((*byte)(out.data), len(content)), content)
	return nil
}

// putRanks writes as many ranks as fit, and sets the count of all of them.
func putRanks(out *C.rc_ranks, ranks []int32) {
	out.count = C.size_t(len(ranks))
	copy(unsafe.Slice((*int32)(out.ranks), min(out.capacity, out.count)), ranks)
}
