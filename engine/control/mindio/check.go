package mindio

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"strconv"
	"strings"

	"rankcall/engine/action"
)

// The limits of the values that real processors accept.
const (
	maxOptimizers    = 1000
	maxCommunicators = 2000
)

func (r *Request) check(uses fieldSet, world int, ranksName string) error {
	if world < 1 || world > action.MaxWorld {
		return fmt.Errorf("a world has 1 to %d ranks, not %d", action.MaxWorld, world)
	}
	if extra := r.setFields() &^ uses; extra != 0 {
		return fmt.Errorf("the op has no place for %s; it takes %s", extra.names(ranksName), uses.names(ranksName))
	}
	if uses&stepField != 0 && (r.Step < 1 || r.Step == math.MaxInt64) {
		return fmt.Errorf("step must be at least 1 and below 2^63-1, not %d", r.Step)
	}
	// A processor reads the first unit without checking that the list has any.
	if uses&unitsField != 0 && len(r.Units) == 0 {
		return errors.New("units needs at least one entry")
	}
	return cmp.Or(
		checkRange("repair_type", int64(r.RepairType), int(RepairDowngrade)),
		checkRange("rollback_kind", int64(r.RollbackKind), KindLoadRebuild),
		checkRank("rank", r.Rank, world),
		checkRanks(ranksName, r.Ranks, world),
		r.checkGroups(world),
		r.checkUnits(world),
		r.checkText(world),
	)
}

func (r *Request) checkGroups(world int) error {
	limit := maxCommunicators
	if r.Op == action.OpSaveCkpt {
		limit = maxOptimizers
	}
	if len(r.Groups) > limit {
		return fmt.Errorf("groups has %d entries; the limit is %d", len(r.Groups), limit)
	}
	for i, group := range r.Groups {
		err := checkRanks("ranks", group.Ranks, world)
		if len(group.Ranks) == 0 {
			err = errors.New("ranks needs at least one entry")
		}
		if r.Op == action.OpSaveCkpt {
			err = cmp.Or(err, checkRange("index", int64(group.Index), maxOptimizers-1))
		}
		if err != nil {
			return fmt.Errorf("groups[%d].%w", i, err)
		}
	}
	return nil
}

func (r *Request) checkUnits(world int) error {
	if len(r.Units) > world {
		return fmt.Errorf("units has %d entries, more than the world's %d ranks", len(r.Units), world)
	}
	for i, unit := range r.Units {
		if err := cmp.Or(
			checkRank("source", unit.Source, world),
			checkRank("destination", unit.Destination, world),
			checkRange("group_index", int64(unit.GroupIndex), maxOptimizers-1),
			checkRange("kind", int64(unit.Kind), KindLoadRebuild),
		); err != nil {
			return fmt.Errorf("units[%d].%w", i, err)
		}
	}
	return nil
}

func (r *Request) checkText(world int) error {
	if at := strings.IndexByte(r.Text, 0); at >= 0 {
		return fmt.Errorf("text holds a NUL at byte %d", at)
	}
	if r.Op != action.OpBroadcastIP {
		return nil
	}
	for entry := range strings.SplitSeq(r.Text, "|") {
		if entry != "" && !isBackupController(entry, world) {
			return fmt.Errorf("text: %.64q is not rank:ip with a rank below %d", entry, world)
		}
	}
	return nil
}

func isBackupController(entry string, world int) bool {
	number, ip, _ := strings.Cut(entry, ":")
	if strings.HasPrefix(ip, "[") && strings.HasSuffix(ip, "]") {
		ip = ip[1 : len(ip)-1]
	}
	rank, rankErr := strconv.ParseUint(number, 10, 32)
	address, addressErr := netip.ParseAddr(ip)
	return rankErr == nil && rank < uint64(world) &&
		addressErr == nil && address.Zone() == "" && !address.IsUnspecified()
}

func checkRanks(field string, ranks []int32, world int) error {
	if len(ranks) > world {
		return fmt.Errorf("%s has %d entries, more than the world's %d ranks", field, len(ranks), world)
	}
	for i, rank := range ranks {
		if err := checkRank("", rank, world); err != nil {
			return fmt.Errorf("%s[%d]%w", field, i, err)
		}
	}
	return nil
}

func checkRank(field string, rank int32, world int) error {
	if rank < 0 || int(rank) >= world {
		return fmt.Errorf("%s is %d, outside the world of %d ranks", field, rank, world)
	}
	return nil
}

func checkRange(field string, value int64, highest int) error {
	if value < 0 || value > int64(highest) {
		return fmt.Errorf("%s must be 0 to %d, not %d", field, highest, value)
	}
	return nil
}
