// Package guest keeps the list of sockets that a forked child of the host process must close. A data loader
// that kept them would hide its parent's death from every peer.
//
// It can be imported only because the C library hands the list to its fork handler. It may change in any
// release.
package guest

import (
	"sync/atomic"
	"syscall"
)

// Sockets has a bit for each descriptor, up to Linux's default ceiling. It is a bitmap so that a child can read
// it without a lock.
var Sockets [1 << 20 / 64]atomic.Uint64

// Opened lists a descriptor.
func Opened(fd int) {
	if fd/64 < len(Sockets) {
		Sockets[fd/64].Or(1 << (fd % 64))
	}
}

// Closing takes a descriptor off the list. Call it before closing, while the number is still the socket's.
func Closing(fd int) {
	if fd/64 < len(Sockets) {
		Sockets[fd/64].And(^(uint64(1) << (fd % 64)))
	}
}

// Track lists a socket of package net, and returns what to call before closing it.
func Track(socket syscall.Conn) (closing func()) {
	fd := -1
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(own uintptr) { fd = int(own) })
	}
	if fd < 0 {
		return func() {} // It is closed already.
	}
	Opened(fd)
	return func() { Closing(fd) }
}
