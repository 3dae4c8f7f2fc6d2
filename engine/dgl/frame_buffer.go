package dgl

// frameBuffer holds an inbox's small frames end to end, in blocks. A frame gets its own memory only on the thread that
// takes it, because allocating on one thread and freeing on another costs more than the extra copy.
//
// Frames must be dropped in the order in which they were added. No frame spans two blocks, and no block is empty.
type frameBuffer struct {
	blocks []*block // A block's payload counts the bytes that have not been dropped.
	gaps   int64    // The unused bytes at the ends of all blocks but the last.
}

// isSmall says whether a frame of this size is kept in the frameBuffer.
func isSmall(size int) bool { return size < largeMessage }

// add copies a frame into the buffer. The copy that it returns is valid until it is dropped.
func (s *frameBuffer) add(frame []byte) ([]byte, error) {
	if n := len(s.blocks); n == 0 || s.blocks[n-1].room() < len(frame) {
		b, err := newBlock(n > 0)
		if err != nil {
			return nil, err
		}
		if n > 0 {
			s.gaps += int64(s.blocks[n-1].room())
		}
		s.blocks = append(s.blocks, b)
	}
	last := s.blocks[len(s.blocks)-1]
	last.bytes, last.payload = append(last.bytes, frame...), last.payload+int64(len(frame))
	return last.bytes[len(last.bytes)-len(frame):], nil
}

// drop removes a frame, which must be the oldest.
func (s *frameBuffer) drop(frame []byte) {
	first := s.blocks[0]
	first.payload -= int64(len(frame))
	if first.payload > 0 {
		return
	}
	s.blocks[0], s.blocks = nil, s.blocks[1:]
	if len(s.blocks) > 0 {
		s.gaps -= int64(first.room())
	}
	first.free()
}
