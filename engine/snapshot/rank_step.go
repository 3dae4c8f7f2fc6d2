package snapshot

// This file has the calls that record a step.

import (
	"context"
	"slices"

	"rankcall/engine/internal/errs"
	"rankcall/engine/snapshot/internal/layout"
	"rankcall/engine/snapshot/internal/local"
)

type stage int

const (
	between   stage = iota
	beginning       // The keeper has been asked whether the step is recorded.
	begun
	reserving // The keeper has been asked for a buffer.
	reserved
)

// turn is one call of Begin.
type turn struct {
	number int64
	force  bool
}

// step is how far the rank has come with its last turn.
type step struct {
	turn
	stage stage
	// call is the request of the stages beginning and reserving. Between two calls of the rank, it was interrupted.
	call        *local.Call
	declaration layout.Declaration
}

// Begin is called by every rank for the same steps, in rising order, and gives all the same answer: whether this step is
// recorded. If it is, Reserve and then Commit or Abort must follow. With force, which all ranks must then pass, it waits
// until the step can be recorded.
func (r *Rank) Begin(ctx context.Context, step int64, force bool) (recorded bool, err error) {
	if err := r.enter(); err != nil {
		return false, err
	}
	defer r.calling.Unlock()
	return r.begin(ctx, turn{step, force})
}

func (r *Rank) begin(ctx context.Context, t turn) (recorded bool, err error) {
	s := &r.step
	var interrupted *turn
	switch {
	case len(r.owed) > 0:
		interrupted = &r.owed[len(r.owed)-1]
	case s.call != nil:
		interrupted = &s.turn
	case s.stage != between:
		return false, s.stillOpen()
	}
	switch {
	case interrupted == nil || interrupted.number != t.number:
		r.owed = append(r.owed, t)
	case interrupted.force != t.force:
		return false, errs.State("step %d has been begun with force set to %v", t.number, interrupted.force)
	}
	if err := r.awaitJoined(ctx); err != nil {
		return false, err
	}
	if err := r.sendOwed(ctx); err != nil {
		return false, err
	}
	if s.stage == reserving {
		return true, nil
	}
	return r.awaitBegin(ctx)
}

// sendOwed asks the keeper about each turn, and gives up all but the last. A turn whose call was interrupted counts on
// the other ranks, so it must on this one.
func (r *Rank) sendOwed(ctx context.Context) error {
	for ; len(r.owed) > 0; r.owed = r.owed[1:] {
		if err := r.closeStep(ctx); err != nil {
			return err
		}
		t := r.owed[0]
		request := local.Request{Op: local.OpBegin, Step: t.number, Force: t.force, Discard: r.discard.Load()}
		r.step = step{turn: t, stage: beginning, call: r.client.Start(request)}
	}
	return nil
}

func (s *step) stillOpen() error {
	return errs.State("step %d has been begun, and neither committed nor aborted", s.number)
}

// awaitAnswer returns the step's call once it has ended, and nil if it has not.
func (s *step) awaitAnswer(ctx context.Context) (*local.Call, error) {
	call := s.call
	if err := call.Wait(ctx); !call.Done() {
		return nil, err
	}
	s.call = nil
	return call, call.Wait(ctx) // It may have ended just after the context did.
}

func (r *Rank) awaitBegin(ctx context.Context) (recorded bool, err error) {
	call, err := r.step.awaitAnswer(ctx)
	if call == nil {
		return false, err
	}
	r.step.stage = between
	if call.Answer.Recorded {
		r.step.stage = begun
	}
	return call.Answer.Recorded, err
}

// closeStep gives up a step whose call was interrupted. It refuses to leave one that the program knows to be open.
func (r *Rank) closeStep(ctx context.Context) error {
	switch s := &r.step; s.stage {
	case beginning:
		if recorded, err := r.awaitBegin(ctx); !recorded {
			if s.stage == beginning {
				return err
			}
			return nil
		}
		return r.abort()
	case reserving:
		return r.abort()
	case begun, reserved:
		return s.stillOpen()
	}
	return nil
}

var errNotRecording = errs.State("no step is being recorded")

// Reserve declares this step's pieces, and returns a span for each. Steps take turns at two or three buffers, and a
// span's address in each repeats while the sizes before it do.
func (r *Rank) Reserve(ctx context.Context, pieces []Piece) (spans []Span, err error) {
	err = r.whenJoined(ctx, func() error {
		declaration, err := r.pieces.declare(pieces, r.rank, r.world)
		if err == nil {
			spans, err = r.reserve(ctx, declaration)
		}
		return err
	})
	return spans, err
}

