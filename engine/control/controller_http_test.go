package control

import (
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/internal/httpserver"
	"rankcall/engine/internal/testnet"
)

func (c *cluster) fetch(method, path string) (status int, body []byte) {
	request, err := http.NewRequestWithContext(testnet.Context(c.t), method, "http://"+c.StatusAddress()+path, nil)
	require.NoError(c.t, err)
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	require.NoError(c.t, err)
	defer response.Body.Close()
	body, err = io.ReadAll(response.Body)
	require.NoError(c.t, err)
	return response.StatusCode, body
}

func TestStatusAndMetricsShowWhomAnActionWaitsFor(t *testing.T) {
	c := listen(t, nil, 4, func(c *ControllerConfig) { c.StatusListen, c.ProgressLimit = "127.0.0.1:0", 100*ms })
	finish := c.holdAction()
	require.NoError(t, c.join(1).SetProgress(1200, "backward"))
	c.processor(2)
	eventually(t, "a beat", func() bool { return c.Status().Ranks[1].Step > 0 })

	var status struct {
		Ranks  []Member
		Action struct {
			Name   string
			Counts map[string]int
		}
	}
	_, body := c.fetch("GET", "/status")
	require.NoError(t, json.Unmarshal(body, &status))
	host, _ := os.Hostname()
	got := status.Ranks[1]
	got.Address, got.SilentMS, got.StillMS = "", 0, 0
	assert.Equal(t, Member{Rank: 1, State: Connected, Host: host, PID: os.Getpid(), Step: 1200, Phase: "backward"}, got)
	assert.True(t, status.Ranks[2].MindIO)
	assert.Equal(t, Member{Rank: 3, State: Absent}, status.Ranks[3])
	assert.Equal(t, "hold", status.Action.Name)
	assert.Equal(t, 1, status.Action.Counts["pending"])

	_, body = c.fetch("GET", "/metrics")
	for _, line := range []string{`ranks{state="connected"} 3`, `ranks{state="absent"} 1`, "highest_step 1200", "awaited_ranks 1"} {
		assert.Contains(t, string(body), "\nrankcall_"+line+"\n")
	}

	finish()
	_, body = c.fetch("GET", "/metrics")
	assert.Contains(t, string(body), `rankcall_actions_total{result="ok"} 1`)
	assert.Nil(t, c.Status().Action.Ranks[0].Data)
	code, _ := c.fetch("POST", "/status")
	assert.Equal(t, http.StatusMethodNotAllowed, code)
}

func TestTheStatusDecodesIntoAStatus(t *testing.T) {
	s, _ := populated(t, ControllerConfig{WorldSize: 2})
	s.workers[1].slow = true
	s.begin(withID("a", Named("save", nil)))
	s.pass(1500 * time.Microsecond)
	want := s.core.status()
	text, err := json.Marshal(want)
	require.NoError(t, err)
	var got Status
	require.NoError(t, json.Unmarshal(text, &got))
	assert.Equal(t, want, &got)
}

func TestIdleClientsDoNotLockOutTheStatus(t *testing.T) {
	c := listen(t, nil, 1, func(c *ControllerConfig) { c.StatusListen = "127.0.0.1:0" })
	var conns []net.Conn
	for i := range 3 * httpserver.MaxConns {
		conn, err := net.Dial("tcp", c.StatusAddress())
		require.NoError(t, err)
		defer conn.Close()
		if i%2 == 0 { // These ask to be kept alive, and the others send nothing.
			_, _ = io.WriteString(conn, "GET /status HTTP/1.1\r\nHost: a\r\n\r\n")
		}
		conns = append(conns, conn)
	}
	code, _ := c.fetch("GET", "/status")
	assert.Equal(t, http.StatusOK, code)

	newest := conns[len(conns)-1]
	_, _ = io.WriteString(newest, "GET /status HTTP/1.1\r\nHost: a\r\n\r\n")
	answer, _ := io.ReadAll(newest)
	assert.Contains(t, string(answer), "200 OK")
	assert.Contains(t, string(answer), "Connection: close")
}
