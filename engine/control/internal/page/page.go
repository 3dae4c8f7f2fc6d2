// Package page is the web page of a controller's status address. It is one document, which asks only for the relative
// URL "status", so it works behind any proxy or tunnel.
//
// The files in web are joined as they are, with no build step. The scripts are written as modules, so that a reader and
// a linter can see what each one uses, but they end up in one scope: no two may declare the same top-level name.
package page

import (
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync"
)

//go:embed web
var files embed.FS

// scripts lists each script after those that it imports.
var scripts = []string{
	"words.js", "dom.js", "job.js", "findings.js", "panels.js", "chart.js", "layout.js", "grid.js", "ranks.js", "poll.js",
	"main.js",
}

// Handler serves the page.
func Handler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		document, policy := assembled()
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-cache")
		_, _ = io.WriteString(w, document)
	})
}

// assembled returns the document and its Content-Security-Policy. The policy lets only this script and style run, and
// makes the browser refuse to parse any string as HTML, so that a mistake cannot turn a rank's text into markup.
var assembled = sync.OnceValues(func() (document, policy string) {
	imports := regexp.MustCompile(`(?m)^import [^;]*;\n`)
	style, script := read("page.css"), ""
	for _, name := range scripts {
		script += imports.ReplaceAllString(read(name), "")
	}
	document = strings.NewReplacer(
		"<!-- style -->", "<style>"+style+"</style>",
		"<!-- script -->", `<script type="module">`+script+"</script>",
	).Replace(read("page.html"))
	policy = strings.Join([]string{
		"default-src 'none'", "script-src " + hashSource(script), "style-src " + hashSource(style), "connect-src 'self'",
		"img-src data:", "base-uri 'none'", "form-action 'none'", "require-trusted-types-for 'script'",
	}, "; ")
	return document, policy
})

// read gives a file with the line ends that a browser sees, since a checkout may have changed them.
func read(name string) string {
	content, err := files.ReadFile("web/" + name)
	if err != nil {
		panic(err) // The names are constants, and the tests read them all.
	}
	return strings.ReplaceAll(string(content), "\r\n", "\n")
}

func hashSource(content string) string {
	sum := sha256.Sum256([]byte(content))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}
