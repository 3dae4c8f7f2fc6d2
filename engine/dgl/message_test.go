package dgl

import (
	"bytes"
	"encoding/hex"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"rankcall/engine/action"
	"rankcall/engine/internal/testnet"
)

func unhex(text string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		panic(err)
	}
	return b
}

const capturedPrefix = "c47e0000 1700000000000000 00000000 01000000 0300000000000000 616263"

var (
	oneToSix   = unhex("0000803f 00000040 00004040 00008040 0000a040 0000c040")
	sevenEight = unhex("0700000000000000 0800000000000000")
)

// captured is what DGL 2.2.1 sent.
var captured = []struct {
	tensors []Tensor
	frames  [][]byte
}{
	{nil, [][]byte{unhex(capturedPrefix + "0000000000000000 05000000 00000000")}},
	{[]Tensor{{Float, 32, []int64{2, 3}, oneToSix}}, [][]byte{
		unhex(capturedPrefix + "0100000000000000 02000000 02200100 0200000000000000 0300000000000000 00 05000000 01000000"), oneToSix,
	}},
	{[]Tensor{{Int, 64, []int64{0}, nil}, {Int, 64, []int64{2}, sevenEight}}, [][]byte{
		unhex(capturedPrefix + "0200000000000000 01000000 00400100 0000000000000000 00 01000000 00400100 0200000000000000 00 05000000 01000000"),
		sevenEight,
	}},
}

func capturedMessage(tensors []Tensor) *Message {
	return &Message{ServiceID: 32452, MsgSeq: 23, ServerID: 1, GroupID: 5, Data: []byte("abc"), Tensors: tensors}
}

func TestWeSendWhatDGLSends(t *testing.T) {
	address, accept := listenBare(t)
	s := connect(t, Config{}, address)
	var want []byte
	for _, c := range captured {
		require.NoError(t, s.SendMessage(testnet.Context(t), capturedMessage(c.tensors), 0))
		want = append(want, framed(c.frames...)...)
	}
	require.NoError(t, s.Finalize(testnet.Context(t)))
	got, err := io.ReadAll(accept())
	require.NoError(t, err)
	assert.Equal(t, append(want, length(0)...), got)
}

func TestWeReadWhatDGLSendsHoweverItIsCut(t *testing.T) {
	r := listen(t, Config{}, 1)
	conn := dialBare(t, r)
	for _, c := range captured {
		for _, b := range framed(c.frames...) {
			_, _, err := r.RecvMessage(testnet.AtOnce(t))
			require.ErrorIs(t, err, ErrEmpty)
			write(t, conn, []byte{b})
		}
		got, _, err := r.RecvMessage(testnet.Context(t))
		require.NoError(t, err)
		assert.Equal(t, capturedMessage(c.tensors), got)
	}
}

func TestEveryShapeArrivesIntact(t *testing.T) {
	r := listen(t, Config{}, 1)
	s := connect(t, Config{}, r.Address())
	tensor := rapid.Custom(func(rt *rapid.T) Tensor {
		tensor := Tensor{Code: TypeCode(rapid.Byte().Draw(rt, "code")), Bits: 8 << rapid.IntRange(0, 4).Draw(rt, "bits")}
		tensor.Shape = append(tensor.Shape, rapid.SliceOfN(rapid.Int64Range(0, 3), 0, 4).Draw(rt, "shape")...)
		size, _ := tensor.size()
		tensor.Data = append(tensor.Data, rapid.SliceOfN(rapid.Byte(), int(size), int(size)).Draw(rt, "data")...)
		return tensor
	})
	rapid.Check(t, func(rt *rapid.T) {
		sent := &Message{MsgSeq: rapid.Int64().Draw(rt, "seq"), ClientID: -1, Data: rapid.SliceOf(rapid.Byte()).Draw(rt, "data")}
		sent.Tensors = append(sent.Tensors, rapid.SliceOfN(tensor, 0, 4).Draw(rt, "tensors")...)
		require.NoError(rt, s.SendMessage(testnet.Context(t), sent, 0))
		got, _, err := r.RecvMessage(testnet.Context(t))
		require.NoError(rt, err)
		require.Equal(rt, sent, got)
	})
}

func TestAMessageOfTheMostTensorsArrives(t *testing.T) {
	r := listen(t, Config{}, 1)
	sent := &Message{Data: []byte{1}, Tensors: slices.Repeat([]Tensor{{Int, 64, []int64{2}, sevenEight}}, MaxTensors)}
	require.NoError(t, connect(t, Config{}, r.Address()).SendMessage(testnet.Context(t), sent, 0))
	got, _, err := r.RecvMessage(testnet.Context(t))
	require.NoError(t, err)
	assert.Equal(t, sent, got)
}

func TestABadTensorIsNotSent(t *testing.T) {
	for cause, tensors := range map[string][]Tensor{
		"needs 24 bytes, and it has 16": {{Float, 32, []int64{2, 3}, sevenEight}},
		"have 1 bits":                   {{Uint, 1, nil, nil}},
		"shape is [0 -1]":               {{Int, 8, []int64{0, -1}, nil}},
		"too large":                     {{Int, 8, []int64{1 << 32, 1 << 32}, nil}},
		"65 dimensions":                 {{Int, 8, make([]int64, 65), nil}},
		"4097 tensors":                  make([]Tensor, MaxTensors+1),
	} {
		_, err := capturedMessage(tensors).frames()
		assert.ErrorIs(t, err, action.ErrArgument)
		assert.ErrorContains(t, err, cause)
	}
}

// A header that decodes is encoded to the same bytes again.
func FuzzDecodeHeader(f *testing.F) {
	for _, c := range captured {
		f.Add(c.frames[0])
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		h, err := decodeHeader(frame)
		if err != nil || h.bytes > 1<<20 {
			return
		}
		for _, awaited := range h.awaited {
			h.Tensors[awaited.index].Data = make([]byte, awaited.size)
		}
		frames, err := h.frames()
		require.NoError(t, err)
		require.Len(t, frames, 1+len(h.awaited))
		require.Equal(t, frame, bytes.Join(frames[0], nil))
	})
}
