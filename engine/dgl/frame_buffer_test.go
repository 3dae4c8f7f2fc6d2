package dgl

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestAFrameBufferKeepsItsFramesAndCountsItsGaps(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var s frameBuffer
		var kept, want [][]byte
		drop := func() {
			require.True(t, bytes.Equal(want[0], kept[0]))
			s.drop(kept[0])
			kept, want = kept[1:], want[1:]
		}
		for i, short := range rapid.SliceOfN(rapid.IntRange(1, largeMessage-1), 60, 60).Draw(t, "sizes") {
			frame := bytes.Repeat([]byte{byte(i)}, largeMessage-short)
			copied, err := s.add(frame)
			require.NoError(t, err)
			kept, want = append(kept, copied), append(want, frame)
			if short%3 == 0 {
				drop()
			}
			gaps := 0
			for i := 1; i < len(s.blocks); i++ {
				gaps += s.blocks[i-1].room()
			}
			require.EqualValues(t, gaps, s.gaps)
		}
		for len(kept) > 0 {
			drop()
		}
		require.Empty(t, s.blocks)
		require.Zero(t, s.gaps)
	})
}
