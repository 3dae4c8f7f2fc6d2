package shm

import (
	"errors"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"rankcall/engine/guest"
)

// Buffer is one memfd. The file is somewhat longer than the buffer, and has pages only where the buffer is. So the buffer
// can change its size without being mapped anew.
type Buffer struct {
	ID      uint64 // No other buffer of the keeper has had it.
	memory  *Memory
	fd      int
	mapping []byte // Of the whole file.
	size    int64
	// allocated is how much of the file has pages.
	allocated int64
}

var pageSize = int64(os.Getpagesize())

func roundToPages(size int64) int64 { return (size + pageSize - 1) &^ (pageSize - 1) }

func (m *Memory) newBuffer(size int64) (*Buffer, error) {
	fd, err := unix.MemfdCreate("rankcall-snapshot", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	guest.Opened(fd)
	b := &Buffer{memory: m, fd: fd}
	length := roundToPages(size + size/4 + 1<<20)
	if err = errors.Join(unix.Fchmod(fd, 0o600), unix.Ftruncate(fd, length)); err == nil {
		// A rank that shortened the file would make the keeper crash when it read past the end.
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL)
	}
	if err == nil {
		b.mapping, err = unix.Mmap(fd, 0, int(length), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err != nil {
		b.close()
		return nil, err
	}
	keepInProcess(b.mapping)
	m.mu.Change(func() {
		m.lastID++
		b.ID, m.live[m.lastID] = m.lastID, true
	})
	return b, nil
}

// keepInProcess sees that neither a forked child, such as a data loader, nor a core dump gets a mapping.
func keepInProcess(mapping []byte) {
	_ = unix.Madvise(mapping, unix.MADV_DONTFORK)
	_ = unix.Madvise(mapping, unix.MADV_DONTDUMP)
}

// populate allocates and maps pages without a fault for each. It needs Linux 5.14.
func populate(pages []byte) error {
	if len(pages) == 0 {
		return nil
	}
	return unix.Madvise(pages, unix.MADV_POPULATE_WRITE)
}

func (b *Buffer) Bytes() []byte { return b.mapping[:b.size:b.size] }

// Length is that of the file.
func (b *Buffer) Length() int64 { return int64(len(b.mapping)) }

// File is the descriptor, which is valid until the buffer is freed.
func (b *Buffer) File() int { return b.fd }

// Open returns a new descriptor of the buffer, for another process.
func (b *Buffer) Open() (*os.File, error) {
	fd, err := unix.FcntlInt(uintptr(b.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("dup", err)
	}
	return os.NewFile(uintptr(fd), "buffer"), nil
}

func (b *Buffer) allocatedBytes() int64 {
	if b == nil {
		return 0
	}
	return b.allocated
}

// allocate gives the file pages up to an offset. The kernel clears each, so the work is shared among the processors.
func (b *Buffer) allocate(end int64) error {
	pages := b.mapping[b.allocated:end]
	var workers sync.WaitGroup
	var failed atomic.Bool
	for share := range slices.Chunk(pages, max(tableSpan, int(roundToPages(int64(len(pages)/runtime.GOMAXPROCS(0)))))) {
		workers.Go(func() {
			if populate(share) != nil {
				failed.Store(true)
			}
		})
	}
	if workers.Wait(); !failed.Load() {
		b.setAllocated(end)
	}
	for end > b.allocated {
		switch err := unix.Fallocate(b.fd, 0, b.allocated, end-b.allocated); err {
		case nil:
			b.setAllocated(end)
		case unix.EINTR:
		default:
			return os.NewSyscallError("fallocate", err)
		}
	}
	return nil
}

func (b *Buffer) setAllocated(bytes int64) {
	b.memory.mu.Change(func() { b.memory.used += bytes - b.allocated })
	b.allocated = bytes
}

// shrink keeps a few pages beyond the size, because a size that has fallen a little often rises again.
func (b *Buffer) shrink(size int64) {
	b.size = size
	if pages := roundToPages(size); b.allocated-pages > size/32 {
		b.punch(pages)
		b.setAllocated(pages)
	}
}

// punch frees the pages from an offset on, also where another process has them mapped.
func (b *Buffer) punch(from int64) {
	_ = unix.Fallocate(b.fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, from, b.Length()-from)
}

// Free returns at once. The kernel takes a while to free gigabytes, and the caller holds the keeper's lock.
func (b *Buffer) Free() {
	m := b.memory
	m.mu.Change(func() {
		delete(m.live, b.ID)
		m.used, m.freeing, m.closing = m.used-b.allocated, m.freeing+b.allocated, m.closing+1
	})
	go func() {
		b.punch(0)
		_ = unix.Munmap(b.mapping)
		b.close()
		m.mu.Change(func() { m.freeing, m.closing = m.freeing-b.allocated, m.closing-1 })
	}()
}

func (b *Buffer) close() {
	guest.Closing(b.fd)
	_ = unix.Close(b.fd)
}
