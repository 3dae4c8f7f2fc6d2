package snapshot

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// FuzzLink sends a request of another keeper, with the right job, version and generation, to a keeper that has state.
func FuzzLink(f *testing.F) {
	f.Add(`"range":{"generation":%s,"role":0,"offset":0,"size":100}`)
	f.Add(`"range":{"generation":%s,"role":0,"parity":true,"offset":9223372036854775807,"size":9223372036854775807}`)
	f.Add(`"range":{"generation":%s,"role":-5,"offset":-1,"size":9}`)
	f.Add(`"manifest":{"generation":%s,"role":99}`)
	f.Add(`"manifest":null,"other":%s`)
	f.Fuzz(func(t *testing.T, fields string) {
		j := newJob(t, 2, KeeperConfig{})
		j.startRanks(0, 1)
		j.commit(1)
		k := j.keepers[0]
		var id string
		k.change(func() {
			committed := k.core.Report().Committed.ID
			id = fmt.Sprintf(`{"epoch":%d,"run":%d,"turn":%d}`, committed.Epoch, committed.Run, committed.Turn)
		})
		request := fmt.Sprintf(`{"version":1,"job":%q,%s}`, j.name, strings.ReplaceAll(fields, "%s", id))

		conn, err := net.Dial("tcp", k.Address())
		require.NoError(t, err)
		defer conn.Close()
		_, _ = conn.Write(append(binary.LittleEndian.AppendUint32(nil, uint32(len(request))), request...))
		_ = conn.(*net.TCPConn).CloseWrite()
		_, _ = io.Copy(io.Discard, conn)
		j.resumesFrom(1)
	})
}
