package action

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

// String is the report in one line, such as "ok 0-1021, failed 1022 (status 3), lost 1023".
func (r *Report) String() string { return r.fold(math.MaxInt, math.MaxInt) }

// abridged is String cut to a length that suits a log, however the ranks are scattered.
func (r *Report) abridged() string { return r.fold(abridgedRanges, 4) }

const abridgedRanges = 32

// clause identifies one comma-separated part of the line: the ranks that share a state and, if failed, a status.
type clause struct {
	state State
	// status is set for failed ranks. It is otherStatuses for those whose status has no clause of its own.
	status int64
}

const otherStatuses = math.MaxInt32 + 1

func (r *Report) fold(maxRanges, maxStatuses int) string {
	if len(r.Ranks) == 0 {
		return "no ranks"
	}
	ranks := map[clause][]int32{}
	statuses := 0
	var restarted []int32
	for i := range r.Ranks {
		rank := &r.Ranks[i]
		key := clause{state: rank.State}
		if rank.State == StateFailed {
			key.status = int64(rank.Status)
			if _, known := ranks[key]; !known {
				statuses++
				if statuses > maxStatuses {
					key.status = otherStatuses
				}
			}
		}
		ranks[key] = append(ranks[key], rank.Rank)
		if rank.Restarted {
			restarted = append(restarted, rank.Rank)
		}
	}

	var parts []string
	for _, key := range slices.SortedFunc(maps.Keys(ranks), compareClauses) {
		part := key.state.String() + " " + foldRanks(ranks[key], maxRanges)
		if key.status == otherStatuses {
			part += " (other statuses)"
		} else if key.state == StateFailed {
			part += fmt.Sprintf(" (status %d)", key.status)
		}
		parts = append(parts, part)
	}
	if restarted != nil {
		return strings.Join(parts, ", ") + "; restarted " + foldRanks(restarted, maxRanges)
	}
	return strings.Join(parts, ", ")
}

// compareClauses keeps the order of the states, but puts pending, which is zero, last.
func compareClauses(a, b clause) int {
	return cmp.Or(cmp.Compare(a.state-1, b.state-1), cmp.Compare(a.status, b.status))
}

// FoldRanks writes distinct ranks as "0-3,7". It is for messages, so it stops after 32 ranges.
//
// Unstable: exported for this module's own use, and may change in any release.
func FoldRanks(ranks []int32) string { return foldRanks(slices.Clone(ranks), abridgedRanges) }

// foldRanks sorts distinct ranks and writes them as "0-3,7".
func foldRanks(ranks []int32, maxRanges int) string {
	slices.Sort(ranks)
	var text []byte
	for first, ranges := 0, 0; first < len(ranks); ranges++ {
		if ranges == maxRanges {
			return fmt.Sprintf("%s and %d more", text, len(ranks)-first)
		}
		last := first
		for last+1 < len(ranks) && ranks[last+1] == ranks[last]+1 {
			last++
		}
		if ranges > 0 {
			text = append(text, ',')
		}
		text = strconv.AppendInt(text, int64(ranks[first]), 10)
		if last > first {
			text = strconv.AppendInt(append(text, '-'), int64(ranks[last]), 10)
		}
		first = last + 1
	}
	return string(text)
}
