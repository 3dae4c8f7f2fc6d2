//go:build race

package brpc

import (
	"runtime"
	"unsafe"
)

// Package syscall tells the race detector that a read comes after the write of its bytes, and raw system calls do not.
// Without these two functions, a handler would seem to race with a caller in the same process.

var sockets byte

func noteSending()  { runtime.RaceReleaseMerge(unsafe.Pointer(&sockets)) }
func noteReceived() { runtime.RaceAcquire(unsafe.Pointer(&sockets)) }
