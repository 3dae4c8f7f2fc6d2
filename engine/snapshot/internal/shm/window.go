package shm

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Window is a rank's mapping of a buffer. It is writable only while the rank is copying into it, so a stray write
// faults and cannot change a generation.
type Window struct {
	mapping   []byte
	writable  []byte
	populated int64
}

// Map maps a buffer's file, which the caller may then close.
func Map(file *os.File, length int64) (*Window, error) {
	mapping, err := mapFile(int(file.Fd()), length, unix.PROT_READ)
	if err != nil {
		return nil, err
	}
	return &Window{mapping: mapping}, nil
}

// Length is that of the longest file that Remap takes.
func (w *Window) Length() int64 { return int64(len(w.mapping)) }

// Remap maps another buffer's file at the window's addresses.
func (w *Window) Remap(file *os.File, length int64) error {
	w.writable, w.populated = nil, 0
	_, err := unix.MmapPtr(int(file.Fd()), 0, unsafe.Pointer(&w.mapping[0]), uintptr(length), unix.PROT_READ, unix.MAP_FIXED|unix.MAP_SHARED)
	keepInProcess(w.mapping)
	return os.NewSyscallError("mmap", err)
}

// Unprotect makes the start of the buffer writable, and returns it.
func (w *Window) Unprotect(size int64) ([]byte, error) {
	end := roundToPages(size)
	w.writable = w.mapping[:end]
	if err := w.protect(unix.PROT_READ | unix.PROT_WRITE); err != nil {
		return nil, err
	}
	populate(w.mapping[min(w.populated, end):end])
	w.populated = end
	return w.mapping[:size], nil
}

// Protect makes the buffer read-only again.
func (w *Window) Protect() error { return w.protect(unix.PROT_READ) }

func (w *Window) protect(protection int) error {
	if len(w.writable) == 0 {
		return nil
	}
	return os.NewSyscallError("mprotect", unix.Mprotect(w.writable, protection))
}

// Detach replaces the buffer with private memory at the same addresses, which has no pages until it is written.
func (w *Window) Detach() error {
	_, err := unix.MmapPtr(-1, 0, unsafe.Pointer(&w.mapping[0]), uintptr(len(w.mapping)), unix.PROT_READ|unix.PROT_WRITE,
		unix.MAP_FIXED|unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	return os.NewSyscallError("mmap", err)
}

func (w *Window) Unmap() { _ = unix.Munmap(w.mapping) }
