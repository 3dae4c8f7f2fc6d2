package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"rankcall/engine/internal/pb"
	"rankcall/engine/ps"
	"rankcall/tests/processes/rig"
)

const paddleSaveAll, paddleStop = 6, 12

// askAsPaddle sends one of Paddle's commands with a path. As Paddle's client does, it ignores what the answer says.
func askAsPaddle(t *testing.T, address string, command uint32, path string) {
	meta, err := proto.Marshal(&pb.Meta{
		Request: &pb.RequestMeta{Service: new("paddle.distributed.PsService"), Method: new("service")}, CorrelationId: new(int64(1)),
	})
	require.NoError(t, err)
	message, err := proto.Marshal(&pb.PsRequest{
		Command: &command, Table: new(uint32(ps.AllTables)), Params: [][]byte{[]byte(path), []byte("0")},
	})
	require.NoError(t, err)
	head := binary.BigEndian.AppendUint32([]byte("PRPC"), uint32(len(meta)+len(message)))
	head = binary.BigEndian.AppendUint32(head, uint32(len(meta)))
	conn, err := net.Dial("tcp", address)
	require.NoError(t, err)
	defer conn.Close()
	require.NoError(t, conn.SetDeadline(time.Now().Add(rig.Timeout)))
	_, err = conn.Write(slices.Concat(head, meta, message))
	require.NoError(t, err)
	_, err = io.ReadFull(conn, head)
	require.NoError(t, err)
}

func TestPSServerFailsForASaveThatPaddleAskedForInVain(t *testing.T) {
	for name, stop := range map[string]func(*rig.Process, string){
		"client": func(_ *rig.Process, address string) { askAsPaddle(t, address, paddleStop, "") },
		"signal": func(server *rig.Process, _ string) { server.Signal(syscall.SIGTERM) },
	} {
		server, address := rig.PSServer(t, psConfigFile(t, psConfig))
		askAsPaddle(t, address, paddleSaveAll, "fleet")
		stop(server, address)
		assert.Equal(t, 1, server.ExitCode(), name)
		assert.Regexp(t, `rankcall ps-server: .*saves have failed.*fleet.*data directory`, server.Log(), name)
	}
}

func TestPSServersSaveForPaddleOnlyWithPeers(t *testing.T) {
	config, data := psConfigFile(t, psConfig), t.TempDir()
	addresses := []string{rig.ReserveAddress(t), rig.ReserveAddress(t)}
	start := func(flags ...string) (servers []*rig.Process) {
		for index, address := range addresses {
			server, _ := rig.PSServer(t, config, append(flags, "--listen", address, "--index", fmt.Sprint(index), "--data-dir", data)...)
			servers = append(servers, server)
		}
		return servers
	}
	saveAndStop := func(servers []*rig.Process) (codes []int) {
		for _, command := range []uint32{paddleSaveAll, paddleStop} {
			for _, address := range addresses {
				askAsPaddle(t, address, command, "fleet")
			}
		}
		for _, server := range servers {
			codes = append(codes, server.ExitCode())
		}
		return codes
	}

	servers := start("--servers", "2")
	assert.Equal(t, []int{1, 1}, saveAndStop(servers))
	assert.Contains(t, servers[0].Log(), "--peers")
	assert.Equal(t, []int{0, 0}, saveAndStop(start("--peers", strings.Join(addresses, ","))))

	start("--servers", "2", "--load", "fleet")
	tables, err := ps.NewTables(psConfig)
	require.NoError(t, err)
	client, err := ps.NewClient(ps.ClientConfig{Tables: tables, Servers: addresses})
	require.NoError(t, err)
	defer client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), rig.Timeout)
	defer cancel()
	isInitial, err := client.IsInitial(ctx, 0).Wait()
	require.NoError(t, err)
	assert.False(t, isInitial)
}
