package layout

import (
	"fmt"
	"hash/crc32"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"rankcall/engine/internal/errs"
)

func TestGroupsAreBalanced(t *testing.T) {
	assert.Equal(t, []int{0}, Group(1, 0))
	assert.Equal(t, []int{0, 1}, Group(2, 1))
	assert.Equal(t, []int{0, 2, 4, 6, 8}, Group(9, 4))
	assert.Equal(t, []int{1, 3, 5, 7}, Group(9, 1))
	for machines := 2; machines <= 100; machines++ {
		var sizes []int
		for role := range machines {
			group := Group(machines, role)
			require.Contains(t, group, role)
			require.Equal(t, group, Group(machines, group[0]))
			sizes = append(sizes, len(group))
		}
		smallest, largest := slices.Min(sizes), slices.Max(sizes)
		require.True(t, smallest >= 2 && largest <= MaxGroup && largest-smallest <= 1, "%d machines: %v", machines, sizes)
	}
}

func TestSpansCoverSharedPiecesExactlyAndEvenly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		local := make([]int32, rapid.IntRange(1, MaxCopiers+3).Draw(t, "ranks"))
		for i := range local {
			local[i] = int32(2 * i)
		}
		d := Declaration{&Catalog{Sets: []Holders{nil}}, rapid.SliceOfN(rapid.Int64Range(0, 1<<40), 0, 8).Draw(t, "sizes")}
		var total int64
		for i, size := range d.Sizes {
			d.Catalog.Labels = append(d.Catalog.Labels, Label{Name: fmt.Sprint(9 - i)})
			total += size
		}
		require.NoError(t, d.Catalog.Check(0, 2*len(local)))

		covered := make([]int64, len(d.Sizes))
		for place, rank := range local {
			spans, size := d.Spans(rank, local)
			var copied, end int64
			for i, span := range spans {
				require.True(t, span.At >= end && span.At%Alignment == 0 && span.At+span.Size <= size, "%+v in %d bytes", span, size)
				if span.Size > 0 {
					require.Equal(t, covered[i], span.Offset)
					require.Zero(t, span.Offset%Alignment)
				}
				covered[i], copied, end = covered[i]+span.Size, copied+span.Size, span.At+span.Size
			}
			if place < MaxCopiers {
				require.InDelta(t, total/int64(min(len(local), MaxCopiers)), copied, Alignment)
			}
		}
		require.True(t, slices.Equal(d.Sizes, covered), "%v of %v", covered, d.Sizes)
	})
}

func TestCatalogsThatAreRefused(t *testing.T) {
	one := []Label{{Name: "a"}}
	for want, catalog := range map[string]*Catalog{
		"has no name":          {Sets: []Holders{nil}, Labels: []Label{{}}},
		"two pieces are named": {Sets: []Holders{nil}, Labels: []Label{{Name: "a"}, {Name: "a"}}},
		"not UTF-8":            {Sets: []Holders{nil}, Labels: []Label{{Name: "\xff"}}},
		"has no holders":       {Labels: one},
		"not among":            {Sets: []Holders{{}}, Labels: one},
		"outside the world":    {Sets: []Holders{{1, 4}}, Labels: one},
	} {
		err := catalog.Check(1, 4)
		assert.ErrorIs(t, err, errs.ErrArgument)
		assert.ErrorContains(t, err, want)
	}
	for _, sizes := range [][]int64{{}, {-1}, {MaxBytes + 1}} {
		assert.ErrorIs(t, Declaration{&Catalog{Labels: one}, sizes}.Check(), errs.ErrArgument)
	}
}

func TestPlacementsThatAreRefused(t *testing.T) {
	check := func(second Machine) error {
		return (&Placement{World: 3, Machines: []Machine{{0, []int32{0}}, second}}).Check(2)
	}
	require.NoError(t, check(Machine{1, []int32{1, 2}}))
	require.NoError(t, check(Machine{NoKeeper, []int32{1, 2}}))
	for _, ranks := range [][]int32{nil, {1}, {2, 1}, {1, 1}, {0, 1}, {1, 3}, {-1, 1}} {
		assert.Error(t, check(Machine{1, ranks}), "ranks %v", ranks)
	}
	for _, keeper := range []int{-2, 0, 2} {
		assert.Error(t, check(Machine{keeper, []int32{1, 2}}), "keeper %d", keeper)
	}
	assert.Error(t, (&Placement{}).Check(1))
}

// sharing declares one piece that all ranks hold.
func sharing(t *testing.T, name string, size int64) Declaration {
	d := Declaration{&Catalog{Sets: []Holders{nil}, Labels: []Label{{Name: name}}}, []int64{size}}
	require.NoError(t, d.Catalog.Check(0, 2))
	return d
}

func TestRanksOfAMachineMustAgreeOnASharedPiece(t *testing.T) {
	placement := &Placement{World: 2, Machines: []Machine{{0, []int32{0, 1}}}}
	_, _, err := Merge(placement, 0, 1, map[int32]Declaration{0: sharing(t, "a", 1), 1: sharing(t, "a", 2)})
	assert.EqualError(t, err, `the shared piece "a" has 1 bytes on rank 0 and 2 on rank 1`)
	_, _, err = Merge(placement, 0, 1, map[int32]Declaration{0: sharing(t, "a", 1), 1: sharing(t, "b", 1)})
	assert.ErrorContains(t, err, `rank 0 says that rank 1 holds piece "a" too`)
}

func TestAPieceDoesWithoutParityOnlyIfItsReplicaIsTheSame(t *testing.T) {
	placement := &Placement{World: 2, Machines: []Machine{{0, []int32{0}}, {1, []int32{1}}}}
	check := func(change func(second *Manifest)) error {
		manifests := map[int]*Manifest{}
		for role := range 2 {
			manifest, _, err := Merge(placement, role, 1, map[int32]Declaration{int32(role): sharing(t, "a", 5)})
			require.NoError(t, err)
			require.Zero(t, manifest.Protected())
			manifests[role] = manifest
		}
		change(manifests[1])
		return CheckGroup([]int{0, 1}, manifests)
	}
	require.NoError(t, check(func(*Manifest) {}))
	assert.ErrorContains(t, check(func(m *Manifest) { m.Checksums[0]++ }), "has other bytes")
	assert.ErrorContains(t, check(func(m *Manifest) { m.Step++ }), "rank 1 began step 2")
	for _, replicas := range [][]int{{1}, {-1}, {0, 7}} {
		assert.ErrorIs(t, check(func(m *Manifest) { m.Set(0).Replicas = replicas }), errManifest, "replicas %v", replicas)
	}
}

func TestAChecksumIsThatOfTheBytesEndToEnd(t *testing.T) {
	bytes := slices.Repeat([]byte("seven b"), checksumBlock/3)
	assert.Equal(t, crc32.Checksum(bytes, crc32.IEEETable), Checksum(bytes[:5], nil, bytes[5:]))
}
