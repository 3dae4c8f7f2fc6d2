package rig

import (
	"context"
	"fmt"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// Host runs a function so that the processes and sockets that it makes are on some network.
type Host func(func() error) error

// Local is the network of the test itself.
var Local Host = func(do func() error) error { return do() }

// Listen starts a controller on loopback.
func Listen(t *testing.T, world int, flags ...string) *Controller {
	t.Helper()
	return Local.Listen(t, world, flags...)
}

// Worker starts a worker on loopback.
func Worker(t *testing.T, address, ranks string, flags ...string) *Process {
	t.Helper()
	return Local.Worker(t, address, ranks, flags...)
}

func (h Host) dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = h(func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// ReserveAddress gives a loopback address at which controllers may come and go. A socket that is bound but never
// listens keeps the kernel from handing its port to anyone else in between.
func ReserveAddress(t *testing.T) string {
	t.Helper()
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	t.Cleanup(func() { _ = unix.Close(socket) })
	require.NoError(t, unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1))
	require.NoError(t, unix.Bind(socket, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	bound, err := unix.Getsockname(socket)
	require.NoError(t, err)
	return fmt.Sprint("127.0.0.1:", bound.(*unix.SockaddrInet4).Port)
}
