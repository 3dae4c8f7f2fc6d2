package main

/*
#cgo CFLAGS: -I${SRCDIR}/../include -std=gnu11 -D_GNU_SOURCE -fexceptions -fno-plt
#cgo LDFLAGS: -Wl,--wrap=sigaction
#include "core_bridge.h"
*/
import "C"

func main() {}
