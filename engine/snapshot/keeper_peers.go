package snapshot

import (
	"cmp"
	"context"
	"io"
	"net"
	"sync"

	"rankcall/engine/snapshot/internal/layout"
	"rankcall/engine/snapshot/internal/link"
	"rankcall/engine/snapshot/internal/parity"
)

// peers is how a task or a reader reaches the keepers of a generation. It is used without the keeper's lock.
//
// It looks in this keeper first, whatever the address, because a generation may have been written under other addresses
// than the keepers have now.
type peers struct {
	ctx    context.Context
	keeper *Keeper
	// unreachable, unless nil, remembers the error of each address that could not be asked.
	unreachable *sync.Map
}

func (p peers) Manifest(address string, generation layout.ID, role int) (*layout.Manifest, error) {
	k := p.keeper
	k.mu.Lock()
	manifest, err := k.core.Manifest(generation, role)
	k.mu.Unlock()
	if err != nil {
		err = p.ask(address, err, func(client *link.Client) (err error) {
			manifest, err = client.Manifest(p.ctx, address, generation, role)
			return err
		})
	}
	return manifest, err
}

func (p peers) Open(address string, r parity.Range) (source io.ReadCloser, err error) {
	stretches, release, err := store{p.keeper}.Open(r)
	if err == nil {
		own := &ownRange{release: release}
		for _, stretch := range stretches {
			own.Buffers = append(own.Buffers, stretch.Bytes)
		}
		return own, nil
	}
	err = p.ask(address, err, func(client *link.Client) (err error) {
		source, err = client.Open(p.ctx, address, r)
		return err
	})
	return source, err
}

// ask sends a request to another keeper. If the address is not another's, it returns this keeper's own error.
func (p peers) ask(address string, own error, request func(*link.Client) error) error {
	p.keeper.mu.Lock()
	n := p.keeper.network
	p.keeper.mu.Unlock()
	if n == nil || address == "" || n.isOwn(address) {
		return own
	}
	if p.unreachable == nil {
		return request(n.client)
	}
	if err, failed := p.unreachable.Load(address); failed {
		return err.(error)
	}
	err := request(n.client)
	if err != nil && !link.IsRefusal(err) {
		p.unreachable.Store(address, err)
	}
	return err
}

func (peers) Each(n int, do func(i int) error) error {
	errs := make([]error, n)
	var calls sync.WaitGroup
	for i := range n {
		if i == n-1 {
			errs[i] = do(i)
		} else {
			calls.Go(func() { errs[i] = do(i) })
		}
	}
	calls.Wait()
	return cmp.Or(errs...)
}

// ownRange reads this keeper's own memory.
type ownRange struct {
	net.Buffers
	release func()
}

func (r *ownRange) Close() error {
	r.release()
	return nil
}
