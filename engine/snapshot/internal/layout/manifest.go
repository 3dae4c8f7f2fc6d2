package layout

import (
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"sync"

	"rankcall/engine/action"
)

// checksumBlock bounds one call of the CRC's assembly code. That cannot be preempted, so a long call would hold up the
// garbage collector, and every goroutine with it.
const checksumBlock = 4 << 20

// Checksum is the CRC-32 of some bytes laid end to end.
func Checksum(parts ...[]byte) (sum uint32) {
	for _, part := range parts {
		for block := range slices.Chunk(part, checksumBlock) {
			sum = crc32.Update(sum, crc32.IEEETable, block)
		}
	}
	return sum
}

// Set is the holders of some pieces, as one machine's group needs to know them.
type Set struct {
	Hash  uint64  `json:"hash"`  // Of all the holders.
	Ranks []int32 `json:"ranks"` // The holders on this machine.
	// Replicas has the other roles of the group that hold these pieces. If there is one, the pieces need no parity.
	Replicas []int `json:"replicas,omitempty"`
}

func (s Set) malformed() bool {
	return !ValidRanks(s.Ranks, MaxWorld) || len(s.Replicas) >= MaxGroup || !slices.IsSorted(s.Replicas)
}

// Index is the part of a manifest that seldom changes.
type Index struct {
	Ranks []int32 `json:"ranks"`
	Sets  []Set   `json:"sets"`
	// Labels has the pieces that need parity, and then the rest.
	Labels []Label `json:"labels"`

	indexNames sync.Once
	byName     map[string][]int
}

// Manifest describes one machine's part of a generation. Its data is its pieces laid end to end, in the order of the
// labels. A manifest does not change once it has its checksums.
type Manifest struct {
	// Index is left out on the way to a keeper that has an index with this hash already.
	Index     *Index   `json:"index,omitempty"`
	IndexHash uint64   `json:"index_hash"`
	Step      int64    `json:"step"`
	Sizes     []int64  `json:"sizes"`
	Checksums []uint32 `json:"checksums"`

	offsets   []int64 // Of each piece, and of the end.
	protected int64
}

var errManifest = errors.New("a manifest is malformed")

// Check refuses a peer's manifest that does not hold together. It must succeed before the manifest is used.
func (m *Manifest) Check() error {
	if m.Index == nil || len(m.Index.Ranks) == 0 || len(m.Sizes) != len(m.Index.Labels) || len(m.Checksums) != len(m.Sizes) {
		return errManifest
	}
	if !ValidRanks(m.Index.Ranks, MaxWorld) || slices.ContainsFunc(m.Index.Sets, Set.malformed) {
		return errManifest
	}
	m.offsets, m.protected = make([]int64, len(m.Sizes)+1), 0
	for i, label := range m.Index.Labels {
		if label.Set < 0 || label.Set >= len(m.Index.Sets) || m.Sizes[i] < 0 || m.Sizes[i] > MaxBytes-m.offsets[i] {
			return errManifest
		}
		m.offsets[i+1] = m.offsets[i] + m.Sizes[i]
		if len(m.Set(i).Replicas) == 0 {
			if m.protected != m.offsets[i] {
				return errManifest
			}
			m.protected = m.offsets[i+1]
		}
	}
	return nil
}

// Size is the length of the machine's data.
func (m *Manifest) Size() int64 { return m.offsets[len(m.Sizes)] }

// Protected is how many bytes at the start of the data need parity.
func (m *Manifest) Protected() int64 { return m.protected }

// Offset is where a piece begins in the data.
func (m *Manifest) Offset(piece int) int64 { return m.offsets[piece] }

func (m *Manifest) Name(piece int) string { return m.Index.Labels[piece].Name }

func (m *Manifest) Set(piece int) *Set { return &m.Index.Sets[m.Index.Labels[piece].Set] }

// Describe names a piece in a message.
func (m *Manifest) Describe(piece int) string {
	return fmt.Sprintf("piece %q of %s", m.Name(piece), DescribeRanks(m.Set(piece).Ranks))
}

// DescribeRanks writes "rank 3" or "ranks 0-2,7".
func DescribeRanks(ranks []int32) string {
	if len(ranks) == 1 {
		return fmt.Sprint("rank ", ranks[0])
	}
	return "ranks " + action.FoldRanks(ranks)
}

// Find returns the piece of this name that a rank holds, or -1.
func (m *Manifest) Find(rank int32, name string) int {
	return m.find(name, func(set *Set) bool { return slices.Contains(set.Ranks, rank) })
}

// FindReplica returns this machine's copy of another machine's piece, or -1.
func (m *Manifest) FindReplica(other *Manifest, piece int) int {
	found := m.find(other.Name(piece), func(set *Set) bool { return set.Hash == other.Set(piece).Hash })
	if found < 0 || m.Sizes[found] != other.Sizes[piece] || m.Checksums[found] != other.Checksums[piece] {
		return -1
	}
	return found
}

func (m *Manifest) find(name string, matches func(*Set) bool) int {
	index := m.Index
	index.indexNames.Do(func() {
		index.byName = make(map[string][]int, len(index.Labels))
		for piece, label := range index.Labels {
			index.byName[label.Name] = append(index.byName[label.Name], piece)
		}
	})
	for _, piece := range index.byName[name] {
		if matches(m.Set(piece)) {
			return piece
		}
	}
	return -1
}

// CheckGroup refuses the manifests of a group, given by role, if they are of different steps, or if a piece that is to
// do without parity is not the same on all the machines that are said to hold it.
func CheckGroup(roles []int, manifests map[int]*Manifest) error {
	first := manifests[roles[0]]
	for _, role := range roles {
		if m := manifests[role]; m.Step != first.Step {
			return StepsDiffer(first.Index.Ranks[0], first.Step, m.Index.Ranks[0], m.Step)
		}
	}
	for _, role := range roles {
		m := manifests[role]
		for piece := range m.Sizes {
			replicas := m.Set(piece).Replicas
			if len(replicas) == 0 {
				continue
			}
			stranger := func(other int) bool { return other == role || manifests[other] == nil }
			if slices.ContainsFunc(replicas, stranger) {
				return errManifest
			}
			// Each holder is compared with the next, in a ring, which shows that all are equal.
			next, _ := slices.BinarySearch(replicas, role)
			other := manifests[replicas[next%len(replicas)]]
			if other.FindReplica(m, piece) < 0 {
				return fmt.Errorf("%s is declared as shared with the machine of %s, which has other bytes or other holders for it",
					m.Describe(piece), DescribeRanks(other.Index.Ranks))
			}
		}
	}
	return nil
}

// StepsDiffer is the error of two ranks that gave different steps in the same turn.
func StepsDiffer(a int32, stepA int64, b int32, stepB int64) error {
	return fmt.Errorf("rank %d began step %d where rank %d began step %d", a, stepA, b, stepB)
}
