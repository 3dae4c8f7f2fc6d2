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

// reserve returns the first size bytes of the buffer, or an error if it is too short. It sets the size needed either way.
func reserve(out *C.rc_buffer, size int) ([]byte, error) {
	out.size_needed = C.size_t(size)
	if out.size_needed > out.capacity {
		return nil, fmt.Errorf("%w: it holds %d bytes and %d are needed", errBuffer, out.capacity, out.size_needed)
	}
	return unsafe.Slice((*byte)(out.data), size), nil
}

// putWhole writes all of content or none of it, and sets the size needed either way.
func putWhole(out *C.rc_buffer, content []byte) error {
	room, err := reserve(out, len(content))
	copy(room, content)
	return err
}

// putTerminated is putWhole for text, which it ends with a NUL.
func putTerminated[T string | []byte](out *C.rc_buffer, text T) error {
	room, err := reserve(out, len(text)+1)
	if err == nil {
		room[copy(room, text)] = 0
	}
	return err
}

// putRanks writes as many ranks as fit, and sets the count of all of them.
func putRanks(out *C.rc_ranks, ranks []int32) {
	out.count = C.size_t(len(ranks))
	copy(unsafe.Slice((*int32)(out.ranks), min(out.capacity, out.count)), ranks)
}
