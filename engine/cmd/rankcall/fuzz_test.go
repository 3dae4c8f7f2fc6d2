package main

import (
	"bytes"
	"encoding/json"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"rankcall/engine/action"
	"rankcall/engine/control"
)

const fuzzWorld = 32

func requireDistinctInWorld(t *testing.T, ranks []int32) {
	sorted := slices.Compact(slices.Sorted(slices.Values(ranks)))
	require.Len(t, sorted, len(ranks), "a rank is there twice")
	for _, rank := range ranks {
		require.True(t, rank >= 0 && rank < fuzzWorld, "rank %d", rank)
	}
}

func requirePrintable(t *testing.T, text string) {
	require.True(t, utf8.ValidString(text), "%q", text)
	require.False(t, strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }), "%q", text)
}

// A line that is accepted is a well-formed call, and means the same after another program has rewritten it.
func FuzzParseCall(f *testing.F) {
	for _, seed := range []string{
		`{"name":"a","payload":"é\n","ranks":[3,1],"id":"x","timeout_ms":1.5e3,"policy":"fail-fast"}`,
		`{"name":"a","messages":[{"ranks":[0],"payload_base64":"/wA="},{"ranks":"1-2,7"}]}`,
		`{"op":"saveckpt","messages":[{"ranks":[1],"step":5,"groups":[{"index":2,"ranks":[0,1]}]}]}`,
		`{"op":"repair","step":5,"op_ranks":[0],"units":[{"source":0,"destination":1}]}`,
		`{"op":"rename","rank":2}`,
		`{"op":"exit","ranks":[1],"Ranks":[2]}`,
		`{"op":"exit","rankſ":[1],"ranks":[2]}`,
		`{"name":"a","id":"\ud800"}`,
		`{"name":"a","id":"\ud83d\ude00\\ud800"}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, line []byte) {
		call, err := parseCall(line, fuzzWorld)
		if err != nil {
			return
		}
		require.NotEmpty(t, call.Groups)
		require.True(t, call.Timeout == 0 || call.Timeout >= time.Millisecond && call.Timeout <= action.MaxLimit)
		var ranks []int32
		for _, group := range call.Groups {
			require.Equal(t, call.Name == "", group.MindIO != nil)
			require.True(t, len(group.Ranks) > 0 || group.Ranks == nil && len(call.Groups) == 1)
			ranks = append(ranks, group.Ranks...)
		}
		requireDistinctInWorld(t, ranks)

		var value any
		decoder := json.NewDecoder(bytes.NewReader(line))
		decoder.UseNumber()
		require.NoError(t, decoder.Decode(&value))
		sorted, err := json.Marshal(value)
		require.NoError(t, err)
		again, err := parseCall(sorted, fuzzWorld)
		require.NoError(t, err, "%s", sorted)
		require.Equal(t, call, again, "%s", sorted)

		if strings.ContainsRune(call.ID+call.Name, utf8.RuneError) {
			require.Regexp(t, `(?i)\x{fffd}|\\ufffd`, string(line), "two ids or names have become one")
		}
	})
}

// What is accepted folds to a text that means the same ranks.
func FuzzRankRanges(f *testing.F) {
	for _, seed := range []string{"0-31", " 7 , 0 - 2", "1,1", "3-1", "32", "-1", "0-9223372036854775807", ","} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		ranks, err := newRankSet(fuzzWorld).addRanges(text)
		if err != nil {
			require.Less(t, len(err.Error()), 512)
			return
		}
		requireDistinctInWorld(t, ranks)
		again, err := newRankSet(fuzzWorld).addRanges(action.FoldRanks(ranks))
		require.NoError(t, err)
		require.ElementsMatch(t, ranks, again)
	})
}

// The lines are those of a plain split, and do not depend on how the bytes arrive.
func FuzzReadLines(f *testing.F) {
	for _, seed := range []string{
		"a\n\n \t\nb", "\uFEFFa\r\n\r\nb\r", "\xff\xfea\x00\n\x00b", "\xfe\xff\xd8\x00\x00\n", "\xef\xbb", "\uFEFFa\xff\n",
		strings.Repeat("x", 4095) + "\r\ny", strings.Repeat("x", 4096),
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		read := func(r io.Reader) (lines []inputLine) {
			for line := range readLines(t.Context(), r) {
				require.NoError(t, line.err)
				lines = append(lines, line)
			}
			return lines
		}
		got := read(bytes.NewReader(input))
		require.Equal(t, got, read(iotest.OneByteReader(bytes.NewReader(input))))
		if bytes.HasPrefix(input, []byte("\xff\xfe")) || bytes.HasPrefix(input, []byte("\xfe\xff")) {
			return
		}
		var want []inputLine
		for i, text := range bytes.Split(bytes.TrimPrefix(input, []byte("\uFEFF")), []byte("\n")) {
			text = bytes.TrimSpace(text)
			if len(text) > 0 {
				want = append(want, inputLine{number: i + 1, text: text})
			}
		}
		require.Equal(t, want, got)
	})
}

// Whatever answers at the status address, the text fits a screen and cannot drive the terminal.
func FuzzStatusText(f *testing.F) {
	f.Add([]byte(`{"job":"\u001b[2J","ranks":[{"rank":0,"state":"connected","host":"a\tb","step":3,"phase":"\n","still_ms":70000},
		{"rank":1,"state":"lost","address":"[::1]:9","cause":"\u202e"},{"rank":2,"state":"absent"}],
		"action":{"name":"\r","result":"running","limit_ms":1e300,"ranks":[{"rank":0,"state":"pending"},{"rank":9,"state":"pending"}]}}`))
	f.Add([]byte(`{"ranks":[{"rank":-1},{"rank":-1}],"action":{"result":"\u009b","ranks":[{"rank":-5,"state":"failed"}]}}`))
	var crowd control.Status
	for rank := range int32(60) {
		crowd.Ranks = append(crowd.Ranks, control.Member{Rank: rank, State: control.Presence(rank % 4), Step: int64(rank)})
	}
	seed, err := json.Marshal(crowd)
	require.NoError(f, err)
	f.Add(seed)
	f.Fuzz(func(t *testing.T, body []byte) {
		s, err := parseStatus(body)
		if err != nil {
			return
		}
		lines := strings.Split(s.text(), "\n")
		require.LessOrEqual(t, len(lines), 2*maxRows+20)
		for _, line := range lines {
			requirePrintable(t, line)
		}
	})
}

func FuzzEscape(f *testing.F) {
	for _, seed := range []string{"plain é", "\x1b[2J\x7f", "\u009b\u202e\U000e0001", "\xff'\\"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		escaped := escapeText(text)
		requirePrintable(t, escaped)
		require.Equal(t, escaped, escapeText(escaped))

		var line bytes.Buffer
		require.NoError(t, writeJSONLine(&line, text))
		requirePrintable(t, strings.TrimSuffix(line.String(), "\n"))
		var decoded string
		require.NoError(t, json.Unmarshal(line.Bytes(), &decoded))
		require.Equal(t, string([]rune(text)), decoded)
	})
}
