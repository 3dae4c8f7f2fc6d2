//go:build planted

package planted

import "testing"

func TestTheSnapshotSimulationCatches(t *testing.T) {
	simulation{root: "engine/snapshot/internal", dir: "simulation", test: "TestRecoveries"}.catches(t, snapshotBugs)
}

var snapshotBugs = []bug{
	{"a step is committed before its parity is stored", "coordinator/decide.go",
		"count[Stored] == len(reports):", "count[Stored] > 0 && count[Stored]+count[Filled] == len(reports):", "before every keeper has stored it"},
	{"the earliest promise decides the next step", "coordinator/decide.go",
		"max(next.Turn, r.Promise.Turn)", "min(cmp.Or(next.Turn, Never), r.Promise.Turn)", "different answers"},
	{"a pause never ends", "coordinator/decide.go",
		"next.Ballot, next.Turn = next.Ballot+1, 0", "", "no progress"},
	{"a restart passes over a generation that only lost keepers knew as committed", "coordinator/recovery.go",
		"if c.mixed || len(", "if id != committed.ID || c.mixed || len(", "was committed and is whole|has lost two machines, but"},
	{"lost state is taken for none", "coordinator/recovery.go",
		"	s.Resume = committed\n", "	return\n", "(is|are|for) empty"},
	{"unrelated states form a run", "coordinator/recovery.go",
		"	if other < 0 {", "	if other != 0 {", "unrelated states"},
	{"nobody rebuilds a lost machine", "coordinator/recovery.go",
		"		s.assignRebuilds(reports)\n", "", "not protected again"},
	{"the buffer of a rank that has left is used again", "machine/member.go",
		"		m.buffer.Free()\n", "		m.run.keeper.freeSpare()\n		m.run.keeper.spare = map[int32]Buffer{m.rank: m.buffer}\n", "wrong bytes|cannot read|not protected again"},
	{"a hold counts only on its own machine", "machine/schedule.go",
		"k.heldInJob = d.Held", "k.heldInJob = nil", "cannot read"},
	{"a resumed run keeps the generation before", "machine/run.go",
		"	r.started = true\n", "	r.started = true\n	k.holds = append(k.holds, &Hold{keeper: k, generation: k.newest})\n", "while nothing is held"},
	{"spans are stored in the wrong order", "layout/merge.go",
		"piece.extents = append(piece.extents, Extent{rank, span.At, span.Size})", "piece.extents = slices.Insert(piece.extents, 0, Extent{rank, span.At, span.Size})", "wrong bytes"},
}
