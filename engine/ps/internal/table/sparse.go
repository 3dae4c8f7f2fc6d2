package table

import (
	"errors"
	"fmt"

	"rankcall/engine/internal/pb"
	"rankcall/engine/ps/internal/rows"
)

// Paddle's names for the accessors of a sparse table.
const (
	PlainAccessor = "SparseAccessor"
	CTRAccessor   = "CtrCommonAccessor" // Its pulls have show and click too.
)

// The columns of a stored row. The weight's state follows, and in an extended row embedx and its state.
const (
	slot = iota
	unseenDays
	deltaScore
	show
	click
	weight
)

// The columns of a pushed row. The gradient of embedx follows.
const (
	pushedSlot = iota
	pushedShow
	pushedClick
	pushedGradient
)

type sparseSpec struct {
	*pb.PsScoring
	ctr, scaleByShow      bool
	nonClick, perClick    float32
	threshold             float32
	embed, embedx         *rule
	shortWidth, longWidth int
	// pushLimit is above the magnitude of every value of an ordinary push.
	pushLimit float32
}

func (s *Spec) readSparse(accessor *pb.PsAccessor) (err error) {
	class, width, scoring := accessor.GetAccessorClass(), int(accessor.GetEmbedxDim()), accessor.GetCtrAccessorParam()
	switch {
	case class != PlainAccessor && class != CTRAccessor:
		return notOneOf("accessor_class", class, PlainAccessor, CTRAccessor)
	case width > MaxWidth:
		return fmt.Errorf("embedx_dim is at most %d, not %d", MaxWidth, width)
	case !finite(scoring.GetNonclkCoeff() + scoring.GetClickCoeff() + scoring.GetShowClickDecayRate()):
		return errors.New("nonclk_coeff, click_coeff and show_click_decay_rate must be finite")
	}
	r := &s.sparse
	*r = sparseSpec{
		PsScoring: scoring, ctr: class == CTRAccessor, scaleByShow: class == PlainAccessor || scoring.GetShowScale(),
		nonClick: scoring.GetNonclkCoeff(), perClick: scoring.GetClickCoeff(), threshold: float32(accessor.GetEmbedxThreshold()),
	}
	if r.embed, err = readRule(accessor.GetEmbedSgdParam(), 1); err != nil {
		return fmt.Errorf("embed_sgd_param: %w", err)
	}
	if r.embedx, err = readRule(accessor.GetEmbedxSgdParam(), width); err != nil {
		return fmt.Errorf("embedx_sgd_param: %w", err)
	}
	r.shortWidth = weight + r.embed.size()
	r.longWidth = r.shortWidth + r.embedx.size()
	r.pushLimit = float32(min(r.embed.gradientLimit(), r.embedx.gradientLimit(), safeStep/(2*abs(r.nonClick)+abs(r.perClick))))
	s.PushWidth, s.PullWidth = pushedGradient+1+width, 1+width
	if r.ctr {
		s.PullWidth += 2
	}
	return nil
}

func (s *sparseSpec) dividesByShow() bool {
	return s.scaleByShow && s.embed.initialSquares+s.embedx.initialSquares > 0
}

func (s *sparseSpec) score(show, click float32) float32 {
	return (show-click)*s.nonClick + click*s.perClick
}

func (s *sparseSpec) isOrdinaryRow(row []float32) bool {
	return allFinite(row) && s.embed.isOrdinary(row[weight:]) && (len(row) == s.shortWidth || s.embedx.isOrdinary(row[s.shortWidth:]))
}

// overflowsNewRow says whether a push overflows a row that has its embedx and has learnt nothing yet.
func (s *sparseSpec) overflowsNewRow(pushed []float32) bool {
	row := make([]float32, s.longWidth)
	s.embed.initialise(row[weight:], false)
	s.embedx.initialise(row[s.shortWidth:], false)
	s.update(&rows.Cursor{Row: row}, pushed)
	return !allFinite(row)
}

// keyed is what sparse and geo tables share. It holds only keys that router assigns to this server.
type keyed struct {
	spec   *Spec
	share  Share
	router Router
	*store
}

