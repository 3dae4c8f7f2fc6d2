package table

import (
	"fmt"
	"math"
	"strconv"
	"sync/atomic"

	"rankcall/engine/ps/internal/saves"
)

// Mode says which rows of a sparse table a save has. The numbers are Paddle's.
type Mode int32

const (
	Checkpoint Mode = iota
	Delta
	Base
	EndOfDay
)

// Table is one server's share of a table that has content. It is safe for concurrent use.
type Table interface {
	Stat() (rows, extended int64)
	// Clear leaves the table as it was at the start.
	Clear()
	// Save writes a snapshot, and pushes go on meanwhile. If saved is not nil, the caller must call it once the save has been committed.
	Save(*saves.Writer, Mode) (saved func(), err error)
	// Load changes nothing until the result is applied.
	Load(*saves.Saved) (Loaded, error)
	Close()
}

// Loaded is the content of a save that has been read. The caller must call Drop in the end, whether or not it called
// Apply.
type Loaded struct {
	// Apply puts the content into the table. The table keeps the rows that the save lacks if merge is true, or if the
	// save is not recorded as full.
	Apply func(merge bool) error
	Drop  func()
	// Partial says that the save is known to lack rows, as a delta does.
	Partial bool
	// Warning, unless empty, is for the log.
	Warning string
}

// New returns a server's share of a table, or nil for a barrier table, which has no content.
func New(spec *Spec, share Share, memory *Memory) Table {
	switch spec.Kind {
	case DenseKind:
		return newDense(spec, share, memory)
	case SparseKind:
		return &Sparse{newKeyed(spec, share, newStore(spec.sparse.shortWidth, spec.sparse.longWidth, memory, spec.sparse.isOrdinaryRow)), &spec.sparse}
	case GeoKind:
		stored := newStore(spec.PullWidth, spec.PullWidth, memory, func([]float32) bool { return true })
		return &Geo{keyed: newKeyed(spec, share, stored), unseen: make([]keySet, spec.Trainers)}
	case StepKind:
		return &Step{id: spec.ID}
	default:
		return nil
	}
}

// Step is the sum of the steps that trainers have pushed.
type Step struct {
	atomic.Int64
	id uint32
}

const stepsKey = "steps"

// Stat has the sum in place of rows.
func (t *Step) Stat() (steps, _ int64) { return t.Int64.Load(), 0 }

// Push refuses a sum that would overflow.
func (t *Step) Push(steps int64) error {
	for {
		sum := t.Int64.Load()
		if steps > math.MaxInt64-sum {
			return fmt.Errorf("the sum is %d, and has no room for %d more steps", sum, steps)
		}
		if t.CompareAndSwap(sum, sum+steps) {
			return nil
		}
	}
}

func (t *Step) Clear() { t.Store(0) }

func (t *Step) Close() {}

func (t *Step) Save(w *saves.Writer, _ Mode) (func(), error) {
	w.SetState(stepsKey, strconv.FormatInt(t.Int64.Load(), 10))
	return nil, nil
}

// Load leaves the sum alone if the save is Paddle's, which has none.
func (t *Step) Load(saved *saves.Saved) (Loaded, error) {
	if saved.Omitted {
		return Loaded{}, saved.Errorf("the save lacks this table")
	}
	text, found := saved.State(stepsKey)
	steps, err := strconv.ParseInt(text, 10, 64)
	if found && err != nil {
		return Loaded{}, fmt.Errorf("the saved steps: %w", err)
	}
	var warning string
	if !found {
		warning = fmt.Sprintf("table %d keeps its steps, because the save has no manifest that records them", t.id)
	}
	return Loaded{Warning: warning, Drop: func() {}, Apply: func(bool) error {
		if found {
			t.Store(steps)
		}
		return nil
	}}, nil
}
