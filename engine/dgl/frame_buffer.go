package dgl

// frameBuffer holds an inbox's small frames end to end. Each gets memory of its own only from the thread that takes it, since
// allocating on one thread and freeing on another costs more than the copy. Frames leave in the order in which they came.
type frameBuffer struct {
	blocks []*block // The payload of each is what has not left.
	gaps   int64    // At the ends of all but the last.
}

// isSmall says whether a frame of this size is kept in the spool.
func isSmall(size int) bool { return size < largeMessage }

// add returns a copy, which holds until it is dropped.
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

// drop takes the oldest frame.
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
