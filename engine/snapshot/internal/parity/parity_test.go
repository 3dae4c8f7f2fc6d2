package parity

import (
	"bytes"
	"io"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"rankcall/engine/snapshot/internal/layout"
)

// machines is a group in which each machine has one piece of its own.
type machines struct {
	*Group
	data, parity [][]byte
	sent         []int64
}

func (m *machines) Manifest(_ string, _ layout.ID, role int) (*layout.Manifest, error) {
	return m.Manifests[role], nil
}

func (m *machines) Open(_ string, r Range) (io.ReadCloser, error) {
	area := m.data[r.Role]
	if r.Parity {
		area = m.parity[r.Role]
	}
	m.sent[r.Role] += r.Size
	return io.NopCloser(bytes.NewReader(slices.Clip(area)[r.Offset:][:r.Size])), nil
}

func (m *machines) Each(n int, do func(int) error) (err error) {
	for i := 0; i < n && err == nil; i++ {
		err = do(i)
	}
	return err
}

// protect makes machines with these amounts of data, and computes their parity.
func protect(t require.TestingT, sizes ...int64) *machines {
	generation := &Generation{Placement: &layout.Placement{World: len(sizes)}, Addresses: make([]string, len(sizes))}
	m := &machines{Group: &Group{generation, layout.Group(len(sizes), 0), map[int]*layout.Manifest{}}, sent: make([]int64, len(sizes))}
	for role, size := range sizes {
		data, ranks := make([]byte, size), []int32{int32(role)}
		_, _ = rand.NewChaCha8([32]byte{byte(role)}).Read(data)
		index := &layout.Index{Ranks: ranks, Sets: []layout.Set{{Ranks: ranks}}, Labels: []layout.Label{{Name: "own"}}}
		m.Manifests[role] = &layout.Manifest{Index: index, Sizes: []int64{size}, Checksums: []uint32{layout.Checksum(data)}}
		require.NoError(t, m.Manifests[role].Check())
		m.data = append(m.data, data)
		m.Placement.Machines = append(m.Placement.Machines, layout.Machine{Keeper: role, Ranks: ranks})
	}
	for role := range sizes {
		m.parity = append(m.parity, bytes.Repeat([]byte{0xff}, int(m.ParitySize(role))))
		require.NoError(t, m.ComputeParity(m, role, m.parity[role]))
	}
	return m
}

func TestTwoMachinesMirrorEachOther(t *testing.T) {
	m := protect(t, 100, 7)
	assert.Equal(t, [][]byte{m.data[1], m.data[0]}, m.parity)
}

// requireRecovery checks what protection costs, and that a machine's data can be had without it, whole and from an offset.
func requireRecovery(t require.TestingT, sizes []int64, lost int, offset int64) {
	m, others := protect(t, sizes...), int64(len(sizes)-1)
	require.Equal(t, sizes, m.sent, "each machine sends its data once")
	for _, parity := range m.parity {
		require.LessOrEqual(t, int64(len(parity)), (slices.Max(sizes)+others-1)/others)
	}
	m.Placement.Machines[lost].Keeper = layout.NoKeeper
	got := make([]byte, sizes[lost])
	require.NoError(t, m.Rebuild(m, lost, got))
	require.True(t, bytes.Equal(m.data[lost], got))

	stretch := make([]byte, (sizes[lost]-offset)/2)
	require.NoError(t, m.Sources(m, lost, 0)[1](offset, stretch))
	require.True(t, bytes.HasPrefix(m.data[lost][offset:], stretch))
}

func TestAnyOneMachineMayBeLost(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sizes := rapid.SliceOfN(rapid.Int64Range(0, 1000), 2, layout.MaxGroup).Draw(t, "sizes")
		lost := rapid.IntRange(0, len(sizes)-1).Draw(t, "lost")
		requireRecovery(t, sizes, lost, rapid.Int64Range(0, sizes[lost]).Draw(t, "offset"))
	})
}

func TestStripesOfSeveralBlocks(t *testing.T) {
	sizes := []int64{7*blockSize + 5, 3 * blockSize, 4*blockSize - 1, 10}
	for lost := range sizes {
		requireRecovery(t, sizes, lost, 3)
	}
}

func TestARebuildNamesWhatIsDamagedOrMissing(t *testing.T) {
	m := protect(t, 100, 100, 100)
	m.parity[1][0] ^= 1
	err := m.Rebuild(m, 0, make([]byte, 100))
	assert.ErrorIs(t, err, ErrDamaged)
	assert.ErrorContains(t, err, `piece "own" of rank 0`)

	m.Placement.Machines[2].Keeper = layout.NoKeeper
	assert.EqualError(t, m.Rebuild(m, 0, make([]byte, 100)), "the machine of rank 2 is lost")
}
