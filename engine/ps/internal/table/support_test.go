package table

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/prototext"

	"rankcall/engine/internal/pb"
	"rankcall/engine/ps/internal/saves"
)

// open makes the only share of table 0.
func open[T Table](t testing.TB, memory *Memory, text string) T {
	var config pb.PsTable
	require.NoError(t, prototext.Unmarshal([]byte(text), &config))
	spec, err := Check(&config)
	require.NoError(t, err)
	made := New(spec, Share{Servers: 1}, memory)
	t.Cleanup(made.Close)
	return made.(T)
}

func unlimited() *Memory { return NewMemory(-1) }

// sparseText has one shard, and an embedx of one float.
func sparseText(rule string) string {
	return fmt.Sprintf(`table_class: "MemorySparseTable" shard_num: 1 compress_in_save: false accessor {
		accessor_class: "CtrCommonAccessor" embedx_dim: 1 embedx_threshold: 0 embed_sgd_param { %s } embedx_sgd_param { %[1]s } }`, rule)
}

const (
	plainSGD = `name: "SparseNaiveSGDRule" naive { learning_rate: 1 initial_range: 0 }`
	geoText  = `table_class: "MemorySparseGeoTable" compress_in_save: false accessor { embedx_dim: 1 } common { trainer_num: 1 }`
)

// denseText has two elements, so a push has three floats.
func denseText(rule string, sync bool) string {
	starts := map[string]float64{LearningRate: 1, "Beta1Pow": 1, "Beta2Pow": 1, "MomentDecayRate": 0.99, "AdaDecayRate": 0.9999, "AdaEpsilon": 1e-8}
	text := fmt.Sprintf(`table_class: "MemoryDenseTable" compress_in_save: false accessor { fea_dim: 2 } common { name: %q sync: %v`, rule, sync)
	for _, name := range slices.Concat(DenseRules[rule].Arrays, DenseRules[rule].Scalars) {
		text += fmt.Sprintf(` params: %q initializers: "fill_constant&%v"`, name, starts[name])
	}
	return text + "}"
}

// place is a directory for one save of table 0.
type place struct {
	t    testing.TB
	path string
	at   saves.Location
}

func newPlace(t testing.TB) place {
	p := place{t: t, path: t.TempDir()}
	dir, err := saves.Open(p.path, 0, 1)
	require.NoError(t, err)
	t.Cleanup(dir.Close)
	p.at, err = dir.At(".")
	require.NoError(t, err)
	return p
}

// planted has one file and no manifest.
func planted(t testing.TB, name, text string) place {
	p := newPlace(t)
	require.NoError(t, os.Mkdir(filepath.Join(p.path, "000"), 0o777))
	require.NoError(t, os.WriteFile(filepath.Join(p.path, "000", name), []byte(text), 0o666))
	return p
}

func (p place) save(table Table, mode Mode) error {
	id := saves.NewID()
	err := p.at.Stage(p.t.Context(), id, map[uint32]func(*saves.Writer) error{0: func(w *saves.Writer) error {
		_, err := table.Save(w, mode)
		return err
	}})
	if err != nil {
		return err
	}
	return p.at.Commit(id)
}

func (p place) read(table Table) (Loaded, error) {
	saved, err := p.at.Read(p.t.Context(), 0)
	require.NoError(p.t, err)
	return table.Load(saved)
}

func (p place) load(table Table, merge bool) Loaded {
	loaded, err := p.read(table)
	require.NoError(p.t, err)
	defer loaded.Drop()
	require.NoError(p.t, loaded.Apply(merge))
	return loaded
}

func keysFrom(first uint64, count int) (keys []uint64) {
	for i := range uint64(count) {
		keys = append(keys, first+i)
	}
	return keys
}

func ones(count int) []float32 { return slices.Repeat([]float32{1}, count) }

func (t *keyed) rowsOf(keys ...uint64) [][]float32 {
	all := make([][]float32, len(keys))
	t.rows.Read(keys, func(i int, row []float32) { all[i] = slices.Clone(row) })
	return all
}

func count(table Table) int {
	rows, _ := table.Stat()
	return int(rows)
}
