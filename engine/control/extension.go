package control

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"

	"rankcall/engine/action"
	"rankcall/engine/internal/fields"
)

// Our additions to MindIO's wire, in message types that real peers drop. docs/wire.md describes them.
const (
	typeIntroduction action.MessageType = 41 + iota
	typeWelcome
	typeCall
	typeAnswer
	typeBeat
	typeFault
	typeStanding
)

// extensionVersion is the newest that this code speaks. Two ends use the older of their two.
const extensionVersion = 1

// introduction is a worker's first frame.
type introduction struct {
	Version int `json:"version"`
	// Incarnation is random, and tells a worker that reconnects from one that was restarted.
	Incarnation string `json:"incarnation"`
	Host        string `json:"host"`
	PID         int    `json:"pid"`
	Job         string `json:"job,omitempty"`
	// Fence is the newest term that the worker has obeyed, or been told of. It obeys no older one.
	Fence term `json:"fence,omitzero"`
	// Born is when it first joined a controller in command, as that has told it.
	Born moment `json:"born,omitzero"`
	// History is the records of its recent actions, the oldest first.
	History []byte `json:"history,omitempty"`
	// Standbys says that it has other addresses, so its beats need an answer. Visit says that it is with the
	// controller at one of those, and only wants this one's welcome.
	Standbys bool `json:"standbys,omitempty"`
	Visit    bool `json:"visit,omitempty"`
}

// standing says whether a controller is in command. It is part of a welcome, and is sent again when that changes.
type standing struct {
	Epoch int64  `json:"epoch,omitempty"` // Zero while it waits.
	Born  moment `json:"born,omitzero"`   // For the worker to keep.
	// VisitMS is how often this worker is to visit its other addresses.
	VisitMS int64 `json:"visit_ms,omitempty"`
}

// welcome is a controller's answer to an introduction.
type welcome struct {
	Version     int    `json:"version"`
	Incarnation string `json:"incarnation"`
	HeartbeatMS int64  `json:"heartbeat_ms,omitempty"`
	// PatienceMS is how long beats may go unanswered before a worker with other addresses tries those.
	PatienceMS int64 `json:"patience_ms,omitempty"`
	standing
	// Faults is how many have come from this worker, so that it can repeat those that went down with a link.
	Faults uint64 `json:"faults,omitempty"`
	// Refusal says why the worker may not join. Retry says that it may, later.
	Refusal string `json:"refusal,omitempty"`
	Retry   bool   `json:"retry,omitempty"`
	// Successor is the term that superseded the controller.
	Successor term `json:"successor,omitzero"`
}

func encodeJSON[T introduction | welcome | standing](message T) []byte {
	body, _ := json.Marshal(message) // Strings and numbers cannot fail.
	return body
}

// decodeIntroduction gives the history as records, and leaves it out of the introduction.
func decodeIntroduction(body []byte) (i introduction, records []record, err error) {
	if err := json.Unmarshal(body, &i); err != nil {
		return i, nil, fmt.Errorf("a malformed introduction: %w", err)
	}
	if i.Version < 1 || i.Incarnation == "" {
		return i, nil, errors.New("an introduction without a version or an incarnation")
	}
	if records, err = decodeRecords(i.History); err != nil {
		return i, nil, fmt.Errorf("an introduction with a malformed history: %w", err)
	}
	i.History = nil
	return i, records, errors.Join(checkName("incarnation", i.Incarnation), checkName("host", i.Host), checkName("job", i.Job),
		i.Fence.check(), checkEpoch(i.Born.Epoch))
}

func decodeWelcome(body []byte) (w welcome, err error) {
	if err = json.Unmarshal(body, &w); err == nil {
		err = cmp.Or(checkName("incarnation", w.Incarnation), checkEpoch(w.Epoch), w.Successor.check())
	}
	if err != nil {
		return w, fmt.Errorf("a malformed welcome: %w", err)
	}
	return w, nil
}

var le = binary.LittleEndian

func appendName(b []byte, name string) []byte { return append(append(b, byte(len(name))), name...) }

func readName(r *fields.Reader) string { return string(r.Bytes(uint64(r.Uint8()))) }

// callBody asks one of our workers for an action. The low 16 bits of its serial are the action's sn. For one of
// MindIO's ops, the payload is MindIO's body.
type callBody struct {
	serial  uint64
	deed    deed
	payload []byte
}

func (c callBody) encode() []byte {
	body := make([]byte, 0, 58+len(c.deed.name)+len(c.deed.id)+len(c.payload))
	return append(c.deed.append(le.AppendUint64(body, c.serial)), c.payload...)
}

// decodeCall's payload points into body.
func decodeCall(body []byte) (callBody, error) {
	r := fields.Reader{Rest: body}
	c := callBody{serial: r.Uint64(), deed: readDeed(&r)}
	c.payload = r.Rest
	return c, r.Err
}

// answer is our worker's reply. One with serial 0 only tells how the action with this id has ended.
type answer struct {
	serial uint64
	rank   int32
	status int32
	source source
	id     string
	text   string
	data   []byte
}

// source is where an answer's result came from.
type source uint8

const (
	fresh    source = iota // A handler that this call started.
	recalled               // A handler that an earlier call with the id started.
	declined               // No handler, so the id may be called again.
)

func (a answer) encode() []byte {
	body := le.AppendUint64(make([]byte, 0, 20+len(a.id)+len(a.text)+len(a.data)), a.serial)
	body = le.AppendUint32(le.AppendUint32(body, uint32(a.rank)), uint32(a.status))
	body = appendName(append(body, byte(a.source)), a.id)
	return append(append(le.AppendUint16(body, uint16(len(a.text))), a.text...), a.data...)
}

// decodeAnswer's data points into body.
func decodeAnswer(body []byte) (answer, error) {
	r := fields.Reader{Rest: body}
	a := answer{serial: r.Uint64(), rank: r.Int32(), status: r.Int32(), source: source(r.Uint8()), id: readName(&r)}
	a.text = cutBytes(r.Bytes(uint64(r.Uint16())), MaxText)
	a.data = r.Rest
	return a, r.Err
}

// progress is where a training loop last said it was. It is the body of a beat.
type progress struct {
	step int64
	// phases counts the changes of phase within the step, which orders ranks that are at the same step.
	phases uint32
	phase  string
}

func (p progress) encode() []byte {
	return append(le.AppendUint32(le.AppendUint64(nil, uint64(p.step)), p.phases), p.phase...)
}

// decodeProgress reuses phase, the last one, to allocate only when that has changed.
func decodeProgress(body []byte, phase string) (progress, error) {
	if len(body) < 12 {
		return progress{}, fields.ErrShort
	}
	if string(body[12:]) != phase {
		phase = cutBytes(body[12:], MaxName)
	}
	return progress{int64(le.Uint64(body)), le.Uint32(body[8:]), phase}, nil
}

func (p progress) behind(other progress) bool {
	return p.step < other.step || p.step == other.step && p.phases < other.phases
}
