package table

import (
	"bufio"
	"fmt"
	"slices"
	"sync"

	"rankcall/engine/ps/internal/rows"
	"rankcall/engine/ps/internal/saves"
)

// Geo is Paddle's MemorySparseGeoTable: plain rows, to which trainers add what they have learnt by themselves.
type Geo struct {
	keyed

	mu     sync.Mutex
	unseen []keySet // For each trainer, what has been pushed since it last asked.
}

type keySet map[uint64]struct{}

// Pull fills out with a row for each key, which is zeros if there is none.
func (t *Geo) Pull(keys []uint64, out []float32) error {
	if err := t.router.checkOwn(keys, t.share); err != nil {
		return err
	}
	width := t.spec.PullWidth
	t.rows.Read(keys, func(i int, row []float32) {
		pulled := out[i*width : (i+1)*width]
		clear(pulled[copy(pulled, row):])
	})
	return nil
}

// Push adds to rows.
func (t *Geo) Push(keys []uint64, pushed []float32) error {
	if err := t.push(keys, pushed, func(at *rows.Cursor, pushed []float32) { add(at.Resize(len(pushed)), pushed) }); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for trainer := range t.unseen {
		t.markUnseen(trainer, keys)
	}
	return nil
}

// Set overwrites rows.
func (t *Geo) Set(keys []uint64, values []float32) error {
	return t.push(keys, values, func(at *rows.Cursor, values []float32) { copy(at.Resize(len(values)), values) })
}

// TakeUnseen gives, in order, up to limit of the keys that have been pushed since the trainer last took them.
func (t *Geo) TakeUnseen(trainer, limit int) (keys []uint64, err error) {
	if trainer < 0 || trainer >= len(t.unseen) {
		return nil, fmt.Errorf("client %d is not one of the table's %d trainers", trainer, len(t.unseen))
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for key := range t.unseen[trainer] {
		if len(keys) == limit {
			break
		}
		keys = append(keys, key)
		delete(t.unseen[trainer], key)
	}
	if len(t.unseen[trainer]) == 0 {
		t.unseen[trainer] = nil
	}
	slices.Sort(keys)
	return keys, nil
}

// RestoreUnseen gives back keys that [Geo.TakeUnseen] has returned, because the trainer did not get them.
func (t *Geo) RestoreUnseen(trainer int, keys []uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.markUnseen(trainer, keys)
}

func (t *Geo) markUnseen(trainer int, keys []uint64) {
	if t.unseen[trainer] == nil {
		t.unseen[trainer] = keySet{}
	}
	for _, key := range keys {
		t.unseen[trainer][key] = struct{}{}
	}
}

func (t *Geo) Clear() {
	t.keyed.Clear()
	t.mu.Lock()
	defer t.mu.Unlock()
	clear(t.unseen)
}

// Save writes the rows to one file. Paddle does not save a geo table.
func (t *Geo) Save(w *saves.Writer, _ Mode) (func(), error) {
	return nil, t.saveFiles(1, func(uint64) int { return 0 }, func(_ int, all rowSeq) error {
		return w.File(saves.NoShard, t.spec.compress, func(out *bufio.Writer) {
			for key, row := range all {
				writeRow(out, key, row)
			}
		})
	})
}

// Load needs the files of all servers if their number has changed.
func (t *Geo) Load(saved *saves.Saved) (Loaded, error) {
	first, count := 0, saved.Servers
	switch saved.Servers {
	case t.share.Servers:
		first, count = t.share.Server, 1
	case 0:
		count = max(len(saved.Parts), 1)
	}
	var parts []saves.Part
	for server := first; server < first+count; server++ {
		part, err := partOfServer(saved, server)
		if err != nil {
			return Loaded{}, err
		}
		parts = append(parts, part)
	}
	return t.load(saved, parts, t.spec.PullWidth, t.spec.PullWidth, func(_ saves.Part, key uint64) (bool, error) {
		return t.router.Server(key) == t.share.Server, nil
	})
}
