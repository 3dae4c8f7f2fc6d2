package console

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"regexp"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"rankcall/engine/control"
	"rankcall/engine/internal/endpoint"
	"rankcall/engine/internal/errs"
	"rankcall/engine/internal/httpserver"
	"rankcall/engine/internal/jobdir"
	"rankcall/engine/internal/monitor"
	"rankcall/engine/mtls"
)

const (
	// handoverTimeout is how long to wait for the previous attempt's console to close. The wait has a limit because
	// that console may have been killed.
	handoverTimeout = 2 * time.Second
	handoverPause   = 20 * time.Millisecond
	// historyInterval is the time between two writes of the history file. If the console's machine is lost, the step
	// times of at most this long are lost with it.
	historyInterval = 30 * time.Second
	// answerGrace is how long a closing console goes on sending the answers that it already has.
	answerGrace = time.Second
)

var attemptName = regexp.MustCompile(`^\w{1,64}$`)

// Config sets up a console.
type Config struct {
	// Directory is the job's, and Attempt is the name that its file .rankcall/owner has now.
	Directory, Attempt string
	// Keeper is the job's name for its keepers, or "" if it takes no snapshots.
	Keeper string
	// Listen is the HOST:PORT for the command. It always has TLS.
	Listen string
	// StatusListen, unless empty, is where to serve the page, with no secret in its path, to whoever can reach it.
	StatusListen string
	// OnCommand, unless nil, is called whenever a command has been queued.
	OnCommand func()

	Logger *zap.Logger
}

// Console serves the status and takes the operator's commands for one attempt at a job. It is safe for concurrent use.
type Console struct {
	config     Config
	dir        jobdir.Dir
	log        *zap.Logger
	controller *control.Controller

	contact                 contact // Its Token is empty.
	readerToken, ownerToken string
	server                  *httpserver.Server
	commands                commandQueue
	survey                  surveyor
	page                    pageServer

	stop    context.CancelFunc
	running sync.WaitGroup
}

// Open starts a console for a controller. Close it before the controller.
func Open(controller *control.Controller, config Config) (*Console, error) {
	if config.Directory == "" || !attemptName.MatchString(config.Attempt) {
		return nil, errs.Argument("a console needs a directory, and an attempt's name of up to 64 letters and digits")
	}
	c := &Console{
		config: config, dir: jobdir.Dir(config.Directory), log: cmp.Or(config.Logger, zap.NewNop()), controller: controller,
		readerToken: rand.Text(), ownerToken: rand.Text(),
	}
	c.commands.onQueued = config.OnCommand
	c.survey.dir, c.survey.keeper = c.dir, config.Keeper
	c.page.handler, c.page.log = controller.StatusHandler(c.status), c.log
	c.contact.Host, _ = os.Hostname()
	if err := c.listenForCommands(); err != nil {
		return nil, err
	}
	if err := c.page.claim(config.StatusListen); err != nil {
		c.server.Close(0)
		return nil, errs.Wrap(err, "the status address")
	}
	ctx, stop := context.WithCancel(context.Background())
	c.stop = stop
	c.running.Go(func() { c.run(ctx) })
	return c, nil
}

func (c *Console) listenForCommands() error {
	key, certificate, err := mtls.SelfSigned()
	if err != nil {
		return err
	}
	identity, err := tls.X509KeyPair(certificate, key)
	if err != nil {
		return err
	}
	listener, err := endpoint.Listen(c.config.Listen, true)
	if err != nil {
		return err
	}
	routes := http.NewServeMux()
	routes.Handle("GET /status", requireToken(c.page.handler, c.readerToken, c.ownerToken))
	for _, command := range []Command{Stacks, Save, Stop} {
		routes.Handle("POST /"+command.String(), requireToken(c.commands.handler(command), c.ownerToken))
	}
	secured := tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{identity}, MinVersion: tls.VersionTLS13})
	c.server = httpserver.Serve(secured, routes, c.log)
	c.contact.Address, c.contact.Certificate = c.server.Address(), string(certificate)
	return nil
}

func requireToken(next http.Handler, tokens ...string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for _, token := range tokens {
			if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+token)) == 1 {
				next.ServeHTTP(w, r)
				return
			}
		}
		http.Error(w, ErrNotOwner.Error(), http.StatusForbidden)
	})
}

