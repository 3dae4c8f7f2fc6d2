package acclink

import (
	"bytes"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestReleasingPagesLeavesFramesWhole(t *testing.T) {
	var sent []Frame
	for _, size := range []int{minReleased - HeaderSize, 3, 100_001, 1 << 20} {
		sent = append(sent, Frame{Body: bytes.Repeat([]byte{byte(len(sent) + 1)}, size)})
	}
	for _, piece := range []int{1000, 64 << 10} {
		frames, err := feed(&Decoder{ReleasePages: true}, MaxBody, slices.Collect(slices.Chunk(encode(sent...), piece))...)
		require.NoError(t, err)
		require.Equal(t, sent, frames)
	}
}

func TestReleaseTouchesOnlyWholePagesOfItsBuffer(t *testing.T) {
	page := os.Getpagesize()
	for _, start := range []int{0, 1, page - 1, page} {
		memory, end := bytes.Repeat([]byte{1}, 32*page), start+16*page+5
		(&Decoder{ReleasePages: true}).release(memory[start:start:end])
		require.NotContains(t, memory[:start], byte(0))
		require.NotContains(t, memory[end:], byte(0))
		require.GreaterOrEqual(t, bytes.Count(memory, []byte{0}), 15*page)
	}
}
