// Package ps is Paddle's parameter server, on the wire of Paddle 2.6: a [Client] that pulls and pushes dense parameters
// and sparse embeddings, and the [Server] that holds a share of them. Either can work with Paddle's other end.
// docs/ps.md has the whole contract.
package ps

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/prototext"

	"rankcall/engine/internal/brpc"
	"rankcall/engine/internal/errs"
	"rankcall/engine/internal/pb"
	"rankcall/engine/ps/internal/table"
)

const (
	// AllTables stands for every table, in the calls that say that they accept it.
	AllTables uint32 = table.AllTables
	MaxTables        = 4096
	// MaxConfigSize is the most bytes that Paddle's text configuration may have.
	MaxConfigSize = 16 << 20
)

// Tables is the checked configuration of a job's tables, and never changes. Every client and server needs the same
// configuration.
type Tables struct{ specs map[uint32]*table.Spec }

// NewTables combines the tables in Paddle's text configuration, a PSParameter that may be empty, with the declared
// tables.
func NewTables(text string, declared ...Table) (*Tables, error) {
	configs, err := parseConfig(text)
	if err != nil {
		return nil, err
	}
	for _, d := range declared {
		config, err := d.config()
		if err != nil {
			return nil, errs.Argument("table %d: %v", d.ID, err)
		}
		configs = append(configs, config)
	}
	if len(configs) == 0 || len(configs) > MaxTables {
		return nil, errs.Argument("there are %d tables, and there must be from 1 to %d", len(configs), MaxTables)
	}
	t := &Tables{specs: map[uint32]*table.Spec{}}
	for _, config := range configs {
		spec, err := table.Check(config)
		if err != nil {
			return nil, errs.Argument("%v", err)
		}
		if t.specs[spec.ID] != nil {
			return nil, errs.Argument("two tables have the id %d", spec.ID)
		}
		t.specs[spec.ID] = spec
	}
	all := t.inOrder()
	if at := slices.IndexFunc(all, (*table.Spec).Synchronous); at >= 0 && !t.hasBarrier() {
		return nil, errs.Argument("table %d is synchronous, and there is no barrier table to apply its pushes", all[at].ID)
	}
	return t, nil
}

func parseConfig(text string) ([]*pb.PsTable, error) {
	if len(text) > MaxConfigSize {
		return nil, errs.Argument("the configuration is longer than %d bytes", MaxConfigSize)
	}
	var config pb.PsConfig
	if err := prototext.Unmarshal([]byte(strings.TrimPrefix(text, "\uFEFF")), &config); err != nil {
		return nil, errs.Argument("the configuration: %v", err)
	}
	// A worker's section repeats the servers'.
	if tables := config.GetServerParam().GetDownpourServerParam().GetDownpourTableParam(); len(tables) > 0 {
		return tables, nil
	}
	return config.GetWorkerParam().GetDownpourWorkerParam().GetDownpourTableParam(), nil
}

func (t *Tables) inOrder() []*table.Spec {
	return slices.SortedFunc(maps.Values(t.specs), func(a, b *table.Spec) int { return cmp.Compare(a.ID, b.ID) })
}

func (t *Tables) hasBarrier() bool {
	return slices.ContainsFunc(t.inOrder(), func(s *table.Spec) bool { return s.Kind == table.BarrierKind })
}

// find returns a table's spec. It fails if kinds are given and the table has none of them.
func (t *Tables) find(id uint32, kinds ...table.Kind) (*table.Spec, error) {
	spec := t.specs[id]
	if spec == nil {
		return nil, errs.Argument("there is no table %d", id)
	}
	if len(kinds) > 0 && !slices.Contains(kinds, spec.Kind) {
		return nil, errs.Argument("table %d is a %v table, and this needs a %v one", id, spec.Kind, kinds[0])
	}
	return spec, nil
}

// Shape says how many floats a table's calls take.
type Shape struct {
	// Size is the length of a dense table, and 0 for any other.
	Size int
	// PullWidth and PushWidth are of each row of a sparse or a geo table.
	PullWidth, PushWidth int
}

func (t *Tables) Shape(id uint32) (Shape, error) {
	spec, err := t.find(id)
	switch {
	case err != nil:
		return Shape{}, err
	case spec.Kind == table.DenseKind:
		return Shape{Size: spec.Size}, nil
	default:
		return Shape{PullWidth: spec.PullWidth, PushWidth: spec.PushWidth}, nil
	}
}

// checkFit refuses a dense table whose share on one server is too large for a body.
func (t *Tables) checkFit(servers int, settings *brpc.Settings) error {
	for _, spec := range t.inOrder() {
		if spec.Kind != table.DenseKind {
			continue
		}
		if err := settings.CheckSize(4*spec.Stride(servers) + envelopeSize); err != nil {
			return errs.Wrap(err, "table %d needs more than %d servers, or a larger body size", spec.ID, servers)
		}
	}
	return nil
}
