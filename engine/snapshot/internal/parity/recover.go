package parity

// This file gets a machine's pieces: from its keeper, from a replica, or from parity.

import (
	"errors"
	"fmt"

	"rankcall/engine/snapshot/internal/layout"
)

// ErrDamaged says that bytes do not have their piece's checksum.
var ErrDamaged = errors.New("its checksum is wrong")

// Source is a way to fill a buffer with a piece's bytes from some offset. The bytes are not checked.
type Source func(offset int64, into []byte) error

// Sources returns the ways to get a piece of a role, the cheapest first: the role's own keeper, and then either its
// replicas or parity.
func (g *Group) Sources(peers Peers, role, piece int) []Source {
	manifest := g.Manifests[role]
	fetch := func(holder int, start int64) Source {
		return func(offset int64, into []byte) error {
			return g.xor(peers, []Range{{Generation: g.ID, Role: holder, Offset: start + offset, Size: int64(len(into))}}, into)
		}
	}
	sources := []Source{fetch(role, manifest.Offset(piece))}
	if len(manifest.Set(piece).Replicas) == 0 && len(g.Roles) > 1 {
		return append(sources, func(offset int64, into []byte) error {
			return g.fromParity(peers, role, manifest.Offset(piece)+offset, into)
		})
	}
	for _, holder := range manifest.Set(piece).Replicas {
		if other := g.Manifests[holder]; other != nil {
			if replica := other.FindReplica(manifest, piece); replica >= 0 {
				sources = append(sources, fetch(holder, other.Offset(replica)))
			}
		}
	}
	return sources
}

// fromParity recovers a stretch of a role's data without that role's keeper.
func (g *Group) fromParity(peers Peers, role int, offset int64, into []byte) error {
	return peers.Each(len(g.Roles), func(i int) error {
		holder := g.Roles[i]
		if holder == role {
			return nil
		}
		lost := g.stripe(role, holder)
		from, to := max(offset, lost.Offset), min(offset+int64(len(into)), lost.Offset+lost.Size)
		if from >= to {
			return nil
		}
		skip, size := from-lost.Offset, to-from
		ranges := []Range{{Generation: g.ID, Role: holder, Parity: true, Offset: skip, Size: size}}
		for _, stripe := range g.stripes(holder) {
			if stripe.Role != role {
				stripe.Offset, stripe.Size = stripe.Offset+skip, min(stripe.Size-skip, size)
				ranges = append(ranges, stripe)
			}
		}
		return g.xor(peers, ranges, into[from-offset:to-offset])
	})
}

// Rebuild fills a buffer with all the data of a lost role, and checks it.
func (g *Group) Rebuild(peers Peers, role int, data []byte) error {
	manifest := g.Manifests[role]
	if err := g.fromParity(peers, role, 0, data[:manifest.Protected()]); err != nil {
		return err
	}
	for piece, want := range manifest.Checksums {
		bytes := data[manifest.Offset(piece):][:manifest.Sizes[piece]]
		check := func() error {
			if layout.Checksum(bytes) != want {
				return ErrDamaged
			}
			return nil
		}
		var err error
		if len(manifest.Set(piece).Replicas) == 0 {
			err = check()
		} else {
			err = fmt.Errorf("no replica matches it: %w", ErrDamaged)
			for _, replica := range g.Sources(peers, role, piece)[1:] {
				if err = replica(0, bytes); err == nil {
					err = check()
				}
				if err == nil {
					break
				}
			}
		}
		if err != nil {
			return fmt.Errorf("%s: %w", manifest.Describe(piece), err)
		}
	}
	return nil
}
