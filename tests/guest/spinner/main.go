// Command spinner is a second Go runtime for the tests, built with -buildmode=c-shared.
package main

import "C"

import (
	"runtime"
	"sync/atomic"
)

// collect_past_busy_loop returns only if this runtime gets its SIGURG: nothing else can stop a loop without
// calls for the collector.
//
//export collect_past_busy_loop
func collect_past_busy_loop() {
	var started, done atomic.Bool
	go func() {
		started.Store(true)
		for !done.Load() {
		}
	}()
	for !started.Load() {
		runtime.Gosched()
	}
	runtime.GC()
	done.Store(true)
}

func main() {}
