package control

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"

	"rankcall/engine/action"
)

// Our additions to MindIO's wire, in message types that real peers drop. docs/wire.md describes them.
const (
	typeIntroduction action.MessageType = 41 + iota
	typeWelcome
	typeCall
	typeAnswer
	typeBeat
	typeFault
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
}

// welcome is a controller's answer to an introduction.
type welcome struct {
	Version     int    `json:"version"`
	Incarnation string `json:"incarnation"`
	HeartbeatMS int64  `json:"heartbeat_ms,omitempty"`
	// Faults is how many have come from this worker, so that it can repeat those that went down with a link.
	Faults uint64 `json:"faults,omitempty"`
	// Refusal says why the worker may not join. Retry says that it may, later.
	Refusal string `json:"refusal,omitempty"`
	Retry   bool   `json:"retry,omitempty"`
}

func encodeJSON[T introduction | welcome](message T) []byte {
	body, _ := json.Marshal(message) // Strings and numbers cannot fail.
	return body
}

func decodeIntroduction(body []byte) (introduction, error) {
	var i introduction
	if err := json.Unmarshal(body, &i); err != nil {
		return i, fmt.Errorf("a malformed introduction: %w", err)
	}
	if i.Version < 1 || i.Incarnation == "" {
		return i, errors.New("an introduction without a version or an incarnation")
	}
	return i, errors.Join(checkName("incarnation", i.Incarnation), checkName("host", i.Host), checkName("job", i.Job))
}

var errTooShort = errors.New("the body is too short")

var le = binary.LittleEndian

// namedCall asks for a named action. The low 16 bits of its serial are the action's sn.
type namedCall struct {
	serial  uint64
	name    string
	payload []byte
}

func (c namedCall) encode() []byte {
	body := le.AppendUint64(make([]byte, 0, 9+len(c.name)+len(c.payload)), c.serial)
	return append(append(append(body, byte(len(c.name))), c.name...), c.payload...)
}

// decodeNamedCall's payload points into body.
func decodeNamedCall(body []byte) (namedCall, error) {
	if len(body) < 9 || len(body) < 9+int(body[8]) {
		return namedCall{}, errTooShort
	}
	end := 9 + int(body[8])
	return namedCall{serial: le.Uint64(body), name: string(body[9:end]), payload: body[end:]}, nil
}

// answer is a reply with bytes or an error text. For one of MindIO's ops, its serial is just the sn.
type answer struct {
	serial uint64
	rank   int32
	status int32
	text   string
	data   []byte
}

func (a answer) encode() []byte {
	body := le.AppendUint64(make([]byte, 0, 18+len(a.text)+len(a.data)), a.serial)
	body = le.AppendUint32(le.AppendUint32(body, uint32(a.rank)), uint32(a.status))
	return append(append(le.AppendUint16(body, uint16(len(a.text))), a.text...), a.data...)
}

// decodeAnswer's data points into body.
func decodeAnswer(body []byte) (answer, error) {
	if len(body) < 18 || len(body) < 18+int(le.Uint16(body[16:])) {
		return answer{}, errTooShort
	}
	end := 18 + int(le.Uint16(body[16:]))
	return answer{
		serial: le.Uint64(body),
		rank:   int32(le.Uint32(body[8:])),
		status: int32(le.Uint32(body[12:])),
		text:   cutBytes(body[18:end], MaxText),
		data:   body[end:],
	}, nil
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
		return progress{}, errTooShort
	}
	if string(body[12:]) != phase {
		phase = cutBytes(body[12:], MaxName)
	}
	return progress{int64(le.Uint64(body)), le.Uint32(body[8:]), phase}, nil
}

func (p progress) behind(other progress) bool {
	return p.step < other.step || p.step == other.step && p.phases < other.phases
}
