package simulation

import (
	"cmp"
	"errors"
	"io"

	"rankcall/engine/snapshot/internal/layout"
	"rankcall/engine/snapshot/internal/machine"
	"rankcall/engine/snapshot/internal/parity"
)

var errLink = errors.New("the connection has broken")

// peers is the network, as one task or reader sees it.
type peers struct {
	from       *keeper
	cancelled  bool
	disturbed  bool      // A connection to a live keeper has broken.
	generation layout.ID // The last that was asked about.
}

// reach lets time pass, and fails if the keeper cannot be reached then.
func (p *peers) reach(k *keeper) error {
	j := p.from.job
	j.mayPause()
	switch {
	case k.dead || p.from.dead || p.cancelled:
		return errGone
	case k != p.from && (j.now < p.from.silentUntil || j.mishap(300)):
		p.disturbed = true
		return errLink
	}
	return nil
}

func (p *peers) Manifest(address string, id layout.ID, role int) (manifest *layout.Manifest, err error) {
	j, k := p.from.job, p.from.job.at[address]
	p.generation = id
	if err := p.reach(k); err != nil {
		return nil, err
	}
	err = k.await(&p.cancelled, func() (err error) {
		manifest, err = k.core.Manifest(id, role)
		return err
	})
	if err != nil || k == p.from || !j.encodes {
		return manifest, err
	}
	sent := *manifest
	if p.from.indexes[sent.IndexHash] {
		sent.Index = nil
	}
	received, size := overWire(j, &sent)
	received.Index = cmp.Or(received.Index, manifest.Index)
	p.from.indexes[sent.IndexHash] = true
	k.traffic.manifests += size
	if err := received.Check(); err != nil {
		j.failf("a manifest of %v is refused: %v", k, err)
	}
	return received, nil
}

func (p *peers) Open(address string, r parity.Range) (io.ReadCloser, error) {
	k := p.from.job.at[address]
	if err := p.reach(k); err != nil {
		return nil, err
	}
	extents, release, err := k.core.Open(r)
	if err != nil {
		return nil, err
	}
	return p.stream(k, extents, release), nil
}

// Each makes the calls one after another, from any of them.
func (p *peers) Each(n int, do func(i int) error) (first error) {
	start := p.from.job.IntN(n + 1)
	for i := range n {
		first = cmp.Or(first, do((start+i)%n))
	}
	return first
}

// stream reads a keeper's memory without its lock.
type stream struct {
	peers   *peers
	keeper  *keeper
	extents []machine.Extent
	release func()
}

func (p *peers) stream(k *keeper, extents []machine.Extent, release func()) *stream {
	k.streams++
	return &stream{p, k, extents, release}
}

func (s *stream) Read(into []byte) (n int, err error) {
	if err := s.peers.reach(s.keeper); err != nil {
		return 0, err
	}
	for n < len(into) && len(s.extents) > 0 {
		extent := &s.extents[0]
		copied := copy(into[n:], extent.Bytes())
		n, extent.At, extent.Size = n+copied, extent.At+int64(copied), extent.Size-int64(copied)
		if extent.Size == 0 {
			s.extents = s.extents[1:]
		}
	}
	if s.keeper != s.peers.from {
		s.keeper.traffic.state += n
	}
	if n < len(into) {
		return n, io.EOF
	}
	return n, nil
}

func (s *stream) Close() error {
	s.keeper.streams--
	s.release()
	if len(s.keeper.waiters) > 0 {
		s.keeper.changed()
	}
	return nil
}
