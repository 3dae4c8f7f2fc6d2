package wire

import (
	"fmt"
	"math"
	"time"

	"rankcall/engine/internal/fields"
)

// Timing is how a rank spent one step. The wire keeps its times to the microsecond.
type Timing struct {
	Step   int64
	Work   time.Duration // The part of Total in which the rank waited neither for other ranks nor for a CPU.
	Queued time.Duration // The part in which it had work to do, and waited for a CPU.
	Total  time.Duration // The step's time outside phases with their own limit.
}

const (
	// MaxTimings is how many timings a paced beat may carry.
	MaxTimings = 128
	// MaxTimedStep, about 71 minutes, is the longest time that a timing can hold.
	MaxTimedStep = math.MaxUint32 * time.Microsecond

	timingSize = 20
)

func appendTimings(body []byte, timings []Timing) []byte {
	body = append(body, byte(len(timings)))
	for _, t := range timings {
		body = le.AppendUint64(body, uint64(t.Step))
		body = le.AppendUint32(le.AppendUint32(body, uint32(t.Work.Microseconds())), uint32(t.Total.Microseconds()))
		body = le.AppendUint32(body, uint32(t.Queued.Microseconds()))
	}
	return body
}

// cutTimings appends the timings at the start of body to buffer, and returns the rest of body.
func cutTimings(body []byte, buffer []Timing) (timings []Timing, rest []byte, err error) {
	if len(body) == 0 || len(body) < 1+int(body[0])*timingSize {
		return nil, nil, fields.ErrShort
	}
	count, rest := int(body[0]), body[1:]
	if count > MaxTimings {
		return nil, nil, fmt.Errorf("a beat with %d timings, and the limit is %d", count, MaxTimings)
	}
	for range count {
		buffer = append(buffer, Timing{
			Step:   int64(le.Uint64(rest)),
			Work:   time.Duration(le.Uint32(rest[8:])) * time.Microsecond,
			Total:  time.Duration(le.Uint32(rest[12:])) * time.Microsecond,
			Queued: time.Duration(le.Uint32(rest[16:])) * time.Microsecond,
		})
		rest = rest[timingSize:]
	}
	return buffer, rest, nil
}
