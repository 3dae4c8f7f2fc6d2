package layout

import (
	"cmp"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"slices"
)

// Extent is a stretch of a machine's data, and its place in the buffer of the rank that copied it.
type Extent struct {
	Rank     int32
	At, Size int64
}

// merged is a piece, and what the ranks that have declared it so far copy of it.
type merged struct {
	Label
	size    int64
	ranks   []int32
	extents []Extent
}

// Merge joins the declarations of a machine's ranks into a manifest whose checksums are still to be filled in. The
// extents, laid end to end, are the manifest's data. It fails if the holders of a piece declare it differently.
func Merge(placement *Placement, role int, step int64, declarations map[int32]Declaration) (*Manifest, []Extent, error) {
	index := &Index{Ranks: placement.Machines[role].Ranks}
	var pieces []*merged
	byLabel, setByHash := map[Label]*merged{}, map[uint64]int{}
	for _, rank := range index.Ranks {
		declaration := declarations[rank]
		sets := make([]int, len(declaration.Catalog.Sets))
		for i, holders := range declaration.Catalog.Sets {
			hash := holders.Hash()
			if _, known := setByHash[hash]; !known {
				setByHash[hash] = len(index.Sets)
				index.Sets = append(index.Sets, Set{hash, holders.among(index.Ranks), replicas(placement, role, holders)})
			}
			sets[i] = setByHash[hash]
		}
		spans, _ := declaration.Spans(rank, index.Ranks)
		for i, span := range spans {
			label, size := declaration.Catalog.Labels[i], declaration.Sizes[i]
			label.Set = sets[label.Set]
			piece := byLabel[label]
			if piece == nil {
				piece = &merged{Label: label, size: size}
				byLabel[label], pieces = piece, append(pieces, piece)
			}
			if size != piece.size {
				return nil, nil, fmt.Errorf("the shared piece %q has %d bytes on rank %d and %d on rank %d",
					label.Name, piece.size, piece.ranks[0], size, rank)
			}
			piece.ranks = append(piece.ranks, rank)
			if span.Size > 0 {
				piece.extents = append(piece.extents, Extent{rank, span.At, span.Size})
			}
		}
	}

	replicated := func(piece *merged) int { return min(len(index.Sets[piece.Set].Replicas), 1) }
	slices.SortStableFunc(pieces, func(a, b *merged) int { return cmp.Compare(replicated(a), replicated(b)) })
	manifest := &Manifest{Index: index, Step: step, Checksums: make([]uint32, len(pieces))}
	var extents []Extent
	for _, piece := range pieces {
		for _, holder := range index.Sets[piece.Set].Ranks {
			if !slices.Contains(piece.ranks, holder) {
				return nil, nil, fmt.Errorf("rank %d says that rank %d holds piece %q too, but that rank declares it with other holders, or not at all",
					piece.ranks[0], holder, piece.Name)
			}
		}
		index.Labels, manifest.Sizes = append(index.Labels, piece.Label), append(manifest.Sizes, piece.size)
		extents = append(extents, piece.extents...)
	}
	hash := fnv.New64a()
	_ = json.NewEncoder(hash).Encode(index) // Strings and numbers cannot fail.
	manifest.IndexHash = hash.Sum64()
	return manifest, extents, manifest.Check()
}

// replicas returns the other roles of a role's group that have one of the holders. A copy in another group does not
// count, because each group may lose a machine at the same time.
func replicas(placement *Placement, role int, holders Holders) []int {
	return slices.DeleteFunc(Group(len(placement.Machines), role), func(other int) bool {
		return other == role || !slices.ContainsFunc(placement.Machines[other].Ranks, holders.has)
	})
}
