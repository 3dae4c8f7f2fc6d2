package console

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"rankcall/engine/control"
	"rankcall/engine/internal/history"
	"rankcall/engine/internal/jobdir"
	"rankcall/engine/internal/testnet"
)

func TestMain(m *testing.M) { testnet.Main(m) }

// job is a directory, in which a test plays the ranks' part.
type job struct {
	*testing.T
	Client
}

func newJob(t *testing.T) job {
	j := job{t, Client{Dir: jobdir.Dir(t.TempDir()), Patience: testnet.Timeout}}
	require.NoError(t, os.Mkdir(j.Dir.Private(""), 0o755))
	return j
}

func (j job) write(name, text string) {
	require.NoError(j, os.WriteFile(j.Dir.Private(name), []byte(text), 0o644))
}

// lock stands for a rank. A lock of an open file, unlike one of a process, shows to that process too.
func (j job) lock() (unlock func() error) {
	file, err := os.Create(j.Dir.Private("lock"))
	require.NoError(j, err)
	require.NoError(j, unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Len: 1}))
	j.Cleanup(func() { _ = file.Close() })
	return file.Close
}

func (j job) open(attempt, statusListen string, log *zap.Logger) *Console {
	j.write("owner", attempt)
	controller, err := control.NewController(control.ControllerConfig{Listen: "127.0.0.1:0", WorldSize: 1})
	require.NoError(j, err)
	j.Cleanup(func() { _ = controller.Close() })
	c, err := Open(controller, Config{
		Directory: string(j.Dir), Attempt: attempt, Listen: "127.0.0.1:0", StatusListen: statusListen, Logger: log,
	})
	require.NoError(j, err)
	j.Cleanup(c.Close)
	testnet.Until(j, func() bool { return isFile(readerContactPath(j.Dir, attempt)) })
	return c
}

func (j job) status() (s control.Status) {
	text, err := j.Status(testnet.Context(j))
	require.NoError(j, err)
	require.NoError(j, json.Unmarshal(text, &s))
	return s
}

func (j job) page() (url string) {
	testnet.Until(j, func() bool {
		url = j.status().Page
		return url != ""
	})
	return url
}

func (j job) take(c *Console, want Command) (id uint64) {
	testnet.Until(j, func() (ok bool) {
		var command Command
		id, command, ok = c.Take()
		return ok && assert.Equal(j, want, command)
	})
	return id
}

func (j job) begin(command Command, want string) <-chan error {
	return testnet.Go(func() error {
		answer, err := j.Do(testnet.Context(j), command)
		assert.Equal(j, want, answer)
		return err
	})
}

func TestACommandFollowsTheJobIntoItsNextAttempt(t *testing.T) {
	j := newJob(t)
	unlock := j.lock()
	first := j.open("first", "", nil)
	saved := j.begin(Save, "saved")
	j.take(first, Save)
	first.Close()
	second := j.open("second", "", nil)
	require.NoError(t, second.Answer(j.take(second, Save), Done, "saved"))
	require.NoError(t, testnet.Take(t, saved))

	failed := j.begin(Stop, "")
	require.NoError(t, second.Answer(j.take(second, Stop), Failed, "the disk is full"))
	require.EqualError(t, testnet.Take(t, failed), "the disk is full")

	second.Close()
	_, err := Client{Dir: j.Dir}.Status(t.Context())
	assert.Equal(t, ErrNotReady, err)
	require.NoError(t, unlock())
	_, err = j.Do(t.Context(), Stacks)
	assert.ErrorIs(t, err, ErrNotRunning)
}

func TestACommandWhoseClientHasLeftIsNotCarriedOut(t *testing.T) {
	j := newJob(t)
	c := j.open("a", "", nil)
	queued := func() int {
		c.commands.mu.Lock()
		defer c.commands.mu.Unlock()
		return len(c.commands.requests)
	}
	ctx, cancel := context.WithCancel(t.Context())
	left := testnet.Go(func() error { _, err := j.Do(ctx, Stop); return err })
	testnet.Until(t, func() bool { return queued() == 1 })
	cancel()
	require.ErrorIs(t, testnet.Take(t, left), context.Canceled)
	testnet.Until(t, func() bool { return queued() == 0 })
}

func TestOnlyTheOwnersTokenGivesCommands(t *testing.T) {
	j := newJob(t)
	c := j.open("a", "", nil)
	info, err := os.Stat(ownerContactPath(j.Dir, "a"))
	require.NoError(t, err)
	assert.Equal(t, onlyOwner, info.Mode())

	reader, err := j.readContact(false)
	require.NoError(t, err)
	stranger := reader
	stranger.Token = ""
	for _, each := range []struct {
		from         contact
		method, path string
		want         int
	}{
		{reader, "GET", "status", http.StatusOK}, {stranger, "GET", "status", http.StatusForbidden},
		{reader, "POST", "stacks", http.StatusForbidden}, {reader, "POST", "save", http.StatusForbidden},
		{reader, "POST", "stop", http.StatusForbidden}, {stranger, "POST", "stop", http.StatusForbidden},
	} {
		status, _, err := each.from.send(t.Context(), each.method, each.path)
		require.NoError(t, err)
		assert.Equal(t, each.want, status, each.path)
	}
	_, _, isQueued := c.Take()
	assert.False(t, isQueued)
}

func TestAStaleContactDoesNotReachTheJobThatHasItsPortNow(t *testing.T) {
	dead, other := newJob(t), newJob(t)
	stale := dead.open("a", "", nil)
	stale.Close()
	running := other.open("b", "", nil)
	stale.contact.Address, stale.ownerToken = running.contact.Address, running.ownerToken
	stale.publishContacts()
	_, err := dead.Do(testnet.Context(t), Stop)
	assert.ErrorIs(t, err, ErrNotRunning)

	stale.contact.Host = "elsewhere"
	stale.publishContacts()
	dead.lock()
	_, err = dead.Status(testnet.Context(t))
	assert.ErrorContains(t, err, "runs on elsewhere alone")
}

func get(t *testing.T, url string) (int, string) {
	response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get(url)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(body)
}

func TestTheNextAttemptHasThePageAndTheHistory(t *testing.T) {
	j := newJob(t)
	first := j.open("first", "", nil)
	url := j.page()
	points := []history.StepTime{{Time: time.Now().UTC().Round(0), Step: 7, Steps: 1, Seconds: 0.5}}
	first.controller.Continue(history.Past{StepTimes: points, TotalSeconds: 4, UsefulSeconds: 3})
	require.NoError(t, os.WriteFile(string(j.Dir)+"/step-000000006.pt", nil, 0o644))
	first.Close()

	j.open("second", "", nil)
	assert.Equal(t, url, j.page())
	status := j.status()
	assert.Equal(t, points, status.StepTimes)
	assert.Equal(t, 0.75, status.TimeUse.UsefulShare)
	_, metrics := get(t, url+"metrics")
	assert.Contains(t, metrics, "\nrankcall_checkpoint_step 6\n")
	code, page := get(t, strings.TrimSuffix(url, "/"))
	assert.Equal(t, http.StatusOK, code)
	assert.Contains(t, page, "<html")
}

func TestADamagedHistoryAndATakenAddressOnlyWarn(t *testing.T) {
	j := newJob(t)
	j.write(historyFile, `{"step_times": [`)
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	log, await := testnet.Log(t)
	j.open("a", taken.Addr().String(), log)
	await("console: the job has no page until its status address is free")
	require.NoError(t, taken.Close())
	assert.Equal(t, "http://"+taken.Addr().String()+"/", j.page())
}
