package action

import (
	"encoding/binary"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func FuzzParsePolicy(f *testing.F) {
	for _, seed := range []string{"", "default", " 'Fail-Fast'\n", "MINDIO", "isolate!", "\"\""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		policy, err := ParsePolicy(text)
		if err != nil {
			require.ErrorIs(t, err, ErrArgument)
			require.Less(t, len(err.Error()), 1024)
			return
		}
		require.NoError(t, policy.check())
		if policy != 0 {
			require.Contains(t, strings.ReplaceAll(strings.ToLower(text), "-", "_"), policy.String())
		}
		padded, err := ParsePolicy(` "` + text + "\"\n")
		require.NoError(t, err)
		require.Equal(t, policy, padded)
	})
}

// The bytes are those of the struct that the C ABI shares, whatever its padding holds.
func FuzzParseContext(f *testing.F) {
	f.Add([]byte{1, 2, 3, 0x84, 5, 0x86, 0xff, 0xff})
	f.Add(make([]byte, 7))
	f.Add(make([]byte, 9))
	f.Fuzz(func(t *testing.T, b []byte) {
		got, err := ParseContext(b)
		var want Context
		if len(b) != binary.Size(want) {
			require.ErrorIs(t, err, ErrArgument)
			return
		}
		require.NoError(t, err)
		_, err = binary.Decode(b, binary.LittleEndian, &want)
		require.NoError(t, err)
		require.Equal(t, want, got)
	})
}

func FuzzMindIOReply(f *testing.F) {
	f.Add(int32(10), []byte{3, 0, 0, 0x80, 7, 1, 0xff, 0xff, 2, 0, 0, 1})
	f.Add(int32(10), make([]byte, 11))
	f.Add(int32(10), make([]byte, 13))
	f.Add(int32(-1), make([]byte, 12))
	f.Add(int32(mindIOMessageTypes), make([]byte, 12))
	engine, err := New(Config{})
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, kind int32, body []byte) {
		got, err := engine.parse(Message{Type: MessageType(kind), Body: body})
		var want struct {
			Status int32
			SN, _  uint16
			Rank   int32
		}
		if kind < 0 || kind >= mindIOMessageTypes || len(body) != binary.Size(want) {
			require.Error(t, err)
			return
		}
		require.NoError(t, err)
		_, err = binary.Decode(body, binary.LittleEndian, &want)
		require.NoError(t, err)
		require.Equal(t, Reply{Status: want.Status, SN: want.SN, Rank: want.Rank}, got)
	})
}

// Only plain digits within the range are taken, and never for collection.
func FuzzTimeLimitVariable(f *testing.F) {
	for _, seed := range []string{
		"", "29", "30", "1800", "1801", "+60", " 60", "6_0", "4294967356", strings.Repeat("0", 33) + "60", strings.Repeat("0", 34) + "60",
	} {
		f.Add(seed)
	}
	digits := regexp.MustCompile(`^[0-9]{1,35}$`)
	f.Fuzz(func(t *testing.T, setting string) {
		want := 180 * time.Second
		if seconds, _ := strconv.ParseFloat(setting, 64); digits.MatchString(setting) && seconds >= 30 && seconds <= 1800 {
			want = time.Duration(seconds) * time.Second
		}
		ops := MindIOProtocol(setting).Ops
		require.Equal(t, want, ops[OpRollback].Limit)
		require.Equal(t, 5*time.Second, ops[OpCollection].Limit)
	})
}
