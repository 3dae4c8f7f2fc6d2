// Package rig runs the rankcall command as real processes, for tests.
package rig

import (
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

var binary, moduleDir string

// Main builds the command and runs the tests.
func Main(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // The tests mostly wait. The command line still overrides this.
	if err := buildAndRun(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func buildAndRun(m *testing.M) error {
	dir, err := os.MkdirTemp("", "rankcall-test")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	goMod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return fmt.Errorf("go env: %w", err)
	}
	binary, moduleDir = filepath.Join(dir, "rankcall"), filepath.Dir(strings.TrimSpace(string(goMod)))
	output, err := exec.Command("go", "build", "-buildvcs=false", "-o", binary, "rankcall/engine/cmd/rankcall").CombinedOutput()
	if err != nil {
		return fmt.Errorf("go build: %w\n%s", err, output)
	}
	m.Run()
	return nil
}

// dependOnSources keeps go test from reusing a result after the command has changed. It watches the directories
// that a running test opens, but cannot see what a child process built.
var dependOnSources = sync.OnceValue(func() error {
	return filepath.WalkDir(filepath.Join(moduleDir, "engine"), func(_ string, _ fs.DirEntry, err error) error { return err })
})
