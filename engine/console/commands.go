package console

import (
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"rankcall/engine/internal/errs"
)

// Command is something that the job's owner can ask for.
type Command int32

const (
	Stacks Command = iota + 1 // Show where every rank is.
	Save                      // Write the newest snapshot.
	Stop                      // Save, and end the job.
)

func (c Command) String() string { return [...]string{Stacks: "stacks", Save: "save", Stop: "stop"}[c] }

// Outcome says how a command has gone.
type Outcome int32

const (
	Done   Outcome = iota
	Failed         // The answer's text says why.
	Ending         // The attempt is ending. The client gives the command to the next, if there is one.
)

var statusOfOutcome = map[Outcome]int{
	Done: http.StatusOK, Failed: http.StatusConflict, Ending: http.StatusServiceUnavailable,
}

const (
	// maxCommands is how many commands may be waiting for their answer at once.
	maxCommands = 16
	// sendTimeout is how long a client has to read its answer.
	sendTimeout = 30 * time.Second
)

type answer struct {
	outcome Outcome
	text    string
}

type request struct {
	id      uint64
	command Command
	taken   bool
	answer  chan answer // It has room for the one answer.
}

// commandQueue holds the commands from their arrival until their answer.
type commandQueue struct {
	onQueued func()

	mu       sync.Mutex
	requests []*request
	lastID   uint64
	closed   bool
}

func (q *commandQueue) handler(command Command) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		deadlines := http.NewResponseController(w)
		_ = deadlines.SetWriteDeadline(time.Time{}) // A save may take minutes.
		request := q.add(command)
		select {
		case a := <-request.answer:
			_ = deadlines.SetWriteDeadline(time.Now().Add(sendTimeout))
			w.Header().Set("Content-Type", "text/plain; charset=utf-8")
			w.WriteHeader(statusOfOutcome[a.outcome])
			_, _ = io.WriteString(w, a.text)
		case <-r.Context().Done():
			q.withdraw(request)
		}
	})
}

func (q *commandQueue) add(command Command) *request {
	if q.onQueued != nil {
		defer q.onQueued()
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.lastID++
	r := &request{id: q.lastID, command: command, answer: make(chan answer, 1)}
	switch {
	case q.closed:
		r.answer <- answer{outcome: Ending}
	case len(q.requests) >= maxCommands:
		r.answer <- answer{Failed, "the job has too many commands that it has not finished"}
	default:
		q.requests = append(q.requests, r)
	}
	return r
}

// withdraw drops the command of a client that has disconnected. A command that has been taken goes on, and counts
// towards maxCommands until it is answered.
func (q *commandQueue) withdraw(r *request) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.requests = slices.DeleteFunc(q.requests, func(each *request) bool { return each == r && !r.taken })
}

func (q *commandQueue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, r := range q.requests {
		r.answer <- answer{outcome: Ending}
	}
	q.requests, q.closed = nil, true
}

// Take returns the oldest command that has not been taken, without waiting. Each needs one [Console.Answer].
func (c *Console) Take() (id uint64, command Command, ok bool) {
	q := &c.commands
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, r := range q.requests {
		if !r.taken {
			r.taken = true
			return r.id, r.command, true
		}
	}
	return 0, 0, false
}

// Answer ends a command. It does nothing if the command has ended already, as all have once the console is closed.
func (c *Console) Answer(id uint64, outcome Outcome, text string) error {
	if statusOfOutcome[outcome] == 0 {
		return errs.Argument("%d is not a command's outcome", outcome)
	}
	q := &c.commands
	q.mu.Lock()
	defer q.mu.Unlock()
	if at := slices.IndexFunc(q.requests, func(r *request) bool { return r.id == id }); at >= 0 {
		q.requests[at].answer <- answer{outcome, text}
		q.requests = slices.Delete(q.requests, at, at+1)
	}
	return nil
}
