package action_test

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"rankcall/engine/action"
)

func TestLineFoldsRanksIntoRanges(t *testing.T) {
	var r action.Report
	require.Equal(t, "no ranks", r.String())

	r.Ranks = []action.RankReport{{Rank: 1023, State: action.StateLost}, {Rank: 1022, State: action.StateFailed, Status: 3}}
	for rank := int32(1021); rank >= 0; rank-- {
		r.Ranks = append(r.Ranks, action.RankReport{Rank: rank, State: action.StateOK})
	}
	require.Equal(t, "ok 0-1021, failed 1022 (status 3), lost 1023", r.String())

	r.Ranks[3] = action.RankReport{Rank: 1020, State: action.StateFailed, Status: 2}
	r.Ranks[1023].State = action.StatePending
	require.Equal(t, "ok 1-1019,1021, failed 1020 (status 2), failed 1022 (status 3), lost 1023, pending 0", r.String())
}

func TestJSONForm(t *testing.T) {
	text, err := json.Marshal(&action.Report{
		Op: 10, Name: "saveckpt", SN: 7, Policy: action.Isolate, Result: action.ResultFailed,
		Limit: 3 * time.Minute, Elapsed: 1500 * time.Microsecond,
		Ranks: []action.RankReport{
			{Rank: 0, State: action.StateOK, Sends: 1, ReplyTime: time.Millisecond, Data: []byte{0xff, 0}},
			{Rank: 1, State: action.StateFailed, Status: 3, Sends: 2, ErrorText: "\"disk\"\n\xff"},
			{Rank: 2, State: action.StateLost, Status: action.NoStatus},
		},
	})
	require.NoError(t, err)
	require.JSONEq(t, `{
		"ok": false, "result": "failed", "op": 10, "name": "saveckpt", "sn": 7, "policy": "isolate",
		"limit_ms": 180000, "elapsed_ms": 1.5,
		"counts": {"ok": 1, "failed": 1, "silent": 0, "lost": 1, "refused": 0, "undelivered": 0, "not_sent": 0,
			"pending": 0},
		"ranks": [
			{"rank": 0, "state": "ok", "status": 0, "sends": 1, "reply_ms": 1, "data": "/wA="},
			{"rank": 1, "state": "failed", "status": 3, "sends": 2, "reply_ms": 0, "error": "\"disk\"\n\ufffd"},
			{"rank": 2, "state": "lost", "sends": 0}]}`, string(text))
}

func TestMetadataJSONHasSizesInPlaceOfData(t *testing.T) {
	report := action.Report{Ranks: []action.RankReport{
		{Rank: 0, State: action.StateOK, Data: []byte{0xff, 0}},
		{Rank: 1, State: action.StateFailed, Status: 3, ErrorText: "disk"},
	}}
	text, err := report.MetadataJSON()
	require.NoError(t, err)
	var fields map[string]json.RawMessage
	require.NoError(t, json.Unmarshal(text, &fields))
	require.JSONEq(t, `[
		{"rank": 0, "state": "ok", "status": 0, "sends": 0, "reply_ms": 0, "data_size": 2},
		{"rank": 1, "state": "failed", "status": 3, "sends": 0, "reply_ms": 0, "error": "disk"}]`, string(fields["ranks"]))
	require.Len(t, report.Ranks[0].Data, 2)
}
