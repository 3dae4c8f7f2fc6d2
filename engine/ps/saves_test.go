package ps

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/internal/fields"
	"rankcall/engine/ps/internal/saves"
	"rankcall/engine/ps/internal/table"
)

func TestEveryFloatSurvivesASave(t *testing.T) {
	values := []float32{float32(math.Copysign(0, -1)), math.MaxFloat32, -math.MaxFloat32, math.SmallestNonzeroFloat32}
	for random := rand.New(rand.NewPCG(1, 2)); len(values) < 3000; {
		if bits := random.Uint32(); bits>>23&0xff != 0xff {
			values = append(values, math.Float32frombits(bits))
		}
	}
	j := pair(t, declare(t, Table{ID: 0, Kind: Dense, Size: len(values)}, Table{ID: 1, Kind: Geo, Size: 1, Trainers: 1}))
	keys := ramp[uint64](0, len(values))
	ok(t, j.PushDenseParam(t.Context(), 0, values), j.PushSparseParam(t.Context(), 1, keys, values))
	j.save("s")
	j = serve(t, j.tables, j.dirs...)
	require.NoError(t, j.load("s"))
	assert.Equal(t, fields.BytesOf(values), fields.BytesOf(j.dense(0)))
	assert.Equal(t, fields.BytesOf(values), fields.BytesOf(j.rows(1, keys...)))
}

func TestEveryRuleGoesOnAsIfItHadNotStopped(t *testing.T) {
	var declared []Table
	for _, rule := range []string{"sgd", "sum", "summary", "adam", "adam_d2sum"} {
		declared = append(declared, Table{ID: uint32(len(declared)), Kind: Dense, Size: 3, Rule: rule}) // Server 1 has one line.
	}
	for rule := range sparseRules {
		declared = append(declared, Table{ID: uint32(len(declared)), Kind: Sparse, Size: 2, Rule: rule, Shards: 1})
	}
	step := func(j *job, g float32) (pulled [][]float32) {
		for _, d := range declared {
			if d.Kind == Dense {
				ok(t, j.PushDense(t.Context(), d.ID, ramp(g, 3)))
				pulled = append(pulled, j.dense(d.ID))
			} else {
				j.push(d.ID, 1, ramp(g, 6)...)
				pulled = append(pulled, j.rows(d.ID, 1))
			}
		}
		return pulled
	}
	j := pair(t, declare(t, declared...))
	step(j, 0.3)
	step(j, 0.7)
	j.save("s")
	restarted := serve(t, j.tables, j.dirs...)
	require.NoError(t, restarted.load("s"))
	assert.Equal(t, step(j, 0.1), step(restarted, 0.1))
}

func TestAnyNumberOfServersLoadsTheSaveOfAnyOther(t *testing.T) {
	counts := []int{1, 2, 3, 5} // With 3, one has no shard; with 5, one has no element either.
	for name, layout := range layouts {
		for _, from := range counts {
			t.Run(fmt.Sprint(name, from), func(t *testing.T) {
				t.Parallel()
				j := serve(t, everyKind(t), layout(t, from)...)
				j.train(1)
				j.save("s")
				saved, files := j.content(), map[string]string{}
				for _, dir := range j.dirs {
					maps.Copy(files, filesIn(t, dir))
				}
				j.train(2)
				for _, to := range counts {
					dirs := j.dirs
					if to != from {
						dirs = layout(t, to)
						for _, dir := range dirs {
							writeFiles(t, dir, files)
						}
					}
					next := serve(t, j.tables, dirs...)
					require.NoError(t, next.load("s"), to)
					require.Equal(t, saved, next.content(), to)
					next.train(2)
					require.Equal(t, j.content(), next.content(), "%d: the optimisers' state", to)
					next.save("s")
					ok(t, next.Clear(t.Context(), AllTables))
					require.NoError(t, next.load("s"), "%d: a save in place of the other", to)
					require.Equal(t, j.content(), next.content(), to)
				}
			})
		}
	}
}

