package rows

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"sync"

	"rankcall/engine/internal/fields"
)

// An entry of an index is 0 if empty. Otherwise it has, from the top, 5 bits of its key's hash, 1 that says which slab
// has the row, and 26 for the row's number plus one.
const (
	numberBits = 26
	numberMask = 1<<numberBits - 1
	tagShift   = numberBits + 1
	keySize    = 8
)

// slab has rows of one width end to end, each behind its key.
type slab struct {
	memory region
	stride int
	count  int
}

func (s *slab) record(n int) []byte { return s.memory[n*s.stride : (n+1)*s.stride] }

func split(record []byte) (uint64, []float32) {
	return binary.LittleEndian.Uint64(record), fields.View[float32](record[keySize:])
}

// part is a hash table with linear probing, for the keys whose hashes share their top bits.
//
// Invariants:
//   - Every row in a slab has exactly one entry in index.
//   - A slab has no holes: its rows are numbered from 0 to count-1.
//   - index is at most three quarters full, so every probe ends.
type part struct {
	mu          sync.RWMutex
	indexMemory region
	index       []uint32 // Its length is a power of two, or zero.
	slabs       [2]slab  // Short rows, and long ones.
}

func (p *part) len() int { return p.slabs[0].count + p.slabs[1].count }

// tagOf takes an entry's tag from the middle of its hash, since the low bits choose the slot and the top ones the part.
func tagOf(hash uint64) uint32 { return uint32(hash>>40) << tagShift }

func entryFor(hash uint64, slab, number int) uint32 {
	return tagOf(hash) | uint32(slab)<<numberBits | uint32(number+1)
}

func (p *part) record(entry uint32) []byte {
	return p.slabs[entry>>numberBits&1].record(int(entry&numberMask) - 1)
}

// find gives the key's row and its slot, or nil and the slot where it belongs. The index must not be empty.
func (p *part) find(key, hash uint64) (slot *uint32, row []float32) {
	mask, tag := uint64(len(p.index)-1), tagOf(hash)
	for at := hash; ; at++ {
		slot = &p.index[at&mask]
		if *slot == 0 {
			return slot, nil
		}
		if (*slot^tag)>>tagShift == 0 {
			if found, row := split(p.record(*slot)); found == key {
				return slot, row
			}
		}
	}
}

// prefetch loads the memory that finding these keys will need. Its loads do not depend on one another, so their cache
// misses overlap, whereas those of find cannot. The sum only keeps the compiler from removing the loads.
func (p *part) prefetch(batch []lookup) (sum byte) {
	var entries [prefetchBatch]uint32
	mask := uint64(len(p.index) - 1)
	for i := range batch {
		entries[i] = p.index[batch[i].hash&mask]
	}
	for i := range batch {
		at, entry, tag := batch[i].hash, entries[i], tagOf(batch[i].hash)
		for entry != 0 && (entry^tag)>>tagShift != 0 {
			at++
			entry = p.index[at&mask]
		}
		entries[i] = entry
	}
	for _, entry := range entries[:len(batch)] {
		if entry != 0 {
			record := p.record(entry)
			sum += record[0] + record[len(record)-1]
		}
	}
	return sum
}

// reserve makes room for this many more rows of either width.
func (p *part) reserve(more int) error {
	needed := p.len() + more
	if needed >= numberMask {
		return fmt.Errorf("the table is at its limit of about %d rows", partCount*numberMask)
	}
	for i := range p.slabs {
		if err := p.slabs[i].memory.reserve((p.slabs[i].count + more) * p.slabs[i].stride); err != nil {
			return err
		}
	}
	if 4*needed < 3*len(p.index) {
		return nil
	}
	slots := 1 << bits.Len(uint(needed*4/3+1))
	if err := p.indexMemory.reserve(4 * slots); err != nil {
		return err
	}
	p.index = fields.View[uint32](p.indexMemory)[:slots]
	p.reindex()
	return nil
}

func (p *part) reindex() {
	clear(p.index)
	mask := uint64(len(p.index) - 1)
	for which := range p.slabs {
		for n := range p.slabs[which].count {
			key, _ := split(p.slabs[which].record(n))
			hash := Hash(key)
			at := hash
			for p.index[at&mask] != 0 {
				at++
			}
			p.index[at&mask] = entryFor(hash, which, n)
		}
	}
}

// add appends a row of zeros for a key, and points slot at it. The caller must have reserved room.
func (p *part) add(slot *uint32, key, hash uint64, which int) []float32 {
	s := &p.slabs[which]
	record := s.record(s.count)
	clear(record)
	binary.LittleEndian.PutUint64(record, key)
	*slot, s.count = entryFor(hash, which, s.count), s.count+1
	_, row := split(record)
	return row
}

// removeRow removes the row that an old index entry named, by moving the last row of its slab into the hole.
func (p *part) removeRow(entry uint32) {
	which, number := int(entry>>numberBits&1), int(entry&numberMask)-1
	s := &p.slabs[which]
	if last := s.count - 1; number != last {
		key, _ := split(s.record(last))
		slot, _ := p.find(key, Hash(key))
		copy(s.record(number), s.record(last))
		*slot = entryFor(Hash(key), which, number)
	}
	const trimEvery = 1 << 12
	s.count--
	if s.count > 0 && s.count%trimEvery == 0 {
		s.memory.trim(s.count*s.stride + 2<<20)
	}
}

func (p *part) retain(keep func(row []float32) bool) {
	for i := range p.slabs {
		s, kept := &p.slabs[i], 0
		for n := range s.count {
			if _, row := split(s.record(n)); keep(row) {
				copy(s.record(kept), s.record(n))
				kept++
			}
		}
		s.count = kept
		s.memory.trim(kept * s.stride)
	}
	p.reindex()
}

func (p *part) free() {
	p.indexMemory.free()
	p.index = nil
	for i := range p.slabs {
		p.slabs[i].memory.free()
		p.slabs[i].count = 0
	}
}
