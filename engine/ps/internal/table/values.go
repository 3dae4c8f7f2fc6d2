package table

import (
	"fmt"
	"math"

	"rankcall/engine/internal/fields"
)

func finite[T float32 | float64](value T) bool { return math.Abs(float64(value)) <= math.MaxFloat32 }

// FirstNotFinite returns the index of the first NaN or infinity, or -1.
func FirstNotFinite(values []float32) int {
	// Adding 1 to an exponent that is all ones carries into the sign. That tests two floats at once without a branch.
	const exponents, ones, signs = 0x7f8000007f800000, 0x0080000000800000, 0x8000000080000000
	var carried uint64
	pairs := fields.View[uint64](fields.BytesOf(values))
	for ; len(pairs) >= 4; pairs = pairs[4:] {
		carried |= (pairs[0]&exponents + ones) | (pairs[1]&exponents + ones) | (pairs[2]&exponents + ones) | (pairs[3]&exponents + ones)
	}
	from := 0
	if carried&signs == 0 {
		from = len(values) &^ 7
	}
	for i := from; i < len(values); i++ {
		if !finite(values[i]) {
			return i
		}
	}
	return -1
}

// CheckDense refuses a NaN or an infinity. offset is the index of values[0] in the table, for the error's text.
func CheckDense(values []float32, offset int) error {
	if i := FirstNotFinite(values); i >= 0 {
		return fmt.Errorf("element %d is %v", offset+i, values[i])
	}
	return nil
}

// CheckPush refuses rows that would spoil a sparse or a geo table.
func (s *Spec) CheckPush(keys []uint64, pushed []float32) error {
	if len(pushed) != len(keys)*s.PushWidth {
		return fmt.Errorf("%d keys need %d floats each, and there are %d in all", len(keys), s.PushWidth, len(pushed))
	}
	if i := FirstNotFinite(pushed); i >= 0 {
		return fmt.Errorf("column %d of key %d is %v", i%s.PushWidth, keys[i/s.PushWidth], pushed[i])
	}
	if s.Kind == SparseKind && s.sparse.dividesByShow() {
		for i, key := range keys {
			if show := pushed[i*s.PushWidth+pushedShow]; show <= 0 {
				return fmt.Errorf("the show of key %d is %v, and AdaGrad divides by it", key, show)
			}
		}
	}
	return nil
}
