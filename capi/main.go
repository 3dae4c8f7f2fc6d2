// Command capi is librankcall.so, built with -buildmode=c-shared.
//
// The public functions are written in C, against the headers in include/. They check handles and pointers,
// record events, and call the host's hooks. For each decision they call a Go function named rc_go_*, always
// through RC_GO (core_guard.h). Go never calls the host, and waits happen in C.
package main

/*
#cgo CFLAGS: -I${SRCDIR}/../include -std=gnu11 -D_GNU_SOURCE -fexceptions -fno-plt
#cgo LDFLAGS: -Wl,--wrap=sigaction
#include "core_bridge.h"
*/
import "C"

func main() {}
