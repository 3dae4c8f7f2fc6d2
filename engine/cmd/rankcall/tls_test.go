package main

import (
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/youmark/pkcs8"

	"rankcall/engine/internal/testcert"
	"rankcall/engine/mtls"
	"rankcall/tests/processes/rig"
)

func flagsOf(c mtls.Config) []string {
	return []string{"--tls-cert", c.CertFile, "--tls-key", c.KeyFile, "--tls-ca", c.CAFiles[0], "--tls-crl", c.CRLFiles[0]}
}

func writeFile(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path
}

func readFile(t *testing.T, path string) []byte {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return content
}

func flagsWithPassword(t *testing.T, c mtls.Config) []string {
	block, _ := pem.Decode(readFile(t, c.KeyFile))
	key, err := pkcs8.ParsePKCS8PrivateKey(block.Bytes)
	require.NoError(t, err)
	encrypted, err := pkcs8.MarshalPrivateKey(key, []byte("open sesame"), nil)
	require.NoError(t, err)
	c.KeyFile = writeFile(t, pem.EncodeToMemory(&pem.Block{Type: "ENCRYPTED PRIVATE KEY", Bytes: encrypted}))
	return append(flagsOf(c), "--tls-key-password-file", writeFile(t, []byte("open sesame\r\n")))
}

func flagsWithInfo(t *testing.T, c mtls.Config) []string {
	caDir, caFile := filepath.Split(c.CAFiles[0])
	info := fmt.Appendf(nil, "tlsCert: %s;\ntlsCaPath: %s; tlsCaFile: %s;\ntlsPk: %s", c.CertFile, caDir, caFile, readFile(t, c.KeyFile))
	return []string{"--tls-info-file", writeFile(t, info)}
}

func TestTLSEndToEnd(t *testing.T) {
	ca := testcert.New(t)
	revoked := ca.Revoked()
	foreign := testcert.New(t).Valid()
	foreign.CAFiles, foreign.CRLFiles = revoked.CAFiles, revoked.CRLFiles
	c := rig.Listen(t, 4, flagsOf(ca.Valid())...)

	for cause, config := range map[string]mtls.Config{"revoked": revoked, "unknown authority": foreign} {
		intruder := rig.Worker(t, c.Address, "0", flagsOf(config)[:6]...)
		c.AwaitLog("rejected a connection.*" + cause)
		intruder.Kill()
	}
	assert.Equal(t, "absent", c.Status().Ranks[0].State)

	rig.Worker(t, c.Address, "0-1", flagsWithPassword(t, ca.Valid())...)
	rig.Worker(t, c.Address, "2", flagsWithInfo(t, ca.Valid())...)
	victim := rig.Worker(t, c.Address, "3", flagsOf(ca.Valid())...)
	report := c.Call(`{"name":"echo","payload_base64":"/wA="}`)
	require.Equal(t, []string{"ok", "ok", "ok", "ok"}, report.States())
	assert.Equal(t, []byte{255, 0}, report.Ranks[3].Data)

	victim.Kill()
	assert.Equal(t, []string{"ok", "ok", "ok", "lost"}, c.Call(`{"name":"echo"}`).States())
}

func TestFailoverUnderTLS(t *testing.T) {
	const save = `{"name":"checkpoint","id":"save"}`
	ca, runs, first, next := testcert.New(t), rig.NewRunLog(t), rig.ReserveAddress(t), rig.ReserveAddress(t)
	old := rig.Listen(t, 3, append(flagsOf(ca.Valid()), "--listen", first, "--heartbeat-timeout", "3s")...)
	rig.Worker(t, old.Address+","+next, "0-2", append(flagsOf(ca.Valid()), runs.Flag())...)
	require.True(t, old.Call(`{"name":"checkpoint","id":"save","ranks":"0-1"}`).OK)
	standby := rig.Listen(t, 3, append(flagsOf(ca.Valid()), "--listen", next)...)

	old.Stop()
	report := standby.Call(save)
	assert.True(t, report.OK)
	assert.Equal(t, []int{0, 1}, report.Recalled())
	old.Signal(syscall.SIGCONT)
	old.RequireFenced(rig.Report{}) // By a visit, which takes a handshake of its own.

	standby.Kill()
	restarted := rig.Listen(t, 3, append(flagsOf(ca.Valid()), "--listen", next)...)
	assert.Equal(t, []int{0, 1, 2}, restarted.Call(save).Recalled())
	runs.RequireOnce(3, "save")
}
