package action

import (
	"cmp"
	"math"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"rankcall/engine/action/statustable"
	"rankcall/engine/internal/errs"
)

// CommandKind is what a [Machine] wants done next.
type CommandKind int32

const (
	// Send: call the send function with Offer, and say in the next step whether it refused.
	Send CommandKind = iota + 1
	// Wait: step again when the board's bell rings or Until comes. Stepping sooner is harmless.
	Wait
	// Finish: the action has ended with Err. Unless that is nil, call the status hook with Blamed.
	Finish
)

// Forever is the Until of a wait that only the bell ends.
const Forever time.Duration = math.MaxInt64

// Command is valid until the machine's next step.
type Command struct {
	Kind   CommandKind
	Offer  Offer
	Until  time.Duration
	Err    error
	Blamed []int32
}

// Input is what has happened since the last step, apart from the events on the board.
type Input struct {
	// Now is the time on any clock that never goes back, the one that stamps the board's replies.
	Now       time.Duration
	Refused   bool
	Cancelled bool
}

// Machine makes every decision of an action, and neither blocks nor reads a clock. One caller at a time runs
// an action, with Begin and then Step until Finish; anyone may call Report meanwhile.
//
// Machine is exported for loops other than [Engine]. Like package statustable, it may change in any release, and so may
// [Command] and [Input] with their constants.
type Machine struct {
	table    *statustable.Table
	protocol Protocol
	policy   Policy
	log      *zap.Logger

	mu sync.Mutex // Guards all below.
	roster
	run
	// unheard is the ranks whose first callback or reply may still come, until a later action closes them.
	unheard    []int32
	retried    []int32 // The ranks of a round after the first.
	sequential sequential
	isolating  isolating
	command    Command
}

// run is the state of one action.
type run struct {
	action   Action // With its defaults filled in, and without its groups.
	strategy strategy
	result   Result
	started  time.Duration
	elapsed  time.Duration // Set with the result.
	// roundOver is true from the end of a round's waits until its hooks have returned.
	roundOver  bool
	roundsLeft uint32
	// flawless is true once words holds a success, with both its events, for every target.
	flawless bool
	// cause says why the action ends before all its ranks have had their time. No round follows it.
	cause cause
	notes []statustable.Note
}

type cause string

const (
	causeCancelled       cause = "cancelled"
	causeRefused         cause = "the send function refused a group three times"
	causeFailedCallbacks cause = "a send failed in all four attempts"
	causeLostCallbacks   cause = "a callback did not come within the limit"
	causeCannotSucceed   cause = "ended as soon as it could not succeed"
)

// NewMachine makes a machine for a board, from a checked config and the value of [TimeLimitVariable].
func NewMachine(b *statustable.Table, config Config, timeLimit string) *Machine {
	m := &Machine{table: b, protocol: config.Vocabulary(timeLimit), policy: config.Policy, log: config.Logger}
	m.records, m.words = make([]record, b.World()), make([]statustable.Word, b.World())
	m.sequential.Machine, m.isolating.Machine = m, m
	m.isolating.outages = map[int32]*outage{}
	return m
}

