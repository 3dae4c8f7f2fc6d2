package table

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"

	"rankcall/engine/internal/fields"
)

// No push may make a NaN or an infinity. Adding less than 2^103 to a finite float32 never overflows, so each rule has
// bounds within which no push needs a closer look. A push is ordinary if its values are within those bounds, and a row or
// a dense table is ordinary if its optimiser's state is. An ordinary push leaves an ordinary state ordinary. Any other
// push is tried on a copy first.
const (
	// safeStep is the most that an ordinary push adds to a value. It is below 2^103 to allow for rounding.
	safeStep = 0x1p100
	// ordinaryLimit is above the magnitude of every value of an ordinary push.
	ordinaryLimit = 0x1p32
	// leastOrdinaryShow is the least show of an ordinary push, if gradients are divided by the show.
	leastOrdinaryShow = 0x1p-16
)

var infinity = float32(math.Inf(1))

func finite[T float32 | float64](value T) bool { return math.Abs(float64(value)) <= math.MaxFloat32 }

func abs(value float32) float64 { return math.Abs(float64(value)) }

// saturate turns an infinity into the nearest finite value.
func saturate(value float32) float32 { return max(-math.MaxFloat32, min(value, math.MaxFloat32)) }

// within says whether all values are from low to high. A NaN is not.
func within(low, high float32, values ...float32) bool {
	return !slices.ContainsFunc(values, func(value float32) bool { return !(value >= low && value <= high) })
}

// firstNotBelow returns the index of the first value that is a NaN or whose magnitude is at least limit, or -1.
func firstNotBelow(values []float32, limit float32) int {
	// The bits of magnitudes are ordered as the magnitudes are, so adding gap carries into the sign exactly for those
	// from limit up. That tests two floats at once without a branch.
	const magnitudes, signs = 0x7fffffff7fffffff, 0x8000000080000000
	gap := uint64(1<<31-math.Float32bits(limit)) * (1<<32 + 1)
	var carried uint64
	pairs := fields.View[uint64](fields.BytesOf(values))
	for ; len(pairs) >= 4; pairs = pairs[4:] {
		carried |= (pairs[0]&magnitudes + gap) | (pairs[1]&magnitudes + gap) | (pairs[2]&magnitudes + gap) | (pairs[3]&magnitudes + gap)
	}
	from := 0
	if carried&signs == 0 {
		from = len(values) &^ 7
	}
	for i := from; i < len(values); i++ {
		if !(abs(values[i]) < float64(limit)) {
			return i
		}
	}
	return -1
}

// FirstNotFinite returns the index of the first NaN or infinity, or -1.
func FirstNotFinite(values []float32) int { return firstNotBelow(values, infinity) }

func allFinite(values []float32) bool { return FirstNotFinite(values) < 0 }

// CheckDense refuses a NaN or an infinity. offset is the index of values[0] in the table, for the error's text.
func CheckDense(values []float32, offset int) error {
	if i := FirstNotFinite(values); i >= 0 {
		return fmt.Errorf("element %d is %v", offset+i, values[i])
	}
	return nil
}

// CheckGradient is [CheckDense] for a gradient. It also refuses a value that overflows the table's rule in any state.
func (s *Spec) CheckGradient(values []float32, offset int) error {
	_, err := s.checkGradient(values, offset)
	return err
}

func (s *Spec) checkGradient(values []float32, offset int) (ordinary bool, err error) {
	if firstNotBelow(values, ordinaryLimit) < 0 {
		return true, nil
	}
	if err := CheckDense(values, offset); err != nil {
		return false, err
	}
	fresh := s.dense.newVariables(len(values))
	for _, name := range s.dense.rule.Scalars {
		s.dense.initialise(fresh, name, 0)
	}
	s.dense.apply(fresh, values)
	for _, name := range s.dense.rule.Arrays {
		if i := FirstNotFinite(fresh[name]); i >= 0 {
			return false, fmt.Errorf("element %d is %v, which would overflow the %s of %s", offset+i, values[i], name, s.dense.ruleName)
		}
	}
	return false, nil
}

