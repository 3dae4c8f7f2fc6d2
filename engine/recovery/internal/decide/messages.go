// Package decide has the messages and the decisions of a recovery. It has no socket and no clock.
package decide

import "slices"

// Kind says what sort of trouble a rank is in.
type Kind string

const (
	// Stopped means that the job's owner has ended it, so that its launcher must not start it again either.
	Stopped Kind = "stopped"
	// Signalled means that the job was told to stop, as in a preemption.
	Signalled Kind = "signalled"
	// Abandoned means that a supervisor or a machine has gone, so nothing can start its ranks again.
	Abandoned Kind = "abandoned"
	// Fatal means that a restart would be wrong, as when the script has asked to exit.
	Fatal Kind = "fatal"
	// Died means that the rank's process has ended without reporting an error.
	Died Kind = "died"
	// Raised means that the rank's own code has failed.
	Raised Kind = "raised"
	// Silent means that the rank's process is stopped or frozen.
	Silent Kind = "silent"
	// Stalled means that training stands still.
	Stalled Kind = "stalled"
	// Consequence is what another rank's failure would also cause, such as a broken collective.
	Consequence Kind = "consequence"
)

// kinds is in order of precedence: a trouble can bring about those of a later kind, but not of an earlier one.
var kinds = []Kind{Stopped, Signalled, Abandoned, Fatal, Died, Raised, Silent, Stalled, Consequence}

// Known reports whether this is one of the kinds above.
func (k Kind) Known() bool { return slices.Contains(kinds, k) }

// isFinal reports whether the job cannot go on in place, whichever attempt the trouble came in.
func (k Kind) isFinal() bool { return k == Stopped || k == Signalled || k == Abandoned || k == Fatal }

// Position is how far a rank has got. A program may have several training loops, each with steps of its own.
type Position struct {
	Loop int   `json:"loop"` // Counted from 1. It is 0 before the first.
	Step int64 `json:"step"`
}

func (p Position) beyond(other Position) bool {
	return p.Loop > other.Loop || p.Loop == other.Loop && p.Step > other.Step
}

// Trouble is a sign that an attempt has failed, or that the job is to end.
type Trouble struct {
	Kind    Kind     `json:"kind"`
	Attempt int      `json:"attempt"`
	Rank    int32    `json:"rank"`  // It is -1 if no one rank is to blame.
	Cause   string   `json:"cause"` // A sentence for people.
	At      Position `json:"at"`
}

// firstCause returns the trouble whose kind has precedence, or the earlier if the kinds are equal. Either may be nil.
func firstCause(earlier, later *Trouble) *Trouble {
	if earlier == nil || later != nil && slices.Index(kinds, later.Kind) < slices.Index(kinds, earlier.Kind) {
		return later
	}
	return earlier
}

// Rank is what a supervisor knows of its rank.
type Rank struct {
	Rank    int32 `json:"rank"`
	Attempt int   `json:"attempt"`
	Guarded bool  `json:"guarded"`
	// Gone says that no process of the attempt is left.
	Gone bool `json:"gone"`
}

// Summary is a relay's answer in a round. It is about the attempt that the round's directive names.
type Summary struct {
	Ranks   string   `json:"ranks"`   // The machine's, as ranges.
	Guarded int      `json:"guarded"` // How many of them are guarded.
	Gone    int      `json:"gone"`    // How many of them have no process left.
	Trouble *Trouble `json:"trouble"`
}

// Order is what a directive asks for.
type Order string

const (
	Run  Order = "run"
	Kill Order = "kill"
	// End is final. The ranks are no longer started again, and save and stop as they would without supervisors.
	End Order = "end"
)

// The exit statuses that End asks for.
const (
	StatusStopped = 0
	StatusFailed  = 1
	StatusRetry   = 75 // EX_TEMPFAIL: the launcher should start the job again.
)

// Directive tells every supervisor what to do. The zero attempt with [Run] is how a job begins.
type Directive struct {
	Order   Order `json:"order"`
	Attempt int   `json:"attempt"`
	// Trouble is the reason for Kill or End.
	Trouble *Trouble `json:"trouble,omitempty"`
	Status  int      `json:"status,omitempty"`
}

// Abandon returns the directive that ends a job because something that it needs for a restart has gone.
func (d Directive) Abandon(cause string) Directive {
	return d.end(&Trouble{Kind: Abandoned, Attempt: d.Attempt, Rank: -1, Cause: cause}, StatusRetry)
}

func (d Directive) end(trouble *Trouble, status int) Directive {
	return Directive{Order: End, Attempt: d.Attempt, Trouble: trouble, Status: status}
}
