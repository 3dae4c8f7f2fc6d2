package ps

import (
	"cmp"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"rankcall/engine/internal/testnet"
)

func TestMain(m *testing.M) { testnet.Main(m) }

func declare(t testing.TB, declared ...Table) *Tables { return configure(t, "", declared...) }

func configure(t testing.TB, text string, declared ...Table) *Tables {
	t.Helper()
	tables, err := NewTables(text, declared...)
	require.NoError(t, err)
	return tables
}

// configOf makes Paddle's text of the bodies of tables.
func configOf(tables ...string) string {
	return "server_param { downpour_server_param {\ndownpour_table_param {" + strings.Join(tables, "}\ndownpour_table_param {") + "}\n} }"
}

// sparseOf is the body of a table with two shards, and one rule for the weight and embedx.
func sparseOf(accessor, rule string) string {
	return fmt.Sprintf(`table_class: "MemorySparseTable" shard_num: 2 compress_in_save: false
		accessor { %s embed_sgd_param { %s } embedx_sgd_param { %[2]s } }`, accessor, rule)
}

const plainSGD = `name: "SparseNaiveSGDRule" naive { learning_rate: 1 initial_range: 0 }`

// job is some servers, and trainer 0. Its own methods wait, and must succeed.
type job struct {
	*Client
	t         testing.TB
	running   []*Server
	addresses []string
	dirs      []string
}

// launch starts a server for each data directory, which may be empty.
func launch(t testing.TB, config ServerConfig, dirs ...string) *job {
	t.Helper()
	j := &job{t: t, dirs: dirs}
	for index, dir := range dirs {
		config.Listen, config.Index, config.Servers, config.DataDir = "127.0.0.1:0", index, len(dirs), dir
		server, err := NewServer(config)
		require.NoError(t, err)
		t.Cleanup(func() { _ = server.Close() })
		j.running, j.addresses = append(j.running, server), append(j.addresses, server.Address())
	}
	j.Client = j.connect(ClientConfig{Options: config.Options})
	return j
}

func serve(t testing.TB, tables *Tables, dirs ...string) *job {
	return launch(t, ServerConfig{Tables: tables}, dirs...)
}

// pair is two servers that share a data directory.
func pair(t testing.TB, tables *Tables) *job { return serve(t, tables, shared(t, 2)...) }

func shared(t testing.TB, servers int) []string { return slices.Repeat([]string{t.TempDir()}, servers) }

func apart(t testing.TB, servers int) (dirs []string) {
	for range servers {
		dirs = append(dirs, t.TempDir())
	}
	return dirs
}

var layouts = map[string]func(testing.TB, int) []string{"shared": shared, "apart": apart}

func (j *job) connect(config ClientConfig) *Client {
	j.t.Helper()
	config.Tables = cmp.Or(config.Tables, j.running[0].specs)
	if config.Servers == nil {
		config.Servers = j.addresses
	}
	client, err := NewClient(config)
	require.NoError(j.t, err)
	j.t.Cleanup(func() { _ = client.Close() })
	return client
}

func (j *job) trainer(id int) *Client { return j.connect(ClientConfig{ID: id}) }

func wait(t testing.TB, f *Future) error {
	t.Helper()
	testnet.Take(t, f.Done())
	return f.Wait()
}

func ok(t testing.TB, futures ...*Future) {
	t.Helper()
	for _, f := range futures {
		require.NoError(t, wait(t, f))
	}
}

func valueOf[T any](t testing.TB, r *Result[T]) T {
	t.Helper()
	ok(t, r.future)
	return r.value()
}

func repeat(value float32, count int) []float32 { return slices.Repeat([]float32{value}, count) }

// ramp counts up from first.
func ramp[T uint64 | float32](first T, count int) (values []T) {
	for i := range count {
		values = append(values, first+T(i))
	}
	return values
}

// stale is in memory that a pull must overwrite.
const stale = -777

