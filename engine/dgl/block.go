package dgl

import "golang.org/x/sys/unix"

const blockSize = 256 << 10

// block holds up to blockSize bytes of a connection's queue. Its memory comes from mmap. In Go's heap, a full queue
// would let the collector keep as much garbage again, and running out of memory would end the process.
type block struct {
	bytes   []byte
	payload int64 // How many of the bytes count against the queue's size. Length prefixes do not.
}

// freeBlocks keeps a few blocks for reuse, which saves a busy connection from page faults.
var freeBlocks = make(chan *block, 32)

// newBlock returns an empty block. behindAnother says that the queue already has a block. The new block is then likely
// to fill, so its pages are faulted in all at once, which is cheaper.
func newBlock(behindAnother bool) (*block, error) {
	select {
	case b := <-freeBlocks:
		return b, nil
	default:
		flags := unix.MAP_PRIVATE | unix.MAP_ANONYMOUS
		if behindAnother {
			flags |= unix.MAP_POPULATE
		}
		bytes, err := unix.Mmap(-1, 0, blockSize, unix.PROT_READ|unix.PROT_WRITE, flags)
		return &block{bytes: bytes[:0]}, err
	}
}

func (b *block) room() int { return blockSize - len(b.bytes) }

func (b *block) free() {
	*b = block{bytes: b.bytes[:0]}
	select {
	case freeBlocks <- b:
	default:
		_ = unix.Munmap(b.bytes[:blockSize])
	}
}
