// Package rows maps 64-bit keys to rows of floats, in flat arrays that the garbage collector never sees. A row takes its
// key, its floats, and 5 to 11 bytes of index.
package rows

import (
	"iter"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
)

const (
	partBits      = 4
	partCount     = 1 << partBits
	prefetchBatch = 32
)

// Map maps keys to rows, each of which has one of two widths, short or long. It is safe for concurrent use. Its memory
// is freed only by Clear. A row that is passed to a callback is valid only during that call, because rows move.
type Map struct {
	short int
	parts [partCount]part
}

func New(short, long int) *Map {
	m := &Map{short: short}
	for i := range m.parts {
		m.parts[i].slabs[0].stride, m.parts[i].slabs[1].stride = keySize+4*short, keySize+4*long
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

// byPart visits each part that has some of the keys, with those keys in their original order.
func (m *Map) byPart(keys []uint64, visit func(*part, []lookup) error) error {
	var ends [partCount]int
	for _, key := range keys {
		ends[Hash(key)>>(64-partBits)]++
	}
	start := 0
	for i, count := range ends {
		ends[i], start = start, start+count
	}
	room := scratch.Get().(*[]lookup)
	defer scratch.Put(room)
	*room = slices.Grow((*room)[:0], len(keys))
	sorted := (*room)[:len(keys)]
	for position, key := range keys {
		hash := Hash(key)
		sorted[ends[hash>>(64-partBits)]] = lookup{hash, position}
		ends[hash>>(64-partBits)]++
	}
	start = 0
	for i, end := range ends {
		if end > start {
			if err := visit(&m.parts[i], sorted[start:end]); err != nil {
				return err
			}
		}
		start = end
	}
	return nil
}

// Read calls visit with each key's position and its row, which is nil if the key has none.
func (m *Map) Read(keys []uint64, visit func(position int, row []float32)) {
	_ = m.byPart(keys, func(p *part, lookups []lookup) error {
		p.mu.RLock()
		defer p.mu.RUnlock()
		if p.index == nil {
			for _, l := range lookups {
				visit(l.position, nil)
			}
			return nil
		}
		for batch := range slices.Chunk(lookups, prefetchBatch) {
			runtime.KeepAlive(p.prefetch(batch))
			for _, l := range batch {
				_, row := p.find(keys[l.position], l.hash)
				visit(l.position, row)
			}
		}
		return nil
	})
}

// Cursor lets a callback of Write change or create the row of one key.
type Cursor struct {
	// Row is nil if the key has none.
	Row []float32

	short     int
	part      *part
	slot      *uint32
	key, hash uint64
}

// Resize gives the key a row of the short or the long width. The row starts with the old row's values, and the rest is
// zeros.
func (c *Cursor) Resize(width int) []float32 {
	if len(c.Row) == width {
		return c.Row
	}
	which, old, entry := 1, c.Row, *c.slot
	if width == c.short {
		which = 0
	}
	c.Row = c.part.add(c.slot, c.key, c.hash, which)
	if old != nil {
		copy(c.Row, old)
		c.part.removeRow(entry)
	}
	return c.Row
}

// Write calls visit for each key, and again for each repeat of a key. It fails only if memory runs out, and some keys
// may have been visited by then.
func (m *Map) Write(keys []uint64, visit func(position int, at *Cursor)) error {
	cursor := &Cursor{short: m.short}
	return m.byPart(keys, func(p *part, lookups []lookup) error {
		p.mu.Lock()
		defer p.mu.Unlock()
		cursor.part = p
		for batch := range slices.Chunk(lookups, prefetchBatch) {
			if err := p.reserve(len(batch)); err != nil {
				return err
			}
			runtime.KeepAlive(p.prefetch(batch))
			for _, l := range batch {
				cursor.key, cursor.hash = keys[l.position], l.hash
				cursor.slot, cursor.Row = p.find(cursor.key, l.hash)
				visit(l.position, cursor)
			}
		}
		return nil
	})
}

// Keys yields the keys in no particular order. The loop's body must not use the map.
func (m *Map) Keys() iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		for i := range m.parts {
			if !m.parts[i].eachKey(yield) {
				return
			}
		}
	}
}

func (p *part) eachKey(yield func(uint64) bool) bool {
	p.mu.RLock()
	defer p.mu.RUnlock()
	for i := range p.slabs {
		for n := range p.slabs[i].count {
			if key, _ := split(p.slabs[i].record(n)); !yield(key) {
				return false
			}
		}
	}
	return true
}

func (m *Map) eachLocked(change func(index int, p *part)) {
	for i := range m.parts {
		m.parts[i].mu.Lock()
		change(i, &m.parts[i])
		m.parts[i].mu.Unlock()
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

// Merge moves the rows of from into m, replacing rows with the same keys, and leaves from empty. The maps must have the
// same widths, and nothing else may be using from.
func (m *Map) Merge(from *Map) (err error) {
	defer from.Clear()
	m.eachLocked(func(i int, p *part) {
		other := &from.parts[i]
		if err == nil {
			err = other.copyMissing(p)
		}
		if err == nil {
			p.indexMemory, other.indexMemory = other.indexMemory, p.indexMemory
			p.index, other.index = other.index, p.index
			p.slabs, other.slabs = other.slabs, p.slabs
		}
		other.free()
	})
	return err
}

// copyMissing copies the rows of from whose keys p lacks.
func (p *part) copyMissing(from *part) error {
	for which := range from.slabs {
		for n := range from.slabs[which].count {
			if err := p.reserve(1); err != nil {
				return err
			}
			key, row := split(from.slabs[which].record(n))
			if slot, own := p.find(key, Hash(key)); own == nil {
				copy(p.add(slot, key, Hash(key), which), row)
			}
		}
	}
	return nil
}

// Clear drops all rows and frees their memory.
func (m *Map) Clear() { m.eachLocked(func(_ int, p *part) { p.free() }) }