func (j *job) dense(id uint32) []float32 {
	j.t.Helper()
	values := repeat(stale, j.tables.specs[id].Size)
	ok(j.t, j.PullDense(j.t.Context(), id, values))
	return values
}

func (j *job) rows(id uint32, keys ...uint64) []float32 {
	j.t.Helper()
	values := repeat(stale, len(keys)*j.tables.specs[id].PullWidth)
	ok(j.t, j.PullSparse(j.t.Context(), id, keys, values))
	return values
}

func (j *job) push(id uint32, key uint64, row ...float32) {
	j.t.Helper()
	ok(j.t, j.PushSparse(j.t.Context(), id, []uint64{key}, row))
}

func (j *job) stat(id uint32) Stat {
	j.t.Helper()
	return valueOf(j.t, j.TableStat(j.t.Context(), id))
}

func (j *job) save(path string) {
	j.t.Helper()
	ok(j.t, j.Save(j.t.Context(), AllTables, path, Checkpoint))
}

func (j *job) load(path string) error {
	j.t.Helper()
	return wait(j.t, j.Load(j.t.Context(), AllTables, path))
}

// The tables of everyKind.
const (
	denseID uint32 = iota
	sparseID
	geoID
	stepID
	barrierID
	noID
)

// everyKind has rules with state, and nothing random. Only the sparse table is saved without gzip.
func everyKind(t testing.TB) *Tables {
	return configure(t, configOf(`table_id: 1 table_class: "MemorySparseTable" shard_num: 4 compress_in_save: false accessor {
			accessor_class: "CtrCommonAccessor" embedx_dim: 2 embedx_threshold: 1
			embed_sgd_param { name: "SparseAdaGradSGDRule" }
			embedx_sgd_param { name: "SparseAdamSGDRule" adam { initial_range: 0 } } }`),
		Table{ID: denseID, Kind: Dense, Size: 7, Rule: "adam"}, Table{ID: geoID, Kind: Geo, Size: 2, Trainers: 1},
		Table{ID: stepID, Kind: GlobalStep}, Table{ID: barrierID, Kind: Barrier, Trainers: 1})
}

var trainedKeys = append(ramp(uint64(0), 11), 1<<64-1)

// train changes every table of everyKind. A third of the sparse rows stay short.
func (j *job) train(seed uint64) {
	j.t.Helper()
	ctx, random := j.t.Context(), rand.New(rand.NewPCG(seed, 0))
	noise := func(count int) (values []float32) {
		for range count {
			values = append(values, float32(random.NormFloat64()))
		}
		return values
	}
	for range 2 {
		var pushed []float32
		for i := range trainedKeys {
			pushed = append(append(pushed, 7, 1, min(float32(i%3), 1)), noise(3)...)
		}
		ok(j.t, j.PushDense(ctx, denseID, noise(7)), j.PushSparse(ctx, sparseID, trainedKeys, pushed),
			j.PushSparse(ctx, geoID, trainedKeys, noise(2*len(trainedKeys))), j.PushGlobalStep(ctx, stepID, int64(seed)))
	}
}

// content is all that can be pulled of everyKind. Its text tells any two floats apart.
func (j *job) content() string {
	j.t.Helper()
	return fmt.Sprintln(j.dense(denseID), j.rows(sparseID, trainedKeys...), j.rows(geoID, trainedKeys...),
		j.stat(sparseID), j.stat(geoID), j.stat(stepID))
}

// filesIn has the bytes of each by its path.
func filesIn(t testing.TB, dir string) map[string]string {
	files := map[string]string{}
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			files[path] = readFile(t, dir, path)
		}
		return err
	}))
	return files
}

func readFile(t testing.TB, path ...string) string {
	t.Helper()
	bytes, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return string(bytes)
}

func writeFiles(t testing.TB, dir string, files map[string]string) {
	for path, text := range files {
		path = filepath.Join(dir, path)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o777))
		require.NoError(t, os.WriteFile(path, []byte(text), 0o666))
	}
}