// Begin starts an action, or refuses it and changes nothing. It keeps none of the action's slices.
func (m *Machine) Begin(now time.Duration, a Action) error {
	if int64(a.Op) >= int64(len(m.protocol.Ops)) {
		return errs.Argument("op %d is not one of the protocol's %d", a.Op, len(m.protocol.Ops))
	}
	if a.Limit < 0 || a.Limit > MaxLimit {
		return errs.Argument("the action's limit is negative or above 30 days")
	}
	if a.LinkGrace < 0 || a.LinkGrace > MaxLimit {
		return errs.Argument("the action's link grace is negative or above 30 days")
	}
	if err := a.Policy.check(); err != nil {
		return err
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.flawless || !m.reload(a.Groups) {
		entries, err := checkGroups(a.Groups, m.table.World())
		if err != nil {
			return err
		}
		m.load(a.Groups, entries)
	}
	m.closeEarlier(len(m.entries) > 0)
	m.arm(m.table, a.SN)

	a.Groups = nil
	a.Limit = cmp.Or(a.Limit, m.protocol.Ops[a.Op].Limit)
	a.Policy = cmp.Or(a.Policy, m.policy)
	m.run = run{action: a, strategy: &m.isolating, started: now, roundOver: len(m.entries) == 0}
	if a.Policy == MindIO {
		m.strategy = &m.sequential
	}
	if !a.NoReply {
		m.roundsLeft = a.Retries
	}
	m.strategy.begin(m.targets)
	return nil
}

// closeEarlier stops accepting first events for earlier actions. One that sends nothing leaves callbacks open.
func (m *Machine) closeEarlier(callbacksToo bool) {
	for _, rank := range m.unheard {
		m.table.CloseReply(rank)
		if callbacksToo {
			m.table.CloseCallback(rank)
		}
	}
	if callbacksToo {
		m.unheard = m.unheard[:0]
	}
	m.table.TakeNotes()
}

// Step says what to do next.
func (m *Machine) Step(in Input) *Command {
	m.mu.Lock()
	defer m.mu.Unlock()
	if in.Refused {
		m.strategy.refused(in.Now)
	}
	for {
		if in.Cancelled && !m.roundOver {
			m.cause, m.roundOver = causeCancelled, true
		}
		if !m.roundOver {
			if command := m.strategy.next(in.Now); command != nil {
				return command
			}
			m.roundOver = true
		}
		inHook, succeeded := m.closeRound()
		switch {
		case inHook > 0:
			return m.wait(inHook, Forever)
		case m.cause == causeCannotSucceed && !slices.ContainsFunc(m.targets, m.atFault):
			m.cause, m.roundOver = "", false // A later reply has mended it.
		case succeeded || !m.retryable():
			return m.finish(in.Now, succeeded)
		case in.Cancelled:
			m.cause = causeCancelled
		default:
			m.beginRetry()
		}
	}
}

// closeRound copies every target's word. If no hook is running, that copy is the verdict.
func (m *Machine) closeRound() (inHook int, succeeded bool) {
	if m.flawless {
		return 0, true
	}
	m.table.Watch(statustable.SettledReplies)
	succeeded = m.cause == ""
	for _, rank := range m.targets {
		rec, word := &m.records[rank], m.table.Load(rank)
		m.words[rank] = word
		if word.InHook() {
			inHook++
		}
		if !m.succeeded(word) || rec.entryUnsent() {
			succeeded = false
		}
	}
	return inHook, succeeded
}

func (m *Machine) atFault(rank int32) bool {
	return m.stateOf(&m.records[rank], m.words[rank]).isFault()
}

// retryable gathers the silent ranks in m.retried, and reports whether they get another round.
func (m *Machine) retryable() bool {
	if m.cause != "" || m.roundsLeft == 0 {
		return false
	}
	if m.action.Policy == FailFast && slices.ContainsFunc(m.targets, m.atFault) {
		return false
	}
	m.retried = m.retried[:0]
	for _, rank := range m.targets {
		if m.stateOf(&m.records[rank], m.words[rank]) == StatePending {
			m.retried = append(m.retried, rank)
		}
	}
	return len(m.retried) > 0
}

func (m *Machine) beginRetry() {
	m.roundsLeft--
	m.roundOver = false
	m.startWave()
	for _, rank := range m.retried {
		if m.protocol.SilentStatus != 0 {
			m.table.ClearReply(rank, m.protocol.SilentStatus)
		}
		m.table.ClearCallback(rank)
		m.records[rank].failures = 0
		m.enlist(rank)
	}
	m.strategy.begin(m.retried)
}

func (m *Machine) send() *Command {
	m.command = Command{Kind: Send, Offer: m.offer}
	return &m.command
}

// wait ends a pass over the words that began with statustable.Watch and found this many ranks wanting.
func (m *Machine) wait(wanting int, until time.Duration) *Command {
	m.table.Expect(wanting)
	m.command = Command{Kind: Wait, Until: until}
	return &m.command
}
