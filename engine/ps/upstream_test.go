package ps

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// These have the inputs and the results of Paddle's own tests, after which they are named.

// stored gives the rows of table 0 as a save of this mode has them.
func (j *job) stored(mode SaveMode) map[uint64][]float32 {
	j.t.Helper()
	path := fmt.Sprint("seen-", mode)
	ok(j.t, j.Save(j.t.Context(), 0, path, mode))
	rows := map[uint64][]float32{}
	for _, text := range filesIn(j.t, j.dirs[0]+"/"+path+"/000") {
		for line := range strings.Lines(text) {
			words := strings.Split(strings.TrimSuffix(line, "\n"), " ")
			key, err := strconv.ParseUint(words[0], 10, 64)
			require.NoError(j.t, err)
			for _, word := range words[1:] {
				value, err := strconv.ParseFloat(word, 32)
				require.NoError(j.t, err)
				rows[key] = append(rows[key], float32(value))
			}
		}
	}
	return rows
}

// plant loads lines with even keys into a table of sparseOf, from files such as Paddle writes.
func (j *job) plant(lines ...string) {
	j.t.Helper()
	writeFiles(j.t, j.dirs[0]+"/planted/000", map[string]string{"part-000-00000": strings.Join(lines, "\n") + "\n", "part-000-00001": ""})
	require.NoError(j.t, j.load("planted"))
}

func TestUpstreamServiceDenseSGD(t *testing.T) {
	j := pair(t, configure(t, configOf(`table_id: 0 table_class: "MemoryDenseTable" shard_num: 256 type: PS_DENSE_TABLE
		accessor { accessor_class: "CommMergeAccessor" fea_dim: 100 embedx_dim: 1 }
		common { name: "sgd" table_name: "MergedDense" trainer_num: 1 sync: false
			params: "Param" dims: 100 initializers: "fill_constant&1.0"
			params: "LearningRate" dims: 1 initializers: "fill_constant&1.0" }`)))
	assert.Equal(t, repeat(1, 100), j.dense(0))
	ok(t, j.PushDenseParam(t.Context(), 0, ramp[float32](0, 100)))
	assert.Equal(t, ramp[float32](0, 100), j.dense(0))
	ok(t, j.PushDense(t.Context(), 0, repeat(1, 100)))
	assert.Equal(t, ramp[float32](-1, 100), j.dense(0))
}

func TestUpstreamServiceSparseSGD(t *testing.T) {
	j := pair(t, declare(t, Table{Kind: Sparse, Size: 9, Shards: 10, LearningRate: 1, InitialRange: 0.3}))
	keys := ramp[uint64](0, 10)
	ok(t, j.PushSparse(t.Context(), 0, keys, repeat(1, 130)))
	before := j.rows(0, keys...)
	ok(t, j.PushSparse(t.Context(), 0, keys, repeat(1, 130)))
	after := j.rows(0, keys...)
	require.Len(t, after, 100)
	for i := range after {
		assert.Equal(t, before[i]-1, after[i])
	}
}

func TestUpstreamSparseSGDRule(t *testing.T) {
	embedx := func(name, section, more string) []float32 {
		rule := fmt.Sprintf(`name: %q %s { learning_rate: 0.1 initial_range: 0 weight_bounds: [-10, 10] %s }`, name, section, more)
		j := pair(t, configure(t, configOf(sparseOf(`accessor_class: "SparseAccessor" embedx_dim: 10 embedx_threshold: 0`, rule))))
		j.push(0, 0, append([]float32{0, 1, 0}, repeat(0, 11)...)...)
		j.push(0, 0, append([]float32{0, 1, 0}, ramp[float32](0, 11)...)...)
		return j.stored(Checkpoint)[0]
	}
	tenths := []float32{-0.1, -0.2, -0.3, -0.4, -0.5, -0.6, -0.7, -0.8, -0.9, -1}
	assert.InEpsilonSlice(t, tenths, embedx("SparseNaiveSGDRule", "naive", "")[6:], 2e-7)
	assert.InEpsilonSlice(t, append(tenths, 38.5), embedx("SparseAdaGradSGDRule", "adagrad", "initial_g2sum: 0.2")[7:], 2e-7)
	adam := embedx("SparseAdamSGDRule", "adam", "")[10:]
	require.Len(t, adam, 32)
	assert.InEpsilonSlice(t, []float32{-0.0999999642, 0.100000024, 0.000999987125, 0.0999987125, 0.809999943, 0.998001039},
		[]float32{adam[0], adam[10], adam[20], adam[29], adam[30], adam[31]}, 5e-7)
}

