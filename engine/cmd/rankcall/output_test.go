package main

import (
	"encoding/json"
	"io"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/action"
)

func TestAReportIsWrittenAsItsJSON(t *testing.T) {
	report := &action.Report{Name: dataPlaceholder, Ranks: []action.RankReport{
		{Rank: 0, ErrorText: dataPlaceholder}, {Rank: 1, Data: []byte("four")}, {Rank: 2, Data: []byte{0}},
		{Rank: 3}, {Rank: 4, Data: []byte(strings.Repeat("long", 100_000))},
	}}
	want, err := json.Marshal(report)
	require.NoError(t, err)
	var got strings.Builder
	require.NoError(t, writeJSONLine(&got, report))
	assert.Equal(t, string(want)+"\n", got.String())
}

func TestWritingAReportDoesNotCopyItsData(t *testing.T) {
	const size = 32 << 20
	report := &action.Report{Ranks: []action.RankReport{{Data: make([]byte, size)}}}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	require.NoError(t, writeJSONLine(io.Discard, report))
	runtime.ReadMemStats(&after)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(size/2))
}
