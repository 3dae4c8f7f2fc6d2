package rig

import (
	"bufio"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Controller is a controller process. Unless its flags say otherwise, no action and no heartbeat ever times out,
// so an action that ends has not waited for either.
type Controller struct {
	*Process
	Address, StatusAddress string
	Input, Output          *os.File
	lines                  *bufio.Reader
}

// Report is a line of a controller's output.
type Report struct {
	OK            bool
	Result, Error string
	Ranks         []struct {
		Rank, Status int
		State, Error string
		Data         []byte
	}
}

// States lists the ranks' states in the report's order.
func (r Report) States() (states []string) {
	for _, rank := range r.Ranks {
		states = append(states, rank.State)
	}
	return states
}

// Status is what a controller serves at /status.
type Status struct {
	Ranks []struct {
		State    string
		Step     int
		SilentMS int `json:"silent_ms"`
	}
	Totals struct{ Losses int }
	Action Report
}

// Listen starts a controller on free ports.
func Listen(t *testing.T, world int, flags ...string) *Controller {
	t.Helper()
	stdin, input, err := os.Pipe()
	require.NoError(t, err)
	output, stdout, err := os.Pipe()
	require.NoError(t, err)
	defer stdin.Close()
	defer stdout.Close()
	t.Cleanup(func() { _, _ = input.Close(), output.Close() })

	c := &Controller{Input: input, Output: output, lines: bufio.NewReader(output)}
	c.Process = start(t, func(cmd *exec.Cmd) { cmd.Stdin, cmd.Stdout = stdin, stdout }, append([]string{
		"controller", "--listen=127.0.0.1:0", "--status-listen=127.0.0.1:0", "--world", strconv.Itoa(world),
		"--timeout", Forever, "--heartbeat-timeout", Forever,
	}, flags...)...)
	c.Address = c.AwaitLog(`listening\s+{"address": "(.+?)"`)[1]
	c.StatusAddress = c.AwaitLog(`serving status.*"address": "(.+?)"`)[1]
	return c
}

func (c *Controller) AwaitWorld() {
	c.t.Helper()
	c.AwaitLog("all ranks have joined")
}

// Send writes a line, and does not wait for its report.
func (c *Controller) Send(line string) {
	c.t.Helper()
	require.NoError(c.t, c.Input.SetWriteDeadline(time.Now().Add(Patience)))
	_, err := c.Input.WriteString(line + "\n")
	require.NoError(c.t, err)
}

// NextLine is empty at the end of the output.
func (c *Controller) NextLine() string {
	c.t.Helper()
	require.NoError(c.t, c.Output.SetReadDeadline(time.Now().Add(Patience)))
	line, err := c.lines.ReadString('\n')
	if err != io.EOF {
		require.NoError(c.t, err)
	}
	return line
}

func (c *Controller) NextReport() (report Report) {
	c.t.Helper()
	require.NoError(c.t, json.Unmarshal([]byte(c.NextLine()), &report))
	return report
}

func (c *Controller) Call(line string) Report {
	c.t.Helper()
	c.Send(line)
	return c.NextReport()
}

// Get fetches a path from the status address.
func (c *Controller) Get(path string) string {
	c.t.Helper()
	client := http.Client{Timeout: Patience, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get("http://" + c.StatusAddress + path)
	require.NoError(c.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(c.t, err)
	return string(body)
}

func (c *Controller) Status() (status Status) {
	c.t.Helper()
	require.NoError(c.t, json.Unmarshal([]byte(c.Get("/status")), &status))
	return status
}
