package rig

import (
	"bufio"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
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
	host                   Host
}

// Report is a line of a controller's output.
type Report struct {
	OK                       bool
	Result, Cause, Error, ID string
	Ranks                    []struct {
		Rank, Status        int
		State, Error        string
		Data                []byte
		Recalled, Restarted bool
	}
}

// States lists the ranks' states in the report's order.
func (r Report) States() (states []string) {
	for _, rank := range r.Ranks {
		states = append(states, rank.State)
	}
	return states
}

// Recalled lists the ranks that answered with the result of an earlier call.
func (r Report) Recalled() (ranks []int) {
	for _, rank := range r.Ranks {
		if rank.Recalled {
			ranks = append(ranks, rank.Rank)
		}
	}
	return ranks
}

// Restarted lists the ranks that are marked so.
func (r Report) Restarted() (ranks []int) {
	for _, rank := range r.Ranks {
		if rank.Restarted {
			ranks = append(ranks, rank.Rank)
		}
	}
	return ranks
}

// Status is what a controller serves at /status.
type Status struct {
	Role  string
	Ranks []struct {
		State    string
		Step     int
		SilentMS int `json:"silent_ms"`
	}
	Totals struct{ Losses int }
	Action Report
}

// Count is the number of ranks in a state.
func (s Status) Count(state string) (count int) {
	for _, rank := range s.Ranks {
		if rank.State == state {
			count++
		}
	}
	return count
}

// Listen starts a controller, on free ports unless its flags name others.
func (h Host) Listen(t *testing.T, world int, flags ...string) *Controller {
	t.Helper()
	stdin, input, err := os.Pipe()
	require.NoError(t, err)
	output, stdout, err := os.Pipe()
	require.NoError(t, err)
	defer stdin.Close()
	defer stdout.Close()
	t.Cleanup(func() { _, _ = input.Close(), output.Close() })

	c := &Controller{Input: input, Output: output, lines: bufio.NewReader(output), host: h}
	c.Process = h.start(t, func(cmd *exec.Cmd) { cmd.Stdin, cmd.Stdout = stdin, stdout }, append([]string{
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
	require.NoError(c.t, c.Input.SetWriteDeadline(time.Now().Add(Timeout)))
	_, err := c.Input.WriteString(line + "\n")
	require.NoError(c.t, err)
}

// NextLine is empty at the end of the output.
func (c *Controller) NextLine() string {
	c.t.Helper()
	require.NoError(c.t, c.Output.SetReadDeadline(time.Now().Add(Timeout)))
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

// RequireFenced waits for a controller to learn that it is superseded, and checks that it says so and exits. last is
// its answer to the latest line. If that answer already said so, the controller reads no further line.
func (c *Controller) RequireFenced(last Report) {
	c.t.Helper()
	const superseded = "newer controller"
	c.AwaitLog(`superseded\s+{"cause": "rank \d+ has obeyed a newer controller`)
	if !strings.Contains(last.Error+last.Cause, superseded) {
		require.Contains(c.t, c.Call(`{"name":"stale","id":"fenced"}`).Error, superseded)
	}
	require.Equal(c.t, 1, c.ExitCode())
	require.Regexp(c.t, "rankcall controller: .*"+superseded, c.Log())
}

// Get fetches a path from the status address.
func (c *Controller) Get(path string) string {
	c.t.Helper()
	client := http.Client{Timeout: Timeout, Transport: &http.Transport{DisableKeepAlives: true, DialContext: c.host.dial}}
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
