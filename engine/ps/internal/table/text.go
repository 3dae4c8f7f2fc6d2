package table

import (
	"bufio"
	"bytes"
	"fmt"
	"math"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
)

// writeLine appends values to a line that has been begun in out's spare room, each with the fewest digits that read back
// as the same float.
func writeLine(out *bufio.Writer, line []byte, values []float32) {
	for _, value := range values {
		if len(line) > 0 {
			line = append(line, ' ')
		}
		line = strconv.AppendFloat(line, float64(value), 'g', -1, 32)
	}
	_, _ = out.Write(append(line, '\n'))
}

// maxLine returns a generous limit on the length of a line with a key and this many floats.
func maxLine(width int) int { return 64 * (width + 16) }

func parseFloats(values []float32, line []byte) ([]float32, error) {
	for word := range bytes.FieldsSeq(line) {
		value, err := strconv.ParseFloat(string(word), 32)
		if string(word) == "-nan" { // As C prints some.
			value, err = math.NaN(), nil
		}
		if err != nil {
			return nil, fmt.Errorf("%.40q is not a float", word)
		}
		values = append(values, float32(value))
	}
	return values, nil
}

// inParallel runs the tasks from 0 to count-1, and gives the error of the first that fails.
func inParallel(count int, task func(index int) error) error {
	var next atomic.Int64
	var workers sync.WaitGroup
	failures := make([]error, count)
	for range min(count, runtime.GOMAXPROCS(0)) {
		workers.Go(func() {
			for i := int(next.Add(1) - 1); i < count; i = int(next.Add(1) - 1) {
				failures[i] = task(i)
				if failures[i] != nil {
					next.Store(int64(count))
				}
			}
		})
	}
	workers.Wait()
	for _, err := range failures {
		if err != nil {
			return err
		}
	}
	return nil
}
