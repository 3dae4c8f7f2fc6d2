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
//
// Unstable: exported for this module's own use, and may change in any release.
type CommandKind int32

const (
	// Send: call the send function with Offer, and say in the next step whether it refused.
	Send CommandKind = iota + 1
	// Wait: step again when the status table wakes its waiter, or at Until. Stepping sooner is harmless.
	Wait
	// Finish: the action has ended with Err. Unless that is nil, call the status hook with Blamed.
	Finish
)

// Forever is the Until of a wait that has no deadline.
//
// Unstable: exported for this module's own use, and may change in any release.
const Forever time.Duration = math.MaxInt64

// Command is the result of a step. It and its slices are valid until the machine's next step.
//
// Unstable: exported for this module's own use, and may change in any release.
type Command struct {
	Kind   CommandKind
	Offer  Offer
	Until  time.Duration
	Err    error
	Blamed []int32
}

// Input is what has happened since the last step, apart from the events in the status table.
//
// Unstable: exported for this module's own use, and may change in any release.
type Input struct {
	// Now is the time on a clock that never goes back. Replies in the status table must be stamped by the same clock.
	Now       time.Duration
	Refused   bool // The send function refused the offer of the last command.
	Cancelled bool // The caller wants the action to end.
}

// Machine makes every decision of an action, and neither blocks nor reads a clock. One caller at a time runs an
// action, with Begin and then Step until Finish; anyone may call Report meanwhile.
//
// These always hold:
//   - The machine learns of events only by reading the status words. A wake-up just says when to read them.
//   - An action neither ends nor starts a round while one of its reply hooks is running.
//   - Once Step has returned Finish, later events do not change the report.
//
// Unstable: exported for this module's own use, and may change in any release.
type Machine struct {
	table    *statustable.Table
	protocol Protocol
	policy   Policy
	log      *zap.Logger

	mu sync.Mutex // Guards all below.
	targetList
	run
	// openRanks are the targets of earlier actions whose first callback or reply is still accepted. The next action
	// closes them.
	openRanks  []int32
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
	// allOK is true once the copy in words shows, for every target, a successful callback and a settled reply with
	// status 0.
	allOK bool
	// cause says why the action ends before all its ranks have had their time. No round follows it.
	cause       cause
	attachments []statustable.Attachment
}

// cause is why an action ended early, in the words of its report. It is empty if the action did not.
type cause string

const (
	causeCancelled       cause = "cancelled"
	causeRefused         cause = "the send function refused a group three times"
	causeFailedCallbacks cause = "a send failed in all four attempts"
	causeLostCallbacks   cause = "a callback did not come within the limit"
	causeCannotSucceed   cause = "ended as soon as it could not succeed"
)

// NewMachine makes a machine for a status table, from a checked config and the value of [TimeLimitVariable].
//
// Unstable: exported for this module's own use, and may change in any release.
func NewMachine(table *statustable.Table, config Config, timeLimit string) *Machine {
	m := &Machine{table: table, protocol: config.EffectiveProtocol(timeLimit), policy: config.Policy, log: config.Logger}
	m.records, m.words = make([]rankRecord, table.World()), make([]statustable.Word, table.World())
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
	if !m.allOK || !m.reload(a.Groups) {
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

// closeEarlier stops accepting first events for earlier actions, and discards their attachments. An action that sends
// nothing passes false, and leaves their callbacks open.
func (m *Machine) closeEarlier(callbacksToo bool) {
	for _, rank := range m.openRanks {
		m.table.CloseReply(rank)
		if callbacksToo {
			m.table.CloseCallback(rank)
		}
	}
	if callbacksToo {
		m.openRanks = m.openRanks[:0]
	}
	m.table.TakeAttachments()
	m.table.ResetChanges()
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
			m.cause, m.roundOver = "", false // A repeated reply has replaced the failure.
		case succeeded || !m.collectRetries():
			return m.finish(in.Now, succeeded)
		case in.Cancelled:
			m.cause = causeCancelled
		default:
			m.beginRetry()
		}
	}
}

// closeRound copies every target's word into m.words, and counts the reply hooks that are running. If there are none,
// the copy is what the round is judged by.
func (m *Machine) closeRound() (inHook int, succeeded bool) {
	if m.allOK {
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

// collectRetries gathers the silent ranks in m.retried, and reports whether they get another round.
func (m *Machine) collectRetries() bool {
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
	m.startBatch()
	for _, rank := range m.retried {
		if m.protocol.SilentStatus != 0 {
			m.table.ClearReply(rank, m.protocol.SilentStatus)
		}
		m.table.ClearCallback(rank)
		m.records[rank].failures = 0
		m.addToBatch(rank)
	}
	m.strategy.begin(m.retried)
}

func (m *Machine) send() *Command {
	m.command = Command{Kind: Send, Offer: m.offer}
	return &m.command
}

// wait returns a Wait command. The caller has called Watch on the table, then read the words, and found this many
// ranks pending.
func (m *Machine) wait(pending int, until time.Duration) *Command {
	m.table.Expect(pending)
	m.command = Command{Kind: Wait, Until: until}
	return &m.command
}
