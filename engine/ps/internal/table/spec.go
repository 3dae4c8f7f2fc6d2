// Package table has the tables of a parameter server: what their configuration means, their update rules and their
// files. It has no sockets.
package table

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"rankcall/engine/internal/pb"
	"rankcall/engine/transport"
)

const (
	MaxShards = 99999 // What the names of the files have digits for.
	MaxWidth  = 1 << 14
	// AllTables stands for every table, in place of an id.
	AllTables = math.MaxUint32
)

type Kind int32

const (
	DenseKind Kind = iota + 1
	SparseKind
	GeoKind
	BarrierKind
	StepKind
)

func (k Kind) String() string {
	return [...]string{"unknown", "dense", "sparse", "geo", "barrier", "global-step"}[k]
}

// Classes has Paddle's name for each kind.
var Classes = map[Kind]string{
	DenseKind: "MemoryDenseTable", SparseKind: "MemorySparseTable", GeoKind: "MemorySparseGeoTable",
	BarrierKind: "BarrierTable", StepKind: "GlobalStepTable",
}

// Spec is a checked configuration of one table, which is the same at all ends.
type Spec struct {
	ID   uint32
	Kind Kind
	Name string
	// Size is the length of a dense table, or the number of rows that the others are said to have.
	Size int
	// PullWidth and PushWidth are of the rows of a sparse or a geo table.
	PullWidth, PushWidth int
	Trainers             int

	compress bool
	shards   uint64
	dense    denseSpec
	sparse   sparseSpec
}

// Check turns a table's configuration into a Spec. Its error names the setting that is wrong.
func Check(config *pb.PsTable) (*Spec, error) {
	if config.GetTableId() >= AllTables {
		return nil, fmt.Errorf("table_id %d is past the limit of %d", config.GetTableId(), AllTables-1)
	}
	common := config.GetCommon()
	s := &Spec{
		ID: uint32(config.GetTableId()), Name: common.GetTableName(), Size: int(common.GetTableNum()),
		Trainers: int(common.GetTrainerNum()), compress: config.GetCompressInSave(),
	}
	if err := s.read(config); err != nil {
		return nil, fmt.Errorf("table %d: %w", s.ID, err)
	}
	return s, nil
}

func (s *Spec) read(config *pb.PsTable) error {
	for kind, class := range Classes {
		if class == config.GetTableClass() {
			s.Kind = kind
		}
	}
	accessor := config.GetAccessor()
	for _, save := range accessor.GetTableAccessorSaveParam() {
		if save.GetConverter()+save.GetDeconverter() != "" {
			return errors.New("converters, which are shell commands, are not supported")
		}
	}
	if (s.Kind == GeoKind || s.Kind == BarrierKind) && (s.Trainers < 1 || s.Trainers > transport.MaxPeers) {
		return fmt.Errorf("trainer_num is from 1 to %d, not %d", transport.MaxPeers, s.Trainers)
	}
	switch s.Kind {
	case DenseKind:
		return s.readDense(accessor, config.GetCommon())
	case SparseKind:
		s.shards = config.GetShardNum()
		if s.shards < 1 || s.shards > MaxShards {
			return fmt.Errorf("shard_num is from 1 to %d, not %d", MaxShards, s.shards)
		}
		return s.readSparse(accessor)
	case GeoKind:
		s.PullWidth = int(accessor.GetEmbedxDim())
		s.PushWidth = s.PullWidth
		if s.PullWidth < 1 || s.PullWidth > MaxWidth {
			return fmt.Errorf("embedx_dim is from 1 to %d, not %d", MaxWidth, s.PullWidth)
		}
	case BarrierKind, StepKind:
	default:
		return notOneOf("table_class", config.GetTableClass(),
			Classes[DenseKind], Classes[SparseKind], Classes[GeoKind], Classes[BarrierKind], Classes[StepKind])
	}
	return nil
}

func notOneOf(setting, value string, allowed ...string) error {
	return fmt.Errorf("%s is %.100q, and must be one of %s", setting, value, strings.Join(allowed, ", "))
}

// Share is one server's place among all.
type Share struct{ Server, Servers int }

// Stride is Paddle's dense_dim_per_shard: how many floats of a dense table travel to and from every server.
func (s *Spec) Stride(servers int) int { return s.Size/servers + 1 }

// Span returns the range of a dense table's elements that a server holds. The range may be empty.
func (s *Spec) Span(share Share) (begin, end int) {
	stride := s.Stride(share.Servers)
	return min(share.Server*stride, s.Size), min((share.Server+1)*stride, s.Size)
}

// Router finds the server of a key. The key modulo shards is its shard, and each server has perServer consecutive
// shards.
type Router struct {
	shards    uint64
	perServer uint32
}

func (s *Spec) Router(servers int) Router {
	if s.Kind == GeoKind {
		return Router{uint64(servers), 1}
	}
	return Router{s.shards, uint32((int(s.shards) + servers - 1) / servers)}
}

func (r Router) Server(key uint64) int {
	if r.shards <= uint64(r.perServer) {
		return 0
	}
	return int(uint32(key%r.shards) / r.perServer)
}

func (r Router) checkOwn(keys []uint64, share Share) error {
	for _, key := range keys {
		if server := r.Server(key); server != share.Server {
			return fmt.Errorf("key %d belongs to server %d of %d, not to server %d", key, server, share.Servers, share.Server)
		}
	}
	return nil
}
