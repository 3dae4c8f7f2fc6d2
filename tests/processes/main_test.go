// Package processes tests the controller and workers as real processes that are killed, stopped and cut off.
package processes

import (
	"testing"

	"rankcall/tests/processes/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
