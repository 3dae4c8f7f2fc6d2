package table

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"sync/atomic"

	"rankcall/engine/ps/internal/rows"
	"rankcall/engine/ps/internal/saves"
)

// fileBatch is how many rows go between a file and the table at a time.
const fileBatch = 1024

// A save sorts keys, so that equal tables have equal files. To need little memory, it lists at most a sixteenth of them
// at a time, or leastKeysPerPass if that is more.
const savePasses = 16

var leastKeysPerPass = 1 << 21

// rowSeq yields keys with copies of their rows.
type rowSeq = iter.Seq2[uint64, []float32]

// saveFiles takes a snapshot, and calls write with the rows of each of count files. It fails if a row is not finite.
func (t *keyed) saveFiles(count int, fileOf func(key uint64) int, write func(file int, all rowSeq) error) error {
	var bad nonFinite
	err := t.withSnapshot(func(snapshot *rows.Snapshot) error {
		sizes, total := make([]int, count), 0
		for key := range snapshot.Keys() {
			sizes[fileOf(key)]++
			total++
		}
		perPass := max(leastKeysPerPass, total/savePasses)
		for first := 0; first < count; {
			end, size := first+1, sizes[first]
			for ; end < count && size+sizes[end] <= perPass; end++ {
				size += sizes[end]
			}
			// A file that is too large for one pass is alone in its group, and is written in several sorted runs.
			runs := max(1, (size+perPass-1)/perPass)
			list := func(run int) [][]uint64 {
				keys := make([][]uint64, end-first)
				for i := range keys {
					keys[i] = make([]uint64, 0, sizes[first+i]/runs)
				}
				for key := range snapshot.Keys() {
					if file := fileOf(key); file >= first && file < end && runOf(key, runs) == run {
						keys[file-first] = append(keys[file-first], key)
					}
				}
				return keys
			}
			keys := list(0)
			if err := inParallel(end-first, func(i int) error {
				return write(first+i, func(yield func(uint64, []float32) bool) {
					more := t.yieldRows(snapshot, keys[i], &bad, yield)
					for run := 1; run < runs && more; run++ {
						more = t.yieldRows(snapshot, list(run)[i], &bad, yield)
					}
				})
			}); err != nil {
				return err
			}
			first = end
		}
		return nil
	})
	return cmp.Or(err, bad.refusal(t.spec))
}

// runOf spreads keys evenly over runs, in the same way in every process.
func runOf(key uint64, runs int) int {
	return int((key * 0x9e3779b97f4a7c15 >> 32) * uint64(runs) >> 32)
}

// yieldRows yields the finite rows of keys in order, and adds the other rows to bad. It returns false if yield does.
func (t *keyed) yieldRows(snapshot *rows.Snapshot, keys []uint64, bad *nonFinite, yield func(uint64, []float32) bool) bool {
	slices.Sort(keys)
	keys = slices.Compact(keys)
	// Copy the rows, so that no part of the map is locked during a write. The batches are large, because each one queues
	// behind the pushes at every part.
	const pulledFloatsPerBatch = 1 << 17
	batchSize := max(pulledFloatsPerBatch/t.spec.PullWidth, 64)
	copies := make([][]float32, min(batchSize, len(keys)))
	for batch := range slices.Chunk(keys, batchSize) {
		snapshot.Read(batch, func(i int, row []float32) { copies[i] = append(copies[i][:0], row...) })
		for i, key := range batch {
			switch row := copies[i]; {
			case len(row) == 0: // The key is newer than the snapshot.
			case !allFinite(row):
				bad.add(key)
			case !yield(key, row):
				return false
			}
		}
	}
	return true
}

func writeRow(out *bufio.Writer, key uint64, row []float32) {
	writeLine(out, strconv.AppendUint(out.AvailableBuffer(), key, 10), row)
}

// loadedRows is what has been read of a save.
type loadedRows struct {
	*store
	short, long int
	bad         nonFinite
	anyExtreme  atomic.Bool
}

