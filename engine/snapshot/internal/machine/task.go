package machine

// This file has the work that fills a part in the background: protecting a draft, and rebuilding a lost role.

import (
	"errors"
	"fmt"

	"go.uber.org/zap"

	"rankcall/engine/snapshot/internal/coordinator"
	"rankcall/engine/snapshot/internal/layout"
	"rankcall/engine/snapshot/internal/parity"
)

// Task is slow work that needs other keepers.
type Task struct {
	// Cancel, if the owner sets it, is called when the task is no longer needed.
	Cancel func()

	keeper *Keeper
	part   *part
	work   func(parity.Peers) error
}

func (k *Keeper) startTask(p *part, work func(parity.Peers) error) {
	p.task = &Task{keeper: k, part: p, work: work}
	k.config.Start(p.task)
}

// Try does the work. An error means that another keeper failed it, and that Try must be called again after a pause.
// Try releases the lock, and uses peers only then.
func (t *Task) Try(peers parity.Peers) error {
	if t.part.dropped {
		return nil
	}
	defer t.keeper.use(t.part)()
	if err := t.work(peers); err != nil && !t.part.dropped {
		return err
	}
	t.part.task = nil
	return nil
}

var errDropped = errors.New("the part is no longer needed")

// slowly runs work without the lock. It fails if the part has been dropped meanwhile, so that a task never goes on to
// change a run that has moved on.
func (k *Keeper) slowly(p *part, work func() error) (err error) {
	k.config.Unlocked(func() { err = work() })
	if p.dropped {
		return errDropped
	}
	return err
}

// attach gives a part a buffer, unless an earlier try has.
func (k *Keeper) attach(p *part, key int32, size int64) ([]byte, error) {
	if p.buffers[key] == nil {
		buffer, err := k.allocate(key, size)
		if err != nil {
			return nil, err
		}
		p.buffers[key] = buffer
	}
	if p.dropped {
		return nil, errDropped
	}
	return p.buffers[key].Bytes(), nil
}

func (k *Keeper) store(p *part, group *parity.Group) {
	p.group = group
	k.parts = append(k.parts, p)
	k.freeSpare()
}

// protect takes a draft from filled to stored.
func (r *run) protect(d *draft, peers parity.Peers) error {
	k := r.keeper
	giveUp := func(cause error) error {
		if !d.dropped {
			d.stage = coordinator.Aborted
			if cause != nil {
				_ = r.fail(d.ID.Turn, cause)
			}
		}
		return nil
	}
	if d.manifest == nil {
		if err := r.seal(d); err != nil {
			return giveUp(err)
		}
	}

	var group *parity.Group
	var mismatch error
	d.trouble = k.slowly(d.part, func() (err error) {
		if group, err = parity.FetchGroup(peers, d.Generation, d.role, func(role int) int { return role }); err == nil {
			mismatch = layout.CheckGroup(group.Roles, group.Manifests)
		}
		return err
	})
	if d.trouble != nil {
		return d.trouble
	}
	if mismatch != nil {
		return giveUp(mismatch)
	}
	if size := group.ParitySize(d.role); size > 0 {
		d.sizes[parityBuffer] = size
		into, err := k.attach(d.part, parityBuffer, size)
		switch {
		case err != nil && r.mayAbandon(d):
			d.starved = true
			return giveUp(nil)
		case err != nil:
			return giveUp(fmt.Errorf("the parity on %s: %w", d.Describe(d.role), err))
		}
		if d.trouble = k.slowly(d.part, func() error { return group.ComputeParity(peers, d.role, into) }); d.trouble != nil {
			return d.trouble
		}
	}
	d.stage = coordinator.Stored
	k.store(d.part, group)
	return nil
}

// seal gives a filled draft its manifest, after which the keepers of its group may read its data.
func (r *run) seal(d *draft) error {
	var manifest *layout.Manifest
	var written []layout.Extent
	err := r.keeper.slowly(d.part, func() (err error) {
		manifest, written, err = layout.Merge(d.Placement, d.role, d.Step, d.declarations)
		return err
	})
	if err != nil {
		return err
	}
	r.bulk = len(r.roster.Addresses) > 1 && manifest.Protected() > r.keeper.config.SmallBytes
	var data extents
	for _, extent := range written {
		data.add(Extent{d.buffers[extent.Rank], extent.At, extent.Size})
	}
	err = r.keeper.slowly(d.part, func() error {
		for piece, size := range manifest.Sizes {
			var stretches [][]byte
			for _, extent := range data.slice(manifest.Offset(piece), size) {
				stretches = append(stretches, extent.Bytes())
			}
			manifest.Checksums[piece] = layout.Checksum(stretches...)
		}
		return nil
	})
	if err == nil {
		d.manifest, d.data = manifest, data
	}
	return err
}

// rebuildPart recovers the data of the lost role that the keeper was given, and then its parity. If there is no memory or
// the group's bytes are damaged, the run starts all the same, and readers get from parity what they can.
func (r *run) rebuildPart(peers parity.Peers) error {
	k, p := r.keeper, r.rebuild
	giveUp := func(cause error) error {
		if !p.dropped {
			k.config.Log.Error("cannot rebuild a lost machine", zap.String("machine", p.Describe(p.role)), zap.Error(cause))
			r.rebuild = nil
			k.drop(p)
		}
		return nil
	}
	var group *parity.Group
	if err := k.slowly(p, func() (err error) { group, err = parity.FindGroup(peers, p.Generation, p.role); return err }); err != nil {
		return err
	}
	manifest := group.Manifests[p.role]
	data, err := k.attach(p, rebuiltBuffer, manifest.Size())
	if err != nil {
		return giveUp(err)
	}
	sum, err := k.attach(p, parityBuffer, group.ParitySize(p.role))
	if err != nil {
		return giveUp(err)
	}
	err = k.slowly(p, func() error {
		steps := []func() error{
			func() error { return group.Rebuild(peers, p.role, data) },
			func() error { return group.ComputeParity(peers, p.role, sum) },
		}
		return peers.Each(len(steps), func(i int) error { return steps[i]() })
	})
	if errors.Is(err, parity.ErrDamaged) {
		return giveUp(err)
	}
	if err != nil {
		return err
	}
	p.manifest = manifest
	p.data.add(Extent{p.buffers[rebuiltBuffer], 0, manifest.Size()})
	k.store(p, group)
	r.rebuild = nil
	k.config.Log.Info("rebuilt a lost machine", zap.String("machine", p.Describe(p.role)), zap.Int64("step", p.Step))
	return nil
}
