package dgl

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"rankcall/engine/action"
	"rankcall/engine/internal/errs"
)

const (
	// A failed incoming connection does not say which peer it came from. namingTimeout is how long a node then waits
	// for an outgoing connection to fail too, since that one has the peer's id.
	namingTimeout = time.Second
	// relayTimeout is how long a failing node may take to send its cause to its peers, and how long they may take to
	// read it.
	relayTimeout = 200 * time.Millisecond
	// relayPrefix begins the only bytes that ever go from a receiver to a sender. DGL's senders never read them.
	relayPrefix = "rankcall: "
	maxCause    = 400
)

// Node is one process of a distributed DGL job, with a connection to each of its peers and one from each. It fails as
// soon as any peer dies, even while nothing is sent or received.
//
// A node that fails tells its peers the cause, and closes its sender and its receiver. So the failure spreads through
// the job, and every node names the process that died first, by the id under which its receiver was connected.
//
// It is safe for concurrent use.
type Node struct {
	sender   *Sender
	receiver *Receiver
	peerRole string

	// lifetime ends with the failure as its cause, or with [ErrClosed].
	lifetime context.Context
	end      context.CancelCauseFunc
	ending   sync.Once
	watching sync.WaitGroup

	pulling sync.Mutex
	pull    *pullProgress // Nil unless the last pull is unfinished.
}

// NewNode watches a sender and a receiver, which can have only one node. peerRole is "server" or "client".
func NewNode(sender *Sender, receiver *Receiver, peerRole string) (*Node, error) {
	if peerRole != "server" && peerRole != "client" {
		return nil, errs.Argument(`a node's peers are "server" or "client", not %.64q`, peerRole)
	}
	if sender.hasNode.Swap(true) {
		return nil, errs.State("the sender has a node already")
	}
	if receiver.hasNode.Swap(true) {
		sender.hasNode.Store(false)
		return nil, errs.State("the receiver has a node already")
	}
	n := &Node{sender: sender, receiver: receiver, peerRole: peerRole}
	n.lifetime, n.end = context.WithCancelCause(context.Background())
	n.watching.Go(n.watch)
	return n, nil
}

// firstFailure takes the failures of a sender's or a receiver's connections, and keeps the first.
type firstFailure chan *PeerError

func (f firstFailure) report(err *PeerError) {
	select {
	case f <- err:
	default:
	}
}

// relayedCause is the cause that a peer has given for its end.
type relayedCause string

func (c relayedCause) Error() string { return "it has failed, because " + string(c) }

func (n *Node) watch() {
	var unnamed *PeerError
	var unnamedExpired <-chan time.Time
	for {
		select {
		case failure := <-n.sender.failures:
			if cause, isRelayed := errors.AsType[relayedCause](failure); isRelayed {
				n.Fail(string(cause))
			} else {
				n.Fail(fmt.Sprintf("%s %d has died (at %s: %v)", n.peerRole, failure.ID, failure.Address, failure.Cause))
			}
			return
		case failure := <-n.receiver.failures:
			if unnamed == nil {
				unnamed, unnamedExpired = failure, time.After(namingTimeout)
			}
		case <-unnamedExpired: // As when a client dies before it has an id.
			n.Fail(fmt.Sprintf("the %s that sent from %s has failed: %v", n.peerRole, unnamed.Address, unnamed.Cause))
			return
		case <-n.lifetime.Done():
			return
		}
	}
}

// Fail ends the job for a cause of this process's own, unless the node has ended already.
func (n *Node) Fail(cause string) {
	n.ending.Do(func() {
		cause = strings.ToValidUTF8(cause[:min(len(cause), maxCause)], "")
		// The peers are told before this process is, because it may exit as soon as it learns of the failure.
		n.receiver.tellSenders(relayPrefix + cause)
		n.end(errs.OfKind(action.ErrPeer, cause))
		_ = n.receiver.Close()
		_ = n.sender.Close()
	})
}

// tellSenders writes text to every sender's connection. Nothing else is ever written in that direction, so the kernel
// takes the text at once.
func (r *Receiver) tellSenders(text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	deadline := time.Now().Add(relayTimeout)
	for id := range r.inboxes {
		if conn := r.inboxes[id].conn; conn != nil {
			_ = conn.SetWriteDeadline(deadline)
			_, _ = conn.Write([]byte(text))
		}
	}
}

// Done is closed once the node has failed or is closed.
func (n *Node) Done() <-chan struct{} { return n.lifetime.Done() }

// Err is nil until Done is closed. Then it is [ErrClosed], or an [action.ErrPeer] whose text is the job's first failure.
func (n *Node) Err() error { return context.Cause(n.lifetime) }

// Close stops the watching, and gives up an unfinished pull. It leaves the sender and the receiver as they are.
func (n *Node) Close() error {
	n.ending.Do(func() { n.end(ErrClosed) })
	n.watching.Wait()
	n.receiver.abandonPull()
	return nil
}
