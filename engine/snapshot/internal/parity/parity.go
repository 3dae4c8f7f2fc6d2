// Package parity computes a machine's parity from the data of its group, and recovers what a lost machine had.
//
// In a group of k machines, each cuts the data that needs parity into k-1 equal stripes, and gives one to each of the
// others. A machine's parity is the XOR of the stripes that it is given, and as long as the longest of them:
//
//	            machine A      machine B      machine C
//	data        a0 a1          b0 b1          c0 c1
//	parity      b1 ^ c0        c1 ^ a0        a1 ^ b0
//
// No machine has parity of its own data, so any one may be lost. A machine sends its data once, whatever the size of
// the job. Two machines mirror each other, because the XOR of one stripe is the stripe.
//
// The package reaches other machines only through [Peers], so a simulation can run it without sockets.
package parity

import (
	"cmp"
	"crypto/subtle"
	"fmt"
	"io"
	"slices"

	"rankcall/engine/snapshot/internal/layout"
)

// Range names some bytes of one machine's data or parity.
type Range struct {
	Generation layout.ID `json:"generation"`
	Role       int       `json:"role"`
	Parity     bool      `json:"parity,omitempty"`
	Offset     int64     `json:"offset"`
	Size       int64     `json:"size"`
}

// Peers reaches the keepers of a job, this one included.
type Peers interface {
	// Manifest asks a keeper for a role's manifest, and returns it checked. The keeper has its own role's and, once it
	// has its parity, those of its group.
	Manifest(address string, generation layout.ID, role int) (*layout.Manifest, error)
	// Open asks a keeper for bytes of its own role.
	Open(address string, r Range) (io.ReadCloser, error)
	// Each calls do for 0 to n-1, perhaps at the same time. It returns the first error once all calls have returned.
	Each(n int, do func(i int) error) error
}

// Generation is where one generation is kept.
type Generation struct {
	ID        layout.ID
	Step      int64
	Lineage   uint64 // The same in all generations that descend from one first start.
	Placement *layout.Placement
	Addresses []string // Indexed by [layout.Machine.Keeper].
}

// Describe names the machine of a role in a message.
func (g *Generation) Describe(role int) string {
	return "the machine of " + layout.DescribeRanks(g.Placement.Machines[role].Ranks)
}

// withKeeper calls ask with the address of the keeper that has a role, and names that keeper in the error.
func withKeeper[T any](g *Generation, role int, ask func(address string) (T, error)) (answer T, err error) {
	keeper := g.Placement.Machines[role].Keeper
	if keeper == layout.NoKeeper {
		return answer, fmt.Errorf("%s is lost", g.Describe(role))
	}
	if answer, err = ask(g.Addresses[keeper]); err != nil {
		err = fmt.Errorf("%s, at %s: %w", g.Describe(role), g.Addresses[keeper], err)
	}
	return answer, err
}

// Group is one parity group of a generation, with the manifest of each member.
type Group struct {
	*Generation
	Roles     []int
	Manifests map[int]*layout.Manifest // By role.
}

// FetchGroup gets the manifests of a role's group, each from the keeper of the role that source returns for it.
func FetchGroup(peers Peers, generation *Generation, role int, source func(role int) int) (*Group, error) {
	g := &Group{generation, layout.Group(len(generation.Placement.Machines), role), map[int]*layout.Manifest{}}
	manifests := make([]*layout.Manifest, len(g.Roles))
	err := peers.Each(len(g.Roles), func(i int) (err error) {
		manifests[i], err = withKeeper(generation, source(g.Roles[i]), func(address string) (*layout.Manifest, error) {
			return peers.Manifest(address, g.ID, g.Roles[i])
		})
		return err
	})
	for i, member := range g.Roles {
		g.Manifests[member] = manifests[i]
	}
	return g, err
}

// FindGroup gets the manifests of a role's group from any one keeper that has them all. It asks the role's own first.
func FindGroup(peers Peers, generation *Generation, role int) (g *Group, first error) {
	roles := layout.Group(len(generation.Placement.Machines), role)
	own := slices.Index(roles, role)
	for _, source := range slices.Concat(roles[own:], roles[:own]) {
		g, err := FetchGroup(peers, generation, role, func(int) int { return source })
		if err == nil {
			return g, nil
		}
		first = cmp.Or(first, err)
	}
	return nil, first
}

// stripe returns the data of one role whose parity another role has.
func (g *Group) stripe(role, holder int) Range {
	members := int64(len(g.Roles))
	protected := g.Manifests[role].Protected()
	width := (protected + members - 2) / (members - 1)
	place := (int64(slices.Index(g.Roles, holder)-slices.Index(g.Roles, role)-1) + members) % members
	offset := min(place*width, protected)
	return Range{Generation: g.ID, Role: role, Offset: offset, Size: min(width, protected-offset)}
}

// stripes returns all the stripes whose parity a role has.
func (g *Group) stripes(holder int) (stripes []Range) {
	for _, role := range g.Roles {
		if role != holder {
			stripes = append(stripes, g.stripe(role, holder))
		}
	}
	return stripes
}

// ParitySize is the length of a role's parity.
func (g *Group) ParitySize(role int) (size int64) {
	for _, stripe := range g.stripes(role) {
		size = max(size, stripe.Size)
	}
	return size
}

// ComputeParity fills a buffer of [Group.ParitySize] with a role's parity.
func (g *Group) ComputeParity(peers Peers, role int, into []byte) error {
	return g.xor(peers, g.stripes(role), into)
}

// blockSize is how much is taken from each source in turn. The block being summed then stays in the processor's cache.
const blockSize = 1 << 20

// xor fills a buffer with the XOR of some ranges. The longest is as long as the buffer, and the others count as padded
// with zeros.
func (g *Group) xor(peers Peers, ranges []Range, into []byte) error {
	ranges = slices.DeleteFunc(ranges, func(r Range) bool { return r.Size <= 0 })
	slices.SortStableFunc(ranges, func(a, b Range) int { return cmp.Compare(b.Size, a.Size) })
	sources := make([]io.ReadCloser, len(ranges))
	defer func() {
		for _, source := range sources {
			if source != nil {
				_ = source.Close()
			}
		}
	}()
	err := peers.Each(len(ranges), func(i int) (err error) {
		sources[i], err = withKeeper(g.Generation, ranges[i].Role, func(address string) (io.ReadCloser, error) {
			return peers.Open(address, ranges[i])
		})
		return err
	})
	if err != nil {
		return err
	}
	var scratch []byte
	if len(ranges) > 1 {
		scratch = make([]byte, min(blockSize, ranges[1].Size))
	}
	for offset := int64(0); offset < int64(len(into)); offset += blockSize {
		for i, r := range ranges {
			if r.Size <= offset {
				break
			}
			block := into[offset:min(offset+blockSize, r.Size)]
			if i == 0 {
				_, err = io.ReadFull(sources[i], block)
			} else if _, err = io.ReadFull(sources[i], scratch[:len(block)]); err == nil {
				subtle.XORBytes(block, block, scratch[:len(block)])
			}
			if err != nil {
				return fmt.Errorf("reading from %s: %w", g.Describe(r.Role), err)
			}
		}
	}
	return nil
}
