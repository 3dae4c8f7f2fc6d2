package ps

import (
	"cmp"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/action"
	"rankcall/engine/ps/internal/table"
	"rankcall/engine/transport"
)

const typedConfig = `# Größen: see the model.
server_param {
  downpour_server_param {
    service_param { server_class: "BrpcPsServer" client_class: "BrpcPsClient" service_class: "BrpcPsService" }
    downpour_table_param {
      table_id: 0  # The embeddings.
      table_class: "MemorySparseTable"
      shard_num: 10
      type: PS_SPARSE_TABLE
      accessor {
        accessor_class: 'CtrCommonAccessor'
        embedx_dim: 4
        embed_sgd_param { name: "SparseAdaGradSGDRule" adagrad { initial_g2sum: 3.0 weight_bounds: [-10, 10] } }
        embedx_sgd_param: { name: "SparseAdamSGDRule", adam { beta1_decay_rate: .9 learning_rate: 1e-3 } }
      }
    }
    downpour_table_param {
      table_id: 1
      table_class: "MemoryDenseTable"
      accessor { accessor_class: "CommMergeAccessor" fea_dim: 100 embedx_dim: 1 }
      common {
        name: "sgd"
        sync: true
        params: ["Param", "LearningRate"]
        dims: [51, 1]
        initializers: ["uniform_random&0&-1&1", "fill_constant&0.5"]
      }
    }
    downpour_table_param { table_id: 2 table_class: "BarrierTable" common { trainer_num: 2 } }
  }
}
`

func TestConfigurationsAsPeopleTypeThem(t *testing.T) {
	worker := strings.NewReplacer("server_param", "worker_param").Replace(typedConfig)
	for _, text := range []string{typedConfig, "\uFEFF" + strings.ReplaceAll(typedConfig, "\n", "\r\n"), worker, typedConfig + worker + "# The end"} {
		tables := configure(t, text)
		for id, want := range []Shape{{PullWidth: 7, PushWidth: 8}, {Size: 100}, {}} {
			shape, err := tables.Shape(uint32(id))
			require.NoError(t, err)
			assert.Equal(t, want, shape)
		}
	}
}

func TestABadConfigurationNamesItsFault(t *testing.T) {
	for _, c := range [][3]string{
		{"shard_num", "shards_num", "(line 8:7): unknown field: shards_num"},
		{"shard_num: 10", "shard_num: -1", "line 8"},
		{"shard_num: 10", "shard_num: 0", "table 0: shard_num is from 1"},
		{"shard_num: 10", "shard_num: 10 shard_num: 10", "is repeated"},
		{`"sgd"`, "“sgd”", "line 22"},
		{"  }\n}\n", "  }\n", "unexpected EOF"},
		{`table_class: "MemorySparseTable"`, "", `table 0: table_class is ""`},
		{"MemorySparseTable", "SSDSparseTable", "must be one of MemoryDenseTable"},
		{"table_id: 1", "", "two tables have the id 0"},
		{"table_id: 1", "table_id: 4294967295", "past the limit"},
		{"'CtrCommonAccessor'", "'Ctr'", `accessor_class is "Ctr"`},
		{"embedx_dim: 4", "embedx_dim: 16385", "embedx_dim is at most"},
		{"embedx_dim: 4", "ctr_accessor_param { click_coeff: nan }", "must be finite"},
		{"embedx_dim: 4", `table_accessor_save_param { converter: "cat" }`, "converters"},
		{`name: "SparseAdamSGDRule",`, "", `embedx_sgd_param: name is ""`},
		{"adagrad { initial_g2sum: 3.0 weight_bounds: [-10, 10] }", "naive { learning_rate: 1 }", `embed_sgd_param: learning_rate is in the block "naive", and SparseAdaGradSGDRule reads only the block "adagrad"`},
		{"adagrad {", "adam { learning_rate: 1 } adagrad {", `learning_rate is in the block "adam"`},
		{"SparseAdamSGDRule", "SparseNaiveSGDRule", `embedx_sgd_param: learning_rate is in the block "adam"`},
		{"[-10, 10]", "[inf, inf]", "weight_bounds"},
		{"3.0", "0", "initial_g2sum must be above 0"},
		{"[-10, 10]", "[10, -10]", "weight_bounds"},
		{"[-10, 10]", "10", "weight_bounds"},
		{": .9", ": 1", "decay rates"},
		{"1e-3", "inf", "learning_rate is +Inf"},
		{"fea_dim: 100", "", "needs its length in fea_dim"},
		{"embedx_dim: 1 ", "embedx_dim: 8 ", "is 1, not 8"},
		{`"sgd"`, `"SGD"`, `common.name is "SGD"`},
		{`"LearningRate"`, `"learning_rate"`, `needs "LearningRate" once`},
		{`, "fill_constant&0.5"`, "", "2 params and 1 initializers"},
		{"&0.5", "&0,5", `"0,5" is not a number`},
		{"&0&-1&1", "&-1&1", "uniform_random&SEED&LOW&HIGH"},
		{"trainer_num: 2", "", "table 2: trainer_num is from 1"},
		{"BarrierTable", "GlobalStepTable", "table 1 is synchronous, and there is no barrier"},
		{typedConfig, "# Nothing.", "there are 0 tables"},
		{typedConfig, strings.Repeat(" ", MaxConfigSize+1), "longer than"},
	} {
		require.Contains(t, typedConfig, c[0])
		_, err := NewTables(strings.Replace(typedConfig, c[0], c[1], 1))
		assert.ErrorIs(t, err, action.ErrArgument, c[2])
		assert.ErrorContains(t, err, c[2])
	}
}

