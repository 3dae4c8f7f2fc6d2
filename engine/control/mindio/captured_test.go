package mindio_test

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/action"
	"rankcall/engine/control/mindio"
	"rankcall/engine/internal/acclink"
)

type captured struct {
	Name, Direction, Hex string
	Header               struct {
		Type action.MessageType
		Seq  uint32 `json:"seq_no"`
	}
	Fields    map[string]any
	Undefined [][2]int `json:"undefined_bytes"`
}

func capturedFrames(t testing.TB) []captured {
	text, err := os.ReadFile("testdata/frames.json")
	require.NoError(t, err)
	var file struct{ Frames []captured }
	require.NoError(t, json.Unmarshal(text, &file))
	require.Len(t, file.Frames, 20)
	return file.Frames
}

// bytes returns the capture with filler in its undefined bytes.
func (c captured) bytes(t testing.TB, filler byte) []byte {
	wire, err := hex.DecodeString(c.Hex)
	require.NoError(t, err)
	for _, span := range c.Undefined {
		copy(wire[span[0]:], bytes.Repeat([]byte{filler}, span[1]-span[0]))
	}
	return wire
}

func TestCapturedFrames(t *testing.T) {
	for _, c := range capturedFrames(t) {
		t.Run(c.Name, func(t *testing.T) {
			for _, filler := range []byte{0, 1, 0xa5} {
				got, again := c.decode(t, c.bytes(t, filler))
				for name, want := range c.Fields {
					if !checkedByEncoding[name] {
						require.Contains(t, got, name)
						assert.Equal(t, asJSON(t, want), asJSON(t, got[name]), name)
					}
				}
				if filler == 0 {
					assert.Equal(t, c.bytes(t, 0), again)
				}
			}
		})
	}
}

// These have no place in the Go types.
var checkedByEncoding = map[string]bool{"magic": true, "version": true, "last_update_ms": true, "text_len": true}

func asJSON(t *testing.T, value any) string {
	if set, ok := value.(bool); ok {
		value = map[bool]int{true: 1}[set]
	}
	text, err := json.Marshal(value)
	require.NoError(t, err)
	return string(text)
}

type fields = map[string]any

// decode returns the fields under the capture's names, and their encoding.
func (c captured) decode(t *testing.T, wire []byte) (got fields, again []byte) {
	switch c.Name {
	case "hello":
		rank, err := acclink.ParseHello(wire)
		require.NoError(t, err)
		return fields{"rank": rank}, acclink.AppendHello(nil, int32(rank))
	case "hello_answer":
		require.NoError(t, acclink.CheckAnswer(wire))
		return fields{"result": 0}, acclink.AppendAnswer(nil)
	}
	require.NoError(t, new(acclink.Decoder).Feed(wire, acclink.MaxBody, func(f acclink.Frame) error {
		assert.Equal(t, c.Header.Type, f.Type)
		assert.Equal(t, c.Header.Seq, f.Seq)
		if c.Direction == "controller_to_processor" {
			got, f.Body = fromController(t, f)
		} else {
			got, f.Body = fromProcessor(t, f)
		}
		again = append(f.AppendHeader(nil), f.Body...)
		return nil
	}))
	return got, again
}

func fromController(t *testing.T, f acclink.Frame) (fields, []byte) {
	if f.Type <= mindio.TypeGroupReport {
		answer, err := mindio.DecodeAnswer(f.Body)
		require.NoError(t, err)
		return fields{"result": answer.Result, "repair_id": answer.RepairID}, answer.Encode()
	}
	r, sn, err := mindio.DecodeRequest(f.Type, f.Body)
	require.NoError(t, err)
	got := fields{
		"sn": sn, "step": r.Step, "repair_id": r.RepairID, "repair_type": r.RepairType,
		"rollback_type": r.RollbackKind, "hot_switch": r.HotSwitch, "store_ok": r.StoreOK, "arf": r.ARF,
		"zit": r.ZIT, "backups": r.Text, "ranks": r.Ranks, "rank_count": len(r.Ranks),
		"unit_count": len(r.Units), "group_count": len(r.Groups),
	}
	for _, u := range r.Units {
		got["src_rank"], got["dst_rank"], got["unit_type"] = u.Source, u.Destination, u.Kind
		got["replica_index"], got["group_index"] = u.ReplicaIndex, u.GroupIndex
	}
	for _, g := range r.Groups {
		got["group_index"], got["group_size"], got["group"] = g.Index, len(g.Ranks), g.Ranks
	}
	body, err := r.Encode(sn, 4)
	require.NoError(t, err)
	return got, body
}

func fromProcessor(t *testing.T, f acclink.Frame) (fields, []byte) {
	switch f.Type {
	case mindio.TypeRegister:
		rank, err := mindio.DecodeRegister(f.Body)
		require.NoError(t, err)
		return fields{"rank": rank}, mindio.EncodeRegister(rank)
	case mindio.TypeReplicaReport:
		r, err := mindio.DecodeReplicaReport(f.Body)
		require.NoError(t, err)
		o := r.Optimizers[0]
		return fields{
			"rank": r.Rank, "optimizers": len(r.Optimizers), "arf": r.ARF, "retry": r.Retry, "zit": r.ZIT,
			"replica_count": o.Replicas, "replica_shift": o.Shift, "group_size": len(o.Ranks), "group": o.Ranks,
		}, r.Encode()
	case mindio.TypeHeartbeat:
		state, err := mindio.DecodeState(f.Body)
		require.NoError(t, err)
		return stateFields(state), state.Encode()
	}
	r, long, err := mindio.DecodeReply(f.Body)
	require.NoError(t, err)
	info, _ := mindio.OpOfReply(f.Type)
	assert.Equal(t, info.LongReply, long)
	got := stateFields(r.State)
	got["status"], got["sn"], got["rank"], got["repair_step"] = r.Status, r.SN, r.Rank, r.RepairStep
	return got, r.Encode(long)
}

func stateFields(s mindio.State) fields {
	return fields{
		"rank": s.Rank, "repair_id": s.RepairID, "step": s.Step, "run_status": s.RunStatus,
		"npu_status": s.NPUStatus, "data_available": s.DataAvailability, "data_status": s.DataStatus,
		"backup_step": s.BackupStep, "error_code": s.ErrorCode,
	}
}
