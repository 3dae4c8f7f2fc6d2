package rig

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Commands are what a [Program] can be told. Each takes a number, which some ignore.
type Commands map[string]func(ctx context.Context, number int) error

// Obey is the main loop of a [Program]. It answers each line of its input with "ok" or an error.
func Obey(known Commands) {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		name, argument, _ := strings.Cut(lines.Text(), " ")
		number, _ := strconv.Atoi(argument)
		if err := known[name](context.Background(), number); err != nil {
			fmt.Println(strings.ReplaceAll(err.Error(), "\n", "; "))
		} else {
			fmt.Println("ok")
		}
	}
}

// Program is the test's own binary as a user of the library.
type Program struct {
	*Process
	input   io.Writer
	output  *os.File
	answers *bufio.Scanner
}

// Program starts the test's binary with a variable, NAME=VALUE, on which one of its init functions calls [Obey].
func (h Host) Program(t *testing.T, variable string, prepare ...func(*exec.Cmd)) *Program {
	t.Helper()
	output, stdout, err := os.Pipe()
	require.NoError(t, err)
	defer stdout.Close()
	t.Cleanup(func() { _ = output.Close() })
	p := &Program{output: output, answers: bufio.NewScanner(output)}
	p.Process = h.start(t, func(cmd *exec.Cmd) {
		cmd.Path = "/proc/self/exe" // Another user can run it by this name too.
		cmd.Env = append(os.Environ(), variable, "GORACE=halt_on_error=1 atexit_sleep_ms=0")
		cmd.Stdout = stdout
		p.input, err = cmd.StdinPipe()
		require.NoError(t, err)
		for _, change := range prepare {
			change(cmd)
		}
	}, variable)
	return p
}

// Tell gives a command, and does not wait for its answer.
func (p *Program) Tell(words ...any) {
	p.t.Helper()
	_, err := fmt.Fprintln(p.input, words...)
	require.NoError(p.t, err)
}

// Answer waits for the next line of output.
func (p *Program) Answer() string {
	p.t.Helper()
	require.NoError(p.t, p.output.SetReadDeadline(time.Now().Add(Timeout)))
	require.True(p.t, p.answers.Scan(), "no answer: %v", p.answers.Err())
	return p.answers.Text()
}

// Ask gives a command, and waits for the first line of its answer.
func (p *Program) Ask(words ...any) string {
	p.t.Helper()
	p.Tell(words...)
	return p.Answer()
}
