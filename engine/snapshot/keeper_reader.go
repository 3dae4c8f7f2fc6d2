package snapshot

// This file has the keeper's side of a [Generation]. A reader has a connection of its own, which is its hold: the
// generation is let go when the connection ends, for whatever reason.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"rankcall/engine/internal/errs"
	"rankcall/engine/snapshot/internal/layout"
	"rankcall/engine/snapshot/internal/local"
	"rankcall/engine/snapshot/internal/machine"
	"rankcall/engine/snapshot/internal/parity"
	"rankcall/engine/snapshot/internal/shm"
)

type reader struct {
	keeper     *Keeper
	hold       *machine.Hold
	generation *parity.Generation
	groups     sync.Map // From a role to its *parity.Group.
	// unreachable has the error of each address that has failed, so that a lost machine costs one timeout and not one
	// for each piece.
	unreachable sync.Map
}

// openReader takes a hold, and answers with the connection for it. The lock is held.
func (k *Keeper) openReader(c *call, take func() (*machine.Hold, error)) error {
	r := &reader{keeper: k}
	err := k.await(c.ctx, c.tell, func() (err error) { r.hold, err = take(); return err })
	if err != nil {
		return err
	}
	var conn *local.Conn
	if err = k.await(c.ctx, c.tell, func() (err error) { r.generation, err = r.hold.Generation(); return err }); err == nil {
		conn, err = c.attachConnection()
	}
	if err != nil {
		r.hold.Release()
		k.changed()
		return err
	}
	c.answer.Step, c.answer.World = r.generation.Step, r.generation.Placement.World
	k.goroutines.Go(func() {
		k.serve(conn, r.handle)
		k.change(r.hold.Release)
	})
	return nil
}

func (r *reader) handle(c *call) error {
	k := r.keeper
	k.mu.Lock()
	err := k.await(c.ctx, c.tell, r.hold.Committed)
	k.mu.Unlock()
	if err != nil || c.Op == local.OpWait {
		return err
	}
	role := r.generation.Placement.RoleOf(c.Rank)
	if role < 0 {
		return errs.Argument("step %d was written by %d ranks, and has no rank %d", r.generation.Step, r.generation.Placement.World, c.Rank)
	}
	group, err := r.group(c.ctx, role)
	switch {
	case err != nil:
		return r.lost(c.ctx, fmt.Sprint("the pieces of rank ", c.Rank), err)
	case c.Op == local.OpPieces:
		c.answer.Names, c.answer.Sizes = list(group.Manifests[role], c.Rank)
		return nil
	case c.Op == local.OpRead:
		return r.read(c, group, role)
	case c.Op == local.OpLocate:
		return r.locate(c, group.Manifests[role])
	default:
		return errs.Argument("%q is not a request of a reader", c.Op)
	}
}

func (r *reader) peers(ctx context.Context) peers { return peers{ctx, r.keeper, &r.unreachable} }

// lost names what cannot be read. The next read tries every keeper again.
func (r *reader) lost(ctx context.Context, what string, cause error) error {
	r.unreachable.Clear()
	return cmp.Or(context.Cause(ctx), fmt.Errorf("%w: step %d lacks %s: %v", ErrLost, r.generation.Step, what, cause))
}

func (r *reader) group(ctx context.Context, role int) (*parity.Group, error) {
	if known, found := r.groups.Load(role); found {
		return known.(*parity.Group), nil
	}
	group, err := parity.FindGroup(r.peers(ctx), r.generation, role)
	if err != nil {
		return nil, err
	}
	for _, member := range group.Roles {
		r.groups.Store(member, group)
	}
	return group, nil
}

// list returns the pieces of a rank, in the order of their names.
func list(manifest *layout.Manifest, rank int32) (names []string, sizes []int64) {
	var pieces []int
	for piece := range manifest.Sizes {
		if slices.Contains(manifest.Set(piece).Ranks, rank) {
			pieces = append(pieces, piece)
		}
	}
	slices.SortFunc(pieces, func(a, b int) int { return strings.Compare(manifest.Name(a), manifest.Name(b)) })
	for _, piece := range pieces {
		names, sizes = append(names, manifest.Name(piece)), append(sizes, manifest.Sizes[piece])
	}
	return names, sizes
}

