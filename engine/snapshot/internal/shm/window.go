package shm

import (
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// tableSpan is how much memory one page table maps, on most machines.
const tableSpan = 2 << 20

// Window is a rank's mapping of a buffer. It is writable only while the rank is copying into it, so a stray write
// faults and cannot change a generation.
//
// To change the protection of every page takes a third as long as to copy it. So between two steps the pages are moved
// to other addresses, which nobody is given. That moves whole page tables, and leaves a mapping that has no page to
// change. Where the kernel cannot do that, the pages stay and are changed.
type Window struct {
	area           []byte // All the addresses that the window has.
	public, hidden []byte // Within the area, and aligned to page tables. The buffer is at the start of each.
	length         int64  // Of the buffer's file.
	isHidden       bool
	populated      int64
}

// Map maps a buffer's file, which the caller may then close.
func Map(file *os.File, length int64) (*Window, error) {
	span := (length + tableSpan - 1) &^ (tableSpan - 1)
	area, err := unix.Mmap(-1, 0, int(2*span+tableSpan), unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	aligned := area[-uintptr(start(area))&(tableSpan-1):]
	w := &Window{area: area, public: aligned[:span], hidden: aligned[span:][:span]}
	if err := w.Remap(file, length); err != nil {
		w.Unmap()
		return nil, err
	}
	return w, nil
}

func start(bytes []byte) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(bytes)) }

// Length is that of the longest file that Remap takes.
func (w *Window) Length() int64 { return int64(len(w.public)) }

// Remap maps another buffer's file at the window's addresses.
func (w *Window) Remap(file *os.File, length int64) error {
	w.length, w.isHidden, w.populated = length, false, 0
	_, err := unix.MmapPtr(int(file.Fd()), 0, start(w.public), uintptr(length), unix.PROT_READ, unix.MAP_FIXED|unix.MAP_SHARED)
	keepInProcess(w.public[:length])
	return os.NewSyscallError("mmap", err)
}

// move moves the pages, and leaves both mappings in place, so that no other thread can be given their addresses.
func (w *Window) move(from, to []byte) error {
	length := uintptr(w.length)
	_, err := unix.MremapPtr(start(from), length, start(to), length, unix.MREMAP_MAYMOVE|unix.MREMAP_FIXED|unix.MREMAP_DONTUNMAP)
	return os.NewSyscallError("mremap", err)
}

// Unprotect makes the buffer writable, and returns its start.
func (w *Window) Unprotect(size int64) (_ []byte, err error) {
	if w.isHidden {
		err = w.move(w.hidden, w.public)
	} else {
		err = w.protect(unix.PROT_READ | unix.PROT_WRITE)
	}
	if err != nil {
		return nil, err
	}
	end := roundToPages(size)
	_ = populate(w.public[min(w.populated, end):end]) // If it fails, the first writes do the same.
	w.isHidden, w.populated = false, end
	return w.public[:size], nil
}

// Protect makes the buffer read-only again.
func (w *Window) Protect() error {
	if !w.isHidden && canMove() {
		w.isHidden = w.move(w.public, w.hidden) == nil
	}
	return w.protect(unix.PROT_READ)
}

func (w *Window) protect(protection int) error {
	return os.NewSyscallError("mprotect", unix.Mprotect(w.public[:w.length], protection))
}

// Detach replaces the buffer with private memory at the same addresses, which has no pages until it is written.
func (w *Window) Detach() error {
	_, err := unix.MmapPtr(-1, 0, start(w.area), uintptr(len(w.area)), unix.PROT_READ|unix.PROT_WRITE,
		unix.MAP_FIXED|unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	return os.NewSyscallError("mmap", err)
}

func (w *Window) Unmap() { _ = unix.Munmap(w.area) }

// canMove tries a move where a failure does no harm. Linux 5.7 to 5.12 would refuse one only after unmapping its target.
var canMove = sync.OnceValue(func() bool {
	page, err := unix.Mmap(-1, 0, int(pageSize), unix.PROT_READ, unix.MAP_SHARED|unix.MAP_ANONYMOUS)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Munmap(page) }()
	moved, err := unix.MremapPtr(start(page), uintptr(pageSize), nil, uintptr(pageSize), unix.MREMAP_MAYMOVE|unix.MREMAP_DONTUNMAP)
	if err == nil {
		_ = unix.MunmapPtr(moved, uintptr(pageSize))
	}
	return err == nil
})
