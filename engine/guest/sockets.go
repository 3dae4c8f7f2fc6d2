// Package guest keeps the list of sockets that a forked child of the host process must close. A data loader
// that kept them would hide its parent's death from every peer.
//
// The package is outside internal only because the C library hands the list to its fork handler.
//
// Unstable: exported for this module's own use, and may change in any release.
package guest

import (
	"sync/atomic"
	"syscall"
)

// Sockets has a bit for each descriptor, up to Linux's default ceiling. It is a bitmap so that a child can read
// it without a lock.
var Sockets [1 << 20 / 64]atomic.Uint64

// Opened adds a descriptor to the list.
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

// Track adds a socket of package net to the list. Call the returned function before closing the socket.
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
