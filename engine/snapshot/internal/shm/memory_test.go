package shm

import (
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestACgroupThatIsShortIsNamedWithItsSizes(t *testing.T) {
	var asked []Shortage
	m := NewMemory(func(shortage Shortage) { asked = append(asked, shortage) })
	m.root = fstest.MapFS{
		"proc/meminfo":                     {Data: []byte("MemTotal: 67108864 kB\nMemAvailable: 67108864 kB\n")},
		"proc/self/cgroup":                 {Data: []byte("0::/job\n")},
		"proc/self/mountinfo":              {Data: []byte("30 23 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n")},
		"sys/fs/cgroup/job/memory.max":     {Data: []byte("1073741824\n")},
		"sys/fs/cgroup/job/memory.current": {Data: []byte("536870912\n")},
	}
	_, err := m.Resize(nil, 300<<20)
	require.ErrorIs(t, err, ErrMemory)
	assert.Regexp(t, "needs 300 MiB more, but .*cgroup.* has 512 MiB left of 1024 MiB, and 256 MiB must stay free", err.Error())
	assert.Equal(t, []Shortage{{44 << 20, true}}, asked)
	assert.Zero(t, m.Used())
}

func TestABufferGivesBackThePagesThatItNoLongerNeeds(t *testing.T) {
	m := NewMemory(nil)
	buffer, err := m.Resize(nil, 64*pageSize)
	require.NoError(t, err)
	for _, pages := range []int64{70, 2, 64} {
		resized, err := m.Resize(buffer, pages*pageSize)
		require.NoError(t, err)
		assert.Same(t, buffer, resized)
		assert.Equal(t, pages*pageSize, m.Used())
	}
	buffer.Free()
	m.AwaitFreed()
	assert.Zero(t, m.Used())
}
