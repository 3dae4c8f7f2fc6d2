package dgl

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// dropSYN is a socket filter that drops the packets that open a connection. It sees a packet from its TCP header on.
var dropSYN = []unix.SockFilter{
	{Code: unix.BPF_LD | unix.BPF_B | unix.BPF_ABS, K: 13},         // Load TCP's flags.
	{Code: unix.BPF_JMP | unix.BPF_JSET | unix.BPF_K, K: 2, Jf: 1}, // Test SYN.
	{Code: unix.BPF_RET | unix.BPF_K, K: 0},                        // Drop the packet.
	{Code: unix.BPF_RET | unix.BPF_K, K: 1<<32 - 1},                // Keep all of it.
}

// maxTTL is above the time to live of any packet that has passed a router, and above Linux's default of 64.
const maxTTL = 255

// setAdmission says whether a listener answers new connections. While it does not, a sender's connect waits, and its
// kernel tries again. Closing the listener instead would give up the port, and would reset a sender that came right
// behind a probe.
//
// It uses two means, since neither always holds. Newer kernels allow the filter only with CAP_NET_ADMIN, and a minimum
// time to live lets in a neighbour that sends with maxTTL. A sender that passes both becomes a surplus connection.
func setAdmission(socket syscall.Conn, isOpen bool) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Control(func(fd uintptr) {
		minTTL := 0
		if isOpen {
			_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_DETACH_FILTER, 0)
		} else {
			minTTL = maxTTL
			program := unix.SockFprog{Len: uint16(len(dropSYN)), Filter: &dropSYN[0]}
			_ = unix.SetsockoptSockFprog(int(fd), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &program)
		}
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_MINTTL, minTTL)
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_IPV6, unix.IPV6_MINHOPCOUNT, minTTL)
	})
}
