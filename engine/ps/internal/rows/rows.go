// Package rows maps 64-bit keys to rows of floats, in flat arrays that the garbage collector never sees. A row takes its
// key, its floats, and 5 to 11 bytes of index.
package rows

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
)

const (
	partBits      = 4
	partCount     = 1 << partBits
	prefetchBatch = 32
	// writeBatch is how many keys a write visits before it lets reads in. Large writes would otherwise starve a save.
	writeBatch = 1024
	// sweepBatch is how many rows a pass over the whole map visits before it lets writes in.
	sweepBatch = 4096
)

// Budget limits the bytes that rows and their index take.
type Budget interface {
	// Take counts bytes as used, unless there are not that many.
	Take(bytes int64) error
	// Add counts bytes as used whatever the limit, or as free again if they are negative.
	Add(bytes int64)
}

// Map maps keys to rows, each of which has one of two widths, short or long. Read and Len may run at any time. Several
// calls of Write may run at once, and beside one of Update. Any other change must run alone. The memory is freed only
// by Clear. A row that is passed to a callback is valid only during that call, because rows move.
type Map struct {
	short, long int
	longStride  int
	budget      Budget
	snapshot    *Snapshot // Nil unless one is open.
	parts       [partCount]part
}

// part has the keys whose hashes share their top bits.
type part struct {
	mu sync.RWMutex
	hashMap
	past *past // Nil unless a snapshot is open.
	// room is how many keys can be written without taking memory, and unclaimed is room less the claims of the writes in
	// progress. A write claims room in all its parts before it changes any, so it never fails halfway.
	room      int
	unclaimed atomic.Int64
}

func New(short, long int, budget Budget) *Map {
	m := &Map{short: short, long: long, longStride: keySize + 4*long, budget: budget}
	for i := range m.parts {
		m.parts[i].hashMap = newHashMap(short, long, budget)
	}
	return m
}

// seed keeps anyone from choosing keys that collide.
var seed = rand.Uint64()

// Hash spreads keys evenly over all its bits.
func Hash(key uint64) uint64 {
	const odd = 0x9e3779b97f4a7c15
	key = (key ^ seed) * odd
	key = (key ^ key>>32) * odd
	return key ^ key>>29
}

// lookup is a key of a batch.
type lookup struct {
	hash     uint64
	position int
}

var scratch = sync.Pool{New: func() any { return new([]lookup) }}

// groups has the keys of a batch for each part, in their original order.
type groups [partCount][]lookup

// fill groups keys. It returns memory that the caller must put back into scratch.
func (g *groups) fill(keys []uint64) *[]lookup {
	var ends [partCount]int
	for _, key := range keys {
		ends[Hash(key)>>(64-partBits)]++
	}
	room := scratch.Get().(*[]lookup)
	*room = slices.Grow((*room)[:0], len(keys))
	sorted := (*room)[:len(keys)]
	start := 0
	for i, count := range ends {
		g[i] = sorted[start : start+count]
		ends[i], start = start, start+count
	}
	for position, key := range keys {
		hash := Hash(key)
		sorted[ends[hash>>(64-partBits)]] = lookup{hash, position}
		ends[hash>>(64-partBits)]++
	}
	return room
}

// Read calls visit with each key's position and its row, which is nil if the key has none.
func (m *Map) Read(keys []uint64, visit func(position int, row []float32)) {
	m.read(keys, false, visit)
}

func (m *Map) read(keys []uint64, ofSnapshot bool, visit func(position int, row []float32)) {
	var groups groups
	defer scratch.Put(groups.fill(keys))
	for i := range groups {
		if len(groups[i]) > 0 {
			m.parts[i].read(keys, groups[i], ofSnapshot, visit)
		}
	}
}

func (p *part) read(keys []uint64, lookups []lookup, ofSnapshot bool, visit func(position int, row []float32)) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if p.index == nil {
		for _, l := range lookups {
			visit(l.position, nil)
		}
		return
	}
	for batch := range slices.Chunk(lookups, prefetchBatch) {
		runtime.KeepAlive(p.prefetch(batch))
		for _, l := range batch {
			_, row := p.find(keys[l.position], l.hash)
			if ofSnapshot {
				row = p.past.rowOf(keys[l.position], l.hash, row)
			}
			visit(l.position, row)
		}
	}
}

func (m *Map) eachLocked(change func(index int, p *part)) {
	for i := range m.parts {
		p := &m.parts[i]
		p.mu.Lock()
		change(i, p)
		p.updateRoom()
		p.mu.Unlock()
	}
}

// Update calls change once for each row, and lets reads and writes in between. It may skip rows that are added meanwhile.
func (m *Map) Update(change func(row []float32)) {
	for i := range m.parts {
		p := &m.parts[i]
		p.mu.Lock()
		p.sweep = sweep{visit: change}
		for p.sweep.visit != nil {
			p.advanceSweep(sweepBatch)
			p.mu.Unlock()
			runtime.Gosched()
			p.mu.Lock()
		}
		p.mu.Unlock()
	}
}

// Retain drops the rows for which keep returns false. keep may change the rows.
func (m *Map) Retain(keep func(row []float32) bool) {
	m.eachLocked(func(_ int, p *part) { p.retain(keep) })
}

// Len counts the rows, and the long ones among them.
func (m *Map) Len() (all, long int) {
	m.eachLocked(func(_ int, p *part) { all, long = all+p.len(), long+p.slabs[1].count })
	return all, long
}

// Replace gives m the rows of from in place of its own, and leaves from empty. The maps must have the same widths and
// the same budget, and nothing else may be using from.
func (m *Map) Replace(from *Map) {
	m.eachLocked(func(i int, p *part) { p.hashMap, from.parts[i].hashMap = from.parts[i].hashMap, p.hashMap })
	from.Clear()
}

// Merge is Replace, except that m keeps the rows whose keys from lacks. If it fails, m is unchanged. It frees each part
// of m as soon as that is copied, so it needs little memory and does not ask the budget.
func (m *Map) Merge(from *Map) error {
	defer from.Clear()
	overdraw := func(bytes int64) error {
		m.budget.Add(bytes)
		return nil
	}
	for i := range m.parts {
		var more growth
		merged := &from.parts[i].hashMap
		m.parts[i].eachMissingFrom(merged, func(which int, _ uint64, _ []float32) {
			more.keys++
			more.rows[which]++
		})
		if err := merged.reserveWith(more, overdraw); err != nil {
			return err
		}
	}
	for i := range m.parts {
		p, merged := &m.parts[i], &from.parts[i].hashMap
		before := merged.rowBytes()
		p.eachMissingFrom(merged, func(which int, key uint64, row []float32) {
			slot, _ := merged.find(key, Hash(key))
			copy(merged.add(slot, key, Hash(key), which), row)
		})
		m.budget.Add(merged.rowBytes() - before)
		p.mu.Lock()
		p.hashMap, *merged = *merged, p.hashMap
		p.updateRoom()
		p.mu.Unlock()
		merged.free()
	}
	return nil
}

// eachMissingFrom visits the rows whose keys other lacks.
func (h *hashMap) eachMissingFrom(other *hashMap, visit func(slab int, key uint64, row []float32)) {
	for which := range h.slabs {
		for n := range h.slabs[which].count {
			if key, row := split(h.slabs[which].record(n)); other.get(key, Hash(key)) == nil {
				visit(which, key, row)
			}
		}
	}
}

// Clear drops all rows and frees their memory.
func (m *Map) Clear() { m.eachLocked(func(_ int, p *part) { p.free() }) }
