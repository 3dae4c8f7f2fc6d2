// Package shm has a keeper's shared memory, and a rank's mappings of it.
//
// A buffer is a memfd, which has no name in any file system and is not limited by the size of /dev/shm. Only a process
// that is handed its descriptor can map it. Its pages are allocated before anyone writes to them, and only if the
// machine and the cgroup have them, so a lack of memory is an error and not a kill.
package shm

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"

	"rankcall/engine/internal/meminfo"
	"rankcall/engine/internal/monitor"
	"rankcall/engine/snapshot/internal/machine"
)

var ErrMemory = errors.New("no memory for snapshots")

// Memory makes a keeper's buffers, and counts them. It is safe for concurrent use.
type Memory struct {
	root fs.FS // Has /proc and the cgroups.
	// makeRoom tries to have other processes free what is lacking.
	makeRoom func(Shortage)
	// growing lets one buffer grow at a time, so that two do not count on the same free memory.
	growing sync.Mutex

	mu      monitor.Monitor // Guards the fields below.
	limit   int64
	used    int64
	freeing int64 // Bytes that are no longer counted as used, and that the kernel has yet to get back.
	closing int   // How many buffers are being freed.
	lastID  uint64
	live    map[uint64]bool
}

// Shortage is how many bytes the machine, or else the cgroup, lacks.
type Shortage struct {
	Bytes    int64
	InCgroup bool
}

func NewMemory(makeRoom func(Shortage)) *Memory {
	return &Memory{root: os.DirFS("/"), makeRoom: makeRoom, live: map[uint64]bool{}}
}

// SetLimit limits the bytes of all buffers, unless it is given zero.
func (m *Memory) SetLimit(bytes int64) { m.mu.Change(func() { m.limit = bytes }) }

// Used is the bytes of all buffers.
func (m *Memory) Used() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.used
}

// IsLive reports that the buffer with this ID has not been freed.
func (m *Memory) IsLive(id uint64) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.live[id]
}

// AwaitFreed returns once the kernel has back all the buffers that have been freed.
func (m *Memory) AwaitFreed() {
	m.mu.Until(context.Background(), func() bool { return m.closing == 0 })
}

func (m *Memory) Fits(size int64) bool {
	_, err := m.check(size)
	return err == nil
}

// check refuses more bytes than there are. The shortage is zero if only the limit is in the way.
func (m *Memory) check(more int64) (Shortage, error) {
	m.mu.Lock()
	limit, used, freeing := m.limit, m.used, m.freeing
	m.mu.Unlock()
	refuse := func(format string, args ...any) error {
		return fmt.Errorf("%w: the keeper has %s and needs %s more, but %s", ErrMemory, amount(used), amount(more), fmt.Sprintf(format, args...))
	}
	if limit > 0 && more > limit-used {
		return Shortage{}, refuse("its limit is %s", amount(limit))
	}
	for _, pool := range meminfo.Pools(m.root) {
		if short := more - (pool.Free + freeing - pool.Margin()); short > 0 {
			return Shortage{short, pool.Name != meminfo.Machine}, refuse("%s has %s left of %s, and %s must stay free", pool.Name, amount(pool.Free), amount(pool.Total), amount(pool.Margin()))
		}
	}
	return Shortage{}, nil
}

func amount(bytes int64) string {
	if bytes < 10<<20 {
		return fmt.Sprint(bytes, " bytes")
	}
	return fmt.Sprint(bytes>>20, " MiB")
}

// Resize returns a buffer of any content. It is old itself unless that is nil, or far too small.
func (m *Memory) Resize(old machine.Buffer, size int64) (machine.Buffer, error) {
	b, _ := old.(*Buffer)
	if b != nil && size > int64(len(b.mapping)) {
		b.Free()
		b = nil
	}
	pages := roundToPages(size)
	if b != nil && pages <= b.allocated {
		b.shrink(size)
		return b, nil
	}
	b, err := m.grow(b, pages)
	if err != nil {
		return nil, err
	}
	b.size = size
	return b, nil
}

// growthStep is how much is allocated between two looks at the free memory, which other processes take from too.
const growthStep = 256 << 20

// grow allocates pages for a buffer, which it makes if it is given nil. It frees the buffer if it fails.
func (m *Memory) grow(b *Buffer, size int64) (_ *Buffer, err error) {
	m.growing.Lock()
	defer m.growing.Unlock()
	defer func() {
		if err != nil && b != nil {
			b.Free()
		}
	}()
	for allocated := b.allocatedBytes(); b == nil || allocated < size; allocated = b.allocated {
		m.AwaitFreed()
		short, err := m.check(size - allocated)
		if short.Bytes > 0 {
			m.makeRoom(short)
			_, err = m.check(size - allocated)
		}
		if err != nil {
			return nil, err
		}
		if b == nil {
			b, err = m.newBuffer(size)
		}
		if err == nil {
			err = b.allocate(min(allocated+growthStep, size))
		}
		if err != nil {
			return nil, fmt.Errorf("%w: allocating %s: %v", ErrMemory, amount(size), err)
		}
	}
	return b, nil
}