func TestOtherServersFilesMustBeBroughtAlong(t *testing.T) {
	j := serve(t, everyKind(t), apart(t, 3)...)
	j.train(1)
	j.save("s")
	fewer := serve(t, j.tables, j.dirs[:2]...)
	before := fewer.content()
	assert.ErrorContains(t, fewer.load("s"), "s/000: the file of server 1 is missing")
	assert.Equal(t, before, fewer.content())
}

func TestALoadTakesOneTableAndOnlyAMergeKeepsOtherRows(t *testing.T) {
	j := pair(t, everyKind(t))
	j.push(geoID, 1, 1, 2)
	ok(t, j.Save(t.Context(), geoID, "s", Checkpoint))
	j.push(geoID, 1, 5, 5)
	j.push(geoID, 3, 3, 4)
	ok(t, j.Merge(t.Context(), geoID, "s"))
	assert.Equal(t, []float32{1, 2, 3, 4}, j.rows(geoID, 1, 3))
	ok(t, j.Load(t.Context(), geoID, "s"))
	assert.Equal(t, []float32{1, 2, 0, 0}, j.rows(geoID, 1, 3))
	assert.ErrorContains(t, j.load("s"), "s/000: the file of server 0 is missing")
	assert.ErrorContains(t, serve(t, j.tables, "").load("s"), "has no data directory")
}

func TestASaveIsNotOvertakenByLaterCalls(t *testing.T) {
	j := pair(t, everyKind(t))
	j.train(1)
	want := j.content()
	ok(t, j.Save(t.Context(), AllTables, "s", Checkpoint), j.Clear(t.Context(), AllTables))
	require.NoError(t, j.load("s"))
	assert.Equal(t, want, j.content())
}

func TestADamagedSaveIsRefusedByName(t *testing.T) {
	j := pair(t, everyKind(t))
	j.train(1)
	j.save("s")
	whole := filesIn(t, j.dirs[0]+"/s")
	j.train(2)
	j.save("later")
	later, before := filesIn(t, j.dirs[0]+"/later"), j.content()
	cases := 0
	refused := func(want string, damage func(files map[string]string)) {
		t.Helper()
		cases++
		files, path := maps.Clone(whole), fmt.Sprint("case", cases)
		damage(files)
		writeFiles(t, filepath.Join(j.dirs[0], path), files)
		assert.ErrorContains(t, j.load(path), want)
		require.Equal(t, before, j.content(), want)
	}
	const sparse = "001/part-001-00003"
	for name, lack := range map[string]string{"000/part-001.gz": "000: the file of server 1", sparse: "001: the file of shard 3", "002/part-000.gz": "002: the file of server 0"} {
		text := whole[name]
		flipped := []byte(text)
		flipped[len(text)-2] ^= 1
		for _, damaged := range []string{"", text[:len(text)-1], text + text, string(flipped), later[name]} {
			refused(name, func(files map[string]string) { files[name] = damaged })
		}
		refused(lack+" is missing", func(files map[string]string) { delete(files, name) })
	}
	refused(sparse, func(files map[string]string) { _, files[sparse], _ = strings.Cut(whole[sparse], "\n") })
	for _, extra := range []string{"000/part-001", "000/part-002.gz", "001/part-000-00003", "001/part-001-00004", "001/part-001", "002/part-002.gz"} {
		refused(filepath.Base(extra), func(files map[string]string) { files[extra] = "" })
	}
	const manifest = "rankcall-manifests/003.001.json"
	for _, change := range [][2]string{{whole[manifest], ""}, {"\n}", ""}, {`"format": 2`, `"format": 3`}, {`"full"`, `"fall"`}, {`"server": 1`, `"server": 0`}, {`"steps": "2"`, `"steps": "3"`}} {
		require.Contains(t, whole[manifest], change[0])
		refused(manifest, func(files map[string]string) {
			files[manifest] = strings.Replace(whole[manifest], change[0], change[1], 1)
		})
	}
	refused("from another save", func(files map[string]string) {
		for name := range files {
			if strings.Contains(name, "part-001") || strings.HasSuffix(name, ".001.json") {
				files[name] = later[name]
			}
		}
	})
}

