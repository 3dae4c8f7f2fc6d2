package machine

// This file has a machine's part of one generation, and the life of its buffers.

import (
	"errors"
	"fmt"
	"slices"
	"sort"

	"rankcall/engine/snapshot/internal/layout"
	"rankcall/engine/snapshot/internal/parity"
)

// A part's buffers are kept under the rank that wrote each, or under one of these.
const (
	parityBuffer  int32 = -1
	rebuiltBuffer int32 = -2
)

// part is one role's data and parity.
type part struct {
	*parity.Generation
	role    int
	buffers map[int32]Buffer
	// manifest is set once the data is complete and has its checksums, and group once the parity is complete too.
	manifest *layout.Manifest
	data     extents
	group    *parity.Group

	task *Task // That fills the part, while it runs.
	// users counts the tasks and transfers that use the buffers without the lock. A dropped part keeps them until then.
	users   int
	dropped bool
}

func newPart(generation *parity.Generation, role int) *part {
	return &part{Generation: generation, role: role, buffers: map[int32]Buffer{}}
}

func sizeOf(buffers map[int32]Buffer) (size int64) {
	for _, buffer := range buffers {
		size += int64(len(buffer.Bytes()))
	}
	return size
}

// Extent is a stretch of a buffer.
type Extent struct {
	Buffer   Buffer
	At, Size int64
}

func (e Extent) Bytes() []byte { return e.Buffer.Bytes()[e.At:][:e.Size] }

// extents is stretches of buffers that read as one.
type extents struct {
	list []Extent
	ends []int64
}

func (e *extents) add(extent Extent) {
	e.list, e.ends = append(e.list, extent), append(e.ends, e.size()+extent.Size)
}

func (e *extents) size() int64 {
	if len(e.ends) == 0 {
		return 0
	}
	return e.ends[len(e.ends)-1]
}

// slice returns a stretch, which must be within the whole.
func (e *extents) slice(offset, size int64) (found []Extent) {
	for i := sort.Search(len(e.ends), func(i int) bool { return e.ends[i] > offset }); size > 0; i++ {
		extent := e.list[i]
		skip := offset - (e.ends[i] - extent.Size)
		extent.At, extent.Size = extent.At+skip, min(extent.Size-skip, size)
		found, offset, size = append(found, extent), offset+extent.Size, size-extent.Size
	}
	return found
}

// drop forgets a part, and stops the task that fills it.
func (k *Keeper) drop(p *part) {
	k.parts = slices.DeleteFunc(k.parts, func(other *part) bool { return other == p })
	p.dropped = true
	if p.task != nil && p.task.Cancel != nil {
		p.task.Cancel()
	}
	k.inUse = append(k.inUse, p)
	k.recycle(p)
}

// use keeps a part's buffers until the returned function is called.
func (k *Keeper) use(p *part) (release func()) {
	p.users++
	return func() {
		p.users--
		k.recycle(p)
	}
}

// recycle takes the buffers of a dropped part once nothing uses them. They become the spare unless the keeper has its
// second generation's memory already.
func (k *Keeper) recycle(p *part) {
	if !p.dropped || p.users > 0 {
		return
	}
	k.inUse = slices.DeleteFunc(k.inUse, func(other *part) bool { return other == p })
	if k.run != nil && k.run.draft == nil && len(k.spare) == 0 && len(k.parts) < 3 {
		k.spare = p.buffers
	} else {
		for _, buffer := range p.buffers {
			buffer.Free()
		}
	}
	p.buffers = nil
}

// awaitsBuffers reports that a draft had better wait for the buffers of a part that is being dropped. The directive that
// drops it and the end of a cancelled task come soon. The end of a transfer to a dead machine may not, so that is waited
// for only if memory is short.
func (k *Keeper) awaitsBuffers() bool {
	if k.newest != nil && len(k.unneeded()) > 0 {
		return true
	}
	return slices.ContainsFunc(k.inUse, func(p *part) bool { return p.task != nil || !k.config.Memory.Fits(sizeOf(p.buffers)) })
}

func (k *Keeper) freeSpare(except ...int32) {
	for key, buffer := range k.spare {
		if !slices.Contains(except, key) {
			buffer.Free()
			delete(k.spare, key)
		}
	}
}

// allocate returns a buffer, which is the spare one of this key if there is one. It releases the lock.
func (k *Keeper) allocate(key int32, size int64) (buffer Buffer, err error) {
	old := k.spare[key]
	delete(k.spare, key)
	k.config.Unlocked(func() { buffer, err = k.config.Memory.Resize(old, size) })
	if err != nil && len(k.spare) > 0 {
		// The other spare buffers may be larger than this draft needs them.
		k.freeSpare()
		return k.allocate(key, size)
	}
	return buffer, err
}

var errNoPart = errors.New("its keeper does not have that generation")

// findPart returns the part of a generation whose data is complete, or nil.
func (k *Keeper) findPart(id layout.ID) *part {
	for _, p := range k.parts {
		if p.ID == id {
			return p
		}
	}
	if k.run != nil && k.run.draft != nil && k.run.draft.ID == id && k.run.draft.manifest != nil {
		return k.run.draft.part
	}
	return nil
}

// Manifest returns a role's manifest, if this keeper has that role or is in its group. It waits for a draft that the
// keeper's ranks may yet finish.
func (k *Keeper) Manifest(id layout.ID, role int) (*layout.Manifest, error) {
	p, r := k.findPart(id), k.run
	switch {
	case p != nil && p.role == role:
		return p.manifest, nil
	case p != nil && p.group != nil && p.group.Manifests[role] != nil:
		return p.group.Manifests[role], nil
	case p == nil && r != nil && r.id.At(id.Turn) == id && r.role == role && r.mayFinish(id.Turn):
		return nil, Waiting("its ranks have not finished the step")
	}
	return nil, errNoPart
}

// Open returns a range of this keeper's own role. The extents may be read without the lock until release is called.
func (k *Keeper) Open(r parity.Range) (found []Extent, release func(), err error) {
	p := k.findPart(r.Generation)
	if p == nil || p.role != r.Role || r.Parity && p.group == nil {
		return nil, nil, errNoPart
	}
	area := p.data
	if r.Parity {
		area = extents{}
		if buffer := p.buffers[parityBuffer]; buffer != nil {
			area.add(Extent{buffer, 0, int64(len(buffer.Bytes()))})
		}
	}
	if r.Offset < 0 || r.Size < 0 || r.Size > area.size()-r.Offset {
		return nil, nil, fmt.Errorf("%d bytes from %d are outside the %d that its keeper has", r.Size, r.Offset, area.size())
	}
	return area.slice(r.Offset, r.Size), k.use(p), nil
}

// OpenReplica is [Keeper.Open] for this machine's copy of a piece in any machine's manifest.
func (k *Keeper) OpenReplica(id layout.ID, manifest *layout.Manifest, piece int) (found []Extent, release func(), err error) {
	if p := k.findPart(id); p != nil {
		if own := p.manifest.FindReplica(manifest, piece); own >= 0 {
			return k.Open(parity.Range{Generation: id, Role: p.role, Offset: p.manifest.Offset(own), Size: p.manifest.Sizes[own]})
		}
	}
	return nil, nil, errNoPart
}
