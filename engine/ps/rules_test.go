package ps

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// element has the state of any rule.
type element struct{ w, m, v, d float64 }

func TestDenseRulesFollowTheirFormulas(t *testing.T) {
	const rate, size = 0.25, 5
	for rule, formula := range map[string]func(e *element, g, step float64){
		"sgd":     func(e *element, g, _ float64) { e.w -= rate * g },
		"sum":     func(e *element, g, _ float64) { e.w += g },
		"summary": func(e *element, g, _ float64) { e.w = 0.999999*e.w + g },
		"adam": func(e *element, g, step float64) {
			e.m, e.v = 0.9*e.m+0.1*g, 0.999*e.v+0.001*g*g
			e.w -= rate * e.m / (1 - math.Pow(0.9, step)) / (math.Sqrt(e.v/(1-math.Pow(0.999, step))) + 1e-8)
		},
		"adam_d2sum": func(e *element, g, _ float64) {
			e.d, e.v, e.m = 0.9999*e.d+1, 0.9999*e.v+g*g, (e.m-g)*0.99+g
			e.w -= rate * e.m * math.Sqrt((e.d+e.d*1e-8)/(e.v+e.d*1e-8))
		},
	} {
		j := serve(t, declare(t, Table{Kind: Dense, Size: size, Rule: rule, LearningRate: rate}), "", "")
		random, model := rand.New(rand.NewPCG(1, 2)), make([]element, size)
		for step := range 20 {
			gradient, want := make([]float32, size), make([]float64, size)
			for i := range model {
				gradient[i] = float32(random.NormFloat64())
				formula(&model[i], float64(gradient[i]), float64(step+1))
				want[i] = model[i].w
			}
			ok(t, j.PushDense(t.Context(), 0, gradient))
			require.InDeltaSlice(t, want, j.dense(0), 3e-5, "%s, step %d", rule, step)
		}
	}
}

func TestSummaryDecays(t *testing.T) {
	j := serve(t, declare(t, Table{Kind: Dense, Size: 1, Rule: "summary"}), "")
	ok(t, j.PushDense(t.Context(), 0, []float32{1 << 23}), j.PushDense(t.Context(), 0, []float32{0}))
	assert.Equal(t, []float32{1<<23 - 8.5}, j.dense(0))
}

func TestALongDenseTableIsUpdatedThroughout(t *testing.T) {
	const size = 1<<18 + 3
	j := serve(t, declare(t, Table{Kind: Dense, Size: size, Rule: "sum"}), "")
	ok(t, j.PushDense(t.Context(), 0, ramp[float32](1, size)))
	assert.True(t, slices.Equal(ramp[float32](1, size), j.dense(0)))
}

