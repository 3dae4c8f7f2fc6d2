package rows

import (
	"errors"
	"runtime"
	"slices"
)

// Cursor lets a callback of Write change or create the row of one key.
type Cursor struct {
	// Row is nil if the key has none.
	Row []float32

	short     int
	part      *part // Nil if Row is only a copy.
	slot      *uint32
	key, hash uint64
}

// Resize gives the key a row of the short or the long width. The row starts with the old row's values, and the rest is
// zeros.
func (c *Cursor) Resize(width int) []float32 {
	if len(c.Row) == width {
		return c.Row
	}
	old := c.Row
	if c.part == nil {
		c.Row = make([]float32, width)
		copy(c.Row, old)
		return c.Row
	}
	entry := *c.slot
	c.Row = c.part.add(c.slot, c.key, c.hash, slabFor(width, c.short))
	if old != nil {
		copy(c.Row, old)
		c.part.removeRow(entry)
	}
	return c.Row
}

func slabFor(width, short int) int {
	if width == short {
		return 0
	}
	return 1
}

// Write calls visit for each key, and again for each repeat of a key. It first sets aside the memory for a new long row
// for every key. If there is not that much it fails and visits none, and [Map.WriteExactly] may still succeed.
func (m *Map) Write(keys []uint64, visit func(position int, at *Cursor)) error {
	worst := int64(len(keys)) * int64(m.longStride)
	if err := m.budget.Take(worst); err != nil {
		return err
	}
	var grown int64
	defer func() { m.budget.Add(grown - worst) }()
	var kept int64
	if s := m.snapshot; s != nil {
		if err := s.budget.Take(worst); err != nil {
			return err
		}
		defer func() { s.budget.Add(kept - worst) }()
	}
	var groups groups
	defer scratch.Put(groups.fill(keys))
	for i, lookups := range groups {
		if err := m.parts[i].claim(len(lookups)); err != nil {
			for j := range i + 1 {
				m.parts[j].unclaimed.Add(int64(len(groups[j])))
			}
			return err
		}
	}
	cursor := &Cursor{short: m.short}
	for i, lookups := range groups {
		for batch := range slices.Chunk(lookups, writeBatch) {
			partGrown, partKept := m.parts[i].write(keys, batch, cursor, visit)
			m.parts[i].unclaimed.Add(int64(len(batch)))
			grown, kept = grown+partGrown, kept+partKept
		}
	}
	return nil
}

// write visits rows for which there is room. It returns by how many bytes the rows, and those that are kept for a
// snapshot, have grown.
func (p *part) write(keys []uint64, lookups []lookup, cursor *Cursor, visit func(int, *Cursor)) (grown, kept int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	defer p.updateRoom()
	grown, kept = p.rowBytes(), p.past.rowBytes()
	cursor.part = p
	for batch := range slices.Chunk(lookups, prefetchBatch) {
		runtime.KeepAlive(p.prefetch(batch))
		for _, l := range batch {
			cursor.key, cursor.hash = keys[l.position], l.hash
			cursor.slot, cursor.Row = p.find(cursor.key, l.hash)
			if p.past != nil {
				p.past.keep(cursor)
			}
			visit(l.position, cursor)
		}
	}
	return p.rowBytes() - grown, p.past.rowBytes() - kept
}

// ErrSnapshotFull says that a write must wait for the snapshot to be closed, because there is no memory for the old
// values of its rows.
var ErrSnapshotFull = errors.New("there is no memory to keep rows for a snapshot")

// change is the outcome of a write for one key.
type change struct {
	oldWidth int
	row      []float32
}

// WriteExactly is a slower Write, which works on copies of the rows. It stores them only if check accepts each one and
// there is memory for those that are new or longer. No other write may run at the same time.
func (m *Map) WriteExactly(keys []uint64, visit func(position int, at *Cursor), check func(key uint64, row []float32) error) error {
	distinct := slices.Compact(slices.Sorted(slices.Values(keys)))
	changes := make([]change, len(distinct))
	m.Read(distinct, func(i int, row []float32) { changes[i] = change{len(row), slices.Clone(row)} })
	cursor := &Cursor{short: m.short}
	for position, key := range keys {
		i, _ := slices.BinarySearch(distinct, key)
		cursor.Row = changes[i].row
		visit(position, cursor)
		changes[i].row = cursor.Row
	}
	var changed []uint64
	changes = slices.DeleteFunc(changes, func(c change) bool {
		if c.row != nil {
			changed = append(changed, distinct[0])
		}
		distinct = distinct[1:]
		return c.row == nil
	})
	for i, key := range changed {
		if err := check(key, changes[i].row); err != nil {
			return err
		}
	}
	return m.store(changed, changes)
}

// store writes the changes of distinct keys, either all or none.
func (m *Map) store(keys []uint64, changes []change) error {
	var needed, grown, kept int64
	for _, c := range changes {
		needed += 4 * int64(len(c.row)-c.oldWidth)
		if c.oldWidth == 0 {
			needed += keySize
		}
	}
	if err := m.budget.Take(needed); err != nil {
		return err
	}
	defer func() { m.budget.Add(grown - needed) }()
	if s := m.snapshot; s != nil {
		worst := int64(len(keys)) * int64(m.longStride)
		if s.budget.Take(worst) != nil {
			return ErrSnapshotFull
		}
		defer func() { s.budget.Add(kept - worst) }()
	}
	var groups groups
	defer scratch.Put(groups.fill(keys))
	for i, lookups := range groups {
		var more growth
		for _, l := range lookups {
			c := changes[l.position]
			if c.oldWidth == 0 {
				more.keys++
			}
			if c.oldWidth != len(c.row) {
				more.rows[slabFor(len(c.row), m.short)]++
			}
		}
		if err := m.parts[i].makeRoom(more, len(lookups)); err != nil {
			return err
		}
	}
	cursor := &Cursor{short: m.short}
	for i, lookups := range groups {
		partGrown, partKept := m.parts[i].write(keys, lookups, cursor, func(position int, at *Cursor) {
			copy(at.Resize(len(changes[position].row)), changes[position].row)
		})
		grown, kept = grown+partGrown, kept+partKept
	}
	return nil
}

// claim sets aside room for this many rows of either width. The caller must add the count back to unclaimed, also if
// claim fails.
func (p *part) claim(count int) error {
	if count == 0 || p.unclaimed.Add(int64(-count)) >= 0 {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	claimed := p.room - int(p.unclaimed.Load())
	return p.makeRoomLocked(anyWidth(claimed), claimed)
}

// makeRoom makes room for more rows and, during a snapshot, for the old values of the rows that will be written.
func (p *part) makeRoom(more growth, written int) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.makeRoomLocked(more, written)
}

func (p *part) makeRoomLocked(more growth, written int) error {
	defer p.updateRoom()
	if err := p.reserve(more); err != nil {
		return err
	}
	if p.past != nil && p.past.reserve(written) != nil {
		return ErrSnapshotFull
	}
	return nil
}

// updateRoom must follow each change of the part's rows or memory, under the same lock.
func (p *part) updateRoom() {
	room := p.spare()
	if p.past != nil {
		room = min(room, p.past.changed.spare(), p.past.absent.spare())
	}
	if room != p.room {
		p.unclaimed.Add(int64(room - p.room))
		p.room = room
	}
}
