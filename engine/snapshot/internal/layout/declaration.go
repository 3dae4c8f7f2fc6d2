package layout

import (
	"cmp"
	"encoding/binary"
	"hash/fnv"
	"slices"
	"strings"
	"unicode/utf8"

	"rankcall/engine/internal/errs"
)

// Limits, which package snapshot publishes.
const (
	MaxName   = 1024
	MaxPieces = 1 << 16
	MaxWorld  = 1 << 18
	// MaxBytes is the most that a rank declares or a machine keeps. It leaves room for the arithmetic on sizes.
	MaxBytes = 1 << 46
)

const (
	// Alignment is that of every span, in the buffer and in its piece.
	Alignment = 64
	// MaxCopiers is the most ranks that share the copying of a piece, and so the most buffers that the piece is in.
	MaxCopiers = 64
)

// CheckName refuses a name that is too long, or that would not come through JSON or C unchanged.
func CheckName(what, name string) error {
	switch {
	case len(name) > MaxName:
		return errs.Argument("the %s has %d bytes, and the limit is %d", what, len(name), MaxName)
	case !utf8.ValidString(name) || strings.ContainsRune(name, 0):
		return errs.Argument("the %s %q is not UTF-8 text", what, name)
	}
	return nil
}

// Holders is the ranks that have the same bytes, in rising order. Nil stands for the whole world.
type Holders []int32

func (h Holders) has(rank int32) bool {
	_, found := slices.BinarySearch(h, rank)
	return found || h == nil
}

// among returns the holders that are in a list of ranks.
func (h Holders) among(ranks []int32) []int32 {
	return slices.DeleteFunc(slices.Clone(ranks), func(rank int32) bool { return !h.has(rank) })
}

// Hash stands for the holders where the whole list would grow with the job.
func (h Holders) Hash() uint64 {
	hash := fnv.New64a()
	_ = binary.Write(hash, binary.LittleEndian, []int32(h))
	return hash.Sum64()
}

// Label is a piece's name, and the index of its holders in a list that is kept beside it.
type Label struct {
	Name string `json:"name"`
	Set  int    `json:"set"`
}

// Catalog is what a rank declares, but for the sizes. It seldom changes, so it is sent only when it does.
type Catalog struct {
	Sets   []Holders `json:"sets"`
	Labels []Label   `json:"labels"`

	bySet [][]int // For each set, the indexes of its labels in the order of their names. Check fills it.
}

// Check refuses a catalog that a rank must not declare. It must succeed before the catalog is used.
func (c *Catalog) Check(rank int32, world int) error {
	if len(c.Labels) > MaxPieces {
		return errs.Argument("there are %d pieces, and the limit is %d", len(c.Labels), MaxPieces)
	}
	c.bySet = make([][]int, len(c.Sets))
	seen := make(map[string]bool, len(c.Labels))
	for i, label := range c.Labels {
		if err := CheckName("piece's name", label.Name); err != nil {
			return err
		}
		switch {
		case label.Name == "":
			return errs.Argument("piece %d has no name", i)
		case seen[label.Name]:
			return errs.Argument("two pieces are named %q", label.Name)
		case label.Set < 0 || label.Set >= len(c.Sets):
			return errs.Argument("piece %q has no holders", label.Name)
		}
		seen[label.Name] = true
		c.bySet[label.Set] = append(c.bySet[label.Set], i)
	}
	for set, members := range c.bySet {
		if len(members) == 0 {
			continue
		}
		slices.SortFunc(members, func(a, b int) int { return cmp.Compare(c.Labels[a].Name, c.Labels[b].Name) })
		holders, name := c.Sets[set], c.Labels[members[0]].Name
		if !slices.IsSorted(holders) || !holders.has(rank) {
			return errs.Argument("rank %d is not among the holders of its piece %q", rank, name)
		}
		if holders != nil && (holders[0] < 0 || int(holders[len(holders)-1]) >= world) {
			return errs.Argument("a holder of piece %q is outside the world of %d", name, world)
		}
	}
	return nil
}

// Declaration is one rank's pieces in one step.
type Declaration struct {
	Catalog *Catalog
	Sizes   []int64 // One for each label.
}

// Check refuses sizes that do not fit the catalog or the limit.
func (d Declaration) Check() error {
	if d.Catalog == nil || len(d.Sizes) != len(d.Catalog.Labels) {
		return errs.Argument("the sizes do not match the pieces")
	}
	var total int64
	for i, size := range d.Sizes {
		if size < 0 || size > MaxBytes-total {
			return errs.Argument("piece %q has %d bytes; sizes are from 0, and add up to %d at most", d.Catalog.Labels[i].Name, size, MaxBytes)
		}
		total += size
	}
	return nil
}

// Span is the part of a piece that one rank copies.
type Span struct {
	Offset, Size int64 // In the piece.
	At           int64 // In the rank's buffer.
}

// Spans returns a rank's span of each piece, and the size of its buffer. local has the ranks of its machine.
//
// The pieces that several local ranks hold are laid end to end in the order of their names, and each of those ranks
// takes an equal stretch. So the work is even, and only a few pieces are cut.
func (d Declaration) Spans(rank int32, local []int32) (spans []Span, size int64) {
	spans = make([]Span, len(d.Sizes))
	for set, members := range d.Catalog.bySet {
		copiers := d.Catalog.Sets[set].among(local)
		copiers = copiers[:min(len(copiers), MaxCopiers)]
		place := int64(slices.Index(copiers, rank))
		if place < 0 {
			continue
		}
		var total int64
		for _, i := range members {
			total += d.Sizes[i]
		}
		from, to := total*place/int64(len(copiers)), total*(place+1)/int64(len(copiers))
		for _, i := range members {
			offset := cut(from, d.Sizes[i])
			spans[i] = Span{Offset: offset, Size: cut(to, d.Sizes[i]) - offset}
			from, to = from-d.Sizes[i], to-d.Sizes[i]
		}
	}
	for i := range spans {
		spans[i].At = size
		size += (spans[i].Size + Alignment - 1) &^ (Alignment - 1)
	}
	return spans, size
}

// cut moves a position to where a piece may be cut: one of its ends, or a multiple of the alignment, so that no number
// is cut in two.
func cut(position, size int64) int64 {
	if position >= size {
		return size
	}
	return max(position, 0) &^ (Alignment - 1)
}
