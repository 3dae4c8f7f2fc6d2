package rows

import (
	"errors"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"rankcall/engine/internal/testnet"
)

// budget has no limit if limit is zero.
type budget struct {
	mu          sync.Mutex
	used, limit int64
}

var errFull = errors.New("full")

func (b *budget) Take(bytes int64) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.limit > 0 && bytes > 0 && b.used+bytes > b.limit {
		return errFull
	}
	b.used += bytes
	return nil
}

func (b *budget) Add(bytes int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used += bytes
}

func acceptAny(uint64, []float32) error { return nil }

func (m *Map) bytes() (sum int64) {
	m.eachLocked(func(_ int, p *part) { sum += p.rowBytes() + 4*int64(len(p.index)) })
	return sum
}

func keysFrom(first uint64, count int) (keys []uint64) {
	for i := range uint64(count) {
		keys = append(keys, first+i)
	}
	return keys
}

// keysOfOnePart makes few keys enough for a pass over a part to take several batches.
func keysOfOnePart(count int) (keys []uint64) {
	for key := uint64(0); len(keys) < count; key++ {
		if Hash(key)>>(64-partBits) == 0 {
			keys = append(keys, key)
		}
	}
	return keys
}

func always(width int) func(int) int { return func(int) int { return width } }

func TestAWriteThatDoesNotFitChangesNothing(t *testing.T) {
	w := newTwin(1, 2)
	defer w.Clear()
	w.write(t, keysFrom(0, 1000), always(1))
	b := w.budget.(*budget)
	// The limits refuse first the rows, and then the index of one part after another.
	for b.limit = b.used; ; b.limit += 500 {
		visit := func(_ int, at *Cursor) { at.Resize(1)[0] = -1 }
		err := w.Write(keysFrom(0, 3000), visit)
		if err != nil {
			err = w.WriteExactly(keysFrom(0, 3000), visit, acceptAny)
		}
		require.Equal(t, w.bytes(), b.used)
		require.LessOrEqual(t, b.used, b.limit)
		if err == nil {
			break
		}
		require.ErrorIs(t, err, errFull)
		w.check(t)
	}
	for i := range w.parts {
		require.EqualValues(t, w.parts[i].room, w.parts[i].unclaimed.Load(), "no claim is left")
	}
}

func TestAWriteChangesNothingIfMmapFails(t *testing.T) {
	const inChild = "RANKCALL_TEST_NO_ADDRESS_SPACE"
	if os.Getenv(inChild) == "" { // The limit is on the whole process.
		child := exec.CommandContext(testnet.Context(t), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), inChild+"=1", "GORACE=atexit_sleep_ms=0")
		output, err := child.CombinedOutput()
		require.NoError(t, err, "%s", output)
		require.Contains(t, string(output), "--- PASS")
		return
	}
	w := newTwin(1, 1<<20)
	w.write(t, keysFrom(0, 4), always(1))
	statm, err := os.ReadFile("/proc/self/statm")
	require.NoError(t, err)
	pages, err := strconv.ParseUint(strings.Fields(string(statm))[0], 10, 64)
	require.NoError(t, err)
	var limit unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_AS, &limit))
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_AS, &unix.Rlimit{Cur: pages*uint64(os.Getpagesize()) + 4<<30, Max: limit.Max}))
	err = w.Write(keysFrom(0, 4000), func(_ int, at *Cursor) { at.Resize(1)[0] = -1 }) // Room for long rows is 16 GiB.
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_AS, &limit))
	require.ErrorIs(t, err, unix.ENOMEM)
	w.check(t)
}

func TestASnapshotKeepsItsRowsWhileTheyChangeAndMove(t *testing.T) {
	w, keys := newTwin(1, 2), keysOfOnePart(5*sweepBatch)
	defer w.Clear()
	w.write(t, keys[:3*sweepBatch], always(1))
	want, got, kept := maps.Clone(w.model), map[uint64][]float32{}, new(budget)
	snapshot, yielded := w.Snapshot(kept), 0
	for key := range snapshot.Keys() {
		if yielded++; yielded%1000 == 0 { // Rows become long, and new ones come.
			w.write(t, keys[yielded/2:yielded/2+600+yielded/1000], always(2))
			w.write(t, keys[len(keys)-yielded/10:], always(1))
		}
		snapshot.Read([]uint64{key}, func(_ int, row []float32) {
			if row != nil {
				got[key] = slices.Clone(row)
			}
		})
	}
	require.True(t, maps.EqualFunc(want, got, slices.Equal))
	require.Positive(t, kept.used)
	snapshot.Close()
	require.Zero(t, kept.used)
	w.check(t)
}

func TestUpdateVisitsEachRowOnceBesideWrites(t *testing.T) {
	m, keys := New(1, 2, new(budget)), keysOfOnePart(20*sweepBatch)
	defer m.Clear()
	old := keys[:5*sweepBatch]
	require.NoError(t, m.Write(old, func(_ int, at *Cursor) { at.Resize(1) }))
	var writer sync.WaitGroup
	start := sync.OnceFunc(func() {
		writer.Go(func() {
			for batch := range slices.Chunk(keys, 4*sweepBatch) {
				_ = m.Write(batch, func(_ int, at *Cursor) { at.Resize(2) })
			}
		})
	})
	m.Update(func(row []float32) {
		start()
		row[0]++
	})
	writer.Wait()
	m.Read(old, func(_ int, row []float32) { require.Equal(t, []float32{1, 0}, row) })
}
