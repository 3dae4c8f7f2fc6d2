//go:build partition

// Package partition tests failover and snapshots between real processes in network namespaces that nftables cuts apart.
package partition

import (
	"testing"

	"rankcall/tests/processes/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
