package endpoint_test

import (
	"errors"
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"rankcall/engine/action"
	"rankcall/engine/guest"
	"rankcall/engine/internal/endpoint"
)

// Of well-formed addresses, just the IP addresses off loopback need leave. Nothing is looked up or dialled.
func FuzzCheck(f *testing.F) {
	for _, seed := range []string{
		"127.0.0.1:29600", "[::1]:0", "[::ffff:127.0.0.2]:1", "[::ffff:192.0.2.1]:1", "[fe80::1%eth0]:1", "0.0.0.0:1",
		"host:65535", "host:65536", "host:http", ":1", "::1:1", "",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, address string) {
		guarded := endpoint.Check(address, false)
		if err := endpoint.Check(address, true); err != nil {
			require.ErrorIs(t, err, action.ErrArgument)
			require.Equal(t, err, guarded)
			return
		}
		host, port, err := net.SplitHostPort(address)
		require.NoError(t, err)
		require.NotEmpty(t, host)
		require.Regexp(t, `^0*[0-9]{1,5}$`, port)
		if bare, zone, _ := strings.Cut(host, "%"); zone != "" && strings.Contains(bare, ":") {
			host = bare
		}
		ip := net.ParseIP(host)
		exposed := ip != nil && !ip.IsLoopback()
		require.Equal(t, exposed, errors.Is(guarded, endpoint.ErrExposed))
		require.Equal(t, exposed, guarded != nil)
	})
}

func TestAnAcceptedConnectionIsListedForForkedChildrenUntilItCloses(t *testing.T) {
	listener, err := endpoint.Listen("127.0.0.1:0", false)
	require.NoError(t, err)
	defer listener.Close()
	client, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	defer client.Close()
	conn, err := listener.Accept()
	require.NoError(t, err)

	raw, err := conn.(syscall.Conn).SyscallConn()
	require.NoError(t, err)
	var fd uintptr
	require.NoError(t, raw.Control(func(own uintptr) { fd = own }))
	listed := func() bool { return guest.Sockets[fd/64].Load()&(1<<(fd%64)) != 0 }
	require.True(t, listed())
	require.NoError(t, conn.Close())
	require.False(t, listed())
}
