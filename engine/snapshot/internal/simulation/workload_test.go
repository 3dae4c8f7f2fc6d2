package simulation

// This file makes up what the ranks of a run do and write.

import (
	"encoding/binary"
	"fmt"
	"slices"

	"rankcall/engine/snapshot/internal/layout"
)

// piece is all that the oracle needs to know a piece's bytes.
type piece struct {
	name    string
	holders layout.Holders
	size    int64
	key     uint64
}

func mix(x uint64) uint64 {
	x = (x ^ x>>31) * 0x9e3779b97f4a7c15
	return (x ^ x>>29) * 0xbf58476d1ce4e5b9
}

func (p piece) bytes() []byte {
	bytes := make([]byte, 0, p.size+8)
	for word := p.key; int64(len(bytes)) < p.size; word++ {
		bytes = binary.LittleEndian.AppendUint64(bytes, mix(word))
	}
	return bytes[:p.size]
}

// shape is which pieces a run has, and the most bytes of each. Every rank has a small piece of its own besides.
type shape struct {
	shard  int64 // Each rank's own.
	team   int64 // Shared by the ranks of a team.
	model  int64 // Shared by all.
	teamOf func(rank int32) int32
	// steady keeps the pieces and their sizes the same in all steps, and equal gives all ranks the same sizes.
	steady, equal bool
}

const randomStateBytes = 16

func (j *job) newShape() shape {
	size := func(most int64) int64 { return most * j.Int64N(2) }
	divisor := 2 + j.Int32N(2)
	return shape{
		shard: size(400), team: size(300), model: size(500), steady: j.oneIn(3),
		teamOf: pick(&j.scheduler, func(rank int32) int32 { return rank / divisor }, func(rank int32) int32 { return rank % divisor }),
	}
}

// turn is one call of Begin by all the ranks of a run, and the generation that they write if it is recorded.
type turn struct {
	run    *run
	number int64
	step   int64
	force  bool
	last   bool
	// The ranks that abort the step, that give another step, and that force it alone. Each is -1 for none.
	aborter, miscounter, forcer int32
	contents, sizes             uint64 // Seeds.

	history
}

func (t *turn) String() string { return fmt.Sprintf("step %d %v", t.step, t.run.id.At(t.number)) }

// turn returns a turn's plan, which the first rank to ask for it draws.
func (r *run) turn(number int64) *turn {
	if number <= int64(len(r.turns)) {
		return r.turns[number-1]
	}
	j := r.job
	anyRankIf := func(happens bool) int32 {
		if happens {
			return j.Int32N(int32(r.roster.World))
		}
		return -1
	}
	t := &turn{
		run: r, number: number, step: r.firstStep + 2*number, contents: j.Uint64(), sizes: r.id.Run,
		force: !j.measuring && number < 30 && j.oneIn(8), aborter: anyRankIf(!j.measuring && j.oneIn(15)),
		miscounter: anyRankIf(j.mishap(150)), forcer: anyRankIf(j.mishap(150)),
	}
	if !r.shape.steady && j.oneIn(2) {
		t.sizes = j.Uint64()
	}
	if j.calm && r.unforcedCommits >= r.launch.commits && j.readers == 0 && j.commits > j.commitsAtRelease || j.mishap(40) {
		t.last, t.force, t.aborter = true, true, -1
	}
	r.disagrees = r.disagrees || t.forcer >= 0
	r.turns = append(r.turns, t)
	return t
}

func (t *turn) piecesOf(rank int32) []piece {
	shape, pieces := t.run.shape, make([]piece, 0, 4)
	add := func(name string, holders layout.Holders, owner int32, most int64) {
		identity := uint64(owner)<<8 | uint64(name[0])
		draw := mix(mix(t.sizes + identity))
		size := max(int64(draw>>8)%(most+most/8+1)-most/8, 0)
		if shape.equal {
			size = most
		}
		if most > 0 && (shape.equal || draw>>60 != 0) {
			pieces = append(pieces, piece{name, holders, size, mix(t.contents + identity)})
		}
	}
	add("model", nil, 0, shape.model)
	add("shard", layout.Holders{rank}, rank, shape.shard)
	if shape.team > 0 {
		add("team", t.run.team(rank), shape.teamOf(rank), shape.team)
	}
	add("random", layout.Holders{rank}, rank, randomStateBytes)
	if rank%2 == 1 {
		slices.Reverse(pieces)
	}
	return pieces
}

func (r *run) team(rank int32) (team layout.Holders) {
	for other := range int32(r.roster.World) {
		if r.shape.teamOf(other) == r.shape.teamOf(rank) {
			team = append(team, other)
		}
	}
	return team
}

func declare(pieces []piece) layout.Declaration {
	d := layout.Declaration{Catalog: &layout.Catalog{}}
	for _, p := range pieces {
		set := slices.IndexFunc(d.Catalog.Sets, func(holders layout.Holders) bool { return slices.Equal(holders, p.holders) })
		if set < 0 {
			set, d.Catalog.Sets = len(d.Catalog.Sets), append(d.Catalog.Sets, p.holders)
		}
		d.Catalog.Labels, d.Sizes = append(d.Catalog.Labels, layout.Label{Name: p.name, Set: set}), append(d.Sizes, p.size)
	}
	return d
}
