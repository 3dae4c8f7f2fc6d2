package ps

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"rankcall/engine/internal/pb"
	"rankcall/engine/ps/internal/table"
)

// Kind is the kind of a declared table.
type Kind int32

const (
	Dense  Kind = iota + 1
	Sparse      // A pulled row is the weight and embedx.
	CTR         // A sparse table whose pulled rows begin with show and click.
	Geo
	Barrier
	GlobalStep
)

// Table declares a table in code. Paddle's text has further settings, which keep their defaults here.
type Table struct {
	ID   uint32
	Kind Kind
	// Size is the length of a dense table, the width of a sparse table's embedx, or the width of a geo table's rows.
	Size int
	// Rule is "sgd", the default, or "adam"; for a dense table also "adam_d2sum", "sum" or "summary", and for a sparse
	// one "adagrad" or "std_adagrad".
	Rule string
	// LearningRate is by default 0.001 for the Adam rules, and else 0.05.
	LearningRate float64
	// InitialRange bounds the random values that dense parameters and embedx start with. By default dense parameters
	// start at zero, and embedx within 0.0001 of zero.
	InitialRange float64
	// EmbedxThreshold is the score at which a row gets its embedx. By default a row gets it at its first push.
	EmbedxThreshold int
	// Shards is how many files a sparse table is saved in, and the most servers that can share it: by default 1,000.
	Shards int
	// Trainers is how many a barrier or a geo table has. Their client ids start at 0.
	Trainers int
	// Sync makes a dense table keep its gradients, and apply their mean at each barrier.
	Sync bool
	// Name and Rows are for RecvAndSaveTable.
	Name string
	Rows int
}

var sparseRules = map[string]string{"sgd": table.Naive, "adagrad": table.AdaGrad, "std_adagrad": table.StdAdaGrad, "adam": table.Adam}

func (t Table) config() (*pb.PsTable, error) {
	if numbers := []int{t.Size, t.EmbedxThreshold, t.Shards, t.Trainers, t.Rows}; slices.Min(numbers) < 0 || slices.Max(numbers) > math.MaxInt32 {
		return nil, fmt.Errorf("its size, threshold, shards, trainers and rows are %v, and each must be from 0 to %d", numbers, math.MaxInt32)
	}
	if t.Sync && t.Kind != Dense {
		return nil, fmt.Errorf("only a dense table can be synchronous")
	}
	t.Rule = cmp.Or(t.Rule, "sgd")
	if t.Rule == "adam" || t.Rule == "adam_d2sum" {
		t.LearningRate = cmp.Or(t.LearningRate, 0.001)
	}
	t.LearningRate = cmp.Or(t.LearningRate, 0.05)
	kinds := map[Kind]table.Kind{
		Dense: table.DenseKind, Sparse: table.SparseKind, CTR: table.SparseKind, Geo: table.GeoKind,
		Barrier: table.BarrierKind, GlobalStep: table.StepKind,
	}
	config := &pb.PsTable{
		TableId: new(uint64(t.ID)), TableClass: new(table.Classes[kinds[t.Kind]]), ShardNum: new(uint64(cmp.Or(t.Shards, 1000))),
		Accessor: &pb.PsAccessor{EmbedxDim: new(uint32(t.Size))},
		Common:   &pb.PsCommon{TableName: &t.Name, TableNum: new(uint32(t.Rows)), TrainerNum: new(int32(t.Trainers)), Sync: &t.Sync},
	}
	switch kinds[t.Kind] {
	case 0:
		return nil, fmt.Errorf("%d is not a kind of table", t.Kind)
	case table.DenseKind:
		return config, t.declareDense(config)
	case table.SparseKind:
		return config, t.declareSparse(config.Accessor)
	default:
		return config, nil
	}
}

func (t Table) declareDense(config *pb.PsTable) error {
	rule := table.DenseRules[t.Rule]
	if rule == nil {
		return fmt.Errorf("the rule of a dense table is sgd, adam, adam_d2sum, sum or summary, not %q", t.Rule)
	}
	starts := map[string]float64{
		table.LearningRate: t.LearningRate, "Beta1Pow": 1, "Beta2Pow": 1, "MomentDecayRate": 0.99, "AdaDecayRate": 0.9999, "AdaEpsilon": 1e-8,
	}
	common := config.Common
	config.Accessor = &pb.PsAccessor{FeaDim: new(uint32(t.Size))}
	common.Name, common.Params = &t.Rule, slices.Concat(rule.Arrays, rule.Scalars)
	for _, name := range common.Params {
		common.Initializers = append(common.Initializers, fmt.Sprint("fill_constant&", starts[name]))
	}
	if t.InitialRange != 0 {
		common.Initializers[0] = fmt.Sprintf("uniform_random&0&%v&%v", -t.InitialRange, t.InitialRange)
	}
	return nil
}

func (t Table) declareSparse(accessor *pb.PsAccessor) error {
	name, known := sparseRules[t.Rule]
	if !known {
		return fmt.Errorf("the rule of a sparse table is sgd, adagrad, std_adagrad or adam, not %q", t.Rule)
	}
	rate, initial := &t.LearningRate, new(cmp.Or(t.InitialRange, 0.0001))
	rule := &pb.PsRule{Name: &name}
	switch name {
	case table.Naive:
		rule.Naive = &pb.PsNaive{LearningRate: rate, InitialRange: initial}
	case table.Adam:
		rule.Adam = &pb.PsAdam{LearningRate: rate, InitialRange: initial}
	default:
		rule.Adagrad = &pb.PsAdaGrad{LearningRate: rate, InitialRange: initial}
	}
	accessor.EmbedSgdParam, accessor.EmbedxSgdParam, accessor.EmbedxThreshold = rule, rule, new(uint32(t.EmbedxThreshold))
	accessor.AccessorClass = new(table.PlainAccessor)
	if t.Kind == CTR {
		*accessor.AccessorClass = table.CTRAccessor
	}
	return nil
}
