package rig

import (
	"os/exec"
	"testing"
)

// PSServer starts a parameter server on loopback, and gives its address.
func PSServer(t *testing.T, config string, flags ...string) (*Process, string) {
	t.Helper()
	p := Local.start(t, func(*exec.Cmd) {}, append([]string{"ps-server", "--config", config, "--listen", "127.0.0.1:0"}, flags...)...)
	return p, p.AwaitLog(`listening.*"address": "([^"]+)"`)[1]
}
