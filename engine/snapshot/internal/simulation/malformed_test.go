package simulation

// A peer's message is refused by its Check, or else the core can take it without a panic. These tests damage real
// messages, so that most of each still holds together.

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"rankcall/engine/snapshot/internal/coordinator"
	"rankcall/engine/snapshot/internal/layout"
	"rankcall/engine/snapshot/internal/machine"
	"rankcall/engine/snapshot/internal/parity"
)

// damage returns a copy of a message in which a few values have changed, or nil if that does not decode.
func damage[T any](t *rapid.T, message *T) *T {
	encoded, err := json.Marshal(message)
	require.NoError(t, err)
	decoder := json.NewDecoder(bytes.NewReader(encoded))
	decoder.UseNumber()
	var tree any
	require.NoError(t, decoder.Decode(&tree))

	var places []func()
	var visit func(value any, set func(any))
	visit = func(value any, set func(any)) {
		others := []any{nil, -2, -1, 0, 1, 2, 3, 9, 1 << 30, int64(1<<63 - 1)}
		switch value := value.(type) {
		case map[string]any:
			others = others[:1]
			for _, key := range slices.Sorted(maps.Keys(value)) {
				visit(value[key], func(other any) { value[key] = other })
			}
		case []any:
			others = []any{nil, []any{}, value[len(value)/2:], slices.Concat(value, value)}
			for i := range value {
				visit(value[i], func(other any) { value[i] = other })
			}
		}
		places = append(places, func() { set(rapid.SampledFrom(others).Draw(t, "value")) })
	}
	visit(tree, func(any) {})
	for range rapid.IntRange(1, 3).Draw(t, "changes") {
		places[int(mix(rapid.Uint64().Draw(t, "place"))>>33)%len(places)]()
	}
	encoded, err = json.Marshal(tree)
	require.NoError(t, err)
	if damaged := new(T); json.Unmarshal(encoded, damaged) == nil {
		return damaged
	}
	return nil
}

// triesPerCase makes up for how few of the changes to a message matter.
const triesPerCase = 10

func TestDecideTakesAnyCheckedReports(t *testing.T) {
	roster := &coordinator.Roster{World: 4, Addresses: []string{"a", "b", "c"}}
	ranks := [][]int32{{0}, {1, 2}, {3}}
	version := coordinator.Version{ID: layout.ID{Epoch: 1, Run: 7, Turn: 2}, Step: 5}
	rapid.Check(t, func(t *rapid.T) {
		for range triesPerCase {
			reports := make([]*coordinator.Report, len(ranks))
			running := rapid.Bool().Draw(t, "running")
			for keeper := range reports {
				part := coordinator.Part{Version: version, World: 4, Machines: 3, Role: keeper, GroupRanks: ranks}
				offer := &coordinator.Offer{Ranks: ranks[keeper], Epoch: 2, Committed: version, Parts: []coordinator.Part{part}[:min(keeper, 1)]}
				reports[keeper] = &coordinator.Report{Nonce: uint64(keeper), Offer: offer}
				if running {
					reports[keeper] = &coordinator.Report{Run: version.ID.At(0), Draft: &coordinator.Draft{Turn: 3, Role: keeper, Stage: coordinator.Stored}}
				}
				if rapid.Bool().Draw(t, "damaged") {
					if reports[keeper] = damage(t, reports[keeper]); reports[keeper] != nil && reports[keeper].Check(roster) != nil {
						reports[keeper] = nil
					}
				}
			}
			d := coordinator.Decide(roster, reports)
			for keeper := range reports {
				require.NoError(t, d.Check(roster, keeper))
			}
		}
	})
}

// zeros is peers that have any manifest that they are given, and only zero bytes.
type zeros func(id layout.ID, role int) (*layout.Manifest, error)

func (z zeros) Manifest(_ string, id layout.ID, role int) (*layout.Manifest, error) {
	return z(id, role)
}

func (zeros) Open(_ string, r parity.Range) (io.ReadCloser, error) {
	return io.NopCloser(bytes.NewReader(make([]byte, r.Size))), nil
}

