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

// cMemory is malloc's, which a host may keep for as long as it likes and free without entering Go.
type cMemory struct{}

// Grow leaves a long queue to one thread. glibc has an arena for each, and a goroutine that wandered among them would
// fill every one to the queue's size. Handing over is slow, but so is whoever has let the queue grow.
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
	grown := C.realloc(start(old), C.size_t(size))
	if grown == nil {
		return nil
	}
	return unsafe.Slice((*byte)(grown), size)
}

func (cMemory) Free(frame []byte) { C.free(start(frame)) }

// start is NULL for a slice without memory.
func start(bytes []byte) unsafe.Pointer {
	if cap(bytes) == 0 {
		return nil
	}
	return unsafe.Pointer(unsafe.SliceData(bytes))
}

// arena lays arrays end to end in C's memory. Without any, it only measures them.
type arena struct {
	memory []byte
	used   int
}

// place gives NULL for an empty array.
func place[T any](a *arena, values []T) (first *T) {
	const alignment = 16
	bytes := bytesOf(values)
	if a.memory != nil && len(values) > 0 {
		copy(a.memory[a.used:], bytes)
		first = (*T)(start(a.memory[a.used:]))
	}
	a.used += (len(bytes) + alignment - 1) &^ (alignment - 1)
	return first
}

func bytesOf[T any](values []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), uintptr(len(values))*unsafe.Sizeof(*new(T)))
}
