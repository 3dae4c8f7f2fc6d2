package acclink

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var someFrames = []Frame{
	{Type: 9, Seq: 1, Body: []byte{1, 0}},
	{Type: -2, Seq: 1<<32 - 1, Body: []byte{}},
	{Type: 47, Seq: 3, Body: bytes.Repeat([]byte("abc"), 11)},
	{Type: 0, Seq: 4, Body: []byte{}},
}

func encode(frames ...Frame) (stream []byte) {
	for _, f := range frames {
		stream = append(f.AppendHeader(stream), f.Body...)
	}
	return stream
}

// feed overwrites each piece after use, as a reader does its buffer.
func feed(d *Decoder, maxBody int, pieces ...[]byte) (frames []Frame, err error) {
	for _, piece := range pieces {
		piece = bytes.Clone(piece)
		err := d.Feed(piece, maxBody, func(f Frame) error {
			f.Body = bytes.Clone(f.Body)
			frames = append(frames, f)
			return nil
		})
		if err != nil {
			return frames, err
		}
		clear(piece)
	}
	return frames, nil
}

func discard(Frame) error { return nil }

func TestFramesCutAnywhere(t *testing.T) {
	stream := encode(someFrames...)
	for i := range len(stream) + 1 {
		for j := i; j <= len(stream); j++ {
			var d Decoder
			frames, err := feed(&d, 33, stream[:i], stream[i:j], stream[j:])
			require.NoError(t, err)
			require.Equal(t, someFrames, frames, "cut at %d and %d", i, j)
			require.Nil(t, d.partial)
		}
	}
}

func TestWholeFramesAreNotCopied(t *testing.T) {
	stream := encode(someFrames[0], someFrames[2])
	var d Decoder
	var last Frame
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		d.Feed(stream, MaxBody, func(f Frame) error { last = f; return nil })
	}))
	assert.Same(t, &stream[len(stream)-len(last.Body)], &last.Body[0])
}

func TestMemoryFollowsTheBytesThatArrive(t *testing.T) {
	stream := encode(Frame{Body: make([]byte, MaxBody)})
	var d Decoder
	arrived, copied := 0, 0
	for piece := range slices.Chunk(stream, 1000) {
		before := cap(d.partial)
		require.NoError(t, d.Feed(piece, MaxBody, discard))
		arrived += len(piece)
		require.LessOrEqual(t, cap(d.partial), 2*arrived)
		if cap(d.partial) != before {
			copied += before
		}
	}
	assert.Less(t, copied, 3*len(stream))
	assert.Nil(t, d.partial)
}

func TestAClaimPastTheLimitIsRefusedAtItsHeader(t *testing.T) {
	header := Frame{}.AppendHeader(nil)
	copy(header[4:], "\xff\xff\xff\xff")
	for cut := range HeaderSize {
		_, err := feed(&Decoder{}, MaxBody, header[:cut], header[cut:])
		assert.ErrorContains(t, err, "4294967295 bytes; the limit is 10485760")
	}
	frames, err := feed(&Decoder{}, 32, encode(someFrames...))
	assert.ErrorContains(t, err, "33 bytes; the limit is 32")
	assert.Equal(t, someFrames[:2], frames)
}

func TestFeedStopsAtDeliversError(t *testing.T) {
	stream, stop := encode(someFrames...), errors.New("stop")
	for _, cut := range []int{0, 5} {
		var d Decoder
		calls := 0
		require.NoError(t, d.Feed(stream[:cut], MaxBody, discard))
		assert.Same(t, stop, d.Feed(stream[cut:], MaxBody, func(Frame) error { calls++; return stop }))
		assert.Equal(t, 1, calls)
	}
}

func FuzzFeed(f *testing.F) {
	f.Add(encode(someFrames...), uint8(0))
	f.Add(encode(someFrames...)[:60], uint8(16))
	f.Add([]byte("GET / HTTP/1.1\r\n\r\n"), uint8(3))
	f.Fuzz(func(t *testing.T, stream []byte, size uint8) {
		whole, wholeErr := feed(&Decoder{}, 100, stream)
		cut, cutErr := feed(&Decoder{}, 100, slices.Collect(slices.Chunk(stream, int(size)+1))...)
		assert.Equal(t, whole, cut)
		assert.Equal(t, wholeErr, cutErr)
	})
}
