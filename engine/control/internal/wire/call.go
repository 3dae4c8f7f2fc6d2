package wire

import "rankcall/engine/internal/fields"

// Call asks one of our workers to run an action.
type Call struct {
	// Serial counts the controller's actions from 1. Its low 16 bits are the action's sn.
	Serial uint64
	Key    ActionKey
	// Payload is the caller's bytes or, for one of MindIO's ops, MindIO's body.
	Payload []byte
}

// Encode returns the body, which ends with a copy of the payload.
func (c Call) Encode() []byte {
	body := make([]byte, 0, 58+len(c.Key.Name)+len(c.Key.ID)+len(c.Payload))
	return append(c.Key.append(le.AppendUint64(body, c.Serial)), c.Payload...)
}

// DecodeCall reads the body of a call. The payload points into body.
func DecodeCall(body []byte) (Call, error) {
	r := fields.Reader{Rest: body}
	c := Call{Serial: r.Uint64(), Key: readActionKey(&r)}
	c.Payload = r.Rest
	return c, r.Err
}

// Answer is a worker's reply to a [Call].
type Answer struct {
	// Serial is that of the call. If it is 0, the answer only tells how the action with this ID has ended.
	Serial uint64
	Rank   int32
	Status int32 // Zero is success.
	Source Source
	ID     string
	Text   string // The handler's error.
	Data   []byte // What the handler returned.
}

// Source says where the result in an [Answer] came from.
type Source uint8

const (
	SourceFresh    Source = iota // This call started the handler.
	SourceRecalled               // An earlier call with the same id started the handler.
	SourceDeclined               // No handler ran, so the id may be called again.
)

// Encode returns the body, which ends with a copy of the data.
func (a Answer) Encode() []byte {
	body := le.AppendUint64(make([]byte, 0, 20+len(a.ID)+len(a.Text)+len(a.Data)), a.Serial)
	body = le.AppendUint32(le.AppendUint32(body, uint32(a.Rank)), uint32(a.Status))
	body = appendName(append(body, byte(a.Source)), a.ID)
	return append(append(le.AppendUint16(body, uint16(len(a.Text))), a.Text...), a.Data...)
}

// DecodeAnswer reads the body of an answer. The data points into body.
func DecodeAnswer(body []byte) (Answer, error) {
	r := fields.Reader{Rest: body}
	a := Answer{Serial: r.Uint64(), Rank: r.Int32(), Status: r.Int32(), Source: Source(r.Uint8()), ID: readName(&r)}
	a.Text = TruncateBytes(r.Bytes(uint64(r.Uint16())), MaxText)
	a.Data = r.Rest
	return a, r.Err
}
