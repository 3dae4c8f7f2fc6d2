package console

import (
	"context"
	"crypto/tls"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"rankcall/engine/internal/jobdir"
	"rankcall/engine/internal/monitor"
)

var (
	ErrNotRunning = errors.New("no job is running")
	ErrNotOwner   = errors.New("only the user who started the job can do that")
	// ErrNotReady means that the directory is in use but no console answers, as while the job starts, restarts or ends.
	ErrNotReady = errors.New("the job is starting, restarting or ending")

	errNoConsole        = errors.New("no console answers")
	errWrongCertificate = errors.New("another program has the console's port")
)

const (
	retryPause     = 100 * time.Millisecond
	connectTimeout = 10 * time.Second
	// maxAnswer bounds the bytes of an answer. It allows 512 bytes for each rank of the largest world.
	maxAnswer = 512 << 20
)

// Client talks to the console of whichever attempt is using a job's directory.
type Client struct {
	Dir jobdir.Dir
	// Patience is how long a call waits for a job that is not ready.
	Patience time.Duration
}

// Status returns the JSON of a [control.Status].
func (c Client) Status(ctx context.Context) ([]byte, error) {
	return c.ask(ctx, http.MethodGet, "status")
}

// Do has the job carry out a command, and returns its answer.
func (c Client) Do(ctx context.Context, command Command) (string, error) {
	text, err := c.ask(ctx, http.MethodPost, command.String())
	return string(text), err
}

// AwaitEnd returns once no attempt is using the directory.
func (c Client) AwaitEnd(ctx context.Context) error {
	for c.Dir.IsInUse() || c.answers(ctx) {
		if !monitor.Sleep(ctx, retryPause) {
			break
		}
	}
	return context.Cause(ctx)
}

func (c Client) answers(ctx context.Context) bool {
	_, err := c.askOnce(ctx, http.MethodHead, "status")
	return err == nil
}

// ask sends a request, and sends it again if the attempt ends before it answers. Every command is safe to repeat.
func (c Client) ask(ctx context.Context, method, path string) ([]byte, error) {
	var deadline time.Time
	for {
		answer, err := c.askOnce(ctx, method, path)
		if deadline.IsZero() {
			deadline = time.Now().Add(c.Patience)
		}
		switch {
		case err != nil && ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case err != errNoConsole:
			return answer, err
		case !c.Dir.IsInUse():
			return nil, fmt.Errorf("%w in %s", ErrNotRunning, c.Dir)
		case time.Now().After(deadline):
			return nil, ErrNotReady
		}
		monitor.Sleep(ctx, retryPause)
	}
}

func (c Client) askOnce(ctx context.Context, method, path string) ([]byte, error) {
	to, err := c.readContact(method == http.MethodPost)
	if err != nil {
		return nil, err
	}
	status, answer, err := to.send(ctx, method, path)
	switch {
	case err != nil:
		return nil, c.explain(to, err)
	case status == http.StatusOK:
		return answer, nil
	case status == statusOfOutcome[Ending]:
		return nil, errNoConsole
	default:
		return nil, errors.New(strings.TrimSpace(string(answer)))
	}
}

func (c Client) readContact(asOwner bool) (to contact, err error) {
	attempt, err := c.Dir.Attempt()
	if err == nil && !attemptName.MatchString(attempt) {
		return to, errNoConsole
	}
	if err == nil {
		err = readJSON(readerContactPath(c.Dir, attempt), &to)
	}
	// A copy of a running job's directory has its contact files too, and must not lead to that job.
	if errors.Is(err, fs.ErrNotExist) || err == nil && !to.Directory.Matches(c.Dir.Identity()) {
		return to, errNoConsole
	}
	if err != nil || !asOwner {
		return to, err
	}
	// A console writes the owner's contact before the reader's, and removes it last. So if only the reader's exists,
	// the owner's could not be written.
	switch err = readJSON(ownerContactPath(c.Dir, attempt), &to); {
	case errors.Is(err, fs.ErrPermission):
		return to, ErrNotOwner
	case !errors.Is(err, fs.ErrNotExist):
		return to, err
	case isFile(readerContactPath(c.Dir, attempt)):
		return to, errors.New("the job takes no commands, because it could not leave a file that only its user can read; see its log")
	default:
		return to, errNoConsole
	}
}

func isFile(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// explain turns a failed request into errNoConsole if the console has gone, or else into an error that says why it
// cannot be reached.
func (c Client) explain(to contact, failure error) error {
	here, _ := os.Hostname()
	address, _ := netip.ParseAddrPort(to.Address)
	if address.Addr().IsLoopback() && to.Host != here {
		if !c.Dir.IsInUse() {
			return fmt.Errorf("%w in %s, as far as this machine can tell; it last ran on %s", ErrNotRunning, c.Dir, to.Host)
		}
		return fmt.Errorf("the job runs on %s alone, and listens only on loopback: give the command there", to.Host)
	}
	consoleGoneErrors := []error{errWrongCertificate, syscall.ECONNREFUSED, syscall.ECONNRESET, syscall.EPIPE, io.EOF, io.ErrUnexpectedEOF}
	if !c.Dir.IsInUse() || slices.ContainsFunc(consoleGoneErrors, func(gone error) bool { return errors.Is(failure, gone) }) {
		return errNoConsole
	}
	return fmt.Errorf("the job is running, but %s on %s does not answer: %w", to.Address, to.Host, failure)
}

func (to contact) send(ctx context.Context, method, path string) (status int, answer []byte, err error) {
	request, err := http.NewRequestWithContext(ctx, method, "https://"+to.Address+"/"+path, nil)
	if err != nil {
		return 0, nil, err
	}
	request.Header.Set("Authorization", "Bearer "+to.Token)
	// A bare transport uses no proxy and follows no redirect.
	response, err := (&http.Transport{DisableKeepAlives: true, DialTLSContext: to.dial}).RoundTrip(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	answer, err = io.ReadAll(http.MaxBytesReader(nil, response.Body, maxAnswer))
	return response.StatusCode, answer, err
}

func (to contact) dial(ctx context.Context, network, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	dialer := tls.Dialer{Config: &tls.Config{
		MinVersion:         tls.VersionTLS13,
		InsecureSkipVerify: true, // The certificate has no host name. It must be the very one in the contact.
		VerifyConnection: func(state tls.ConnectionState) error {
			expected, _ := pem.Decode([]byte(to.Certificate))
			if expected == nil || !slices.Equal(expected.Bytes, state.PeerCertificates[0].Raw) {
				return errWrongCertificate
			}
			return nil
		},
	}}
	return dialer.DialContext(ctx, network, address)
}
