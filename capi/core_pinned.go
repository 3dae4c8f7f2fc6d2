package main

// #include "core_bridge.h"
import "C"

import (
	"runtime"
	"slices"
	"unsafe"
)

// lend gives what C may keep of a slice until it is unpinned: NULL if it is empty.
func lend[T any](pinner *runtime.Pinner, values []T) unsafe.Pointer {
	if len(values) == 0 {
		return nil
	}
	pinner.Pin(&values[0])
	return unsafe.Pointer(&values[0])
}

// lendStructs lends a copy in plain bytes, which C may rearrange to the caller's stride without misleading the
// collector. All that the structs point to must be pinned.
func lendStructs[T any](pinner *runtime.Pinner, values ...T) *T {
	return (*T)(lend(pinner, slices.Clone(bytesOf(values))))
}

func lendText(pinner *runtime.Pinner, text string) *C.char {
	return (*C.char)(lend(pinner, append([]byte(text), 0)))
}

// loans are the items behind a pull call: those that wait for it, and those that C has under an id. The service's lock
// guards them.
type loans[T any] struct {
	queued []*loan[T]
	open   map[C.uint64_t]*loan[T]
	lastID C.uint64_t
}

type loan[T any] struct {
	item T
	id   C.uint64_t
	lent runtime.Pinner
}

func (l *loans[T]) queue(item T) { l.queued = append(l.queued, &loan[T]{item: item}) }

func (l *loans[T]) waiting() bool { return len(l.queued) > 0 }

// next opens the oldest, or is nil.
func (l *loans[T]) next() (oldest *loan[T]) {
	if !l.waiting() {
		return nil
	}
	if l.open == nil {
		l.open = map[C.uint64_t]*loan[T]{}
	}
	l.lastID++
	oldest, l.queued[0], l.queued = l.queued[0], nil, l.queued[1:]
	oldest.id, l.open[l.lastID] = l.lastID, oldest
	return oldest
}

// takeBack is nil if the id is not open. The caller unpins it after its last use, since C may pass its bytes back.
func (l *loans[T]) takeBack(id C.uint64_t) *loan[T] {
	returned := l.open[id]
	delete(l.open, id)
	return returned
}

func (l *loans[T]) unpinAll() {
	for _, open := range l.open {
		open.lent.Unpin()
	}
}
