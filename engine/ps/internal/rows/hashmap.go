package rows

import (
	"encoding/binary"
	"fmt"
	"math/bits"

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

// hashMap is a hash table with linear probing. It is not safe for concurrent use.
//
// Invariants:
//   - Every row in a slab has exactly one entry in index.
//   - A slab has no holes: its rows are numbered from 0 to count-1.
//   - index is at most three quarters full, so every probe ends.
//   - budget has been charged for index. Whoever adds rows charges it for those.
type hashMap struct {
	budget      Budget
	indexMemory region
	index       []uint32 // Its length is a power of two, or zero.
	slabs       [2]slab  // Short rows, and long ones.
	sweep       sweep
}

func newHashMap(short, long int, budget Budget) hashMap {
	return hashMap{budget: budget, slabs: [2]slab{{stride: keySize + 4*short}, {stride: keySize + 4*long}}}
}

func (h *hashMap) rowBytes() int64 {
	return int64(h.slabs[0].count*h.slabs[0].stride + h.slabs[1].count*h.slabs[1].stride)
}

func (h *hashMap) len() int { return h.slabs[0].count + h.slabs[1].count }

// tagOf takes an entry's tag from the middle of its hash, since the low bits choose the slot and the top ones the part.
func tagOf(hash uint64) uint32 { return uint32(hash>>40) << tagShift }

func entryFor(hash uint64, slab, number int) uint32 {
	return tagOf(hash) | uint32(slab)<<numberBits | uint32(number+1)
}

func (h *hashMap) record(entry uint32) []byte {
	return h.slabs[entry>>numberBits&1].record(int(entry&numberMask) - 1)
}

// find gives the key's row and its slot, or nil and the slot where it belongs. The index must not be empty.
func (h *hashMap) find(key, hash uint64) (slot *uint32, row []float32) {
	mask, tag := uint64(len(h.index)-1), tagOf(hash)
	for at := hash; ; at++ {
		slot = &h.index[at&mask]
		if *slot == 0 {
			return slot, nil
		}
		if (*slot^tag)>>tagShift == 0 {
			if found, row := split(h.record(*slot)); found == key {
				return slot, row
			}
		}
	}
}

// get returns the key's row, or nil.
func (h *hashMap) get(key, hash uint64) (row []float32) {
	if h.index != nil {
		_, row = h.find(key, hash)
	}
	return row
}

// prefetch loads the memory that finding these keys will need. Its loads do not depend on one another, so their cache
// misses overlap, whereas those of find cannot. The sum only keeps the compiler from removing the loads.
func (h *hashMap) prefetch(batch []lookup) (sum byte) {
	var entries [prefetchBatch]uint32
	mask := uint64(len(h.index) - 1)
	for i := range batch {
		entries[i] = h.index[batch[i].hash&mask]
	}
	for i := range batch {
		at, entry, tag := batch[i].hash, entries[i], tagOf(batch[i].hash)
		for entry != 0 && (entry^tag)>>tagShift != 0 {
			at++
			entry = h.index[at&mask]
		}
		entries[i] = entry
	}
	for _, entry := range entries[:len(batch)] {
		if entry != 0 {
			record := h.record(entry)
			sum += record[0] + record[len(record)-1]
		}
	}
	return sum
}

// growth counts the keys that will be added, and the rows that will be added to each slab.
type growth struct {
	keys int
	rows [2]int
}

func anyWidth(count int) growth { return growth{count, [2]int{count, count}} }

// spare returns how many rows of either width can be added without reserving.
func (h *hashMap) spare() int {
	spare := min(3*len(h.index)/4, numberMask-1) - h.len()
	for i := range h.slabs {
		spare = min(spare, len(h.slabs[i].memory)/h.slabs[i].stride-h.slabs[i].count)
	}
	return spare
}

// reserve makes room to grow. It changes no row, but rows may move.
func (h *hashMap) reserve(more growth) error { return h.reserveWith(more, h.budget.Take) }

// reserveWith is reserve with a function that charges the budget for a larger index.
func (h *hashMap) reserveWith(more growth, take func(bytes int64) error) error {
	needed := h.len() + more.keys
	if needed >= numberMask {
		return fmt.Errorf("the table is at its limit of about %d rows", partCount*numberMask)
	}
	for i := range h.slabs {
		if err := h.slabs[i].memory.reserve((h.slabs[i].count + more.rows[i]) * h.slabs[i].stride); err != nil {
			return err
		}
	}
	if 4*needed <= 3*len(h.index) {
		return nil
	}
	h.advanceSweep(len(h.index))
	slots := 1 << bits.Len(uint(needed*4/3+1))
	added := 4 * int64(slots-len(h.index))
	if err := take(added); err != nil {
		return err
	}
	if err := h.indexMemory.reserve(4 * slots); err != nil {
		h.budget.Add(-added)
		return err
	}
	h.index = fields.View[uint32](h.indexMemory)[:slots]
	h.reindex()
	return nil
}

func (h *hashMap) reindex() {
	clear(h.index)
	mask := uint64(len(h.index) - 1)
	for which := range h.slabs {
		for n := range h.slabs[which].count {
			key, _ := split(h.slabs[which].record(n))
			hash := Hash(key)
			at := hash
			for h.index[at&mask] != 0 {
				at++
			}
			h.index[at&mask] = entryFor(hash, which, n)
		}
	}
}

// add appends a row of zeros for a key, and points slot at it. The caller must have reserved room.
func (h *hashMap) add(slot *uint32, key, hash uint64, which int) []float32 {
	s := &h.slabs[which]
	record := s.record(s.count)
	clear(record)
	binary.LittleEndian.PutUint64(record, key)
	*slot, s.count = entryFor(hash, which, s.count), s.count+1
	_, row := split(record)
	return row
}

// removeRow removes the row that an old index entry named, by moving the last row of its slab into the hole.
func (h *hashMap) removeRow(entry uint32) {
	which, number := int(entry>>numberBits&1), int(entry&numberMask)-1
	s := &h.slabs[which]
	if last := s.count - 1; number != last {
		key, _ := split(s.record(last))
		slot, _ := h.find(key, Hash(key))
		copy(s.record(number), s.record(last))
		*slot = entryFor(Hash(key), which, number)
	}
	const trimEvery = 1 << 12
	s.count--
	if s.count > 0 && s.count%trimEvery == 0 {
		s.memory.trim(s.count*s.stride + 2<<20)
	}
}

// sweep is a visit to every row that goes on between writes. It follows the index, because rows move and slots do not.
type sweep struct {
	visit func(row []float32) // Nil if there is no sweep.
	next  int
}

// advanceSweep visits the rows of this many more slots.
func (h *hashMap) advanceSweep(slots int) {
	if h.sweep.visit == nil {
		return
	}
	end := min(h.sweep.next+slots, len(h.index))
	for _, entry := range h.index[h.sweep.next:end] {
		if entry != 0 {
			_, row := split(h.record(entry))
			h.sweep.visit(row)
		}
	}
	h.sweep.next = end
	if end == len(h.index) {
		h.sweep = sweep{}
	}
}

func (h *hashMap) retain(keep func(row []float32) bool) {
	before := h.rowBytes()
	defer func() { h.budget.Add(h.rowBytes() - before) }()
	for i := range h.slabs {
		s, kept := &h.slabs[i], 0
		for n := range s.count {
			if _, row := split(s.record(n)); keep(row) {
				copy(s.record(kept), s.record(n))
				kept++
			}
		}
		s.count = kept
		s.memory.trim(kept * s.stride)
	}
	h.reindex()
}

func (h *hashMap) free() {
	h.budget.Add(-h.rowBytes() - 4*int64(len(h.index)))
	h.indexMemory.free()
	h.index = nil
	for i := range h.slabs {
		h.slabs[i].memory.free()
		h.slabs[i].count = 0
	}
}
