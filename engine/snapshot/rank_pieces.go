package snapshot

import (
	"slices"

	"rankcall/engine/internal/errs"
	"rankcall/engine/snapshot/internal/layout"
)

// Piece is named bytes. Its name need only be unique among the pieces of each rank that holds it.
type Piece struct {
	Name string
	Size int64
	// Holders are the ranks that have these same bytes, this rank included. None means this rank alone.
	Holders []int32
	// Everyone stands for the whole world, in place of Holders.
	Everyone bool
}

// Span is the part of a piece that this rank must copy: len(Bytes) bytes from Offset in the piece. It is the whole piece
// unless other ranks of the machine hold it too, and it may be empty. Bytes is the keeper's memory, outside Go's heap,
// aligned to 64 bytes, and is writable only until Commit or Abort.
type Span struct {
	Offset int64
	Bytes  []byte
}

// holders gives the same list however a piece spells it. The list may be the piece's own, or alone.
func (p *Piece) holders(alone []int32, world int) layout.Holders {
	holders := p.Holders
	if len(holders) == 0 {
		holders = alone
	}
	for i := 1; i < len(holders); i++ {
		if holders[i] <= holders[i-1] {
			holders = slices.Compact(slices.Sorted(slices.Values(holders)))
		}
	}
	if p.Everyone || len(holders) == world && holders[0] == 0 && int(holders[world-1]) == world-1 {
		return nil
	}
	return holders
}

// declarer turns a rank's pieces into declarations. It keeps their catalog from step to step.
type declarer struct {
	catalog, sent *layout.Catalog
}

func (d *declarer) declare(pieces []Piece, rank int32, world int) (layout.Declaration, error) {
	alone, sizes := []int32{rank}, make([]int64, len(pieces))
	same := d.catalog != nil && len(d.catalog.Labels) == len(pieces)
	for i := range pieces {
		piece := &pieces[i]
		if piece.Everyone && len(piece.Holders) > 0 {
			return layout.Declaration{}, errs.Argument("piece %q has a list of holders, and is also said to be everyone's", piece.Name)
		}
		sizes[i] = piece.Size
		same = same && d.catalog.Labels[i].Name == piece.Name && slices.Equal(d.catalog.Sets[d.catalog.Labels[i].Set], piece.holders(alone, world))
	}
	if !same {
		catalog := catalogOf(pieces, alone, world)
		if err := catalog.Check(rank, world); err != nil {
			return layout.Declaration{}, err
		}
		d.catalog = catalog
	}
	declaration := layout.Declaration{Catalog: d.catalog, Sizes: sizes}
	return declaration, declaration.Check()
}

func catalogOf(pieces []Piece, alone []int32, world int) *layout.Catalog {
	catalog, setOf := &layout.Catalog{}, map[uint64]int{}
	for i := range pieces {
		holders := pieces[i].holders(alone, world)
		hash := holders.Hash()
		if _, known := setOf[hash]; !known {
			setOf[hash], catalog.Sets = len(catalog.Sets), append(catalog.Sets, slices.Clone(holders))
		}
		catalog.Labels = append(catalog.Labels, layout.Label{Name: pieces[i].Name, Set: setOf[hash]})
	}
	return catalog
}

// unsent returns the catalog of the last declaration, or nil if the keeper has been sent it.
func (d *declarer) unsent() *layout.Catalog {
	if d.sent == d.catalog {
		return nil
	}
	d.sent = d.catalog
	return d.catalog
}
