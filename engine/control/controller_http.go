package control

import (
	"compress/gzip"
	"encoding/json"
	"io"
	"net/http"
	"strings"

	"rankcall/engine/control/internal/page"
)

// maxStatusAnswers bounds the memory of the answers in progress, each of which has a copy of every rank's status.
const maxStatusAnswers = 16

// StatusHandler answers GET / with the web page, GET /status with what status returns and GET /recent with a list of
// [Recent], both as JSON, and GET /metrics in Prometheus's text format.
//
// Unstable: exported for this module's own use, and may change in any release.
func (c *Controller) StatusHandler(status func() *Status) http.Handler {
	routes, answering := http.NewServeMux(), make(chan struct{}, maxStatusAnswers)
	route := func(path, contentType string, write func(io.Writer)) {
		routes.HandleFunc("GET "+path, func(w http.ResponseWriter, r *http.Request) {
			answering <- struct{}{}
			defer func() { <-answering }()
			w.Header().Set("Content-Type", contentType)
			w.Header().Set("X-Content-Type-Options", "nosniff")
			w.Header().Set("Cache-Control", "no-store")
			writeCompressed(w, r, write)
		})
	}
	routes.Handle("GET /{$}", page.Handler())
	route("/status", "application/json", func(w io.Writer) { _ = json.NewEncoder(w).Encode(status()) })
	route("/recent", "application/json", func(w io.Writer) { _ = json.NewEncoder(w).Encode(c.Recent()) })
	route("/metrics", "text/plain; version=0.0.4; charset=utf-8", func(w io.Writer) { writeMetrics(w, status()) })
	return routes
}

// writeCompressed uses gzip if the client takes it. A large world's status has megabytes, and often goes through a tunnel.
func writeCompressed(w http.ResponseWriter, r *http.Request, write func(io.Writer)) {
	if !strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
		write(w)
		return
	}
	w.Header().Set("Content-Encoding", "gzip")
	compressed, _ := gzip.NewWriterLevel(w, gzip.BestSpeed)
	write(compressed)
	_ = compressed.Close()
}
