package dgl

import "golang.org/x/sys/unix"

const blockSize = 256 << 10

// block is a stretch of a connection's bytes. It is mapped, because in Go's heap a full queue would let as much
// garbage gather again, and a lack of memory would end the process.
type block struct {
	bytes   []byte
	payload int64 // How many of them are not lengths.
}

// freeBlocks save a busy connection its page faults.
var freeBlocks = make(chan *block, 32)

// newBlock is told whether one lies ahead of it. It is then likely to fill, and its pages cost less all at once.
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
