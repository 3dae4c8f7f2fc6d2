package main

// #include "core_bridge.h"
// #cgo nocallback realloc
// #cgo nocallback free
import "C"

import (
	"runtime"
	"sync"
	"unsafe"
)

// cMemory is a dgl allocator that uses malloc, so a host may keep a message for as long as it likes and free it
// without entering Go.
type cMemory struct{}

// Grow reallocates a frame. When the receiver's backlog is long, one dedicated thread does it: glibc has an arena for
// each thread, and a goroutine that moved among threads would fill every arena to the backlog's size. Handing over to
// that thread is slow, but a long backlog means that the consumer is slower still.
func (cMemory) Grow(old []byte, size int, backlog int64) []byte {
	const longQueue = 2 << 20
	if backlog < longQueue {
		return reallocate(old, size)
	}
	grown := make(chan []byte, 1)
	allocatorThread() <- func() { grown <- reallocate(old, size) }
	return <-grown
}

var allocatorThread = sync.OnceValue(func() chan<- func() {
	requests := make(chan func())
	go func() {
		runtime.LockOSThread()
		for request := range requests {
			request()
		}
	}()
	return requests
})

func reallocate(old []byte, size int) []byte {
	grown := C.realloc(dataPointer(old), C.size_t(size))
	if grown == nil {
		return nil
	}
	return unsafe.Slice((*byte)(grown), size)
}

func (cMemory) Free(frame []byte) { C.free(dataPointer(frame)) }

// dataPointer returns the address of a slice's memory, or NULL if it has none.
func dataPointer(bytes []byte) unsafe.Pointer {
	if cap(bytes) == 0 {
		return nil
	}
	return unsafe.Pointer(unsafe.SliceData(bytes))
}

// arena lays arrays end to end in C's memory. If memory is nil, it only adds up their sizes.
type arena struct {
	memory []byte
	used   int
}

// place copies an array into the arena and returns its address there, which is NULL for an empty array.
func place[T any](a *arena, values []T) (first *T) {
	const alignment = 16
	bytes := bytesOf(values)
	if a.memory != nil && len(values) > 0 {
		copy(a.memory[a.used:], bytes)
		first = (*T)(dataPointer(a.memory[a.used:]))
	}
	a.used += (len(bytes) + alignment - 1) &^ (alignment - 1)
	return first
}

func bytesOf[T any](values []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), uintptr(len(values))*unsafe.Sizeof(*new(T)))
}
