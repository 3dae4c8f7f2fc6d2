// Command capi is librankcall.so, built with -buildmode=c-shared.
//
// The public functions are written in C, against the headers in include/. They check handles and pointers,
// record events, and call the host's hooks. For each decision they call a Go function named rc_go_*, always
// through RC_GO (guard.h). Go never calls the host, and waits happen in C.
package main

/*
#cgo CFLAGS: -I${SRCDIR}/../include -std=gnu11 -D_GNU_SOURCE -fexceptions -fno-plt
#cgo LDFLAGS: -Wl,--wrap=sigaction
#include "bridge.h"
*/
import "C"

import "runtime"

// Go sizes itself for the whole machine, which on 192 cores costs the host dozens of threads.
const defaultParallelism = 2

func init() { runtime.GOMAXPROCS(defaultParallelism) }

//export rc_go_set_parallelism
func rc_go_set_parallelism(threads C.int32_t, failure *C.rankcall_error) C.rankcall_code {
	return answer(failure, func() error {
		runtime.GOMAXPROCS(int(threads))
		return nil
	})
}

func main() {}
