package link

import (
	"io"
	"net"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/snapshot/internal/frame"
	"rankcall/engine/snapshot/internal/parity"
)

func TestLentBytesCountOnlyOnceTheyAreConfirmed(t *testing.T) {
	for _, confirmed := range []bool{true, false} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		defer listener.Close()
		go func() {
			conn, err := listener.Accept()
			if assert.NoError(t, err) {
				defer conn.Close()
				assert.NoError(t, frame.Read(conn, maxRequest, &request{}))
				_, _ = conn.Write(append(frame.Encode(answer{Lent: true}), "bytes"...))
				if confirmed {
					_, _ = io.CopyN(conn, conn, 1)
				}
			}
		}()

		client := &Client{Received: new(atomic.Int64)}
		defer client.Close()
		source, err := client.Open(t.Context(), listener.Addr().String(), parity.Range{Size: 5})
		require.NoError(t, err)
		_, err = io.ReadFull(source, make([]byte, 5))
		assert.Equal(t, confirmed, err == nil, err)
		assert.NoError(t, source.Close())
	}
}