// run publishes the contacts and saves the history until ctx ends. No other goroutine writes to the directory.
func (c *Console) run(ctx context.Context) {
	c.publishContacts()
	defer c.withdrawContacts()
	if !c.awaitPredecessors(ctx) {
		return
	}
	carried := c.loadHandover()
	c.running.Go(func() { c.page.retryUntilBound(ctx) })
	carried.PagePort, carried.PageSecret = c.page.serveDefault(carried.PagePort, carried.PageSecret)

	var saved time.Time // Of the newest step time in the file.
	for first := true; ; first = false {
		isClosing := ctx.Err() != nil
		carried.Past = c.controller.Past()
		if newest := newestTime(carried); first || !newest.Equal(saved) {
			saved = newest
			// A failure is ignored, because only the chart depends on this file, and the job's own writes report a
			// failing disk.
			_ = writeJSON(c.dir.Private(historyFile), likeCheckpoints, carried)
		}
		if isClosing {
			c.page.close() // The next console binds this port as soon as the contacts have gone.
			return
		}
		monitor.Sleep(ctx, historyInterval)
	}
}

func newestTime(h handover) time.Time {
	if len(h.StepTimes) == 0 {
		return time.Time{}
	}
	return h.StepTimes[len(h.StepTimes)-1].Time
}

func (c *Console) publishContacts() {
	reader := c.contact
	reader.Directory = c.dir.Identity()
	owner := reader
	reader.Token, owner.Token = c.readerToken, c.ownerToken
	if err := writeJSON(ownerContactPath(c.dir, c.config.Attempt), onlyOwner, owner); err != nil {
		c.log.Warn("console: the job cannot take `rankcall stacks`, `save` or `stop`", zap.Error(err))
	}
	if err := writeJSON(readerContactPath(c.dir, c.config.Attempt), likeCheckpoints, reader); err != nil {
		c.log.Warn("console: `rankcall status` cannot find the job", zap.Error(err))
	}
}

func (c *Console) withdrawContacts() {
	_ = os.Remove(readerContactPath(c.dir, c.config.Attempt))
	_ = os.Remove(ownerContactPath(c.dir, c.config.Attempt))
}

// awaitPredecessors waits until earlier consoles have saved their history and freed the page's port, which they show by
// removing their contacts. It returns false if this console is closed first, or if it is not the newest itself.
func (c *Console) awaitPredecessors(ctx context.Context) bool {
	for deadline := time.Now().Add(handoverTimeout); ; {
		var others []string
		entries, _ := os.ReadDir(c.dir.Private(""))
		for _, entry := range entries {
			if name := entry.Name(); strings.HasPrefix(name, contactPrefix) && !strings.HasPrefix(name, contactPrefix+c.config.Attempt+".") {
				others = append(others, name)
			}
		}
		// The order matters: a later attempt takes the directory before it leaves a contact.
		if attempt, _ := c.dir.Attempt(); attempt != c.config.Attempt {
			return false
		}
		if len(others) == 0 || time.Now().After(deadline) {
			for _, name := range others {
				_ = os.Remove(c.dir.Private(name))
			}
			return true
		}
		if !monitor.Sleep(ctx, handoverPause) {
			return false
		}
	}
}

// loadHandover reads what earlier attempts have left, and has the controller go on from their history.
func (c *Console) loadHandover() (carried handover) {
	if err := readJSON(c.dir.Private(historyFile), &carried); err != nil {
		if !errors.Is(err, fs.ErrNotExist) {
			c.log.Warn("console: the job's step times begin afresh", zap.Error(err))
		}
		return handover{}
	}
	var incidents jobdir.IncidentLog
	_ = incidents.Update(c.dir)
	carried.Paused = !incidents.HasFailedSince(newestTime(carried).Add(-handoverTimeout))
	c.controller.Continue(carried.Past)
	return carried
}

// status returns the controller's status, with what the directory and the keeper add to it.
func (c *Console) status() *control.Status {
	found := c.survey.latest()
	s := c.controller.Status()
	found.addTo(s)
	s.Directory, s.Host, s.Page = c.config.Directory, c.contact.Host, c.page.url()
	return s
}

// Close refuses the commands that have no answer yet, and leaves the history to the next attempt.
// It may be called more than once.
func (c *Console) Close() {
	c.commands.close()
	c.stop()
	c.running.Wait()
	c.page.close()
	c.server.Close(answerGrace)
}
