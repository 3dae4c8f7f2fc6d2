package table

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestASecondHugePushIsRefusedAndChangesNothing(t *testing.T) {
	for column := pushedShow; column <= pushedGradient+1; column++ {
		sparse := open[*Sparse](t, unlimited(), sparseText(plainSGD))
		require.NoError(t, sparse.Push([]uint64{1, 2}, ones(10)))
		pushed := ones(15)
		pushed[10+column] = 3e38
		require.NoError(t, sparse.Push([]uint64{1, 1, 2}, pushed))
		before := sparse.rowsOf(1, 2, 3)
		assert.ErrorContains(t, sparse.Push([]uint64{1, 3, 2}, pushed), "would overflow the row of key 2")
		assert.Equal(t, before, sparse.rowsOf(1, 2, 3))
	}
	geo := open[*Geo](t, unlimited(), geoText)
	assert.ErrorContains(t, geo.Push([]uint64{1, 2, 2}, []float32{1, 3e38, 3e38}), "key 2")
	assert.Zero(t, count(geo))
	assert.Empty(t, geo.unseen[0])
	for _, rule := range []string{"sgd", "sum", "summary"} {
		for _, sync := range []bool{false, true} {
			dense, huge := open[*Dense](t, unlimited(), denseText(rule, sync)), []float32{1, 3e38, 0}
			require.NoError(t, dense.Push(huge))
			assert.Regexp(t, "would overflow .* element 1", dense.Push(huge))
			require.NoError(t, dense.Pour())
			if sync {
				require.NoError(t, dense.Push(huge))
				assert.Regexp(t, "would overflow the Param of element 1", dense.Pour())
				assert.NoError(t, dense.Pour(), "the gradients are dropped")
			}
			assert.EqualValues(t, 1, abs(dense.variables[Param][0]))
		}
	}
}

func TestWhatNoStateCanTakeIsRefusedByTheSpec(t *testing.T) {
	for _, rule := range []string{"adam", d2SumRule} {
		spec := open[*Dense](t, unlimited(), denseText(rule, false)).spec
		assert.ErrorContains(t, spec.CheckGradient([]float32{1, 1e21}, 6), "element 7 is 1e+21, which would overflow")
		assert.ErrorContains(t, spec.CheckGradient([]float32{infinity}, 6), "element 6 is +Inf")
		assert.NoError(t, spec.CheckGradient([]float32{1e18}, 0))
	}
	for _, rule := range []string{Adam, AdaGrad, StdAdaGrad} {
		spec := open[*Sparse](t, unlimited(), sparseText(fmt.Sprintf("name: %q", rule))).spec
		assert.ErrorContains(t, spec.CheckPush([]uint64{7}, []float32{0, 1, 0, 1e21, 0}), "key 7 would overflow")
		assert.ErrorContains(t, spec.CheckPush([]uint64{7}, []float32{0, 1, 0, 0, 1e21}), "key 7 would overflow")
		assert.Equal(t, rule == Adam, spec.CheckPush([]uint64{7}, []float32{0, 1e-30, 0, 1, 1}) == nil, "AdaGrad divides by the show")
		assert.NoError(t, spec.CheckPush([]uint64{7}, []float32{0, 1, 0, 1e18, 1e18}))
	}
}

// The settings, the loaded states and the pushes are drawn from around the bounds of what is ordinary.
func TestNoPushMakesAValueThatIsNotFinite(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	magnitudes := []float32{0, 0, 1e-38, 2e-5, 0.5, 1, 1, 1000, 4e9, 4e9, 5e9, 7e16, 1e19, 1e30, math.MaxFloat32}
	draw := func(count, of int) (values []float32) {
		for range count {
			values = append(values, magnitudes[random.IntN(of)]*[]float32{1, 1, 1, -1}[random.IntN(4)])
		}
		return values
	}
	line := func(count int) string { return strings.Trim(fmt.Sprint(draw(count, len(magnitudes))), "[]") + "\n" }
	for round := range 150 {
		rate, ofPushes := draw(1, len(magnitudes))[0], []int{10, len(magnitudes)}[round%2]
		for name, block := range map[string]string{Naive: "naive {", AdaGrad: "adagrad {", Adam: "adam { beta2_decay_rate: 0"} {
			sparse := open[*Sparse](t, unlimited(), sparseText(fmt.Sprintf("name: %q %s learning_rate: %v }", name, block, rate)))
			if round%3 == 0 {
				planted(t, "part-000-00000", "1 "+line(sparse.longWidth)).load(sparse, false)
			}
			for range 30 {
				_ = sparse.Push([]uint64{1}, draw(5, ofPushes))
				require.True(t, allFinite(sparse.rowsOf(1)[0]), "%s at %v: %v", name, rate, sparse.rowsOf(1))
			}
		}
		for name, rule := range DenseRules {
			dense := open[*Dense](t, unlimited(), strings.Replace(denseText(name, round%5 == 0),
				`"LearningRate" initializers: "fill_constant&1"`, fmt.Sprintf(`"LearningRate" initializers: "fill_constant&%v"`, rate/2), 1))
			if round%3 == 0 {
				planted(t, "part-000", line(len(dense.columns(2)))+line(len(dense.columns(2)))).load(dense, false)
			}
			for range 30 {
				_, _ = dense.Push(draw(3, ofPushes)), dense.Pour()
				for _, array := range rule.Arrays {
					require.True(t, allFinite(dense.variables[array]), "%s at %v: %v", name, rate, dense.variables)
				}
			}
		}
	}
}

func TestValuesThatAreNotFiniteLoadWithAWarningAndAreNotSavedUntilMended(t *testing.T) {
	check := func(table Table, from place, places string, mend func()) {
		t.Helper()
		assert.Regexp(t, "^table 0 .*a NaN or an infinity at "+places+";", from.load(table, false).Warning)
		for _, mode := range []Mode{Checkpoint, Delta} {
			assert.ErrorContains(t, newPlace(t).save(table, mode), places)
		}
		mend()
		p := newPlace(t)
		require.NoError(t, p.save(table, Checkpoint))
		assert.Empty(t, p.load(table, false).Warning)
	}
	sparse, lines := open[*Sparse](t, unlimited(), sparseText(plainSGD)), "0 0 0 0 9 9 1\n"
	for key := 12; key > 0; key-- {
		lines += fmt.Sprintln(key, "0 0 0 9 9 1", []string{"inf", "-nan"}[key%2])
	}
	check(sparse, planted(t, "part-000-00000", lines), "keys 1, 2, 3, 4, 5, 6, 7, 8, 9, 10 and 2 more", func() {
		assert.NoError(t, sparse.Push([]uint64{0}, ones(5)))
		assert.ErrorContains(t, sparse.Push([]uint64{1}, ones(5)), "key 1 was loaded with a NaN or an infinity; a shrink")
		sparse.Shrink()
		assert.Equal(t, 1, count(sparse))
		assert.False(t, sparse.extreme)
	})
	geo := open[*Geo](t, unlimited(), geoText)
	check(geo, planted(t, "part-000", "1 1\n2 nan\n"), "key 2", func() { assert.NoError(t, geo.Set([]uint64{2}, ones(1))) })
	dense := open[*Dense](t, unlimited(), denseText("adam", false))
	check(dense, planted(t, "part-000", "1 2 3\n4 5 inf\n"), "element 1", func() {
		assert.ErrorContains(t, dense.Push(ones(3)), "element 1; setting the parameters")
		assert.NoError(t, dense.Set([]float32{1, 4, 0}))
		assert.Equal(t, []float32{3, 0}, dense.variables["Moment2"])
		assert.False(t, dense.extreme)
	})
}