func TestUpstreamCtrAccessor(t *testing.T) {
	j := pair(t, configure(t, configOf(sparseOf(`accessor_class: "CtrCommonAccessor" embedx_dim: 8 embedx_threshold: 5
		ctr_accessor_param { nonclk_coeff: 0.2 base_threshold: 0.5 delta_threshold: 0.2 show_click_decay_rate: 0.99 }`,
		`name: "StdAdaGradSGDRule"`))))
	j.plant("0 0 1 2 3 4 5 6", "2 0 1000 2 3 4 5 6")
	assert.Equal(t, slices.Concat([]float32{3, 4, 5}, repeat(0, 8)), j.rows(0, 0))
	for _, mode := range []SaveMode{Checkpoint, Delta, Base} {
		assert.Contains(t, j.stored(mode), uint64(0), mode)
	}
	ok(t, j.Shrink(t.Context(), 0))
	j.push(0, 4, append([]float32{0, 10, 6}, repeat(0, 9)...)...)
	rows := j.stored(Checkpoint)
	assert.Contains(t, rows, uint64(0))
	assert.NotContains(t, rows, uint64(2))
	assert.InEpsilon(t, 6.8, rows[4][2], 2e-7, "the score")
}

func TestUpstreamDenseTable(t *testing.T) {
	const rate = 5e-6
	j := pair(t, declare(t, Table{ID: 0, Kind: Dense, Size: 10, LearningRate: rate},
		Table{ID: 1, Kind: Dense, Size: 10, LearningRate: rate, Rule: "adam_d2sum"}))
	var gradient []float32
	var sgd, adam []float32
	for i := range 10 {
		g := 10 + 0.1*float64(i)
		var w, d, squares, m float64
		for range 2 {
			d, squares, m = 0.9999*d+1, 0.9999*squares+g*g, 0.99*m+0.01*g
			w -= rate * m * math.Sqrt((d+d*1e-8)/(squares+d*1e-8))
		}
		gradient, sgd, adam = append(gradient, float32(g)), append(sgd, float32(-2*rate*g)), append(adam, float32(w))
	}
	for range 2 {
		ok(t, j.PushDense(t.Context(), 0, gradient), j.PushDense(t.Context(), 1, gradient))
	}
	assert.InEpsilonSlice(t, sgd, j.dense(0), 1e-5)
	assert.InEpsilonSlice(t, adam, j.dense(1), 1e-4)
}

func TestUpstreamMemoryGeoTable(t *testing.T) {
	j, keys := serve(t, declare(t, Table{Kind: Geo, Size: 10, Trainers: 2}), ""), ramp[uint64](0, 5)
	trainers := []*Client{j.Client, j.trainer(1)}
	ok(t, j.PushSparseParam(t.Context(), 0, keys, repeat(0, 50)))
	ok(t, trainers[0].PushSparse(t.Context(), 0, keys, ramp[float32](0, 50)), trainers[1].PushSparse(t.Context(), 0, keys, repeat(0.5, 50)))
	for _, trainer := range trainers {
		assert.Equal(t, Rows{keys, ramp[float32](0.5, 50)}, valueOf(t, trainer.PullGeoParam(t.Context(), 0, 0)))
		assert.Empty(t, valueOf(t, trainer.PullGeoParam(t.Context(), 0, 0)).Keys)
	}
}