func newKeyed(spec *Spec, share Share, stored *store) keyed {
	return keyed{spec: spec, share: share, router: spec.Router(share.Servers), store: stored}
}

// push checks a push, and then visits its rows. If it fails, nothing has changed.
func (t *keyed) push(keys []uint64, pushed []float32, visit func(at *rows.Cursor, pushed []float32)) error {
	ordinary, err := t.spec.checkPush(keys, pushed)
	if err != nil {
		return err
	}
	if err := t.router.checkOwn(keys, t.share); err != nil {
		return err
	}
	width := t.spec.PushWidth
	return t.write(keys, ordinary, func(i int, at *rows.Cursor) { visit(at, pushed[i*width:(i+1)*width]) }, t.checkRow)
}

// checkRow refuses the outcome of a push unless it is finite.
func (t *keyed) checkRow(key uint64, row []float32) (err error) {
	if allFinite(row) {
		return nil
	}
	err = fmt.Errorf("the push would overflow the row of key %d", key)
	t.rows.Read([]uint64{key}, func(_ int, old []float32) {
		if !allFinite(old) {
			err = fmt.Errorf("the row of key %d was loaded with a NaN or an infinity; %s", key, remedies[t.spec.Kind])
		}
	})
	return err
}

// Sparse is Paddle's MemorySparseTable.
type Sparse struct {
	keyed
	*sparseSpec
}

// Pull fills out with a row for each key. A missing row, or a missing embedx, reads as zeros.
func (t *Sparse) Pull(keys []uint64, out []float32) error {
	if err := t.router.checkOwn(keys, t.share); err != nil {
		return err
	}
	width := t.spec.PullWidth
	t.rows.Read(keys, func(i int, row []float32) {
		pulled := out[i*width : (i+1)*width]
		if row == nil {
			clear(pulled)
			return
		}
		if t.ctr {
			pulled[0], pulled[1], pulled = row[show], row[click], pulled[2:]
		}
		pulled[0] = row[weight]
		if len(row) == t.longWidth {
			copy(pulled[1:], row[t.shortWidth:])
		} else {
			clear(pulled[1:])
		}
	})
	return nil
}

// Push applies gradients, and makes the rows that are lacking.
func (t *Sparse) Push(keys []uint64, pushed []float32) error { return t.push(keys, pushed, t.update) }

func (s *sparseSpec) update(at *rows.Cursor, pushed []float32) {
	row := at.Row
	if row == nil {
		row = at.Resize(s.shortWidth)
		s.embed.initialise(row[weight:], !s.GetZeroInit())
	}
	row[slot], row[unseenDays] = pushed[pushedSlot], 0
	row[show] += pushed[pushedShow]
	row[click] += pushed[pushedClick]
	row[deltaScore] += s.score(pushed[pushedShow], pushed[pushedClick])
	scale := float32(1)
	if s.scaleByShow {
		scale = pushed[pushedShow]
	}
	s.embed.update(row[weight:], pushed[pushedGradient:], scale)
	if len(row) == s.longWidth {
		s.embedx.update(row[s.shortWidth:], pushed[pushedGradient+1:], scale)
	} else if s.score(row[show], row[click]) >= s.threshold {
		s.embedx.initialise(at.Resize(s.longWidth)[s.shortWidth:], true) // As in Paddle, this push's gradient is lost.
	}
}

// Shrink lets show and click decay, and drops the rows that are rare or old, and those that were loaded with a NaN or an
// infinity.
func (t *Sparse) Shrink() {
	decay, leastScore, mostDays := t.GetShowClickDecayRate(), t.GetDeleteThreshold(), t.GetDeleteAfterUnseenDays()
	t.exclusively(func() {
		wasExtreme := t.extreme
		t.extreme = false
		t.rows.Retain(func(row []float32) bool {
			if wasExtreme && !allFinite(row) {
				return false
			}
			row[show], row[click] = saturate(row[show]*decay), saturate(row[click]*decay)
			if t.score(row[show], row[click]) < leastScore || row[unseenDays] > mostDays {
				return false
			}
			if wasExtreme && !t.isOrdinary(row) {
				t.extreme = true
			}
			return true
		})
	})
}
