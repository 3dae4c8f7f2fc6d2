package mindio_test

import (
	"encoding/hex"
	"encoding/json"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/action"
	"rankcall/engine/control/mindio"
)

const (
	world = 4
	sn    = 0xbeef
)

// samples sets every field of every op, with the bytes that MindIO's structs give it.
var samples = []struct {
	op          string
	requestType action.MessageType
	json, hex   string
}{
	{"broadcast_ip", 6, `{"arf":true,"zit":true,"text":"1:[::1]"}`, "01 01 efbe 08000000 313a5b3a3a315d00"},
	{"collection", 9, `{}`, "efbe"},
	{"prelock", 11, `{"step":5}`, "efbe 000000000000 0500000000000000"},
	{"pause", 13, `{"step":5,"hot_switch":true}`, "efbe 000000000000 0500000000000000 01 00000000000000"},
	{"continue", 15, `{}`, "efbe" + strings.Repeat("00", 22)},
	{"device_stop", 17, `{"repair_type":4}`, "efbe 04000000"},
	{"device_clean", 19, `{"repair_type":1}`, "efbe 01000000"},
	{"repair", 21, `{` + repairJSON + `}`, repairHex},
	{"rollback", 23, `{` + rollbackJSON + `}`, rollbackHex + "00000000 00000000"},
	{"notify_normal", 25, `{}`, "efbe"},
	{"saveckpt", 4, `{"step":5,"repair_id":9,"store_ok":true,` +
		`"groups":[{"index":0,"ranks":[1,2]},{"index":7,"ranks":[3]}]}`,
		"09000000 02000000 0500000000000000 efbe 01 00 00000000 02000000 01000000 02000000" +
			"07000000 01000000 03000000 00000000"},
	{"rename", 7, `{"rank":3}`, "03000000 efbe 0000"},
	{"exit", 27, `{}`, "efbe"},
	{"destroy_notify", 28, `{}`, "efbe"},
	{"downgrade_rebuild", 29, `{"repair_id":9,"groups":[{"index":-1,"ranks":[0,2]}],"text":"ab"}`,
		"01000000 09000000 efbe 0000 ffffffff 02000000 00000000 02000000" + textHex},
	{"upgrade_rebuild", 33, `{"repair_id":9,"ranks":[3],"text":"ab"}`, "01000000 09000000 efbe 0000 03000000" + textHex},
	{"pt_comm", 31, `{"repair_id":9,"ranks":[3,1]}`, "02000000 09000000 efbe 0000 03000000 01000000"},
	{"upgrade_repair", 35, `{` + repairJSON + `,"text":"ab"}`, repairHex + textHex},
	{"upgrade_rollback", 37, `{` + rollbackJSON + `,"text":"ab"}`, rollbackHex + textHex + "00000000"},
	{"launch_store_server", 39, `{}`, "efbe"},
}

const (
	repairJSON = `"step":5,"repair_id":9,"repair_type":3,"ranks":[1,3],` +
		`"units":[{"source":1,"destination":3,"replica_index":-1,"group_index":2,"kind":6}]`
	repairHex = "09000000 03000000 01000000 00000000 0500000000000000 efbe 0000 02000000 01000000 03000000" +
		"01000000 03000000 ffff 0200 0600 0000"
	rollbackJSON = `"step":5,"repair_id":9,"rollback_kind":4`
	rollbackHex  = "0500000000000000 09000000 0400 efbe"
	textHex      = "03000000 616200"
)

func request(t testing.TB, op, text string) *mindio.Request {
	info, err := mindio.ParseOp(op)
	require.NoError(t, err)
	r := &mindio.Request{Op: info.Op}
	require.NoError(t, json.Unmarshal([]byte(text), r))
	return r
}

func unhex(t testing.TB, text string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	require.NoError(t, err)
	return b
}

func TestEveryOpRoundTrips(t *testing.T) {
	require.Len(t, samples, len(action.MindIORequestTypes()))
	for _, s := range samples {
		t.Run(s.op, func(t *testing.T) {
			body, err := request(t, s.op, s.json).Encode(sn, world)
			require.NoError(t, err)
			assert.Equal(t, unhex(t, s.hex), body)

			for size := range len(body) + 4 {
				_, _, err := mindio.DecodeRequest(s.requestType, append(body, 0, 0, 0)[:size])
				if size != len(body) {
					assert.ErrorIs(t, err, action.ErrArgument, "%d bytes", size)
				}
			}

			decoded, decodedSN, err := mindio.DecodeRequest(s.requestType, body)
			require.NoError(t, err)
			clear(body)
			assert.EqualValues(t, sn, decodedSN)
			assert.Equal(t, request(t, s.op, s.json), decoded)
			assert.JSONEq(t, s.json, asJSON(t, decoded))
		})
	}
}

func TestEncodeRefusesFieldsWithNoPlace(t *testing.T) {
	all := map[string]json.RawMessage{}
	for _, s := range samples {
		require.NoError(t, json.Unmarshal([]byte(s.json), &all))
	}
	require.Len(t, all, 13)
	for _, s := range samples {
		for name, value := range all {
			if key := `"` + name + `":`; !hasField(t, s.json, name) {
				r := request(t, s.op, s.json)
				require.NoError(t, json.Unmarshal([]byte("{"+key+string(value)+"}"), r))
				_, err := r.Encode(sn, world)
				assert.ErrorContains(t, err, s.op+": the op has no place for "+name+";")
			}
		}
	}
}

