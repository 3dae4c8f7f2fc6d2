package rows

import "iter"

// past is what a part held when a snapshot began, for the keys that have been written since. No key is in both maps.
type past struct {
	changed hashMap
	absent  hashMap // Its rows mean nothing.
}

func (p *past) reserve(count int) error {
	if err := p.changed.reserve(anyWidth(count)); err != nil {
		return err
	}
	return p.absent.reserve(anyWidth(count))
}

func (p *past) rowBytes() int64 {
	if p == nil {
		return 0
	}
	return p.changed.rowBytes() + p.absent.rowBytes()
}

// keep records the cursor's row, unless its key has been written before. The caller must have reserved room.
func (p *past) keep(at *Cursor) {
	changedSlot, _ := p.changed.find(at.key, at.hash)
	if *changedSlot != 0 {
		return
	}
	switch absentSlot, _ := p.absent.find(at.key, at.hash); {
	case *absentSlot != 0:
	case at.Row == nil:
		p.absent.add(absentSlot, at.key, at.hash, 0)
	default:
		copy(p.changed.add(changedSlot, at.key, at.hash, slabFor(len(at.Row), at.short)), at.Row)
	}
}

// rowOf returns the row that a key had, given the row that it has now.
func (p *past) rowOf(key, hash uint64, now []float32) []float32 {
	if row := p.changed.get(key, hash); row != nil {
		return row
	}
	if p.absent.get(key, hash) != nil {
		return nil
	}
	return now
}

// Snapshot is the content of a map at one moment. It is copy-on-write: while it is open, the first write of each key
// keeps the old row.
type Snapshot struct {
	of     *Map
	budget Budget
}

// Snapshot begins a snapshot, whose copies of rows are charged to budget. No write may run during this call or during
// Close. Between the two, the map may only be read and written, and no row may become shorter.
func (m *Map) Snapshot(budget Budget) *Snapshot {
	m.snapshot = &Snapshot{m, budget}
	m.eachLocked(func(_ int, p *part) {
		p.past = &past{newHashMap(m.short, m.long, budget), newHashMap(1, 1, budget)}
	})
	return m.snapshot
}

func (s *Snapshot) Close() {
	s.of.snapshot = nil
	s.of.eachLocked(func(_ int, p *part) {
		p.past.changed.free()
		p.past.absent.free()
		p.past = nil
	})
}

// Read is [Map.Read] as of the snapshot.
func (s *Snapshot) Read(keys []uint64, visit func(position int, row []float32)) {
	s.of.read(keys, true, visit)
}

// Keys yields every key of the snapshot, in no particular order. It may yield a key more than once, and it may yield
// newer keys, for which Read finds no row.
func (s *Snapshot) Keys() iter.Seq[uint64] {
	// The lock is released between batches, so rows move meanwhile: down within a slab, or from the short slab to the
	// long one. Going down through the short slab and then through the long one therefore misses none.
	return func(yield func(uint64) bool) {
		keys := make([]uint64, 0, sweepBatch)
		for i := range s.of.parts {
			for which := range s.of.parts[i].slabs {
				for end := numberMask; end > 0; {
					keys, end = s.of.parts[i].keysBelow(which, end, keys[:0])
					for _, key := range keys {
						if !yield(key) {
							return
						}
					}
				}
			}
		}
	}
}

// keysBelow fills keys from the rows of a slab that are just below end, and returns the lowest number that it read.
func (p *part) keysBelow(which, end int, keys []uint64) ([]uint64, int) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	for end = min(end, p.slabs[which].count); end > 0 && len(keys) < cap(keys); end-- {
		key, _ := split(p.slabs[which].record(end - 1))
		keys = append(keys, key)
	}
	return keys, end
}
