package control

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/net/netutil"

	"rankcall/engine/action"
	"rankcall/engine/control/internal/page"
	"rankcall/engine/internal/endpoint"
)

// statusServer answers GET /status with a Status and GET /recent with a list of Recent, both as JSON, and
// GET /metrics in Prometheus's text format.
type statusServer struct {
	listener net.Listener
	server   http.Server
	running  sync.WaitGroup

	mu   sync.Mutex
	idle []net.Conn // The connections that have not sent a request yet, the oldest first.
}

const (
	maxStatusAnswers   = 16 // Each answer in progress may hold a copy of every rank's status.
	maxIdleStatusConns = 32
	maxStatusConns     = 2 * maxIdleStatusConns
	statusTimeout      = 10 * time.Second
)

func serveStatus(c *Controller, address string, mayExpose bool) (*statusServer, error) {
	listener, err := endpoint.Listen(address, mayExpose)
	if err != nil {
		return nil, err
	}
	routes := http.NewServeMux()
	routes.Handle("GET /{$}", page.Handler())
	routes.HandleFunc("GET /status", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(c.Status())
	})
	routes.HandleFunc("GET /recent", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(c.Recent())
	})
	routes.HandleFunc("GET /metrics", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		writeMetrics(w, c.Status())
	})
	answering := make(chan struct{}, maxStatusAnswers)
	s := &statusServer{listener: listener, server: http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			answering <- struct{}{}
			defer func() { <-answering }()
			routes.ServeHTTP(w, r)
		}),
		ReadTimeout:    statusTimeout,
		WriteTimeout:   statusTimeout,
		MaxHeaderBytes: 16 << 10,
		ErrorLog:       zap.NewStdLog(c.core.log), // The default would print to stderr.
	}}
	s.server.ConnState = s.evictIdle
	s.server.SetKeepAlivesEnabled(false)
	s.running.Go(func() { _ = s.server.Serve(netutil.LimitListener(listener, maxStatusConns)) })
	return s, nil
}

// evictIdle closes the oldest connection that has asked for nothing, so that idle clients cannot lock out the others.
func (s *statusServer) evictIdle(conn net.Conn, state http.ConnState) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if state != http.StateNew {
		s.idle = slices.DeleteFunc(s.idle, func(other net.Conn) bool { return other == conn })
		return
	}
	s.idle = append(s.idle, conn)
	if len(s.idle) > maxIdleStatusConns {
		_ = s.idle[0].Close()
		s.idle = slices.Delete(s.idle, 0, 1)
	}
}

func (s *statusServer) close() {
	_ = s.server.Close()
	s.running.Wait()
}

// writeMetrics writes a fixed set of series. No label comes from a peer, and no series is for a single rank.
func writeMetrics(w io.Writer, s *Status) {
	family := func(name, kind, help string) {
		fmt.Fprintf(w, "# HELP rankcall_%s %s\n# TYPE rankcall_%s %s\n", name, help, name, kind)
	}
	single := func(name, kind, help string, value any) {
		family(name, kind, help)
		fmt.Fprintf(w, "rankcall_%s %v\n", name, value)
	}

	var inState [Lost + 1]int
	var lowest, highest int64
	for _, m := range s.Ranks {
		inState[m.State]++
		if m.State == Connected {
			if inState[Connected] == 1 {
				lowest, highest = m.Step, m.Step
			}
			lowest, highest = min(lowest, m.Step), max(highest, m.Step)
		}
	}
	family("ranks", "gauge", "Ranks in each state.")
	for state, n := range inState {
		fmt.Fprintf(w, "rankcall_ranks{state=%q} %d\n", Presence(state), n)
	}
	family("role", "gauge", "1 for the role that the controller has.")
	fmt.Fprintf(w, "rankcall_role{role=%q} 1\n", s.Role)
	single("lowest_step", "gauge", "The lowest step of a connected rank.", lowest)
	single("highest_step", "gauge", "The highest step of a connected rank.", highest)

	awaited, seconds := 0, 0.0
	if s.Action != nil && s.Action.Result == action.ResultRunning {
		awaited, seconds = s.Action.Count(action.StatePending), s.Action.Elapsed.Seconds()
	}
	single("awaited_ranks", "gauge", "Ranks that the running action is waiting for.", awaited)
	single("running_action_seconds", "gauge", "How long the running action has run.", seconds)

	family("actions_total", "counter", "Actions that have ended, by result.")
	fmt.Fprintf(w, "rankcall_actions_total{result=\"ok\"} %d\n", s.Totals.ActionsOK)
	fmt.Fprintf(w, "rankcall_actions_total{result=\"failed\"} %d\n", s.Totals.ActionsFailed)
	fmt.Fprintf(w, "rankcall_actions_total{result=\"cancelled\"} %d\n", s.Totals.ActionsCancelled)
	single("losses_total", "counter", "Times that a rank was lost.", s.Totals.Losses)
	single("faults_total", "counter", "Faults that ranks have raised.", s.Totals.Faults)
	single("stalls_total", "counter", "Times that training has stalled.", s.Totals.Stalls)
	single("rejected_connections_total", "counter", "Connections that were closed before they joined.", s.Totals.Rejected)
}
