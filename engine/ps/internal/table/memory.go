package table

import (
	"fmt"
	"io/fs"
	"os"
	"sync"

	"rankcall/engine/internal/meminfo"
)

// checkEvery is by how many bytes the rows may grow between two looks at the machine's free memory.
const checkEvery = 8 << 20

// Memory limits the rows of all of one server's tables. It is safe for concurrent use.
type Memory struct {
	limit int64
	root  fs.FS // Has /proc and the cgroups.
	// marginDivisor divides the margin of free memory that must be left.
	marginDivisor int64

	mu   sync.Mutex
	used int64
	// credit is how many more bytes may be taken before the next look at the machine.
	credit int64
}

// NewMemory returns a limit of this many bytes. Zero follows the memory that the machine has left, and a negative number
// is no limit.
func NewMemory(limit int64) *Memory {
	return &Memory{limit: limit, root: os.DirFS("/"), marginDivisor: 1}
}

// forCopies returns the limit on what is held only for a while, such as the old rows that a save keeps. That may take
// half of the margin that new rows must leave, so pushes go on during the save of a table that is full.
func (m *Memory) forCopies() *Memory {
	return &Memory{limit: min(m.limit, 0), root: m.root, marginDivisor: 2}
}

// Take counts bytes as used, unless there are not that many.
func (m *Memory) Take(bytes int64) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case bytes <= 0:
	case m.limit > 0 && bytes > m.limit-m.used:
		return fmt.Errorf("no memory for new rows: the server's memory limit is %d bytes, its rows take %d, and %d more are needed", m.limit, m.used, bytes)
	case m.limit == 0 && bytes > m.credit:
		if err := m.renewCredit(bytes); err != nil {
			return err
		}
	}
	m.used, m.credit = m.used+bytes, m.credit-bytes
	return nil
}

// Add counts bytes as used whatever the limit, or as free again if they are negative.
func (m *Memory) Add(bytes int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	// Other processes may take what has been freed, so the credit stays small.
	m.used, m.credit = m.used+bytes, min(m.credit-bytes, checkEvery)
}

func (m *Memory) renewCredit(bytes int64) error {
	credit := bytes + checkEvery
	for _, pool := range meminfo.Pools(m.root) {
		margin := pool.Margin() / m.marginDivisor
		if pool.Free-margin < bytes {
			return fmt.Errorf("no memory for new rows: %s has %d MiB left of %d, and the server's default memory limit keeps %d MiB free",
				pool.Name, pool.Free>>20, pool.Total>>20, margin>>20)
		}
		credit = min(credit, pool.Free-margin)
	}
	m.credit = credit
	return nil
}