func hasField(t *testing.T, object, name string) bool {
	var got fields
	require.NoError(t, json.Unmarshal([]byte(object), &got))
	return got[name] != nil
}

func TestEncodeRefusesWhatAProcessorWouldDrop(t *testing.T) {
	groups := func(n int) string {
		return `"groups":` + asJSON(t, slices.Repeat([]mindio.Group{{Ranks: []int32{0}}}, n))
	}
	for _, c := range [][3]string{
		{"prelock", ``, "step must be at least 1"},
		{"pause", `"step":9223372036854775807`, "step must"},
		{"device_stop", `"repair_type":5`, "repair_type must be 0 to 4"},
		{"rollback", `"step":1,"rollback_kind":7`, "rollback_kind must be 0 to 6"},
		{"rename", `"rank":4`, "rank is 4, outside the world of 4"},
		{"pt_comm", `"ranks":[0,-1]`, "ranks[1] is -1"},
		{"pt_comm", `"ranks":[0,0,0,0,0]`, "ranks has 5 entries"},
		{"repair", `"step":1`, "units needs at least one"},
		{"repair", `"step":1,"units":[{},{},{},{},{}]`, "units has 5 entries"},
		{"repair", `"step":1,"units":[{},{"source":4}]`, "units[1].source is 4"},
		{"repair", `"step":1,"units":[{"destination":4}]`, "units[0].destination is 4"},
		{"repair", `"step":1,"units":[{"group_index":1000}]`, "units[0].group_index must be 0 to 999"},
		{"repair", `"step":1,"units":[{"kind":-1}]`, "units[0].kind must"},
		{"saveckpt", `"step":1,"groups":[{}]`, "groups[0].ranks needs at least one"},
		{"saveckpt", `"step":1,"groups":[{"ranks":[4]}]`, "groups[0].ranks[0] is 4"},
		{"saveckpt", `"step":1,"groups":[{"index":-1,"ranks":[0]}]`, "groups[0].index must"},
		{"saveckpt", `"step":1,` + groups(1001), "the limit is 1000"},
		{"downgrade_rebuild", groups(2001), "the limit is 2000"},
		{"upgrade_rebuild", `"text":"a\u0000"`, "text holds a NUL"},
		{"broadcast_ip", `"text":"1:127.0.0.2|4:127.0.0.3"`, `text: "4:127.0.0.3"`},
		{"broadcast_ip", `"text":"1:localhost"`, "not rank:ip"},
		{"broadcast_ip", `"text":"1:0.0.0.0"`, "not rank:ip"},
	} {
		_, err := request(t, c[0], "{"+c[1]+"}").Encode(sn, world)
		assert.ErrorIs(t, err, action.ErrArgument)
		assert.ErrorContains(t, err, c[2])
	}

	_, err := (&mindio.Request{Op: 20}).Encode(sn, world)
	assert.ErrorContains(t, err, "no op 20")
	_, err = (&mindio.Request{Op: action.OpExit}).Encode(sn, 0)
	assert.ErrorContains(t, err, "a world has 1 to")
}

func TestTextMayFillAFrame(t *testing.T) {
	r := mindio.Request{Op: action.OpUpgradeRollback, Step: math.MaxInt64 - 1, Text: strings.Repeat("x", 10<<20-25)}
	_, err := r.Encode(sn, world)
	require.NoError(t, err)
	r.Text += "x"
	_, err = r.Encode(sn, world)
	assert.ErrorContains(t, err, "text the body has 10485761 bytes; the limit is 10485760")
}

func TestDecodeRequestRefusesFalseClaims(t *testing.T) {
	for want, c := range map[string]struct {
		requestType action.MessageType
		hex         string
	}{
		"4294967295 ranks":  {31, "ffffffff 00000000 0100 0000 00000000"},
		"2147483648 groups": {29, "00000080 00000000 0100 0000 01000000 00"},
		"268435456 units":   {21, "00000000 00000000 00000010 00000000 0100000000000000 0100 0000 00000000"},
		"the 0 bytes":       {6, "0000 0100 00000000"},
		"the 2 bytes":       {6, "0000 0100 02000000 6162"},
		"the 3 bytes":       {6, "0000 0100 03000000 610000"},
		"10 is no request":  {10, "0100"},
	} {
		_, _, err := mindio.DecodeRequest(c.requestType, unhex(t, c.hex))
		assert.ErrorContains(t, err, want)
	}
}

func FuzzDecodeRequest(f *testing.F) {
	for _, s := range samples {
		f.Add(uint8(s.requestType), unhex(f, s.hex))
	}
	f.Fuzz(func(t *testing.T, requestType uint8, body []byte) {
		r, sn, err := mindio.DecodeRequest(action.MessageType(requestType), body)
		if err != nil {
			return
		}
		encoded, err := r.Encode(sn, action.MaxWorld)
		if err != nil {
			require.NotContains(t, err.Error(), "no place")
			return
		}
		require.Len(t, encoded, len(body))
		again, againSN, err := mindio.DecodeRequest(action.MessageType(requestType), encoded)
		require.NoError(t, err)
		require.Equal(t, r, again)
		require.Equal(t, sn, againSN)
	})
}
