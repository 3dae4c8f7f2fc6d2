package main

import (
	"context"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"rankcall/engine/control"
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

func TestRanksAreSpreadOverMadeUpHosts(t *testing.T) {
	controller, err := control.NewController(control.ControllerConfig{Listen: "127.0.0.1:0", WorldSize: 6})
	require.NoError(t, err)
	defer controller.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	var commands sync.WaitGroup
	defer commands.Wait()
	defer cancel()
	for _, flags := range []string{"0-2 --ranks-per-host 2", "3-4 --ranks-per-host 2", "5"} {
		commands.Go(func() { runCommand(ctx, "worker --connect "+controller.Address()+" --ranks "+flags) })
	}
	require.NoError(t, controller.WaitForWorld(ctx))

	var hosts []string
	for _, member := range controller.Status().Ranks {
		hosts = append(hosts, member.Host)
	}
	own, err := os.Hostname()
	require.NoError(t, err)
	assert.Equal(t, []string{"host-0", "host-0", "host-1", "host-1", "host-2", own}, hosts)

	code, _, stderr := runCommand(ctx, "worker --connect "+controller.Address()+" --ranks 0 --ranks-per-host 0")
	assert.Equal(t, 2, code)
	assert.Contains(t, stderr, "--ranks-per-host must be at least 1, not 0")
}
