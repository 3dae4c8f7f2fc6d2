package mtls_test

import (
	"crypto/tls"
	"io"
	"net"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"rankcall/engine/mtls"
)

func load(t *testing.T, config mtls.Config) *mtls.Source {
	t.Helper()
	source, _ := loadWatched(t, config)
	return source
}

func loadWatched(t *testing.T, config mtls.Config) (*mtls.Source, *observer.ObservedLogs) {
	t.Helper()
	core, warnings := observer.New(zap.WarnLevel)
	source, err := mtls.Load(config, zap.New(core))
	require.NoError(t, err)
	return source, warnings
}

type outcome struct {
	serverErr, clientErr error
	client               tls.ConnectionState
}

func handshake(server, client *tls.Config) (o outcome) {
	// With a relay between them, an alert does not have to wait for the other end to stop writing.
	serverEnd, serverRelay := net.Pipe()
	clientEnd, clientRelay := net.Pipe()
	relay := func(to, from net.Conn) {
		io.Copy(to, from)
		to.Close()
		io.Copy(io.Discard, from)
	}
	go relay(serverRelay, clientRelay)
	go relay(clientRelay, serverRelay)

	served := make(chan error)
	go func() {
		_, err := tls.Server(serverEnd, server).Write([]byte{1})
		serverEnd.Close()
		served <- err
	}()
	conn := tls.Client(clientEnd, client)
	_, o.clientErr = io.ReadFull(conn, make([]byte, 1))
	o.client = conn.ConnectionState()
	clientEnd.Close()
	o.serverErr = <-served
	return o
}

func connect(t *testing.T, server, client *tls.Config) tls.ConnectionState {
	t.Helper()
	o := handshake(server, client)
	require.NoError(t, o.serverErr)
	require.NoError(t, o.clientErr)
	return o.client
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

func write(t *testing.T, path, content string) {
	t.Helper()
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
}

const fromOpenSSL = "testdata/openssl/"

func openSSLConfig(key, password string) mtls.Config {
	return mtls.Config{
		CertFile: fromOpenSSL + "good.pem", KeyFile: fromOpenSSL + key, KeyPassword: password,
		CAFiles: []string{fromOpenSSL + "ca.pem"},
	}
}