// Fleet names Adam for a rule without a name, fills in Adam's block, and keeps the block that the user wrote.
func TestAnotherRulesBlockMayStayBesideTheRulesOwn(t *testing.T) {
	configure(t, configOf(sparseOf(`accessor_class: "SparseAccessor" embedx_dim: 1`, `name: "SparseAdamSGDRule"
		adagrad { learning_rate: 0.05 initial_g2sum: 3 } naive {}
		adam { learning_rate: 1 initial_range: 0.0001 weight_bounds: [-10, 10] }`)))
}

func TestABadDeclarationNamesItsFault(t *testing.T) {
	for want, declared := range map[string]Table{
		"0 is not a kind":      {},
		"each must be from 0":  {Kind: Dense, Size: -1},
		"needs its length":     {Kind: Dense},
		`not "adagrad"`:        {Kind: Dense, Size: 1, Rule: "adagrad"},
		`not "sum"`:            {Kind: Sparse, Rule: "sum"},
		"only a dense table":   {Kind: Sparse, Sync: true},
		"learning_rate is NaN": {Kind: CTR, LearningRate: math.NaN()},
		"embedx_dim is from 1": {Kind: Geo, Trainers: 1},
	} {
		_, err := NewTables("", declared)
		assert.ErrorContains(t, err, want)
	}
}

func TestBadEndsAreRefused(t *testing.T) {
	const here = "127.0.0.1:0"
	tables, small := declare(t, Table{Kind: Dense, Size: 1000}), transport.Options{MaxBodySize: 1024}
	for want, config := range map[string]ServerConfig{
		"tables are missing":  {Listen: here},
		"servers, not -1":     {Tables: tables, Listen: here, Servers: -1},
		"from 0 to 1, not 2":  {Tables: tables, Listen: here, Servers: 2, Index: 2},
		"a larger body size":  {Tables: tables, Listen: here, Options: small},
		"the data directory:": {Tables: tables, Listen: here, DataDir: "tables_test.go"},
	} {
		_, err := NewServer(config)
		assert.ErrorContains(t, err, want)
	}
	own := []string{serve(t, tables, "").addresses[0]}
	for want, config := range map[string]ClientConfig{
		"tables are missing":       {Servers: own},
		"there are no servers":     {Tables: tables},
		"server 1 has no address":  {Tables: tables, Servers: append(own, " ")},
		"the id of a client":       {Tables: tables, Servers: own, ID: -1},
		"a larger body size":       {Tables: tables, Servers: own, Options: small},
		"an address and a handler": {Tables: tables, Servers: own, Listen: here},
	} {
		_, err := NewClient(config)
		assert.ErrorContains(t, err, want)
	}
}

// FuzzConfig uses the tables that it is given, unless they are large.
func FuzzConfig(f *testing.F) {
	f.Add(typedConfig)
	f.Add(configOf(sparseOf(`accessor_class: "SparseAccessor" embedx_dim: 0`, `name: "StdAdaGradSGDRule"`)))
	f.Add(configOf(`table_class: "MemorySparseGeoTable" common { trainer_num: 2 }`))
	f.Fuzz(func(t *testing.T, text string) {
		tables, err := NewTables(text)
		if err != nil {
			require.ErrorIs(t, err, action.ErrArgument)
			return
		}
		for _, spec := range tables.specs {
			if spec.Size > 1<<16 {
				continue
			}
			switch made := table.New(spec, table.Share{Servers: 1}, table.NewMemory(0)).(type) {
			case *table.Dense:
				err = cmp.Or(made.Push(repeat(1, spec.Stride(1))), made.Pour())
			case keyed:
				err = made.Push([]uint64{1, 1}, repeat(20, 2*spec.PushWidth))
				require.NoError(t, made.Pull([]uint64{1, 2}, repeat(0, 2*spec.PullWidth)))
				made.(table.Table).Close()
			}
			if err != nil {
				require.ErrorContains(t, err, "would overflow")
			}
		}
	})
}
