package dgl

import (
	"slices"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The wire has no acknowledgement but TCP's, which the kernel gives for any connection that it has let in. A sender
// without a slot would therefore believe that its frames had arrived. The socket filters in this file prevent that.
// Each sees a packet from its TCP header on, and a connection inherits the filter of its listener.

// dropEndSignal drops a packet whose payload ends in a zero byte, as the end signal does. A sender cannot finish while
// its connection has this filter. Its kernel sends the packet again, about 200 ms later at first. Port probes and HTTP
// requests pass, so they free their slots without that delay.
var dropEndSignal = []unix.SockFilter{
	{Code: unix.BPF_LD | unix.BPF_B | unix.BPF_ABS, K: 12},  // Load the byte whose high half counts the header's words.
	{Code: unix.BPF_ALU | unix.BPF_RSH | unix.BPF_K, K: 4},  // Keep that half.
	{Code: unix.BPF_ALU | unix.BPF_MUL | unix.BPF_K, K: 4},  // Convert it to bytes.
	{Code: unix.BPF_MISC | unix.BPF_TAX},                    // X is the header's length.
	{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_LEN},         // Load the packet's length.
	{Code: unix.BPF_JMP | unix.BPF_JGT | unix.BPF_X, Jf: 5}, // Keep a packet without a payload.
	{Code: unix.BPF_ALU | unix.BPF_SUB | unix.BPF_K, K: 1},  // Step back to the last byte.
	{Code: unix.BPF_MISC | unix.BPF_TAX},                    // X is its offset.
	{Code: unix.BPF_LD | unix.BPF_B | unix.BPF_IND},         // Load it.
	{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, Jf: 1}, // Test it for zero.
	{Code: unix.BPF_RET | unix.BPF_K, K: 0},                 // Drop the packet.
	{Code: unix.BPF_RET | unix.BPF_K, K: 1<<32 - 1},         // Keep all of it.
}

// dropSYNAndEndSignal also drops the packets that open a connection.
var dropSYNAndEndSignal = slices.Concat([]unix.SockFilter{
	{Code: unix.BPF_LD | unix.BPF_B | unix.BPF_ABS, K: 13},         // Load TCP's flags.
	{Code: unix.BPF_JMP | unix.BPF_JSET | unix.BPF_K, K: 2, Jf: 1}, // Test SYN.
	{Code: unix.BPF_RET | unix.BPF_K, K: 0},                        // Drop the packet.
}, dropEndSignal)

// withDescriptor calls use, unless the socket is closed.
func withDescriptor(socket syscall.Conn, use func(fd int)) {
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) })
	}
}

// setFilter replaces a socket's filter. If the kernel refuses it, only the receiver's Drain reports a sender too many.
func setFilter(socket syscall.Conn, filter []unix.SockFilter) {
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	withDescriptor(socket, func(fd int) { _ = unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &program) })
}

func removeFilter(socket syscall.Conn) {
	withDescriptor(socket, func(fd int) { _ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DETACH_FILTER, 0) })
}

// droppedPackets counts the packets that a socket has dropped, with those of its filter.
func droppedPackets(socket syscall.Conn) uint32 {
	var counters [unix.SK_MEMINFO_VARS]uint32
	size := uint32(unsafe.Sizeof(counters))
	withDescriptor(socket, func(fd int) {
		_, _, _ = unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, unix.SO_MEMINFO,
			uintptr(unsafe.Pointer(&counters)), uintptr(unsafe.Pointer(&size)), 0)
	})
	return counters[unix.SK_MEMINFO_DROPS]
}
