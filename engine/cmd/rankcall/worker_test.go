package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"rankcall/engine/control/mindio"
)

func TestReplicaGroupsHaveOneSizeAndCoverTheWorld(t *testing.T) {
	assert.Equal(t, []mindio.Optimizer{{Replicas: 8, Ranks: []int32{0, 1, 2, 3, 4, 5, 6, 7}}}, replicaReport(7, 16).Optimizers)
	assert.Equal(t, []mindio.Optimizer{{Replicas: 5, Ranks: []int32{5, 6, 7, 8, 9}}}, replicaReport(8, 10).Optimizers)
	for world, size := range map[int]int{1: 1, 2: 2, 7: 7, 9: 3, 11: 11, 143: 11, 1024: 8} {
		assert.Equal(t, size, replicaGroupSize(world), "world %d", world)
	}
}

func TestTheSummaryFoldsRanks(t *testing.T) {
	core, logs := observer.New(zap.InfoLevel)
	s := newSummary(zap.New(core))
	for _, rank := range []int32{2, 0, 1, 7, 7} {
		s.logger().WithLazy(zap.Int32("rank", rank)).Info("ran", zap.String("name", "a"))
	}
	s.logger().Info("ran", zap.Int32("rank", 3), zap.String("name", "b"))
	s.logger().Debug("hidden")
	s.flush()
	s.flush()

	require.Equal(t, 2, logs.Len())
	assert.Equal(t, map[string]any{"name": "a", "count": int64(5), "ranks": "0-2,7"}, logs.All()[0].ContextMap())
	assert.Equal(t, map[string]any{"name": "b", "count": int64(1), "ranks": "3"}, logs.All()[1].ContextMap())
}