func TestPaddlesFilesAreCheckedWithoutManifests(t *testing.T) {
	j := scored(t)
	for text, want := range map[string]string{
		"0 1 2 3 4 5\n":             "line 1: a row has 5 floats, and those of this table have 6 or 7",
		"\n0 1 2 3 4 5 x\n":         `line 2: "x" is not a float`,
		"-2 1 2 3 4 5 6\n":          `line 1: "-2 1 2 3 4 5 6" is not a key`,
		"1 1 2 3 4 5 6\n":           "line 1: key 1 belongs to shard 1",
		strings.Repeat("0", 100000): "line 1: ",
	} {
		writeFiles(t, j.dirs[0]+"/s/000", map[string]string{"part-000-00000": text, "part-000-00001": "1 1 2 3 4 5 6\r\n"})
		assert.ErrorContains(t, j.load("s"), "s/000/part-000-00000: "+want)
		require.Zero(t, j.stat(0))
	}
	j = pair(t, declare(t, Table{Kind: Dense, Size: 5}))
	writeFiles(t, j.dirs[0]+"/s/000", map[string]string{"part-000": "1\n2\n3\n", "part-001": "4\n"})
	assert.ErrorContains(t, j.load("s"), "part-001")
	assert.Equal(t, repeat(0, 5), j.dense(0))
}

func TestPathsStayInTheDataDirectory(t *testing.T) {
	outer := t.TempDir()
	data, outside := outer+"/data", outer+"/data-outside"
	tables := declare(t, Table{Kind: Dense, Size: 1})
	serve(t, tables, outside).save("s")
	j, before := serve(t, tables, data), filesIn(t, outside)
	j.save("linked-file")
	for link, target := range map[string]string{
		"absolute": outside, "relative": "../data-outside", "table/000": outside + "/s/000", "own/.rankcall": outside + "/s/.rankcall",
		"linked-file/000/part-000.gz": outside + "/s/000/part-000.gz",
	} {
		link = filepath.Join(data, link)
		require.NoError(t, os.MkdirAll(filepath.Dir(link), 0o777))
		require.NoError(t, os.RemoveAll(link))
		require.NoError(t, os.Symlink(target, link))
	}
	ok(t, j.PushDenseParam(t.Context(), 0, []float32{1}))
	for _, path := range []string{
		"", "..", "../data-outside/s", "a/../../data-outside/s", outside + "/s", data + "/../data-outside/s",
		"absolute/s", "relative/s", "hdfs:/s", "afs://host/s", "table", "own", "a/.rankcall", "a\x00b",
	} {
		assert.Error(t, j.load(path), path)
		assert.Error(t, wait(t, j.Save(t.Context(), 0, path, Checkpoint)), path)
	}
	assert.ErrorContains(t, j.load("linked-file"), "escapes")
	assert.Equal(t, []float32{1}, j.dense(0))
	for _, path := range []string{"linked-file", ".", "a/b/", "a/../c", data + "/d", "Größe 1"} {
		j.save(path)
		assert.NoError(t, j.load(path), path)
	}
	assert.Equal(t, before, filesIn(t, outside))
	entries, err := os.ReadDir(outer)
	require.NoError(t, err)
	assert.Len(t, entries, 2)
}

