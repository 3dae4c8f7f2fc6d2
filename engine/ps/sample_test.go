package ps

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const samplePath = "testdata/save-format-1"

func sampleTables(t testing.TB) *Tables { return configure(t, readFile(t, samplePath+".txt")) }

func TestASaveOfFormat1Loads(t *testing.T) {
	sample := filesIn(t, samplePath)
	require.Contains(t, sample[".rankcall/005.001.json"], `"format": 1`)
	checkSample(t, sample)
}

// The sample of format 2 has the same tables and content as that of format 1.
func TestASaveOfFormat2Loads(t *testing.T) {
	sample := filesIn(t, "testdata/save-format-2")
	require.Contains(t, sample["rankcall-manifests/005.001.json"], `"format": 2`)
	checkSample(t, sample)
}

func TestANewSaveTakesThePlaceOfFormat1(t *testing.T) {
	for servers := 1; servers <= 3; servers++ {
		j := serve(t, sampleTables(t), shared(t, servers)...)
		writeFiles(t, j.dirs[0]+"/s", filesIn(t, samplePath))
		require.NoError(t, j.load("s"))
		j.save("s")
		saved := filesIn(t, j.dirs[0]+"/s")
		for name := range saved {
			require.NotRegexp(t, `^\.rankcall/.*json$`, name)
		}
		checkSample(t, saved)
	}
}

func checkSample(t *testing.T, sample map[string]string) {
	for servers := 1; servers <= 3; servers++ {
		j := serve(t, sampleTables(t), shared(t, servers)...)
		writeFiles(t, j.dirs[0]+"/s", sample)
		require.NoError(t, j.load("s"))
		assert.Equal(t, []float32{0.1, -2.5, 16777215, 1e-45, math.MaxFloat32}, j.dense(0))
		assert.InDeltaSlice(t, []float32{-0.5, 0.5, -0.5}, j.dense(1), 1e-6)
		assert.Equal(t, []float32{1, 0, -1.5, 0, 0, 2, 1, -1.5, -1.5, 1.5}, j.rows(2, 2, math.MaxUint64))
		assert.InDeltaSlice(t, []float32{-1, -0.5, 0, 0}, j.rows(3, 4, 5), 1e-6)
		assert.Equal(t, []float32{1, 2, 3, 4}, j.rows(4, 6, 7))
		assert.Equal(t, []Stat{{Rows: 2, Extended: 1}, {Rows: 2, Extended: 2}, {Steps: 12345678901}}, []Stat{j.stat(2), j.stat(3), j.stat(5)})

		// Steps without a gradient show Adam's state, and one with a gradient AdaGrad's.
		ok(t, j.PushDense(t.Context(), 1, repeat(0, 3)))
		j.push(2, math.MaxUint64, 0, 1, 0, 2, 2, 2)
		j.push(3, 4, 0, 1, 0, 0, 0)
		assert.InDeltaSlice(t, []float32{-0.83503, 0.83503, -0.83503}, j.dense(1), 2e-5)
		assert.Equal(t, []float32{3, 1, -2, -2, 1}, j.rows(2, math.MaxUint64))
		assert.InDeltaSlice(t, []float32{-1, -0.83503}, j.rows(3, 4), 2e-5)
	}
}
