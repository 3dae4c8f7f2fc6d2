package acclink

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// minReleased is the least size of a buffer that is worth a system call.
const minReleased = 16 << 10

// release gives up a buffer that nothing will read again. The pages that lie wholly inside it stop being resident, and
// read as zeros when Go reuses them. The buffer itself is still the collector's to free.
func (d *Decoder) release(buffer []byte) {
	if !d.ReleasePages || cap(buffer) < minReleased {
		return
	}
	page := os.Getpagesize()
	start := int(-uintptr(unsafe.Pointer(unsafe.SliceData(buffer))) % uintptr(page))
	if size := (cap(buffer) - start) / page * page; size > 0 {
		// This fails if the host has locked its memory, and the pages then wait for the collector.
		_ = unix.Madvise(buffer[start:start+size], unix.MADV_DONTNEED)
	}
}
