package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

var errNoRanks = errors.New("no rank is listed")

// rankSet collects ranks, and refuses a rank that is repeated or outside the world. That also bounds what a short text
// of ranges can expand to.
type rankSet struct {
	world int
	taken map[int32]bool
}

func newRankSet(world int) rankSet { return rankSet{world, map[int32]bool{}} }

func (s rankSet) add(rank int64) error {
	if rank < 0 || rank >= int64(s.world) {
		return fmt.Errorf("rank %d is outside 0-%d", rank, s.world-1)
	}
	if s.taken[int32(rank)] {
		return fmt.Errorf("rank %d is listed twice", rank)
	}
	s.taken[int32(rank)] = true
	return nil
}

// addRanges takes text such as "0,2,5-7", and returns its ranks in that order.
func (s rankSet) addRanges(text string) (ranks []int32, err error) {
	if strings.TrimSpace(text) == "" {
		return nil, errNoRanks
	}
	for part := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(part, "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.ParseUint(strings.TrimSpace(from), 10, 63)
		last, lastErr := strconv.ParseUint(strings.TrimSpace(to), 10, 63)
		if firstErr != nil || lastErr != nil {
			return nil, fmt.Errorf("%.40q is not a rank or a range such as 0-7", strings.TrimSpace(part))
		}
		if first > last {
			return nil, fmt.Errorf("the range %d-%d is reversed", first, last)
		}
		for rank := first; rank <= last; rank++ {
			if err := s.add(int64(rank)); err != nil {
				return nil, err
			}
			ranks = append(ranks, int32(rank))
		}
	}
	return ranks, nil
}
