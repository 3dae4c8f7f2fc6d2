package main

// #include "core_bridge.h"
import "C"

import (
	"runtime"
	"sync"
)

const (
	// Go sizes itself for the whole machine, which on 192 cores costs the host dozens of threads.
	defaultParallelism = 2
	usualThreads       = 8
)

func init() {
	runtime.GOMAXPROCS(defaultParallelism)
	// From about 190 cores on, the runtime collects garbage once before this runs, with a thread for every four cores.
	threads, _ := runtime.ThreadCreateProfile(nil)
	endIdleThreads(threads - usualThreads)
}

// endIdleThreads ends this many of the runtime's threads. The only way to end a thread is to lock a goroutine to it
// and let the goroutine return.
func endIdleThreads(count int) {
	var locked sync.WaitGroup
	end := make(chan struct{})
	for range count {
		locked.Add(1)
		go func() {
			runtime.LockOSThread()
			locked.Done()
			<-end
		}()
	}
	locked.Wait()
	close(end)
}

//export rc_go_set_parallelism
func rc_go_set_parallelism(threads C.int32_t, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		runtime.GOMAXPROCS(int(threads))
		return nil
	})
}