func (r *Rank) reserve(ctx context.Context, declaration layout.Declaration) ([]Span, error) {
	s := &r.step
	switch {
	case s.stage == begun:
		request := local.Request{Op: local.OpReserve, Catalog: r.pieces.unsent(), Sizes: declaration.Sizes, Mapped: r.mappings.ids()}
		s.stage, s.declaration, s.call = reserving, declaration, r.client.Start(request)
	case s.stage < begun:
		return nil, errNotRecording
	case s.stage == reserved || s.declaration.Catalog != declaration.Catalog || !slices.Equal(s.declaration.Sizes, declaration.Sizes):
		return nil, errs.State("the pieces of step %d have been declared already", s.number)
	}
	call, err := s.awaitAnswer(ctx)
	if call == nil {
		return nil, err
	}
	s.stage = begun
	if err != nil {
		return nil, err
	}
	defer local.CloseAll(call.Files)
	r.mappings.forget(call.Answer.Freed)
	spans := make([]Span, len(declaration.Sizes))
	if call.Answer.Buffer != 0 {
		places, size := declaration.Spans(r.rank, r.join.Answer.Ranks)
		buffer, err := r.mappings.open(call, size)
		if err != nil {
			return nil, err
		}
		for i, place := range places {
			spans[i] = Span{place.Offset, buffer[place.At:][:place.Size:place.Size]}
		}
	}
	s.stage = reserved
	return spans, nil
}

// Commit says that the spans are filled. It does not wait.
func (r *Rank) Commit() error {
	if err := r.enter(); err != nil {
		return err
	}
	defer r.calling.Unlock()
	switch r.step.stage {
	case reserved:
		return r.endStep(local.OpCommit)
	case begun, reserving:
		return errs.State("the pieces of step %d have no spans yet", r.step.number)
	default:
		return errNotRecording
	}
}

// Abort gives up the step, for all ranks, with or without Reserve before it. The generation before stays.
func (r *Rank) Abort() error {
	if err := r.enter(); err != nil {
		return err
	}
	defer r.calling.Unlock()
	if r.step.stage < begun {
		return errNotRecording
	}
	return r.abort()
}

func (r *Rank) abort() error {
	if r.step.call != nil {
		r.step.call.Abandon()
	}
	return r.endStep(local.OpAbort)
}

// endStep hands the buffer to the keeper, once the rank can no longer write to it.
func (r *Rank) endStep(op local.Op) error {
	if err := r.mappings.close(); err != nil {
		return err
	}
	r.step = step{}
	return r.client.Tell(local.Request{Op: op})
}

// Save is Begin, Reserve, the copy and Commit. data has the whole bytes of each piece.
func (r *Rank) Save(ctx context.Context, step int64, force bool, pieces []Piece, data [][]byte) (recorded bool, err error) {
	if len(data) != len(pieces) {
		return false, errs.Argument("there are %d pieces, and data for %d", len(pieces), len(data))
	}
	for i, piece := range pieces {
		if int64(len(data[i])) != piece.Size {
			return false, errs.Argument("piece %q has a size of %d, and %d bytes of data", piece.Name, piece.Size, len(data[i]))
		}
	}
	if err := r.enter(); err != nil {
		return false, err
	}
	defer r.calling.Unlock()
	declaration, err := r.pieces.declare(pieces, r.rank, r.world)
	if err != nil {
		return false, err
	}
	if recorded, err = r.begin(ctx, turn{step, force}); !recorded {
		return false, err
	}
	spans, err := r.reserve(ctx, declaration)
	if err != nil {
		if r.step.stage == begun {
			_ = r.abort() // The other ranks must not wait for this one.
		}
		return false, err
	}
	for i, span := range spans {
		copyInBlocks(span.Bytes, data[i][span.Offset:])
	}
	err = r.endStep(local.OpCommit)
	return err == nil, err
}

// copyInBlocks fills a buffer. Go cannot interrupt one copy, so a long one would hold up the garbage collector, and with
// it the heartbeats of the process.
func copyInBlocks(to, from []byte) {
	for block := range slices.Chunk(to, 16<<20) {
		from = from[copy(block, from):]
	}
}
