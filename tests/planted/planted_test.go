//go:build planted

// Package planted tests the simulations: each bug here is compiled into the engine, and must be caught.
package planted

import (
	"encoding/json"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// A bug replaces the text right with wrong in a file. The simulation must then fail with a message that matches caughtAs.
type bug struct{ name, file, right, wrong, caughtAs string }

// A simulation is a test in the directory dir. That and the files of its bugs are under root.
type simulation struct{ root, dir, test string }

func (s simulation) catches(t *testing.T, bugs []bug) {
	for _, bug := range bugs {
		t.Run(bug.name, func(t *testing.T) {
			original, err := filepath.Abs(filepath.Join("../..", s.root, bug.file))
			require.NoError(t, err)
			source, err := os.ReadFile(original)
			require.NoError(t, err)
			require.Equal(t, 1, strings.Count(string(source), bug.right), "the code has changed: plant this bug anew")

			planted, overlay := filepath.Join(t.TempDir(), "planted.go"), filepath.Join(t.TempDir(), "overlay.json")
			require.NoError(t, os.WriteFile(planted, []byte(strings.Replace(string(source), bug.right, bug.wrong, 1)), 0o600))
			mapping, err := json.Marshal(map[string]any{"Replace": map[string]string{original: planted}})
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(overlay, mapping, 0o600))

			output, _ := exec.Command("go", "test", "-vet=off", "-overlay", overlay, "-run", "^"+s.test+"$", path.Join("rankcall", s.root, s.dir)).CombinedOutput()
			require.Regexp(t, "(?:"+bug.caughtAs+").*\n.*replay with", string(output))
		})
	}
}
