package snapshot

// This file has a keeper's address, and its answers to other keepers.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"syscall"

	"rankcall/engine/internal/endpoint"
	"rankcall/engine/internal/errs"
	"rankcall/engine/snapshot/internal/layout"
	"rankcall/engine/snapshot/internal/link"
	"rankcall/engine/snapshot/internal/local"
	"rankcall/engine/snapshot/internal/machine"
	"rankcall/engine/snapshot/internal/parity"
	"rankcall/engine/snapshot/internal/shm"
)

// network is a keeper's listener and links. It does not change; other settings get another.
type network struct {
	networkSettings
	address  string // The keeper's entry in a roster.
	bound    netip.AddrPort
	security endpoint.Security
	client   *link.Client
	stop     func()
	stopped  chan struct{}
}

// openNetwork returns nil if there is nothing to listen on. It is called without the lock.
func (k *Keeper) openNetwork(settings networkSettings) (*network, error) {
	security, err := endpoint.NewSecurity(settings.TLS, settings.Insecure, k.log)
	if err != nil || settings.Listen == "" {
		return nil, err
	}
	listener, err := k.listen(settings.Listen, security)
	if err != nil {
		return nil, err
	}
	n := &network{
		networkSettings: settings, bound: listener.Addr().(*net.TCPAddr).AddrPort(), security: security,
		client: &link.Client{Job: k.job, Security: security, Received: &k.received}, stopped: make(chan struct{}),
	}
	n.address = cmp.Or(settings.Advertise, withPort(settings.Listen, int(n.bound.Port())))
	if settings.ControlPort != 0 {
		// The controller starts only once ranks have joined. Whoever starts the keeper should learn now that it cannot.
		probe, err := k.listen(n.controlAddress(), security)
		if err != nil {
			_ = listener.Close()
			return nil, errs.Wrap(err, "the control port")
		}
		_ = probe.Close()
	}
	ctx, stop := context.WithCancel(context.Background())
	n.stop = stop
	go func() {
		defer close(n.stopped)
		(&link.Server{Job: k.job, Security: security, Store: store{k}, Sent: &k.sent, Log: k.log}).Serve(ctx, listener)
	}()
	return n, nil
}

// listen binds an address, which a lingering keeper of another job gives up.
func (k *Keeper) listen(address string, security endpoint.Security) (listener *endpoint.Listener, err error) {
	err = retryWhileInUse(func() error {
		listener, err = endpoint.Listen(address, security.MayExpose)
		if failed, is := errors.AsType[*net.OpError](err); is && errors.Is(err, syscall.EADDRINUSE) {
			wanted := failed.Addr.(*net.TCPAddr).AddrPort()
			k.askNeighbours(local.Request{Wanted: netip.AddrPortFrom(wanted.Addr().Unmap(), wanted.Port())})
			listener, err = endpoint.Listen(address, security.MayExpose)
		}
		return err
	})
	if errors.Is(err, syscall.EADDRINUSE) {
		err = fmt.Errorf("%w, by another program, or by a keeper that has ranks or readers", err)
	}
	return listener, err
}

// withPort replaces the port of an address that has been checked.
func withPort(address string, port int) string {
	host, _, _ := net.SplitHostPort(address)
	return net.JoinHostPort(host, strconv.Itoa(port))
}

func (n *network) controlAddress() string { return withPort(n.bound.String(), n.ControlPort) }

// ownAddress has the host at which the keeper reaches its own controller. An advertised address may only work from outside.
func (n *network) ownAddress() string {
	switch ip := n.bound.Addr(); {
	case !ip.IsUnspecified():
		return n.bound.String()
	case ip.Is4():
		return "127.0.0.1:0"
	default:
		return "[::1]:0"
	}
}

func (n *network) close() {
	if n != nil {
		n.stop()
		<-n.stopped
		n.client.Close()
	}
}

// findSelf returns the keeper's place among the addresses of a roster. A roster of one needs no network.
func (n *network) findSelf(addresses []string) (int, error) {
	if len(addresses) == 1 {
		return 0, nil
	}
	if n == nil {
		return 0, errs.Argument("the job has %d keepers, but the one on this machine was given no address to listen on", len(addresses))
	}
	self := -1
	for i, address := range addresses {
		if err := endpoint.Check(address, n.security.MayExpose); err != nil {
			return 0, errs.Wrap(err, "the list of keepers")
		}
		if !n.isOwn(address) {
			continue
		}
		if self >= 0 {
			return 0, errs.Argument("the list of keepers has this machine's twice, as %s and %s", addresses[self], address)
		}
		self = i
	}
	if self < 0 {
		return 0, errs.Argument("the list of keepers lacks this machine's, %s; if that is known by another address, have it advertise that", n.address)
	}
	return self, nil
}

func (n *network) isOwn(address string) bool {
	if n.Advertise != "" {
		return strings.EqualFold(address, n.Advertise)
	}
	return strings.EqualFold(address, n.address) || address == n.bound.String()
}

// store is the keeper as other keepers see it.
type store struct{ *Keeper }

func (k store) Manifest(ctx context.Context, generation layout.ID, role int) (manifest *layout.Manifest, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.mu.Await(ctx, func() bool {
		manifest, err = k.core.Manifest(generation, role)
		return !errors.As(err, new(machine.Waiting))
	})
	return manifest, err
}

func (k store) Open(r parity.Range) (stretches []link.Stretch, release func(), err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	extents, unuse, err := k.core.Open(r)
	if err != nil {
		return nil, nil, err
	}
	for _, extent := range extents {
		stretches = append(stretches, link.Stretch{Bytes: extent.Bytes(), File: extent.Buffer.(*shm.Buffer).File(), At: extent.At})
	}
	return stretches, func() { k.change(unuse) }, nil
}

func (k store) Controller(ctx context.Context, roster string) (link.Controller, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if !k.mu.Await(ctx, func() bool { return k.rounds != nil && k.rounds.id == roster }) {
		if own, _ := k.core.Roster(); own != nil && !k.core.Idle() {
			return link.Controller{}, errors.New("its ranks have another world size, run or list of keepers")
		}
		return link.Controller{}, errors.New("no rank has joined it")
	}
	return k.rounds.requestController(ctx)
}