// FuzzFiles puts bytes in place of one file of the sample, with the manifests or without.
func FuzzFiles(f *testing.F) {
	sample, tables := filesIn(f, samplePath), sampleTables(f)
	names := []string{"000/part-000", "001/part-000.gz", "002/part-000-00000", "003/part-000-00000.gz", "004/part-000", ".rankcall/001.000.json", ".rankcall/005.000.json"}
	for i, name := range names {
		f.Add(uint8(i), i%2 == 1 || i > 4, []byte(sample[name]))
	}
	f.Fuzz(func(t *testing.T, which uint8, checked bool, text []byte) {
		name, path := names[int(which)%len(names)], t.TempDir()
		id := uint32(strings.TrimPrefix(name, ".rankcall/")[2] - '0')
		files := maps.Clone(sample)
		maps.DeleteFunc(files, func(name, _ string) bool {
			return !strings.HasPrefix(name, fmt.Sprint("00", id)) && !(checked && strings.HasPrefix(name, fmt.Sprint(".rankcall/00", id)))
		})
		files[name] = string(text)
		writeFiles(t, path, files)
		dir, err := saves.Open(path, 0, 1)
		require.NoError(t, err)
		defer dir.Close()
		place, err := dir.At(".")
		require.NoError(t, err)
		made := table.New(tables.specs[id], table.Share{Servers: 1}, table.NewMemory(0))
		defer made.Close()
		var op operation
		defer op.dropLoaded()
		if err = op.read(t.Context(), place, map[uint32]table.Table{id: made}, nil); err == nil {
			require.NoError(t, op.loaded[id].Apply(false))
		}
		if string(text) == sample[name] {
			require.NoError(t, err)
		} else if checked && !strings.HasSuffix(name, ".json") {
			require.ErrorContains(t, err, name)
		}
	})
}

func TestAdamKeepsItsPowersWithOnlyTheFilesThatItNeeds(t *testing.T) {
	tables := declare(t, Table{ID: denseID, Kind: Dense, Size: 12, Rule: "adam"})
	before := serve(t, tables, apart(t, 2)...)
	ok(t, before.PushDense(t.Context(), denseID, repeat(1, 12)))
	before.save("s")
	dirs := apart(t, 3)
	for to, sources := range [][]int{{0}, {0, 1}, {1}} {
		for _, from := range sources {
			writeFiles(t, dirs[to], filesIn(t, before.dirs[from]))
		}
	}
	after := serve(t, tables, dirs...)
	require.NoError(t, after.load("s"))
	ok(t, before.PushDense(t.Context(), denseID, repeat(1, 12)), after.PushDense(t.Context(), denseID, repeat(1, 12)))
	assert.Equal(t, before.dense(denseID), after.dense(denseID))
}

func TestAServerWithoutItsManifestIsRefused(t *testing.T) {
	for name, layout := range layouts {
		j := serve(t, declare(t, Table{ID: 0, Kind: Dense, Size: 4}), layout(t, 2)...)
		j.save("s")
		require.NoError(t, os.Remove(filepath.Join(j.dirs[1], "s/rankcall-manifests/000.001.json")))
		assert.Regexp(t, "manifest is missing|from another save", j.load("s"), name)
	}
}

func TestWhatAnAbandonedSaveLeavesIsNoSave(t *testing.T) {
	j := pair(t, everyKind(t))
	j.lockAll(t, "CUT").take(stageSave, 0, 1).take(abort, 0, 1).take(releaseLock, 0, 1)
	for _, id := range []uint32{denseID, sparseID, geoID, stepID} {
		assert.Error(t, wait(t, j.Load(t.Context(), id, "s")), id)
	}
}

func TestASaveWithNoPlaceForATableLeavesTheLast(t *testing.T) {
	j := pair(t, declare(t, Table{ID: 0, Kind: Dense, Size: 4}, Table{ID: 1, Kind: Dense, Size: 4}, Table{ID: 2, Kind: GlobalStep}))
	ok(t, j.Save(t.Context(), 0, "s", Checkpoint))
	writeFiles(t, j.dirs[0], map[string]string{"s/001": "in the way"})
	require.ErrorContains(t, wait(t, j.Save(t.Context(), AllTables, "s", Checkpoint)), "s/001")
	ok(t, j.Load(t.Context(), 0, "s"))
	assert.ErrorContains(t, wait(t, j.Load(t.Context(), 2, "s")), "the save lacks this table")
}
