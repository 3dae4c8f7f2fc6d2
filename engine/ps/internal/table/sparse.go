package table

import (
	"errors"
	"fmt"
	"sync"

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

// keyed is what sparse and geo tables share. It holds only keys that router assigns to this server.
type keyed struct {
	spec   *Spec
	share  Share
	router Router
	rows   *rows.Map
	// tableMu is held shared by pushes, and exclusively while the whole table is saved or changed. Pulls do not take
	// it. It is taken before the locks inside rows.
	tableMu sync.RWMutex
}

func newKeyed(spec *Spec, share Share, short, long int) keyed {
	return keyed{spec: spec, share: share, router: spec.Router(share.Servers), rows: rows.New(short, long)}
}

func (t *keyed) Stat() (all, extended int64) {
	a, e := t.rows.Len()
	return int64(a), int64(e)
}

func (t *keyed) Clear() {
	t.tableMu.Lock()
	defer t.tableMu.Unlock()
	t.rows.Clear()
}

func (t *keyed) Close() { t.Clear() }

// write checks a push, and then visits its rows.
func (t *keyed) write(keys []uint64, pushed []float32, visit func(at *rows.Cursor, pushed []float32)) error {
	if err := t.spec.CheckPush(keys, pushed); err != nil {
		return err
	}
	if err := t.router.checkOwn(keys, t.share); err != nil {
		return err
	}
	t.tableMu.RLock()
	defer t.tableMu.RUnlock()
	width := t.spec.PushWidth
	return t.rows.Write(keys, func(i int, at *rows.Cursor) { visit(at, pushed[i*width:(i+1)*width]) })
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
func (t *Sparse) Push(keys []uint64, pushed []float32) error { return t.write(keys, pushed, t.update) }

func (t *Sparse) update(at *rows.Cursor, pushed []float32) {
	row := at.Row
	if row == nil {
		row = at.Resize(t.shortWidth)
		t.embed.initialise(row[weight:], !t.GetZeroInit())
	}
	row[slot], row[unseenDays] = pushed[pushedSlot], 0
	row[show] += pushed[pushedShow]
	row[click] += pushed[pushedClick]
	row[deltaScore] += t.score(pushed[pushedShow], pushed[pushedClick])
	scale := float32(1)
	if t.scaleByShow {
		scale = pushed[pushedShow]
	}
	t.embed.update(row[weight:], pushed[pushedGradient:], scale)
	if len(row) == t.longWidth {
		t.embedx.update(row[t.shortWidth:], pushed[pushedGradient+1:], scale)
	} else if t.score(row[show], row[click]) >= t.threshold {
		t.embedx.initialise(at.Resize(t.longWidth)[t.shortWidth:], true) // As in Paddle, this push's gradient is lost.
	}
}

// Shrink lets show and click decay, and drops the rows that are rare or old.
func (t *Sparse) Shrink() {
	t.tableMu.Lock()
	defer t.tableMu.Unlock()
	decay, leastScore, mostDays := t.GetShowClickDecayRate(), t.GetDeleteThreshold(), t.GetDeleteAfterUnseenDays()
	t.rows.Retain(func(row []float32) bool {
		row[show] *= decay
		row[click] *= decay
		return !(t.score(row[show], row[click]) < leastScore || row[unseenDays] > mostDays)
	})
}
