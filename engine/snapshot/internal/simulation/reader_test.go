package simulation

import (
	"bytes"
	"fmt"
	"io"

	"rankcall/engine/snapshot/internal/layout"
	"rankcall/engine/snapshot/internal/machine"
	"rankcall/engine/snapshot/internal/parity"
)

// reader has a hold, and reads through it.
type reader struct {
	keeper *keeper
	hold   *machine.Hold
	// run is the run in which the hold was taken and settled, or nil if a restart came between.
	run   *run
	place *parity.Generation
}

// hold takes a hold, and waits until its generation is committed.
func (k *keeper) hold(gone *bool, take func() (*machine.Hold, error)) (*reader, error) {
	r := &reader{keeper: k}
	err := k.await(gone, func() (err error) {
		r.hold, err = take()
		return err
	})
	if err != nil {
		return nil, err
	}
	r.run = k.started
	k.changed()
	err = k.await(gone, func() (err error) {
		if r.place, err = r.hold.Generation(); err != nil {
			k.job.tally["holds that had to be confirmed"]++
			return err
		}
		return r.hold.Committed()
	})
	if err != nil {
		r.release()
		return nil, err
	}
	if r.run != k.started {
		r.run = nil
	}
	k.job.tracef("a reader of %v holds %v", k, r.place.ID)
	k.job.noteHeld(r.place)
	return r, nil
}

func (r *reader) release() {
	r.hold.Release()
	r.keeper.changed()
}

// readRank reads all that a rank had, and has the oracle judge the outcome.
func (r *reader) readRank(rank int32) error {
	j, p, began := r.keeper.job, &peers{from: r.keeper}, r.keeper.job.now
	role := r.place.Placement.RoleOf(rank)
	written := j.generation(r.place.ID)
	group, err := parity.FindGroup(p, r.place, role)
	for _, want := range written.piecesOf(rank) {
		if err != nil {
			break
		}
		piece := group.Manifests[role].Find(rank, want.name)
		if piece < 0 {
			j.failf("%v lacks piece %q of rank %d", written, want.name, rank)
		}
		var got []byte
		if got, err = r.readPiece(p, group, role, piece); err == nil && !bytes.Equal(got, want.bytes()) {
			j.failf("wrong bytes in piece %q of rank %d in %v", want.name, rank, written)
		}
	}
	if err != nil {
		j.tally["failed reads"]++
		if !p.disturbed && j.mustBeReadable(r, role, began) {
			j.failf("a reader of %v cannot read rank %d of %v, which it holds: %v", r.keeper, rank, written, err)
		}
	}
	return err
}

func (r *reader) readPiece(p *peers, group *parity.Group, role, piece int) ([]byte, error) {
	k, manifest := r.keeper, group.Manifests[role]
	local := func(_ int64, into []byte) error {
		extents, release, err := k.core.OpenReplica(group.ID, manifest, piece)
		if err != nil {
			return err
		}
		stream := p.stream(k, extents, release)
		defer stream.Close()
		_, err = io.ReadFull(stream, into)
		return err
	}
	into := make([]byte, manifest.Sizes[piece])
	var failures []error
	for i, source := range append([]parity.Source{local}, group.Sources(p, role, piece)...) {
		err := source(0, into)
		if err == nil && layout.Checksum(into) != manifest.Checksums[piece] {
			k.job.tally["damaged copies passed over"]++
			err = parity.ErrDamaged
		}
		if err == nil {
			k.job.tally[[...]string{"pieces read locally", "pieces read from their keeper", "pieces read from parity or a replica"}[min(i, 2)]]++
			return into, nil
		}
		failures = append(failures, err)
	}
	return nil, fmt.Errorf("every source has failed: %q", failures)
}

// startReader is a program that holds a generation for a while, as one that writes it to disk does.
func (j *job) startReader(k *keeper, take func() (*machine.Hold, error)) {
	j.readers++
	j.spawn(0, func() {
		defer func() { j.readers, j.commitsAtRelease = j.readers-1, j.commits }()
		var gone bool
		self := j.current
		j.after(horizon, func() { gone = true; j.wake(self) })
		r, err := k.hold(&gone, take)
		if err != nil {
			return
		}
		for range 2 {
			j.sleep(j.IntN(80))
			if r.readRank(j.Int32N(int32(r.place.Placement.World))) == nil && r.place.ID != k.committed {
				j.tally["reads of a held generation after a newer commit"]++
			}
		}
		r.release()
	})
}

// startProgram starts a reader that is no rank.
func (j *job) startProgram() {
	k := j.anyKeeper()
	j.startReader(k, k.core.HoldNewest)
}
