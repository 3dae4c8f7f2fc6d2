package main

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/ps"
	"rankcall/engine/transport"
	"rankcall/tests/processes/rig"
)

const psConfig = `server_param { downpour_server_param {  # As on every server.
  downpour_table_param { table_id: 0 table_class: "MemoryDenseTable" accessor { fea_dim: 999 }
    common { name: "sum" params: "Param" initializers: "fill_constant&2" } }
  downpour_table_param { table_id: 1 table_class: "BarrierTable" common { trainer_num: 2 } }
} }
`

func psConfigFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "tables.txt")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o666))
	return path
}

func TestPSServerRefusesBadFlags(t *testing.T) {
	config := psConfigFile(t, psConfig)
	server := "ps-server --listen 127.0.0.1:0 --config " + config + " "
	for line, want := range map[string]string{
		"ps-server --listen 127.0.0.1:0": "--config is required",
		"ps-server --config " + config:   "--listen is required",

		server + "--servers 0":                    "above zero",
		server + "--servers 2":                    "--index is required",
		server + "--servers 2 --index 2":          "from 0 to 1, not 2",
		server + "--index=-1":                     "not -1",
		server + "--listen 8500":                  "is not an address",
		server + "--data-dir=":                    "--data-dir is empty",
		server + "--data-dir " + config:           "not a directory",
		server + "--load=":                        "--load is empty",
		server + "--load s":                       "needs a data directory",
		server + "--memory-limit 1G":              "--memory-limit",
		server + "--barrier-timeout 30":           "a number and a unit",
		server + "--max-body-size 0":              "above zero",
		server + "--max-body-size 1024":           "table 0 needs more than 1 servers",
		server + "--tls-cert=":                    "TLS needs all of",
		server + "--config " + config + ".absent": "no such file",
		server + "--config " + t.TempDir():        "is a directory",

		server + "--load absent --data-dir " + t.TempDir():               "the save to start from",
		server + "--peers 127.0.0.1:1,127.0.0.1:2":                       "--index is required",
		server + "--peers 127.0.0.1:1,127.0.0.1:2 --index 0 --servers 3": "have 2 addresses",
		server + "--peers 127.0.0.1:1, --index 0":                        "server 1 has no address",

		server + "--config " + psConfigFile(t, ""):                                                "tables.txt: there are 0 tables",
		server + "--config " + psConfigFile(t, strings.Replace(psConfig, "fea_dim", "feadim", 1)): "(line 2:81): unknown field: feadim",
	} {
		ctx, cancel := context.WithTimeout(t.Context(), rig.Timeout)
		code, stdout, stderr := runCommand(ctx, line)
		cancel()
		assert.Equal(t, 2, code, line)
		assert.Contains(t, stderr, want, line)
		assert.NotContains(t, stderr, "bad argument", line)
		assert.Empty(t, stdout, line)
	}
	_, help, _ := runCommand(t.Context(), "help ps-server")
	assert.Contains(t, help, "--barrier-timeout TIME")
}

func TestPSServerRunsUntilItIsStopped(t *testing.T) {
	config, data := psConfigFile(t, "\uFEFF"+strings.ReplaceAll(psConfig, "\n", "\r\n")), filepath.Join(t.TempDir(), "new")
	server, address := rig.PSServer(t, config, "--data-dir", data, "--barrier-timeout", "10ms")
	tables, err := ps.NewTables(psConfig)
	require.NoError(t, err)
	client, err := ps.NewClient(ps.ClientConfig{Tables: tables, Servers: []string{address}})
	require.NoError(t, err)
	defer client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), rig.Timeout)
	defer cancel()
	require.NoError(t, client.Save(ctx, 0, "s", ps.Checkpoint).Wait())
	assert.FileExists(t, data+"/s/000/part-000.gz")
	err = client.Barrier(ctx, 1, ps.SendBarrier).Wait()
	assert.ErrorIs(t, err, transport.ErrTimeout)
	assert.ErrorContains(t, err, "waited for 10ms")
	require.NoError(t, client.StopServer(ctx).Wait())
	assert.Zero(t, server.ExitCode())

	server, _ = rig.PSServer(t, config)
	server.Signal(syscall.SIGTERM)
	assert.Equal(t, 128+int(syscall.SIGTERM), server.ExitCode())
}
