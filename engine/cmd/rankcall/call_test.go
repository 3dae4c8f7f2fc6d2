package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"rankcall/engine/action"
	"rankcall/engine/control"
	"rankcall/engine/control/mindio"
)

func TestGoodLines(t *testing.T) {
	for line, want := range map[string]control.Call{
		`{"name":"a"}`: control.Named("a", nil),
		`{"name":"a","payload":"é\n","ranks":[3,1]}`:           control.Named("a", []byte("é\n")).OnRanks(3, 1),
		`{"name":"a","payload_base64":"/wA=","ranks":"0-1,7"}`: control.Named("a", []byte{255, 0}).OnRanks(0, 1, 7),
		`{"name":"a","payload":"\ud83d\ude00\\ud800"}`:         control.Named("a", []byte(`😀\ud800`)),
		`{"name":"a","op":null,"payload":null}`:                control.Named("a", nil),
		`{"name":"a","timeout_ms":1.5e3,"policy":"fail-fast"}`: {
			Name: "a", Groups: []control.Group{{Everyone: true}}, Timeout: 1500 * time.Millisecond, Policy: action.FailFast,
		},
		`{"name":"a","messages":[{"ranks":[0],"payload":"x"},{"ranks":"1-2"}]}`: {
			Name: "a", Groups: []control.Group{{Ranks: []int32{0}, Payload: []byte("x")}, {Ranks: []int32{1, 2}}},
		},
		`{"op":"Device-Stop"}`:                        control.MindIO(mindio.Request{Op: action.OpDeviceStop}),
		`{"op":"rename","rank":2,"ranks":[2]}`:        control.MindIO(mindio.Request{Op: action.OpRename, Rank: 2}).OnRanks(2),
		`{"op":"pt_comm","ranks":[1],"op_ranks":[2]}`: control.MindIO(mindio.Request{Op: action.OpPtComm, Ranks: []int32{2}}).OnRanks(1),
		`{"op":"saveckpt","messages":[{"ranks":[1],"step":5,"groups":[{"index":2,"ranks":[0,1]}]}]}`: control.MindIO(
			mindio.Request{Op: action.OpSaveCkpt, Step: 5, Groups: []mindio.Group{{Index: 2, Ranks: []int32{0, 1}}}}).OnRanks(1),
	} {
		got, err := parseCall([]byte(line), 8)
		assert.NoError(t, err, line)
		assert.Equal(t, want, got, line)
	}
}

func TestBadLines(t *testing.T) {
	for _, c := range [][2]string{
		{`collection`, "not one JSON object"},
		{`{"op":"exit"} x`, "after top-level value, at byte 15"},
		{`{"op":"exit"}{"op":"exit"}`, "not one JSON object"},
		{`[{"op":"exit"}]`, "not a JSON object"},
		{`null`, "not a JSON object"},
		{"{\"name\":\"a\",\"payload\":\"\xff\"}", "not UTF-8"},
		{`{}`, `needs an "op" or a "name"`},
		{`{"op":"exit","name":"a"}`, "not both"},
		{`{"op":"wibble"}`, "the ops are broadcast_ip,"},
		{`{"op":"exit","timeout":5}`, `unknown key "timeout"`},
		{`{"op":10}`, `"op": expected a string, got number`},
		{`{"op":"pause","step":1.5}`, `"step": expected a whole number that fits int64, got number 1.5`},
		{`{"op":"pause"}`, "pause: step must be at least 1"},
		{`{"op":"saveckpt"}`, "saveckpt: step must be at least 1"},
		{`{"op":"exit","step":1}`, "no place for step"},
		{`{"op":"exit","op_ranks":[1]}`, "no place for op_ranks"},
		{`{"op":"pt_comm","op_ranks":[8]}`, "op_ranks[0] is 8"},
		{`{"op":"exit","payload":""}`, "takes no payload"},
		{`{"op":"exit","rank":0}`, `go in "ranks"`},
		{`{"op":"exit","ranks":[]}`, "no rank is listed"},
		{`{"op":"exit","ranks":""}`, "no rank is listed"},
		{`{"op":"exit","ranks":null}`, "no rank is listed"},
		{`{"op":"exit","ranks":[null]}`, "null entry"},
		{`{"op":"exit","ranks":3}`, "expected an array of ranks"},
		{`{"op":"exit","ranks":[-1]}`, "rank -1 is outside 0-7"},
		{`{"op":"exit","ranks":[1,1]}`, "listed twice"},
		{`{"op":"exit","ranks":[1],"Ranks":[2]}`, "given twice"},
		{`{"op":"exit","ranks":[1],"rankſ":[2]}`, "given twice"},
		{`{"name":"a","id":""}`, `"id" is empty`},
		{`{"name":"a","id":"\udc80"}`, `\udc80 is half of a surrogate pair`},
		{`{"name":"a","payload":"\\\ud83d\u0041"}`, `\ud83d is half of a surrogate pair`},
		{`{"op":"exit","timeout_ms":0}`, `"timeout_ms" must be from 1`},
		{`{"op":"exit","timeout_ms":1e300}`, `"timeout_ms" must be from 1`},
		{`{"op":"exit","policy":"eager"}`, "eager"},
		{`{"name":"a","payload":{}}`, `"payload": expected a string, got object`},
		{`{"name":"a","payload":"","payload_base64":""}`, "not both"},
		{`{"name":"a","payload_base64":"!"}`, `"payload_base64": illegal`},
		{`{"name":"a","groups":[{"ranks":[0]}]}`, `go in "messages"`},
		{`{"name":"a","messages":[]}`, "is empty"},
		{`{"name":"a","messages":[1]}`, "messages[0]: an entry: expected an object"},
		{`{"name":"a","messages":[{}]}`, `messages[0]: it needs "ranks"`},
		{`{"name":"a","messages":[{"ranks":[0]},{"ranks":"0-1"}]}`, `messages[1]: "ranks": rank 0 is listed twice`},
		{`{"name":"a","payload":"x","messages":[{"ranks":[0]}]}`, "go in each of them"},
	} {
		_, err := parseCall([]byte(c[0]), 8)
		assert.ErrorContains(t, err, c[1], c[0])
	}
}
