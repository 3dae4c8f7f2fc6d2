package wire

import "rankcall/engine/internal/fields"

// Withdrawal tells a worker that the controller no longer waits for the call with this serial, nor for any before it.
type Withdrawal struct{ Serial uint64 }

// Encode returns the body.
func (w Withdrawal) Encode() []byte { return le.AppendUint64(nil, w.Serial) }

// DecodeWithdrawal reads the body of a withdrawal.
func DecodeWithdrawal(body []byte) (Withdrawal, error) {
	r := fields.Reader{Rest: body}
	w := Withdrawal{r.Uint64()}
	return w, r.Err
}

// Dropped tells a controller that a worker has forgotten a call without beginning its handler. A controller that
// still waits for the call sends it again.
type Dropped struct {
	Serial uint64
	ID     string
}

// Encode returns the body.
func (d Dropped) Encode() []byte { return appendName(le.AppendUint64(nil, d.Serial), d.ID) }

// DecodeDropped reads the body of a [Dropped].
func DecodeDropped(body []byte) (Dropped, error) {
	r := fields.Reader{Rest: body}
	d := Dropped{r.Uint64(), readName(&r)}
	return d, r.Err
}