// read answers with a piece from the first of its sources that the reader has not tried. Source 0 is this machine's
// memory, and the others are those of [parity.Group.Sources].
func (r *reader) read(c *call, group *parity.Group, role int) error {
	manifest := group.Manifests[role]
	piece := manifest.Find(c.Rank, c.Name)
	switch {
	case piece < 0:
		return errs.Argument("rank %d had no piece %q in step %d", c.Rank, c.Name, manifest.Step)
	case manifest.Sizes[piece] != c.Size:
		return errs.Argument("piece %q of rank %d has %d bytes, not %d", c.Name, c.Rank, manifest.Sizes[piece], c.Size)
	}
	c.answer.Checksum = manifest.Checksums[piece]
	if c.Source == 0 {
		if found, err := r.attachBuffers(c, manifest, piece); found {
			return err
		}
	}
	c.answer.Source, c.answer.Streamed = max(c.Source, 1), true
	sources := group.Sources(r.peers(c.ctx), role, piece)
	if c.answer.Source > len(sources) {
		return r.lost(c.ctx, manifest.Describe(piece), parity.ErrDamaged)
	}
	stream, err := c.attachConnection()
	if err != nil {
		return err
	}
	r.keeper.goroutines.Go(func() {
		defer stream.Close()
		defer context.AfterFunc(c.ctx, func() { _ = stream.Close() })()
		if err := send(stream, sources[max(c.Source, 1)-1:], c.Size); err != nil {
			if c.Source > 0 {
				err = fmt.Errorf("%w; %w", parity.ErrDamaged, err)
			}
			_ = stream.Send(local.Answer{Failure: local.FailureOf(r.lost(c.ctx, manifest.Describe(piece), err))})
		}
	})
	return nil
}

// attachBuffers answers with the files of this machine's copy of a piece, if it has one. The hold keeps their bytes.
func (r *reader) attachBuffers(c *call, manifest *layout.Manifest, piece int) (found bool, err error) {
	k := r.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	extents, release, err := k.core.OpenReplica(r.generation.ID, manifest, piece)
	if err != nil {
		return false, nil
	}
	defer release()
	for _, extent := range extents {
		file, err := extent.Buffer.(*shm.Buffer).Open()
		if err != nil {
			return true, err
		}
		c.files, c.answer.Extents = append(c.files, file), append(c.answer.Extents, local.Extent{At: extent.At, Size: extent.Size})
	}
	return true, nil
}

// locate answers with the locations of a rank's pieces that this machine has. It leaves out those that would need more
// files than an answer can carry.
func (r *reader) locate(c *call, manifest *layout.Manifest) error {
	for piece := range manifest.Sizes {
		if slices.Contains(manifest.Set(piece).Ranks, c.Rank) {
			if err := r.attachLocation(c, manifest, piece); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *reader) attachLocation(c *call, manifest *layout.Manifest, piece int) error {
	k := r.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	extents, release, err := k.core.OpenReplica(r.generation.ID, manifest, piece)
	if err != nil {
		return nil // Only another machine has the piece.
	}
	defer release()
	location := local.Location{Name: manifest.Name(piece), Size: manifest.Sizes[piece], Checksum: manifest.Checksums[piece]}
	for _, extent := range extents {
		buffer := extent.Buffer.(*shm.Buffer)
		if !slices.Contains(c.answer.Buffers, buffer.ID) {
			if len(c.files) == layout.MaxCopiers {
				return nil
			}
			file, err := buffer.Open()
			if err != nil {
				return err
			}
			c.files, c.answer.Buffers = append(c.files, file), append(c.answer.Buffers, buffer.ID)
		}
		location.Extents = append(location.Extents, local.Extent{Buffer: buffer.ID, At: extent.At, Size: extent.Size})
	}
	c.answer.Locations = append(c.answer.Locations, location)
	return nil
}

// send streams a piece, each block after an empty answer. It goes on to the next source when one fails, and returns the
// errors of all if none is left. A reader that has gone is no error.
func send(stream *local.Conn, sources []parity.Source, size int64) error {
	var failures []string
	buffer := make([]byte, min(size, local.BlockSize))
	for offset := int64(0); offset < size; {
		if len(sources) == 0 {
			return errors.New(strings.Join(failures, "; "))
		}
		block := buffer[:min(size-offset, local.BlockSize)]
		if err := sources[0](offset, block); err != nil {
			failures, sources = append(failures, err.Error()), sources[1:]
			continue
		}
		if stream.Send(local.Answer{}) != nil || stream.SendBytes(block) != nil {
			return nil
		}
		offset += int64(len(block))
	}
	return nil
}