func (zeros) Each(n int, do func(int) error) (err error) {
	for i := 0; i < n && err == nil; i++ {
		err = do(i)
	}
	return err
}

func checkedDeclaration(t require.TestingT, rank int32, world int, pieces ...piece) layout.Declaration {
	d := declare(pieces)
	require.NoError(t, d.Catalog.Check(rank, world))
	return d
}

func TestParityTakesAnyCheckedManifest(t *testing.T) {
	placement := &layout.Placement{World: 3}
	for rank := range int32(3) {
		placement.Machines = append(placement.Machines, layout.Machine{Keeper: int(rank), Ranks: []int32{rank}})
	}
	generation := &parity.Generation{Placement: placement, Addresses: []string{"a", "b", "c"}}
	var manifests []*layout.Manifest
	for rank := range int32(3) {
		d := checkedDeclaration(t, rank, 3, piece{name: "own", holders: layout.Holders{rank}, size: 100}, piece{name: "shared", size: 70})
		manifest, _, err := layout.Merge(placement, int(rank), 1, map[int32]layout.Declaration{rank: d})
		require.NoError(t, err)
		manifest.Checksums = []uint32{layout.Checksum(make([]byte, 100)), layout.Checksum(make([]byte, 70))}
		manifests = append(manifests, manifest)
	}
	rapid.Check(t, func(t *rapid.T) {
		for range triesPerCase {
			damaged := damage(t, manifests[1])
			if damaged == nil || damaged.Check() != nil || damaged.Size() > 1000 {
				continue
			}
			peers := zeros(func(_ layout.ID, role int) (*layout.Manifest, error) {
				return []*layout.Manifest{manifests[0], damaged, manifests[2]}[role], nil
			})
			group, err := parity.FindGroup(peers, generation, 0)
			require.NoError(t, err)
			_ = layout.CheckGroup(group.Roles, group.Manifests)
			for role, manifest := range group.Manifests {
				require.NoError(t, group.ComputeParity(peers, role, make([]byte, group.ParitySize(role))))
				if err := group.Rebuild(peers, role, make([]byte, manifest.Size())); err != nil {
					require.ErrorIs(t, err, parity.ErrDamaged, "any other error is tried again for ever")
				}
			}
		}
	})
}

func TestAKeeperTakesAnyCheckedDirectiveAndAnyOrderOfCalls(t *testing.T) {
	declaration := checkedDeclaration(t, 0, 1, piece{name: "own", size: 10})
	rapid.Check(t, func(t *rapid.T) {
		k := newLoneKeeper()
		member, err := k.Join(alone, 0, 0)
		require.NoError(t, err)
		var holds []*machine.Hold
		keep := func(hold *machine.Hold, err error) {
			if err == nil {
				holds = append(holds, hold)
			}
		}
		var step int64
		usual := []func(){
			func() { k.Apply(k.decide()) },
			func() { step++; _, _ = member.Begin(step, step%3 == 0, true) },
			func() { _, _ = member.Reserve(declaration) },
			func() { _ = member.Commit() },
			k.runTasks,
		}
		unusual := append([]func(){
			func() {
				d, report := k.decide(), k.Report()
				if report.Draft != nil && rapid.Bool().Draw(t, "early") {
					d.Committed, d.Resolved = report.Run.At(report.Draft.Turn), report.Draft.Turn
				}
				if d = damage(t, d); d != nil && d.Check(alone, 0) == nil {
					k.Apply(d)
				}
			},
			func() { _ = member.Abort() },
			func() { _ = member.Finish() },
			func() { keep(member.HoldLast()) },
			func() { keep(k.HoldNewest()) },
			func() {
				member.Leave()
				if joined, err := k.Join(alone, 0, 0); err == nil {
					member = joined
				}
			},
		}, usual...)
		for i := range 100 {
			usual[i%len(usual)]()
			if which := rapid.IntRange(0, 3*len(unusual)).Draw(t, "call"); which < len(unusual) {
				unusual[which]()
			}
			k.Status()
			for _, hold := range holds {
				_, _ = hold.Generation()
				_ = hold.Committed()
			}
		}
		k.Close(errGone)
		require.Zero(t, k.memory.buffers)
	})
}
