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
	// replyRetention is how long replies wait for a caller to come back. It gives up sooner, unless it is stopped.
	replyRetention = 4 * hostTimeout
	maxAbsent      = 2 * transport.MaxPeers
)

// callers finds our own clients again when they come back on a new connection.
type callers struct {
	orphaned atomic.Int64

	mu         sync.Mutex
	byIdentity map[uint64]*callerEntry
	byCaller   map[*Caller]*callerEntry
	absent     list.List // Of *acquaintance, longest first.
}

type callerEntry struct {
	*Caller
	identity uint64
	// Both are nil while it has a connection.
	absence *list.Element
	timer   *time.Timer
}

// join gives the caller of a connection, whose first request has this greeting or none.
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

// leave takes the caller that join gave for l, or nil.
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

// updateAbsence lists a caller as absent, or no longer.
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
