package main

// #include "core_bridge.h"
import "C"

import (
	"runtime"
	"slices"
	"unsafe"
)

// pin returns a pointer to a slice's values that C may keep until the pinner is unpinned. It is NULL for an empty
// slice.
func pin[T any](pinner *runtime.Pinner, values []T) unsafe.Pointer {
	if len(values) == 0 {
		return nil
	}
	pinner.Pin(&values[0])
	return unsafe.Pointer(&values[0])
}

// pinStructs pins a copy of the structs in plain bytes, so that C may shorten them to the caller's size without
// misleading the garbage collector. All that the structs point to must be pinned too.
func pinStructs[T any](pinner *runtime.Pinner, values ...T) *T {
	return (*T)(pin(pinner, slices.Clone(bytesOf(values))))
}

// pinText pins a NUL-terminated copy of text.
func pinText(pinner *runtime.Pinner, text string) *C.char {
	return (*C.char)(pin(pinner, append([]byte(text), 0)))
}

// pinnedQueue holds the requests or messages that C takes one at a time and answers later. The service's lock guards
// it.
//
// An item is first in queued. When C takes it, it moves to open under an id that is never reused, and whatever C was
// shown of it stays pinned until it is removed or the service closes.
type pinnedQueue[T any] struct {
	queued []*pinnedItem[T]
	open   map[C.uint64_t]*pinnedItem[T]
	lastID C.uint64_t
}

type pinnedItem[T any] struct {
	item   T
	id     C.uint64_t
	pinner runtime.Pinner
}

func (q *pinnedQueue[T]) queue(item T) { q.queued = append(q.queued, &pinnedItem[T]{item: item}) }

func (q *pinnedQueue[T]) waiting() bool { return len(q.queued) > 0 }

// next moves the oldest queued item to open and returns it. It returns nil if no item is queued.
func (q *pinnedQueue[T]) next() (oldest *pinnedItem[T]) {
	if !q.waiting() {
		return nil
	}
	if q.open == nil {
		q.open = map[C.uint64_t]*pinnedItem[T]{}
	}
	q.lastID++
	oldest, q.queued[0], q.queued = q.queued[0], nil, q.queued[1:]
	oldest.id, q.open[q.lastID] = q.lastID, oldest
	return oldest
}

// remove takes an item out of open, or returns nil if the id is not open. The caller unpins the item only after its
// last use, since C may pass the item's own bytes back as its answer.
func (q *pinnedQueue[T]) remove(id C.uint64_t) *pinnedItem[T] {
	returned := q.open[id]
	delete(q.open, id)
	return returned
}

func (q *pinnedQueue[T]) unpinAll() {
	for _, open := range q.open {
		open.pinner.Unpin()
	}
}
