package table

import (
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPushesGoOnDuringASaveAndStayOutOfIt(t *testing.T) {
	geo := open[*Geo](t, NewMemory(1000), geoText)
	require.NoError(t, geo.Push([]uint64{1, 2}, []float32{1, 2}))
	saved := map[uint64]float32{}
	require.NoError(t, geo.saveFiles(1, func(uint64) int { return 0 }, func(_ int, all rowSeq) error {
		for _, value := range []float32{5, 1e30} { // The second is not ordinary.
			assert.NoError(t, geo.Push([]uint64{2, 3}, []float32{value, value}))
		}
		for key, row := range all {
			saved[key] = row[0]
		}
		return nil
	}))
	assert.Equal(t, map[uint64]float32{1: 1, 2: 2}, saved)
	assert.Equal(t, [][]float32{{1}, {1e30}, {1e30}}, geo.rowsOf(1, 2, 3))
}

func TestAPushIsWhollyInASaveOrOutOfIt(t *testing.T) {
	defer func(own int) { leastKeysPerPass = own }(leastKeysPerPass)
	leastKeysPerPass = 70 // The one file takes several runs.
	sparse, keys := open[*Sparse](t, unlimited(), sparseText(plainSGD)), keysFrom(0, 300)
	require.NoError(t, sparse.Push(keys, ones(5*len(keys))))
	var pushers sync.WaitGroup
	var stop atomic.Bool
	defer pushers.Wait()
	defer stop.Store(true)
	for pusher := range uint64(2) {
		pushers.Go(func() {
			for n := uint64(0); n < 2000 && !stop.Load(); n++ { // Each push also adds a row.
				assert.NoError(t, sparse.Push(append(slices.Clone(keys), 1000+2*n+pusher), ones(5*(len(keys)+1))))
			}
		})
	}
	for range 10 {
		p, loaded := newPlace(t), open[*Sparse](t, unlimited(), sparseText(plainSGD))
		require.NoError(t, p.save(sparse, Checkpoint))
		p.load(loaded, false)
		for _, row := range loaded.rowsOf(keys...) {
			require.EqualValues(t, 1+count(loaded)-len(keys), row[show])
		}
	}
}

func TestOnlyAFullSaveReplacesTheRows(t *testing.T) {
	for _, mode := range []Mode{Checkpoint, Delta, Base, EndOfDay} {
		for _, merge := range []bool{false, true} {
			sparse, geo, partial := open[*Sparse](t, unlimited(), sparseText(plainSGD)), open[*Geo](t, unlimited(), geoText), mode == Delta || mode == Base
			for table, push := range map[Table]func(key uint64) error{
				sparse: func(key uint64) error { return sparse.Push([]uint64{key}, []float32{0, 9, 9, 1, 1}) },
				geo:    func(key uint64) error { return geo.Push([]uint64{key}, ones(1)) },
			} {
				p := newPlace(t)
				require.NoError(t, push(1))
				require.NoError(t, p.save(table, mode))
				require.NoError(t, push(2))
				partial := partial && table == sparse
				assert.Equal(t, partial, p.load(table, merge).Partial)
				assert.Equal(t, merge || partial, count(table) == 2, "%T, mode %d, merge %v", table, mode, merge)
			}
		}
	}
	geo := open[*Geo](t, unlimited(), geoText)
	require.NoError(t, geo.Push([]uint64{1}, ones(1)))
	assert.False(t, planted(t, "part-000", "2 5").load(geo, false).Partial)
	assert.Equal(t, [][]float32{{1}, {5}}, geo.rowsOf(1, 2), "a save without a mode merges, and needs no last newline")
}

func TestASaveDoesNotReplaceOneThatHoldsMore(t *testing.T) {
	holds := map[Mode]int{Delta: 0, Base: 1, Checkpoint: 2, EndOfDay: 2}
	for _, compress := range []bool{false, true} {
		sparse := open[*Sparse](t, unlimited(), sparseText(plainSGD))
		sparse.spec.compress = compress
		for first := range holds {
			for second := range holds {
				for _, recorded := range []bool{true, false} {
					p, refused := newPlace(t), holds[second] < holds[first]
					require.NoError(t, p.save(sparse, first))
					if !recorded {
						require.NoError(t, os.RemoveAll(p.path+"/rankcall-manifests"))
						refused = holds[second] < 2 && (holds[first] == 2 || !compress)
					}
					if err := p.save(sparse, second); refused {
						assert.ErrorContains(t, err, "must not replace", "%d over %d", second, first)
						p.load(sparse, false)
					} else {
						assert.NoError(t, err, "%d over %d", second, first)
					}
				}
			}
		}
	}
}

func TestALoadSaysWhatASaveWithoutManifestsLacks(t *testing.T) {
	for text, want := range map[string]string{denseText("adam", false): "Beta1Pow and Beta2Pow", `table_class: "GlobalStepTable"`: "steps"} {
		p, table := newPlace(t), open[Table](t, unlimited(), text)
		require.NoError(t, p.save(table, Checkpoint))
		assert.Empty(t, p.load(table, false).Warning)
		require.NoError(t, os.RemoveAll(p.path+"/rankcall-manifests"))
		// A directory without any table's files is no save at all, so this one gets those of another.
		require.NoError(t, os.Mkdir(p.path+"/007", 0o777))
		require.NoError(t, os.WriteFile(p.path+"/007/part-000", nil, 0o666))
		assert.Contains(t, p.load(table, false).Warning, "table 0 keeps its "+want)
	}
}
