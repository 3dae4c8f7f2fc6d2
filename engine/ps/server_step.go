package ps

import (
	"errors"
	"fmt"
	"slices"

	"rankcall/engine/internal/brpc"
	"rankcall/engine/internal/pb"
	"rankcall/engine/ps/internal/table"
	"rankcall/engine/transport"
)

var errStepDropped = errors.New("the barrier has failed for another trainer, and its gradients have been dropped")

// synchronousTables are a server's tables that keep their gradients for a barrier.
type synchronousTables struct {
	byID    map[uint32]*table.Dense
	changed func(id uint32)
}

func (s *Server) synchronousTables() synchronousTables {
	all := synchronousTables{map[uint32]*table.Dense{}, func(id uint32) { s.member.NoteWrite(id) }}
	for id, spec := range s.specs.specs {
		if spec.Synchronous() {
			all.byID[id] = s.tables[id].(*table.Dense)
		}
	}
	return all
}

// check fails if any table could not apply its gradients.
func (all synchronousTables) check() error {
	for id, t := range all.byID {
		if err := t.CheckPour(); err != nil {
			return fmt.Errorf("table %d: %w", id, err)
		}
	}
	return nil
}

// end applies the gradients, or drops them.
func (all synchronousTables) end(passed bool) (err error) {
	for id, t := range all.byID {
		if passed {
			err = errors.Join(err, t.Pour())
			all.changed(id)
		} else {
			t.DropGradients()
		}
	}
	return err
}

// trainingStep decides what becomes of the gradients that synchronous tables have kept since the last barrier. The
// lock of the barriers guards it.
//
// A trainer may die between its arrivals at two servers, so that a barrier is passed on one and fails on the other.
// Therefore a server keeps the gradients of a passed barrier until one of its trainers says how all have answered.
type trainingStep struct {
	tables synchronousTables

	// pushed has those of our trainers that have gradients in this step, and the client that pushed them.
	pushed map[int32]*brpc.Caller
	// dropped has those whose gradients a barrier has dropped before they arrived. They learn of it when they do.
	dropped map[int32]droppedStep

	number     uint64         // Of the last step that was kept for a confirmation.
	confirmers []*brpc.Caller // Nil once that step has ended.
	outcome    error          // Of that step, once it has ended.
}

type droppedStep struct {
	client  *brpc.Caller
	failure *pb.PsReply
}

func newTrainingStep(tables synchronousTables) trainingStep {
	return trainingStep{tables: tables, pushed: map[int32]*brpc.Caller{}, dropped: map[int32]droppedStep{}}
}

// addToStep makes a push to a synchronous table, unless the trainer's earlier gradients of this step have been dropped.
func (b *barriers) addToStep(trainer int32, client *brpc.Caller, push func() error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.step.dropIfAbandoned()
	if dropped := b.step.dropped[trainer]; dropped.client == client {
		return fmt.Errorf("the barrier of this step has failed: %s", dropped.failure.Text)
	}
	err := push()
	if err == nil && client.Ours() && trainer >= 0 && trainer < transport.MaxPeers {
		b.step.pushed[trainer] = client
	}
	return err
}

// arrive returns the failure of the barrier that has dropped a trainer's gradients before it came, or nil.
func (s *trainingStep) arrive(trainer int32, client *brpc.Caller) *pb.PsReply {
	s.dropIfAbandoned()
	dropped := s.dropped[trainer]
	delete(s.dropped, trainer)
	if dropped.client != client {
		return nil
	}
	return dropped.failure
}

// pass returns the reply to a barrier at which all have arrived. Without confirmers it applies the gradients at once.
func (s *trainingStep) pass(confirmers []*brpc.Caller) *pb.PsReply {
	clear(s.pushed)
	if err := s.tables.check(); err != nil { // The other servers must learn of this before they apply theirs.
		s.decide(false)
		return refusal(err)
	}
	if s.confirmers = confirmers; confirmers != nil {
		s.number++
		return &pb.PsReply{Step: new(s.number)}
	}
	if err := s.tables.end(true); err != nil {
		return refusal(err)
	}
	return new(pb.PsReply)
}

// fail drops the gradients. lacks says which trainers have not arrived, and so do not get the failure now.
func (s *trainingStep) fail(failure *pb.PsReply, lacks func(trainer int32) bool) {
	s.decide(false)
	for trainer, client := range s.pushed {
		if lacks(trainer) {
			s.dropped[trainer] = droppedStep{client, failure}
		}
	}
	clear(s.pushed)
}

// decide ends the step. If it was kept for a confirmation, the outcome is for all who confirm it.
func (s *trainingStep) decide(passed bool) {
	err := s.tables.end(passed)
	if s.confirmers == nil {
		return
	}
	if s.confirmers, s.outcome = nil, err; !passed {
		s.outcome = errStepDropped
	}
}

// dropIfAbandoned keeps the gradients of a step whose trainers have all gone out of the next.
func (s *trainingStep) dropIfAbandoned() {
	if s.confirmers != nil && !slices.ContainsFunc(s.confirmers, (*brpc.Caller).Connected) {
		s.decide(false)
	}
}

func (s *Server) confirmBarrier(r request) (*brpc.Body, error) {
	s.barriers.mu.Lock()
	defer s.barriers.mu.Unlock()
	step := &s.barriers.step
	if r.GetStep() != step.number { // The next barrier has been passed, so this trainer did not wait for this one.
		return done(nil)
	}
	if step.confirmers != nil {
		step.decide(r.GetPassed())
	}
	return done(step.outcome)
}