// CheckPush refuses rows that would spoil a sparse or a geo table, whatever it holds.
func (s *Spec) CheckPush(keys []uint64, pushed []float32) error {
	_, err := s.checkPush(keys, pushed)
	return err
}

func (s *Spec) checkPush(keys []uint64, pushed []float32) (ordinary bool, err error) {
	if len(pushed) != len(keys)*s.PushWidth {
		return false, fmt.Errorf("%d keys need %d floats each, and there are %d in all", len(keys), s.PushWidth, len(pushed))
	}
	limit := float32(ordinaryLimit)
	if s.Kind == SparseKind {
		limit = s.sparse.pushLimit
	}
	ordinary = firstNotBelow(pushed, limit) < 0
	if !ordinary {
		if i := FirstNotFinite(pushed); i >= 0 {
			return false, fmt.Errorf("column %d of key %d is %v", i%s.PushWidth, keys[i/s.PushWidth], pushed[i])
		}
	}
	if s.Kind != SparseKind {
		return ordinary, nil
	}
	if s.sparse.dividesByShow() {
		for i, key := range keys {
			show := pushed[i*s.PushWidth+pushedShow]
			if show <= 0 {
				return false, fmt.Errorf("the show of key %d is %v, and AdaGrad divides by it", key, show)
			}
			if show < leastOrdinaryShow {
				ordinary = false
			}
		}
	}
	if !ordinary {
		for i, key := range keys {
			if row := pushed[i*s.PushWidth : (i+1)*s.PushWidth]; s.sparse.overflowsNewRow(row) {
				return false, fmt.Errorf("the push of key %d would overflow any row: it begins %v", key, row[:min(len(row), 12)])
			}
		}
	}
	return ordinary, nil
}

// nonFinite collects the keys or the elements that have a NaN or an infinity. It is safe for concurrent use.
type nonFinite struct {
	mu     sync.Mutex
	count  int
	lowest []uint64 // In order, and only the first few.
}

func (n *nonFinite) add(place uint64) {
	const named = 10
	n.mu.Lock()
	defer n.mu.Unlock()
	n.count++
	at, _ := slices.BinarySearch(n.lowest, place)
	n.lowest = slices.Insert(n.lowest, at, place)
	n.lowest = n.lowest[:min(len(n.lowest), named)]
}

// describe names the places and says how to mend them. It returns nothing if there are none.
func (n *nonFinite) describe(kind Kind) string {
	if n.count == 0 {
		return ""
	}
	noun := "key"
	if kind == DenseKind {
		noun = "element"
	}
	if n.count > 1 {
		noun += "s"
	}
	places := strings.ReplaceAll(strings.Trim(fmt.Sprint(n.lowest), "[]"), " ", ", ")
	if more := n.count - len(n.lowest); more > 0 {
		places += fmt.Sprintf(" and %d more", more)
	}
	return fmt.Sprintf("there is a NaN or an infinity at %s %s; %s", noun, places, remedies[kind])
}

var remedies = map[Kind]string{
	DenseKind:  "setting the parameters (push_dense_param) mends such elements",
	SparseKind: "a shrink of the table drops such rows",
	GeoKind:    "setting such rows (push_sparse_param) mends them",
}

// warning is for a load.
func (n *nonFinite) warning(spec *Spec) string {
	if n.count == 0 {
		return ""
	}
	return fmt.Sprintf("table %d is loaded, but cannot be saved as it is: %s", spec.ID, n.describe(spec.Kind))
}

// refusal is for a save.
func (n *nonFinite) refusal(spec *Spec) error {
	if n.count == 0 {
		return nil
	}
	return fmt.Errorf("it is not saved, because %s", n.describe(spec.Kind))
}