func TestSparseRulesFollowTheirFormulas(t *testing.T) {
	const settings, rate, bound = "learning_rate: 0.25 initial_range: 0 weight_bounds: -0.75 weight_bounds: 0.75", 0.25, 0.75
	adaGrad := func(all []element, g []float64, show, _ float64) {
		scale, mean := math.Sqrt(3/(3+all[0].v)), 0.0
		for i := range all {
			all[i].w -= rate * g[i] / show * scale
			mean += math.Pow(g[i]/show, 2) / float64(len(all))
		}
		all[0].v += mean
	}
	formulas := map[string]func(all []element, g []float64, show, step float64){
		"SparseNaiveSGDRule": func(all []element, g []float64, _, _ float64) {
			for i := range all {
				all[i].w -= rate * g[i]
			}
		},
		"SparseAdaGradSGDRule": adaGrad,
		"StdAdaGradSGDRule": func(all []element, g []float64, show, step float64) {
			for i := range all {
				adaGrad(all[i:i+1], g[i:], show, step)
			}
		},
		"SparseAdamSGDRule": func(all []element, g []float64, _, step float64) {
			for i := range all {
				e := &all[i]
				e.m, e.v = 0.9*e.m+0.1*g[i], 0.999*e.v+0.001*g[i]*g[i]
				e.w -= rate * math.Sqrt(1-math.Pow(0.999, step)) / (1 - math.Pow(0.9, step)) * e.m / (math.Sqrt(e.v) + 1e-8)
			}
		},
	}
	for name, formula := range formulas {
		for _, accessor := range []struct {
			class             string
			showScale, scales bool
		}{{"SparseAccessor", false, true}, {"CtrCommonAccessor", true, true}, {"CtrCommonAccessor", false, false}} {
			j := serve(t, configure(t, configOf(sparseOf(
				fmt.Sprintf(`accessor_class: %q embedx_dim: 3 embedx_threshold: 0 ctr_accessor_param { show_scale: %v }`, accessor.class, accessor.showScale),
				fmt.Sprintf(`name: %q naive { %s } adagrad { %[2]s } adam { %[2]s }`, name, settings)))), "", "")
			random, model, shows := rand.New(rand.NewPCG(1, 2)), make([]element, 4), 0.0
			for step := range 20 {
				show := float64(1 + step%3)
				pushed, g := []float32{0, float32(show), 1}, make([]float64, 4)
				for i := range g {
					pushed = append(pushed, float32(random.NormFloat64()))
					g[i] = float64(pushed[3+i])
				}
				shows += show
				if !accessor.scales {
					show = 1
				}
				formula(model[:1], g, show, float64(step+1))
				if step > 0 { // The first push only makes embedx.
					formula(model[1:], g[1:], show, float64(step))
				}
				var want []float64
				if accessor.class == "CtrCommonAccessor" {
					want = []float64{shows, float64(step + 1)}
				}
				for i := range model {
					model[i].w = max(-bound, min(model[i].w, bound))
					want = append(want, model[i].w)
				}
				j.push(0, 1, pushed...)
				require.InDeltaSlice(t, want, j.rows(0, 1), 3e-5, "%s, %v, step %d", name, accessor, step)
			}
		}
	}
}

func TestEmbedxComesAtTheThreshold(t *testing.T) {
	j := pair(t, declare(t, Table{Kind: CTR, Size: 2, LearningRate: 1, InitialRange: 0.5, EmbedxThreshold: 2, Shards: 2}))
	assert.Equal(t, repeat(0, 5), j.rows(0, 1))
	assert.Zero(t, j.stat(0), "a pull makes no row")
	j.push(0, 1, 0, 1, 1, 3, 100, 100)
	assert.Equal(t, []float32{1, 1, -3, 0, 0}, j.rows(0, 1))
	assert.Equal(t, Stat{Rows: 1}, j.stat(0))
	j.push(0, 1, 0, 1, 1, 3, 100, 100)
	row := j.rows(0, 1)
	assert.Equal(t, []float32{2, 2, -6}, row[:3])
	assert.InDeltaSlice(t, repeat(0, 2), row[3:], 0.5, "that push's gradient is lost")
	assert.NotEqual(t, row[3], row[4])
	assert.Equal(t, Stat{Rows: 1, Extended: 1}, j.stat(0))
}

