package endpoint

import (
	"net"
	"os"

	"golang.org/x/sys/unix"

	"rankcall/engine/internal/errs"
)

// ErrOtherUser says that the other end of a Unix socket is not this user's.
var ErrOtherUser = errs.State("the process at the other end belongs to another user")

// RequireOwnUser asks the kernel who the other end is, because an abstract socket has no permissions.
func RequireOwnUser(socket *net.UnixConn) error {
	var peer *unix.Ucred
	raw, err := socket.SyscallConn()
	if err == nil {
		_ = raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	}
	if err == nil && (peer == nil || int(peer.Uid) != os.Geteuid()) {
		return ErrOtherUser
	}
	return err
}
