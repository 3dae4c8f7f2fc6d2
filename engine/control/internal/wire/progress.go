package wire

import "rankcall/engine/internal/fields"

// Progress is where a training loop last said it was. It is the body of a worker's beat.
type Progress struct {
	Step int64
	// PhaseChanges counts the changes of phase within the step. It orders ranks that are at the same step.
	PhaseChanges uint32
	Phase        string
}

// Encode returns the body of a beat.
func (p Progress) Encode() []byte {
	return append(le.AppendUint32(le.AppendUint64(nil, uint64(p.Step)), p.PhaseChanges), p.Phase...)
}

// DecodeProgress reads the body of a beat. It allocates only if the phase differs from lastPhase.
func DecodeProgress(body []byte, lastPhase string) (Progress, error) {
	if len(body) < 12 {
		return Progress{}, fields.ErrShort
	}
	phase := lastPhase
	if string(body[12:]) != lastPhase {
		phase = TruncateBytes(body[12:], MaxName)
	}
	return Progress{int64(le.Uint64(body)), le.Uint32(body[8:]), phase}, nil
}

// Behind reports whether a rank at p has done less than a rank at other.
func (p Progress) Behind(other Progress) bool {
	return p.Step < other.Step || p.Step == other.Step && p.PhaseChanges < other.PhaseChanges
}