// read reads a file's rows, skipping the keys for which wanted is false. Each row must have the short or the long width.
func (l *loadedRows) read(saved *saves.Saved, part saves.Part, wanted func(key uint64) (bool, error)) error {
	short, long := l.short, l.long
	var keys []uint64
	var values []float32
	ends := []int{0}
	flush := func() error {
		err := l.write(keys, true, func(i int, at *rows.Cursor) { copy(at.Resize(ends[i+1]-ends[i]), values[ends[i]:]) }, acceptAny)
		if err != nil {
			return fmt.Errorf("%w; a load needs room for its rows beside those that the tables have, unless they are cleared first", err)
		}
		keys, values, ends = keys[:0], values[:0], ends[:1]
		return nil
	}
	err := saved.Lines(part, maxLine(long), func(line []byte) error {
		word := line[:max(bytes.IndexAny(line, " \t"), 0)]
		key, err := strconv.ParseUint(string(word), 10, 64)
		if err != nil {
			return fmt.Errorf("%.40q is not a key and its row", line)
		}
		if wanted, err := wanted(key); !wanted {
			return err
		}
		if values, err = parseFloats(values, line[len(word):]); err != nil {
			return err
		}
		row := values[ends[len(keys)]:]
		if len(row) != short && len(row) != long {
			return fmt.Errorf("a row has %d floats, and those of this table have %s", len(row), widths(short, long))
		}
		if !allFinite(row) {
			l.bad.add(key)
		}
		if !l.isOrdinary(row) {
			l.anyExtreme.Store(true)
		}
		keys, ends = append(keys, key), append(ends, len(values))
		if len(keys) == fileBatch {
			return flush()
		}
		return nil
	})
	if err != nil {
		return err
	}
	return flush()
}

func widths(short, long int) string {
	if short == long {
		return strconv.Itoa(short)
	}
	return fmt.Sprintf("%d or %d", short, long)
}

// load reads files into a separate map. Applying the result changes the table wholly or not at all.
func (t *keyed) load(saved *saves.Saved, parts []saves.Part, short, long int, wanted func(saves.Part, uint64) (bool, error)) (Loaded, error) {
	loaded := &loadedRows{store: newStore(short, long, t.memory, t.isOrdinary), short: short, long: long}
	if err := inParallel(len(parts), func(i int) error {
		return loaded.read(saved, parts[i], func(key uint64) (bool, error) { return wanted(parts[i], key) })
	}); err != nil {
		loaded.Clear()
		return Loaded{}, err
	}
	apply := func(merge bool) (err error) {
		t.exclusively(func() {
			if merge || saved.Mode != saves.Full {
				err = t.rows.Merge(loaded.rows)
			} else {
				t.rows.Replace(loaded.rows)
				t.extreme = false
			}
			t.extreme = t.extreme || loaded.anyExtreme.Load()
		})
		return err
	}
	return Loaded{Apply: apply, Drop: loaded.Clear, Partial: saved.Mode.Partial(), Warning: loaded.bad.warning(t.spec)}, nil
}

// onlyPart returns the file of a server or of a shard, and fails unless there is exactly one.
func onlyPart(saved *saves.Saved, parts []saves.Part, what string, number int) (saves.Part, error) {
	switch len(parts) {
	case 0:
		return saves.Part{}, saved.Errorf("the file of %s %d is missing", what, number)
	case 1:
		return parts[0], nil
	default:
		return saves.Part{}, saved.Errorf("%v and %v are both files of %s %d", parts[0], parts[1], what, number)
	}
}

func partOfServer(saved *saves.Saved, server int) (saves.Part, error) {
	others := func(p saves.Part) bool { return p.Server != server || p.Shard != saves.NoShard }
	return onlyPart(saved, slices.DeleteFunc(slices.Clone(saved.Parts), others), "server", server)
}
