package wire

import (
	"fmt"
	"time"

	"rankcall/engine/action"
	"rankcall/engine/internal/fields"
)

// Progress is where a training loop last said it was. It is the body of a worker's beat.
type Progress struct {
	Step int64
	// PhaseChanges counts the changes of phase within the step, leaving out waits. It orders ranks that are at the
	// same step.
	PhaseChanges uint32
	Phase        string

	// Only a paced beat carries the rest. Its counters last as long as the worker, and may wrap. They show what
	// has happened between two beats.

	// Limit is the phase's own limit: zero if it has none, and [action.Forever] if it may take any time.
	Limit time.Duration
	// StepChanges counts the changes of step.
	StepChanges uint32
	// Renewals counts how often the loop has entered, moved in or left a phase with its own limit.
	Renewals uint32
	// SteppedAt is when the step last changed, as the time since the worker was made.
	SteppedAt time.Duration
}

// WaitPhase is the phase in which a loop waits for other ranks.
const WaitPhase = "wait"

const (
	beatFields  = 12 // The bytes of a beat before its phase.
	pacedFields = 24 // The bytes that a paced beat has in front of its timings.
)

// Encode returns the body of a beat.
func (p Progress) Encode() []byte { return p.appendBeat(make([]byte, 0, beatFields+len(p.Phase))) }

// EncodePaced returns the body of a paced beat, with up to [MaxTimings] timings.
func (p Progress) EncodePaced(timings ...Timing) []byte {
	size := pacedFields + 1 + len(timings)*timingSize + beatFields + len(p.Phase)
	body := le.AppendUint64(make([]byte, 0, size), uint64(p.Limit))
	body = le.AppendUint32(le.AppendUint32(body, p.StepChanges), p.Renewals)
	return p.appendBeat(appendTimings(le.AppendUint64(body, uint64(p.SteppedAt)), timings))
}

func (p Progress) appendBeat(body []byte) []byte {
	return append(le.AppendUint32(le.AppendUint64(body, uint64(p.Step)), p.PhaseChanges), p.Phase...)
}

// DecodeProgress reads the body of a beat. It allocates only if the phase differs from lastPhase.
func DecodeProgress(body []byte, lastPhase string) (Progress, error) {
	if len(body) < beatFields {
		return Progress{}, fields.ErrShort
	}
	phase := lastPhase
	if string(body[beatFields:]) != lastPhase {
		phase = TruncateBytes(body[beatFields:], MaxName)
	}
	return Progress{Step: int64(le.Uint64(body)), PhaseChanges: le.Uint32(body[8:]), Phase: phase}, nil
}

// DecodePacedProgress is [DecodeProgress] for a paced beat. It appends the beat's timings to buffer.
func DecodePacedProgress(body []byte, lastPhase string, buffer []Timing) (Progress, []Timing, error) {
	if len(body) < pacedFields {
		return Progress{}, nil, fields.ErrShort
	}
	limit := time.Duration(le.Uint64(body))
	if limit < 0 || limit > action.MaxLimit && limit != action.Forever {
		return Progress{}, nil, fmt.Errorf("a phase with a limit of %v", limit)
	}
	timings, beat, err := cutTimings(body[pacedFields:], buffer)
	if err != nil {
		return Progress{}, nil, err
	}
	p, err := DecodeProgress(beat, lastPhase)
	p.Limit, p.StepChanges, p.Renewals = limit, le.Uint32(body[8:]), le.Uint32(body[12:])
	p.SteppedAt = max(time.Duration(le.Uint64(body[16:])), 0)
	return p, timings, err
}

// IsWaiting reports whether the loop waits for other ranks. A phase with its own limit is no wait, whatever its name.
func (p Progress) IsWaiting() bool { return p.Phase == WaitPhase && p.Limit == 0 }

// Behind reports whether a rank at p has done less than a rank at other.
func (p Progress) Behind(other Progress) bool {
	return p.Step < other.Step || p.Step == other.Step && p.PhaseChanges < other.PhaseChanges
}

// StepsSince is how many steps lead from earlier to p. The steps' numbers do not tell, because a job may resume at
// any number, or count tokens. Without a paced beat's counter, a change of step is one step.
func (p Progress) StepsSince(earlier Progress) uint32 {
	if p.Step == earlier.Step {
		return 0
	}
	return uint32(max(int32(p.StepChanges-earlier.StepChanges), 1))
}
