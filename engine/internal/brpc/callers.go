package brpc

import (
	"container/list"
	"sync"
	"sync/atomic"
	"time"

	"rankcall/engine/internal/pb"
	"rankcall/engine/transport"
)

const (
	// replyRetention is how long replies are kept for a caller that has no connection. A client gives up sooner than
	// that, unless its process is suspended.
	replyRetention = 4 * hostTimeout
	maxAbsent      = 2 * transport.MaxPeers
)

// callers finds the Caller of one of our own clients again when that client comes back on a new connection.
//
// byIdentity and byCaller hold the same entries. The entries without a connection are also in absent, which is bounded
// by maxAbsent. mu is taken before a Caller's mu.
type callers struct {
	orphaned atomic.Int64

	mu         sync.Mutex
	byIdentity map[uint64]*callerEntry
	byCaller   map[*Caller]*callerEntry
	absent     list.List // Of *callerEntry, the longest absent first.
}

type callerEntry struct {
	*Caller
	identity uint64
	// Both are nil while it has a connection.
	absence *list.Element
	timer   *time.Timer
}

// join returns the Caller for a new connection. greeting is from the connection's first request, and is nil if the
// client is not ours.
func (all *callers) join(greeting *pb.Greeting, l *link, settings *Settings) *Caller {
	fresh := &Caller{settings: settings, address: l.tcp.RemoteAddr(), ours: greeting != nil, orphaned: &all.orphaned}
	if !fresh.ours {
		fresh.link = l
		return fresh
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byIdentity == nil {
		all.byIdentity, all.byCaller = map[uint64]*callerEntry{}, map[*Caller]*callerEntry{}
	}
	a := all.byIdentity[greeting.GetCaller()]
	if a == nil {
		fresh.recent, fresh.highestID, fresh.previousServerID = map[int64]*Request{}, greeting.GetLastSent(), greeting.GetLastSent()
		a = &callerEntry{Caller: fresh, identity: greeting.GetCaller()}
		all.byIdentity[a.identity], all.byCaller[fresh] = a, a
	}
	a.greet(greeting, l)
	all.updateAbsence(a)
	return a.Caller
}

// leave records that connection l has ended. c is what join returned for l, or nil if no request came.
func (all *callers) leave(c *Caller, l *link) {
	if c == nil || !c.leave(l) {
		return
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	if a := all.byCaller[c]; a != nil {
		all.updateAbsence(a)
	}
}

// updateAbsence puts an entry on the absent list or takes it off, according to whether it has a connection. The caller
// holds all.mu.
func (all *callers) updateAbsence(a *callerEntry) {
	all.unlist(a)
	if a.Connected() {
		return
	}
	a.absence, a.timer = all.absent.PushBack(a), time.AfterFunc(replyRetention, a.forgetReplies)
	if all.absent.Len() > maxAbsent {
		oldest := all.absent.Front().Value.(*callerEntry)
		all.unlist(oldest)
		delete(all.byIdentity, oldest.identity)
		delete(all.byCaller, oldest.Caller)
	}
}

func (all *callers) unlist(a *callerEntry) {
	if a.absence != nil {
		all.absent.Remove(a.absence)
		a.timer.Stop()
		a.absence, a.timer = nil, nil
	}
}

func (all *callers) close() {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, a := range all.byIdentity {
		all.unlist(a)
	}
	all.byIdentity, all.byCaller = nil, nil
}