func TestInitialValues(t *testing.T) {
	moments := func(values []float32) (mean, deviation float64) {
		for _, value := range values {
			mean, deviation = mean+float64(value)/float64(len(values)), deviation+float64(value*value)/float64(len(values))
		}
		return mean, math.Sqrt(deviation - mean*mean)
	}
	for initialiser, deviation := range map[string]float64{"uniform_random&7&1&5": 1.155, "gaussian_random&7&3&2": 2, "truncated_gaussian_random&7&3&2": 1.76} {
		j := serve(t, configure(t, configOf(`table_class: "MemoryDenseTable" accessor { fea_dim: 9999 }
			common { name: "sum" params: "Param" initializers: "`+initialiser+`" }`)), "", "")
		values := j.dense(0)
		gotMean, gotDeviation := moments(values)
		assert.InDeltaSlice(t, []float64{3, deviation}, []float64{gotMean, gotDeviation}, 0.07, initialiser)
		assert.NotEqual(t, values[:9], values[5000:5009], "each server has its own numbers")
		ok(t, j.Clear(t.Context(), 0))
		assert.True(t, slices.Equal(values, j.dense(0)), "a seed repeats")
	}
	j := serve(t, configure(t, configOf(sparseOf(`accessor_class: "SparseAccessor" embedx_dim: 0 ctr_accessor_param { zero_init: false }`,
		`name: "SparseNaiveSGDRule" naive { initial_range: 2 }`))), "")
	ok(t, j.PushSparse(t.Context(), 0, ramp[uint64](0, 200), repeat(0, 800)))
	weights := j.rows(0, ramp[uint64](0, 200)...)
	assert.InDeltaSlice(t, []float32{-1.5, 1.5}, []float32{slices.Min(weights), slices.Max(weights)}, 0.5)
}

// scored has rows of slot, unseen days, delta score, show, click, weight, and perhaps embedx.
func scored(t *testing.T) *job {
	return pair(t, configure(t, configOf(sparseOf(`accessor_class: "CtrCommonAccessor" embedx_dim: 1 embedx_threshold: 3`, plainSGD))))
}

func keysOf(rows map[uint64][]float32) []uint64 { return slices.Sorted(maps.Keys(rows)) }

func TestShrinkDecaysAndThenDrops(t *testing.T) {
	j := scored(t)
	j.plant("0 1 30 0 100 50 5 6", "2 1 31 0 100 50 5 6", "4 1 0 0 8.1 0 5", "6 1 0 0 8.2 0 5")
	ok(t, j.Shrink(t.Context(), 0))
	rows := j.stored(Checkpoint)
	assert.Equal(t, []uint64{0, 6}, keysOf(rows))
	assert.Equal(t, []float32{1, 30, 0, 98, 49, 5, 6}, rows[0])
}

func TestSaveModes(t *testing.T) {
	j := scored(t)
	j.plant("0 1 16 0.25 4 4 5 6", "2 1 17 1 4 4 5 6", "4 1 0 0.2 4 4 5 6", "6 1 0 1 1.4 1.4 5", "8 1 0 1 1.5 1.5 5 6")
	assert.Equal(t, map[uint64][]float32{0: {1, 16, 0.25, 4, 4, 5, 6}, 8: {1, 0, 1, 1.5, 1.5, 5}}, j.stored(Delta))
	assert.Empty(t, j.stored(Delta), "nothing has gained since")
	assert.Equal(t, []uint64{0, 4, 8}, keysOf(j.stored(Base)))
	before := j.stored(EndOfDay)
	assert.Equal(t, []float32{0, 1, 0, 1, 0}, []float32{before[0][2], before[2][2], before[4][2], before[6][2], before[8][2]}, "delta scores")
	for _, row := range before {
		row[1]++
	}
	assert.Equal(t, before, j.stored(Checkpoint))
	j.push(0, 2, 9, 1, 1, 1, 1)
	assert.Equal(t, map[uint64][]float32{2: {9, 0, 2, 5, 5, 4, 5}}, j.stored(Delta))
}

func TestASaveThatFailsCountsNoDayAndKeepsTheDeltas(t *testing.T) {
	j := serve(t, scored(t).tables, apart(t, 2)...)
	j.push(0, 0, 1, 2, 2, 0, 0)
	writeFiles(t, j.dirs[1], map[string]string{"blocked": ""})
	for _, mode := range []SaveMode{Delta, Base, EndOfDay} {
		require.ErrorContains(t, wait(t, j.Save(t.Context(), 0, "blocked", mode)), "server 1")
	}
	assert.Equal(t, []float32{1, 0, 2, 2, 2, 0}, j.stored(Checkpoint)[0])
}
