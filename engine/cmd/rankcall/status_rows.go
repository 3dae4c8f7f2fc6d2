package main

import (
	"cmp"
	"net"
	"slices"

	"rankcall/engine/control"
)

// position is how far a rank has come.
type position struct {
	step  int64
	phase string
}

type rowKey struct {
	host  string
	state control.Presence
	position
}

// row is one line of the table: the ranks of one host that have the same state, step and phase.
type row struct {
	rowKey
	ranks             []int32
	stillMS, silentMS int64  // The longest among the ranks.
	cause             string // The cause given for the first rank.
}

// hostOf falls back on the address for a MindIO processor, which states no host.
func hostOf(m control.Member) string {
	ip, _, _ := net.SplitHostPort(m.Address)
	return cmp.Or(m.Host, ip)
}

// foldRows groups the ranks into rows, with the rows furthest behind first. Phases have no order, so within a step the
// phase in which a rank has stood still longest comes first.
func foldRows(members []control.Member) (rows []*row) {
	byKey, longestStill := map[rowKey]*row{}, map[position]int64{}
	for _, m := range members {
		key := rowKey{hostOf(m), m.State, position{m.Step, m.Phase}}
		r := byKey[key]
		if r == nil {
			r = &row{rowKey: key, cause: m.Cause}
			byKey[key], rows = r, append(rows, r)
		}
		r.ranks, r.stillMS, r.silentMS = append(r.ranks, m.Rank), max(r.stillMS, m.StillMS), max(r.silentMS, m.SilentMS)
		longestStill[key.position] = max(longestStill[key.position], m.StillMS)
	}
	slices.SortStableFunc(rows, func(a, b *row) int {
		return cmp.Or(cmp.Compare(a.step, b.step), cmp.Compare(longestStill[b.position], longestStill[a.position]))
	})
	return rows
}
