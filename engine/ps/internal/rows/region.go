package rows

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// region is zeroed memory outside Go's heap. In the heap, the collector would keep as much garbage again, growing would
// copy the rows, and running out of memory would end the process.
type region []byte

// reserve makes the region at least this long. Pages take memory only once they are written.
func (r *region) reserve(size int) (err error) {
	const page, hugeFrom = 64 << 10, 4 << 20
	if size <= len(*r) {
		return nil
	}
	size = (max(size, 2*len(*r)) + page - 1) &^ (page - 1)
	var grown []byte
	if *r == nil {
		grown, err = unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	} else {
		grown, err = unix.Mremap(*r, size, unix.MREMAP_MAYMOVE)
	}
	if err != nil {
		return fmt.Errorf("no memory for new rows: mapping %d bytes: %w", size, err)
	}
	*r = grown
	if size >= hugeFrom {
		_ = unix.Madvise(grown, unix.MADV_HUGEPAGE) // Rows are read at random.
	}
	return nil
}

// trim gives back the memory past size.
func (r region) trim(size int) {
	if from := (size + unix.Getpagesize() - 1) &^ (unix.Getpagesize() - 1); from < len(r) {
		_ = unix.Madvise(r[from:], unix.MADV_DONTNEED)
	}
}

func (r *region) free() {
	if *r != nil {
		_ = unix.Munmap(*r)
	}
	*r = nil
}
