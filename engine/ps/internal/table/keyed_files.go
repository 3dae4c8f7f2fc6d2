package table

import (
	"bufio"
	"bytes"
	"fmt"
	"slices"
	"strconv"

	"rankcall/engine/ps/internal/rows"
	"rankcall/engine/ps/internal/saves"
)

// fileBatch is how many rows go between a file and the table at a time.
const fileBatch = 1024

// writeRows writes a line for each key, with the values that choose returns for its row. It skips a key for which
// choose returns nil. The keys are sorted, so that equal tables have equal files.
func (t *keyed) writeRows(out *bufio.Writer, keys []uint64, choose func(key uint64, row []float32) []float32) {
	slices.Sort(keys)
	copies := make([][]float32, min(fileBatch, len(keys))) // Copy the rows, so that no part of the map is locked during a write.
	for batch := range slices.Chunk(keys, fileBatch) {
		t.rows.Read(batch, func(i int, row []float32) { copies[i] = append(copies[i][:0], row...) })
		for i, key := range batch {
			if values := choose(key, copies[i]); values != nil {
				writeLine(out, strconv.AppendUint(out.AvailableBuffer(), key, 10), values)
			}
		}
	}
}

// readRows reads a file's rows into a map, skipping the keys for which wanted is false. Each row must have the short or
// the long width.
func readRows(into *rows.Map, saved *saves.Saved, part saves.Part, short, long int, wanted func(key uint64) (bool, error)) error {
	var keys []uint64
	var values []float32
	ends := []int{0}
	flush := func() error {
		err := into.Write(keys, func(i int, at *rows.Cursor) { copy(at.Resize(ends[i+1]-ends[i]), values[ends[i]:]) })
		keys, values, ends = keys[:0], values[:0], ends[:1]
		return err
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
		if width := len(values) - ends[len(keys)]; width != short && width != long {
			return fmt.Errorf("a row has %d floats, and those of this table have %s", width, widths(short, long))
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

// load reads files into a separate map. Applying the result keeps the table's rows that the files lack, as Paddle does.
func (t *keyed) load(saved *saves.Saved, parts []saves.Part, short, long int, wanted func(saves.Part, uint64) (bool, error)) (Loaded, error) {
	loaded := rows.New(short, long)
	if err := inParallel(len(parts), func(i int) error {
		return readRows(loaded, saved, parts[i], short, long, func(key uint64) (bool, error) { return wanted(parts[i], key) })
	}); err != nil {
		loaded.Clear()
		return Loaded{}, err
	}
	return Loaded{Drop: loaded.Clear, Apply: func(bool) error {
		t.tableMu.Lock()
		defer t.tableMu.Unlock()
		return t.rows.Merge(loaded)
	}}, nil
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
