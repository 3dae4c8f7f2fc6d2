package parity

import (
	"encoding/json"
	"strconv"

	"rankcall/engine/action"
)

// The types of this file are the format that README.md describes.

type scenario struct {
	Env    *string
	Policy *string
	Sender string
	Timed  bool
	Steps  []event
	Expect []map[string]any
}

// event is a step, or an event of a script. Which pointer is set says of what kind.
type event struct {
	Init       *int
	Null, List bool

	Process *uint32
	Wait    *bool
	Retry   uint32
	Info    []struct {
		Type  action.MessageType
		Ranks []int32
	}
	Script map[string][]attempt
	Report bool

	Hook  string
	Call  *event
	Sleep map[string]int
	Fill  *[]string
	Force *int32

	CB, Reply        *int32
	Gone, Lost, Back *int32
	Cancel           bool

	Type *action.MessageType
	Rank *int32
	SN   *uint16
	Len  *int
	At   *int
}

type attempt struct {
	refuse bool
	events []event
}

func (a *attempt) UnmarshalJSON(text []byte) error {
	if a.refuse = string(text) == `"refuse"`; a.refuse {
		return nil
	}
	return json.Unmarshal(text, &a.events)
}

func (e *event) waits() bool { return e.Wait == nil || *e.Wait }

// attemptOf is what a process step does the nth time that it offers a rank.
func (e *event) attemptOf(rank int32, n int) attempt {
	attempts, scripted := e.Script[strconv.Itoa(int(rank))]
	if !scripted {
		attempts, scripted = e.Script["*"]
	}
	if scripted {
		return attempts[min(n, len(attempts)-1)]
	}
	events := []event{{CB: new(int32(0))}}
	if e.waits() {
		events = append(events, event{Reply: new(int32(0))})
	}
	return attempt{events: events}
}

type trace struct {
	Ret        *int                 `json:"ret,omitempty"`
	Secs       *int                 `json:"secs,omitempty"`
	Info       [][]int32            `json:"info,omitzero"`
	Sends      []*send              `json:"sends,omitempty"`
	Hooks      [][6]int             `json:"hooks,omitempty"`
	Marked     [][]int32            `json:"marked,omitempty"`
	Nested     []int                `json:"nested,omitempty"`
	Open       int                  `json:"open,omitempty"`
	SentTypes  []action.MessageType `json:"sentTypes,omitzero"`
	ReplyTypes []action.MessageType `json:"replyTypes,omitzero"`
	Report     *string              `json:"report,omitempty"`
}

type send struct {
	Type   action.MessageType `json:"type"`
	Body   byte               `json:"body"`
	Ranks  []int32            `json:"ranks"`
	Ctx    [][2]int32         `json:"ctx"`
	Events []int              `json:"events"`
}

func valueOr[T any](p *T, fallback T) T {
	if p == nil {
		return fallback
	}
	return *p
}
