package rows

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"rankcall/engine/internal/testnet"
)

func TestMain(m *testing.M) { testnet.Main(m) }

// twin does to a Go map what it does to a Map.
type twin struct {
	*Map
	model  map[uint64][]float32
	widths [2]int
}

func newTwin(short, long int) twin {
	return twin{New(short, long, new(budget)), map[uint64][]float32{}, [2]int{short, long}}
}

// write resizes rows, and changes their last column.
func (w twin) write(t require.TestingT, keys []uint64, width func(position int) int) {
	change := func(position int, row []float32) { row[len(row)-1] = row[len(row)-1]/2 + float32(position+1) }
	visit := func(i int, at *Cursor) { change(i, at.Resize(width(i))) }
	if len(keys)%3 == 1 {
		require.NoError(t, w.WriteExactly(keys, visit, acceptAny))
	} else {
		require.NoError(t, w.Write(keys, visit))
	}
	for i, key := range keys {
		row := make([]float32, width(i))
		copy(row, w.model[key])
		change(i, row)
		w.model[key] = row
	}
}

func (w twin) retain(modulus int) {
	keep := func(row []float32) bool {
		row[0]++
		return int(row[0]+row[len(row)-1])%modulus != 0
	}
	w.Retain(keep)
	maps.DeleteFunc(w.model, func(_ uint64, row []float32) bool { return !keep(row) })
}

func (w twin) check(t require.TestingT) {
	keys, long, visits := append(slices.Collect(maps.Keys(w.model)), 0, 1, 1<<64-1), 0, 0
	w.Read(keys, func(i int, row []float32) {
		visits++
		if !slices.Equal(w.model[keys[i]], row) {
			require.Equal(t, w.model[keys[i]], row, "key %d", keys[i])
		}
	})
	listed, snapshot := 0, w.Snapshot(new(budget))
	defer snapshot.Close()
	for key := range snapshot.Keys() {
		if w.model[key] != nil {
			listed++
		}
		if len(w.model[key]) != w.widths[0] {
			long++
		}
	}
	gotAll, gotLong := w.Len()
	require.Equal(t, []int{len(keys), len(w.model), len(w.model), long}, []int{visits, listed, gotAll, gotLong})
}

func TestMapAgreesWithAGoMap(t *testing.T) {
	defer func(own uint64) { seed = own }(seed)
	rapid.Check(t, func(t *rapid.T) {
		seed = rapid.Uint64().Draw(t, "seed")
		short := rapid.IntRange(1, 3).Draw(t, "short")
		long := short + rapid.IntRange(0, 3).Draw(t, "more")
		w := newTwin(short, long)
		defer w.Clear()
		write := func(t *rapid.T, to twin) {
			first, span, sizes := rapid.Uint64Range(0, 300).Draw(t, "first"), rapid.Uint64Range(1, 300).Draw(t, "span"), rapid.Uint64().Draw(t, "sizes")
			keys := make([]uint64, rapid.IntRange(0, 300).Draw(t, "count"))
			for i := range keys {
				keys[i] = first + uint64(i)%span - 1
			}
			to.write(t, keys, func(i int) int { return to.widths[sizes>>(i%61)&1] })
		}
		t.Repeat(map[string]func(*rapid.T){
			"write":  func(t *rapid.T) { write(t, w) },
			"retain": func(t *rapid.T) { w.retain(rapid.IntRange(1, 9).Draw(t, "modulus")) },
			"absorb": func(t *rapid.T) {
				other := newTwin(short, long)
				other.Map = New(short, long, w.budget)
				write(t, other)
				require.NoError(t, w.Merge(other.Map))
				maps.Copy(w.model, other.model)
				clear(other.model)
				other.check(t)
			},
			"replace": func(t *rapid.T) {
				other := newTwin(short, long)
				other.Map = New(short, long, w.budget)
				write(t, other)
				w.Replace(other.Map)
				w.model = other.model
			},
			"": func(t *rapid.T) {
				w.check(t)
				require.Equal(t, w.bytes(), w.budget.(*budget).used)
			},
		})
	})
}

// The keys are of one part, so that few make its memory move, and be given back as they leave the short slab.
func TestRowsSurviveGrowthAndTrimming(t *testing.T) {
	w := newTwin(100, 101)
	defer w.Clear()
	var keys []uint64
	for key := uint64(0); len(keys) < 13000; key++ {
		if Hash(key)>>(64-partBits) == 0 {
			keys = append(keys, key)
		}
	}
	w.write(t, keys, func(int) int { return 100 })
	w.write(t, keys[:9000], func(int) int { return 101 })
	w.retain(2)
	w.write(t, keys[6000:10000], func(int) int { return 100 })
	w.check(t)
	w.Clear()
	clear(w.model)
	w.check(t)
}
