package ps

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"rankcall/engine/internal/testnet"
)

// manual is an operation on "s" whose steps the test takes, so that it can stop after any.
type manual struct {
	t *testing.T
	*clientOperation
}

// lockAll begins an operation with a client of its own.
func (j *job) lockAll(t *testing.T, id string) manual {
	c := j.trainer(0)
	valueOf(t, c.IsInitial(t.Context(), denseID))
	op := c.newOperation(AllTables, pathParams("s", Checkpoint))
	op.id = id
	require.NoError(t, op.lock(t.Context(), stageSave))
	return manual{t, op}
}

func (m manual) try(cmd command, server int) error {
	return m.exchange(m.t.Context(), optionsFor(cmd), partsFor(m.servers[server:server+1], m.stepRequest(cmd), nil))
}

// take takes one step on these servers alone.
func (m manual) take(cmd command, servers ...int) manual {
	m.t.Helper()
	for _, server := range servers {
		require.NoError(m.t, m.try(cmd, server))
	}
	return m
}

// disk has the files of each data directory.
type disk map[string]map[string]string

func diskOf(t *testing.T, dirs []string) disk {
	d := disk{}
	for _, dir := range dirs {
		d[dir] = filesIn(t, dir)
	}
	return d
}

// restart serves a copy.
func (d disk) restart(t *testing.T, tables *Tables, dirs []string) *job {
	copies, top := make([]string, len(dirs)), t.TempDir()
	for i, dir := range dirs {
		copies[i] = filepath.Join(top, filepath.Base(dir))
		writeFiles(t, copies[i], d[dir])
	}
	return serve(t, tables, copies...)
}

func move(files map[string]string, from, to string) {
	for name, text := range maps.Clone(files) {
		if rest, found := strings.CutPrefix(name, from); found {
			delete(files, name)
			files[to+rest] = text
		}
	}
}

func namesWith(files map[string]string, prefix string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(files)), func(name string) bool { return !strings.HasPrefix(name, prefix) })
}

// The states are built by hand, in the order in which a server changes its disk. The last must be what it really leaves.
func TestACrashLeavesTheOldSaveOrTheNewOne(t *testing.T) {
	for name, c := range map[string]struct {
		layout     func(testing.TB, int) []string
		oldServers int
	}{"shared": {shared, 2}, "apart": {apart, 2}, "fewer": {shared, 3}, "more": {shared, 1}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			all := c.layout(t, 3)
			j, dirs := serve(t, everyKind(t), all[:c.oldServers]...), all[:2]
			j.train(1)
			j.save("s")
			want, state := j.content(), diskOf(t, dirs)
			j = serve(t, j.tables, dirs...)
			j.train(2)
			save := j.lockAll(t, "NEW").take(stageSave, 0, 1)
			staged := diskOf(t, dirs)
			save.take(commitSave, 0, 1)
			final := diskOf(t, dirs)
			crash := func(after string) {
				restarted := state.restart(t, j.tables, dirs)
				require.NoError(t, restarted.load("s"), after)
				require.Equal(t, want, restarted.content(), after)
				if !strings.Contains(after, " ") { // Each state of a share's directory.
					restarted = state.restart(t, j.tables, dirs)
					restarted.save("s")
					require.NoError(t, restarted.load("s"), "a new save after %s", after)
				}
			}
			share := func(server int, state string) string { return fmt.Sprintf("s/.rankcall/NEW.%03d.%s/", server, state) }
			for server, dir := range dirs {
				for _, name := range namesWith(staged[dir], share(server, "ready")) {
					state[dir][strings.Replace(name, "ready", "writing", 1)] = staged[dir][name][:len(staged[dir][name])/2]
				}
				crash("writing")
				for _, name := range namesWith(staged[dir], share(server, "ready")) {
					delete(state[dir], strings.Replace(name, "ready", "writing", 1))
					state[dir][name] = staged[dir][name]
				}
				crash("staging")
			}
			want = j.content()
			for server, dir := range dirs {
				files, from := state[dir], share(server, "committed")
				move(files, share(server, "ready"), from)
				crash("committing")
				for _, table := range []string{"000", "001", "002", "003"} {
					for _, name := range namesWith(files, from+table+"/") {
						move(files, name, "s/"+strings.TrimPrefix(name, from))
						crash("moving " + name)
					}
					for _, name := range slices.Concat(namesWith(files, "s/"+table), namesWith(files, "s/rankcall-manifests/"+table)) {
						if _, kept := final[dir][name]; !kept && (server == 1 || !strings.Contains(name, "part-001")) {
							delete(files, name)
							crash("removing " + name)
						}
					}
					move(files, from+table, "s/rankcall-manifests/"+table)
					crash("the manifest of " + table)
				}
			}
			assert.Equal(t, final, state)
		})
	}
}

