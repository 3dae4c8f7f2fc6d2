package table

import (
	"bufio"
	"fmt"

	"rankcall/engine/ps/internal/rows"
	"rankcall/engine/ps/internal/saves"
)

func (t *Sparse) ownShards() (first, count int) {
	all, each := int(t.router.shards), int(t.router.perServer)
	first = min(t.share.Server*each, all)
	return first, min(each, all-first)
}

// Save writes a file for each shard.
func (t *Sparse) Save(w *saves.Writer, mode Mode) (func(), error) {
	whole := mode == Checkpoint || mode == EndOfDay
	if !whole {
		if err := w.SetPartial(map[Mode]saves.Mode{Delta: saves.Delta, Base: saves.Base}[mode], t.spec.compress); err != nil {
			return nil, err
		}
	}
	first, count := t.ownShards()
	shards := make([]savedShard, count)
	err := t.saveFiles(count, func(key uint64) int { return int(key%t.router.shards) - first }, func(i int, all rowSeq) error {
		return w.File(first+i, whole && t.spec.compress, func(out *bufio.Writer) {
			for key, row := range all {
				if !whole {
					row = t.selectForServing(&shards[i], mode, key, row)
				}
				if row != nil {
					writeRow(out, key, row)
				}
			}
		})
	})
	switch mode {
	case Checkpoint:
		return nil, err
	case EndOfDay:
		return t.addDay, err
	default:
		return func() { t.subtractSavedDeltas(shards) }, err
	}
}

// savedShard has the keys of a shard that a Delta or Base save has written, and their delta scores at that time.
type savedShard struct {
	keys   []uint64
	deltas []float32
}

func (t *Sparse) selectForServing(shard *savedShard, mode Mode, key uint64, row []float32) []float32 {
	score, leastDelta := t.score(row[show], row[click]), t.GetDeltaThreshold()
	if mode == Base {
		leastDelta = 0
	}
	if !(score >= t.GetBaseThreshold() && row[deltaScore] >= leastDelta && row[unseenDays] <= t.GetDeltaKeepDays()) {
		return nil
	}
	shard.keys, shard.deltas = append(shard.keys, key), append(shard.deltas, row[deltaScore])
	if mode == Base {
		row[deltaScore] = 0
	}
	if score < t.threshold {
		return row[:t.shortWidth]
	}
	return row
}

// subtractSavedDeltas subtracts the delta scores that were saved instead of zeroing them, so that later pushes count
// for the next save.
func (t *Sparse) subtractSavedDeltas(shards []savedShard) {
	for _, shard := range shards {
		for from := 0; from < len(shard.keys); from += fileBatch {
			// The write adds no row, so it cannot fail.
			_ = t.write(shard.keys[from:min(from+fileBatch, len(shard.keys))], true, func(i int, at *rows.Cursor) {
				if at.Row != nil {
					at.Row[deltaScore] = saturate(max(at.Row[deltaScore]-shard.deltas[from+i], 0))
				}
			}, acceptAny)
		}
	}
}

func (t *Sparse) addDay() {
	t.passMu.Lock()
	defer t.passMu.Unlock()
	t.rows.Update(func(row []float32) { row[unseenDays]++ })
}

// Load reads the files of this server's shards, whichever servers wrote them.
func (t *Sparse) Load(saved *saves.Saved) (Loaded, error) {
	byShard := map[int][]saves.Part{}
	for _, part := range saved.Parts {
		if part.Shard == saves.NoShard || part.Shard >= int(t.router.shards) {
			return Loaded{}, saved.Errorf("%v is not a file of a sparse table with %d shards", part, t.router.shards)
		}
		byShard[part.Shard] = append(byShard[part.Shard], part)
	}
	first, count := t.ownShards()
	parts := make([]saves.Part, count)
	for i := range parts {
		var err error
		if parts[i], err = onlyPart(saved, byShard[first+i], "shard", first+i); err != nil {
			return Loaded{}, err
		}
	}
	return t.load(saved, parts, t.shortWidth, t.longWidth, func(part saves.Part, key uint64) (bool, error) {
		if shard := int(key % t.router.shards); shard != part.Shard {
			return false, fmt.Errorf("key %d belongs to shard %d of %d", key, shard, t.router.shards)
		}
		return true, nil
	})
}
