package ps

// A save, a load or a clear is an operation of several steps on all servers. Each server takes part in one at a time,
// and this file has the lock for that. A client takes the first server's lock before the others, so two cannot deadlock.

import (
	"context"
	"errors"
	"sync"
	"time"

	"rankcall/engine/internal/brpc"
	"rankcall/engine/internal/monitor"
	"rankcall/engine/internal/pb"
	"rankcall/engine/ps/internal/saves"
)

const (
	// lockWait is how long a request waits for the lock. The client then asks again, so that a wait which it has given
	// up does not hold up its later calls.
	lockWait = 200 * time.Millisecond
	// A client renews its lock every renewalInterval. It loses the lock after lockLease without a step or a renewal,
	// or after deathGrace without a connection.
	renewalInterval = time.Second
	lockLease       = 30 * time.Second
	leaseCheck      = 100 * time.Millisecond
)

var errLockLost = errors.New("the save, load or clear has lost its turn, because its client was silent or cut off")

// operationLock is held by at most one operation.
type operationLock struct {
	mu       monitor.Monitor // Guards holder, and the fields of the holder that say so.
	holder   *operation
	watchers sync.WaitGroup
}

// operation is a save, a load or a clear that has a server's lock. Its steps come from one client, so they run one at a
// time, and the lock is never taken away during a step.
type operation struct {
	id     string
	client *brpc.Caller

	// These are guarded by the lock's mutex.
	inStep             bool
	heardAt, reachedAt time.Time

	unlockPath func()
	saved      []func()              // What the tables want called if the staged save is committed.
	loaded     map[uint32]loadedSave // What has been read of a save.
	replacing  []uint32              // The tables whose calls wait for this operation.
}

func (s *Server) takeLock(r request) (*brpc.Body, error) {
	if r.GetOperation() == "" {
		return nil, errors.New("the request names no operation")
	}
	ctx, cancel := context.WithTimeout(s.lifetime, lockWait)
	defer cancel()
	l, busy := &s.lock, &pb.PsReply{Busy: new(true)}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.mu.Await(ctx, func() bool { return l.holder == nil }) {
		return marshalReply(busy, 0), nil
	}
	op := &operation{id: r.GetOperation(), client: r.call.Caller, heardAt: time.Now(), reachedAt: time.Now(), unlockPath: func() {}}
	if purpose := command(r.GetLockPathFor()); purpose == stageSave || purpose == applyLoad {
		location, _, err := s.parseLocation(r)
		if err == nil && purpose == stageSave {
			op.unlockPath, err = location.LockForSaving()
		} else if err == nil {
			op.unlockPath, err = location.LockForLoading()
		}
		if err == saves.ErrLocked {
			return marshalReply(busy, 0), nil
		} else if err != nil {
			return nil, err
		}
	}
	l.holder = op
	l.watchers.Go(func() { s.watchLease(op) })
	return done(nil)
}

// watchLease ends an operation whose client has gone, or whose server is stopping.
func (s *Server) watchLease(op *operation) {
	l := &s.lock
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.holder == op {
		if op.client.Connected() {
			op.reachedAt = time.Now()
		}
		if !op.inStep && (s.lifetime.Err() != nil || time.Since(op.heardAt) > lockLease || time.Since(op.reachedAt) > deathGrace) {
			s.endOperation()
			return
		}
		ctx, cancel := context.WithTimeout(context.Background(), leaseCheck)
		l.mu.Await(ctx, func() bool { return l.holder != op })
		cancel()
	}
}

// endOperation frees the lock. A staged save stays on the disk, because another server may have committed it. The
// caller holds the lock's mutex.
func (s *Server) endOperation() {
	op := s.lock.holder
	for _, id := range op.replacing {
		const cause = "a load or a clear was cut short, and may have changed other servers"
		s.member.FailReplacing(id, cause)
		s.logLoss(id, cause)
	}
	op.dropLoaded()
	op.unlockPath()
	s.lock.holder = nil
	s.lock.mu.AnnounceLocked()
}

func (s *Server) releaseLock(r request) (*brpc.Body, error) {
	s.lock.mu.Lock()
	defer s.lock.mu.Unlock()
	if s.lock.heldBy(r) {
		s.endOperation()
	}
	return done(nil)
}

func (l *operationLock) heldBy(r request) bool {
	return l.holder != nil && l.holder.id == r.GetOperation() && l.holder.client == r.call.Caller
}

// asStep makes the handler of a step, which runs only while its operation has the lock.
func asStep(take func(*Server, *operation, request) (*brpc.Body, error)) func(*Server, request) (*brpc.Body, error) {
	return func(s *Server, r request) (*brpc.Body, error) {
		l := &s.lock
		l.mu.Lock()
		op, held := l.holder, l.heldBy(r)
		if held {
			op.inStep = true
		}
		l.mu.Unlock()
		if !held {
			return nil, errLockLost
		}
		defer l.mu.Change(func() { op.inStep, op.heardAt = false, time.Now() })
		return take(s, op, r)
	}
}

// renewLock is a step that does nothing.
func (s *Server) renewLock(*operation, request) (*brpc.Body, error) { return done(nil) }

// abort undoes an operation of which no server has been sent the last step.
func (s *Server) abort(op *operation, r request) (*brpc.Body, error) {
	for _, id := range op.replacing {
		s.member.CancelReplacing(id)
	}
	op.replacing = nil
	if location, _, err := s.parseLocation(r); err == nil {
		return done(location.Abort(op.id))
	}
	return done(nil)
}