func TestALaterSaveFinishesOneThatWasCutShort(t *testing.T) {
	for name, layout := range layouts {
		j := serve(t, everyKind(t), layout(t, 2)...)
		j.train(1)
		j.save("s")
		j.train(2)
		j.lockAll(t, "CUT").take(stageSave, 0, 1).take(commitSave, 0).take(releaseLock, 0, 1)
		ok(t, j.Save(t.Context(), geoID, "s", Checkpoint))
		restarted := serve(t, j.tables, j.dirs...)
		require.NoError(t, restarted.load("s"), name)
		assert.Equal(t, j.content(), restarted.content(), name)
	}
}

func TestALaterSaveDropsOneThatWasNeverCommitted(t *testing.T) {
	j := pair(t, everyKind(t))
	j.lockAll(t, "CUT").take(stageSave, 0, 1).take(releaseLock, 0, 1)
	writeFiles(t, j.dirs[0], map[string]string{"s/.rankcall/CUT.007.writing/000/part-007": ""})
	j.save("s")
	assert.Empty(t, namesWith(filesIn(t, j.dirs[0]), "s/.rankcall/CUT"))
}

func TestAFullDiskLeavesTheLastSave(t *testing.T) {
	const inChild = "RANKCALL_TEST_FULL_DISK"
	if os.Getenv(inChild) == "" { // The limit is on the whole process.
		t.Parallel()
		child := exec.CommandContext(testnet.Context(t), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), inChild+"=1", "GORACE=atexit_sleep_ms=0")
		output, err := child.CombinedOutput()
		require.NoError(t, err, "%s", output)
		require.Contains(t, string(output), "--- PASS")
		return
	}
	var limit unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_FSIZE, &limit))
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 2048, Max: limit.Max}))
	defer func() { require.NoError(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &limit)) }() // For a report of coverage.
	for _, id := range []uint32{sparseID, geoID} {                                   // Without gzip, and with.
		j := pair(t, everyKind(t))
		j.train(1)
		j.save("s")
		want, files := j.content(), filesIn(t, j.dirs[0])
		for key := range uint64(500) { // Only server 1 outgrows the limit.
			j.PushSparse(t.Context(), id, []uint64{4*key*key*key + 3}, ramp(float32(key)/7, j.tables.specs[id].PushWidth))
		}
		err := wait(t, j.Save(t.Context(), AllTables, "s", Checkpoint))
		require.ErrorContains(t, err, "server 1")
		require.ErrorContains(t, err, "file too large")
		testnet.Until(t, func() bool {
			left, _ := filepath.Glob(j.dirs[0] + "/s/.rankcall/*.???.[rw]*") // Ready, or writing.
			return len(left) == 0
		})
		assert.Equal(t, files, filesIn(t, j.dirs[0]))
		restarted := serve(t, j.tables, j.dirs...)
		require.NoError(t, restarted.load("s"))
		assert.Equal(t, want, restarted.content())
	}
}
