package table

import (
	"fmt"
	"testing"
	"testing/fstest"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAFullServerRefusesNewRowsAndGoesOnWithTheRest(t *testing.T) {
	memory := NewMemory(100_000)
	sparse, geo := open[*Sparse](t, memory, sparseText(plainSGD)), open[*Geo](t, memory, geoText)
	var err error
	for first := uint64(1); err == nil; first += 100 {
		err = sparse.Push(append(keysFrom(first, 100), 0), ones(5*101))
	}
	require.ErrorContains(t, err, "no memory for new rows: the server's memory limit is 100000 bytes")
	rows := count(sparse)
	assert.EqualValues(t, rows-1, 100*sparse.rowsOf(0)[0][show], "the refused push has changed nothing")
	assert.Greater(t, memory.used, int64(90_000))
	assert.ErrorContains(t, geo.Push(keysFrom(0, 1000), ones(1000)), "memory limit", "the tables share the limit")
	assert.NoError(t, sparse.Push(keysFrom(0, rows), ones(5*rows)))

	p, before := newPlace(t), memory.used
	require.NoError(t, p.save(sparse, Checkpoint))
	_, err = p.read(sparse)
	assert.Regexp(t, "memory limit .* unless they are cleared first", err)
	assert.Equal(t, before, memory.used)
	assert.Equal(t, rows, count(sparse))
	sparse.Clear()
	geo.Clear()
	assert.Zero(t, memory.used)
	p.load(sparse, false)
	assert.Equal(t, rows, count(sparse))
}

// machine has 100 GiB, of which 5 are the margin.
type machine fstest.MapFS

func (m machine) set(name string, values ...any) {
	m[name] = &fstest.MapFile{Data: []byte(fmt.Sprint(values...))}
}

func (m machine) setFree(mebibytes int) {
	m.set("proc/meminfo", "MemTotal: 104857600 kB\nMemFree: 1 kB\nMemAvailable: ", mebibytes<<10, " kB\n")
}

func (m machine) memory() *Memory {
	memory := NewMemory(0)
	memory.root = fstest.MapFS(m)
	return memory
}

func TestTheDefaultLimitFollowsTheMachine(t *testing.T) {
	m := machine{}
	memory := m.memory()
	assert.NoError(t, memory.Take(1<<40), "nothing can be read")
	memory.Add(-1 << 40)
	m.setFree(5120 + 100)
	assert.ErrorContains(t, memory.Take(101<<20), "the machine has 5220 MiB left of 102400")
	assert.NoError(t, memory.Take(90<<20))
	memory.Add(-90 << 20)
	m.setFree(5120) // Another server has grown.
	taken := 0
	for memory.Take(1<<20) == nil {
		taken += 1 << 20
		require.LessOrEqual(t, taken, checkEvery)
	}
	assert.NoError(t, memory.forCopies().Take(2<<30))
	m.setFree(9000)
	assert.NoError(t, memory.Take(1<<30))
}

func TestTheDefaultLimitFollowsCgroups(t *testing.T) {
	type cgroupFiles struct {
		limit, usage string
		cache        [2]string
	}
	cgroupV1 := cgroupFiles{"memory.limit_in_bytes", "memory.usage_in_bytes", [2]string{"total_inactive_file", "total_active_file"}}
	cgroupV2 := cgroupFiles{"memory.max", "memory.current", [2]string{"inactive_file", "active_file"}}
	for _, c := range []struct {
		files                          cgroupFiles
		membership, mount, own, parent string
	}{
		{cgroupV2, "0::/a/b", "/ /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw", "sys/fs/cgroup/a/b", "sys/fs/cgroup/a"},
		{cgroupV2, "0::/", "/ /sys/fs/cgroup rw - cgroup2 cgroup2 rw", "unused", "sys/fs/cgroup"},
		{cgroupV1, "5:cpu:/x\n4:memory:/a/b\n0::/", "/ /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory", "sys/fs/cgroup/memory/a/b", "sys/fs/cgroup/memory/a"},
		{cgroupV1, "4:memory:/docker/1/b", "/docker/1 /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory", "sys/fs/cgroup/memory/b", "sys/fs/cgroup/memory"},
	} {
		m := machine{}
		m.setFree(90000)
		m.set("proc/self/cgroup", c.membership)
		m.set("proc/self/mountinfo", "1 0 8:1 / / rw - ext4 /dev/sda rw\n2 1 0:2 ", c.mount)
		m.set(c.own+"/"+c.files.limit, map[cgroupFiles]string{cgroupV1: "9223372036854771712\n", cgroupV2: "max\n"}[c.files])
		m.set(c.parent+"/"+c.files.limit, 2048<<20, "\n")
		m.set(c.parent+"/"+c.files.usage, 2000<<20, "\n")
		m.set(c.parent+"/memory.stat", c.files.cache[0], " ", 300<<20, "\n", c.files.cache[1], " ", 8<<20, "\n")
		assert.NoError(t, m.memory().Take(100<<20))
		assert.ErrorContains(t, m.memory().Take(101<<20), "the cgroup /"+c.parent+" has 356 MiB left of 2048")
	}
}

func TestAPushWaitsForTheSaveIfThereIsNoMemoryToKeepItsRows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := machine{}
		geo, pushed := open[*Geo](t, m.memory(), geoText), make(chan error, 1)
		require.NoError(t, geo.Push([]uint64{1}, ones(1)))
		m.setFree(10)
		require.NoError(t, geo.saveFiles(1, func(uint64) int { return 0 }, func(int, rowSeq) error {
			go func() { pushed <- geo.Push([]uint64{1}, ones(1)) }()
			synctest.Wait()
			assert.Empty(t, pushed)
			return nil
		}))
		assert.NoError(t, <-pushed)
		assert.Equal(t, [][]float32{{2}}, geo.rowsOf(1))
	})
}
