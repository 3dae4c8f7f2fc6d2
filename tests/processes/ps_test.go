package processes

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/ps"
	"rankcall/engine/transport"
	"rankcall/tests/processes/rig"
)

const (
	psRows, psBarrier = 0, 1

	psConfig = `server_param { downpour_server_param {
  downpour_table_param { table_id: 0 table_class: "MemorySparseTable" shard_num: 100 accessor {
    accessor_class: "SparseAccessor" embedx_dim: 0
    embed_sgd_param { name: "SparseNaiveSGDRule" naive { learning_rate: 1 } } embedx_sgd_param { name: "SparseNaiveSGDRule" } } }
  downpour_table_param { table_id: 1 table_class: "BarrierTable" common { trainer_num: 2 } }
} }`
)

func psClient(id int, servers []string) (*ps.Client, error) {
	tables, err := ps.NewTables(psConfig)
	if err != nil {
		return nil, err
	}
	return ps.NewClient(ps.ClientConfig{Tables: tables, ID: id, Servers: servers, Options: transport.Options{MaxRetry: -1}})
}

// psJob starts a server for each data directory, and trainer 0.
func psJob(t *testing.T, dirs ...string) (client *ps.Client, servers []*rig.Process, addresses []string) {
	config := filepath.Join(t.TempDir(), "tables.txt")
	require.NoError(t, os.WriteFile(config, []byte(psConfig), 0o666))
	for index, dir := range dirs {
		server, address := rig.PSServer(t, config, "--index", fmt.Sprint(index), "--servers", fmt.Sprint(len(dirs)), "--data-dir", dir)
		servers, addresses = append(servers, server), append(addresses, address)
	}
	client, err := psClient(0, addresses)
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client, servers, addresses
}

func psContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), rig.Timeout)
	t.Cleanup(cancel)
	return ctx
}

// awaitDuring waits until a condition holds or a call has ended.
func awaitDuring(call *ps.Future, condition func() bool) {
	for !condition() {
		select {
		case <-call.Done():
			return
		case <-time.After(50 * time.Microsecond):
		}
	}
}

func TestAServerKilledInASaveLeavesAWholeOne(t *testing.T) {
	keys, pulled := make([]uint64, 1000), make([]float32, 1000)
	for i := range keys {
		keys[i] = uint64(i)
	}
	addOne := slices.Repeat([]float32{0, 1, 0, -1}, len(keys))
	for layout, second := range map[string]string{"shared": "", "apart": "second"} {
		t.Run(layout, func(t *testing.T) {
			ctx, top := psContext(t), t.TempDir()
			dirs := []string{top, filepath.Join(top, second)}
			client, servers, _ := psJob(t, dirs...)
			require.NoError(t, client.PushSparse(ctx, psRows, keys, addOne).Wait())
			require.NoError(t, client.Save(ctx, psRows, "s", ps.Checkpoint).Wait())
			weight := float32(1)
			inState := func(state string) bool {
				found, _ := filepath.Glob(dirs[1] + "/s/.rankcall/*.001." + state)
				return len(found) > 0
			}
			// Each state of a server's share is aimed at until a kill has landed in it.
			for states := []string{"writing", "ready", "committed"}; len(states) > 0; {
				require.NoError(t, client.PushSparse(ctx, psRows, keys, addOne).Wait())
				save := client.Save(ctx, psRows, "s", ps.Checkpoint)
				if states[0] == "ready" {
					// That lasts as long as the other server takes. It is stopped only once this one has begun to
					// write, because the save needs both locks first.
					awaitDuring(save, func() bool { return inState("writing") || inState("ready") })
					servers[0].Stop()
					// A commit that was already on its way takes this server past the state.
					awaitDuring(save, func() bool { return !inState("writing") })
				} else {
					awaitDuring(save, func() bool { return inState(states[0]) })
				}
				for _, server := range slices.Backward(servers) {
					server.Kill()
				}
				possible := []float32{weight, weight + 1}
				if save.Wait() == nil {
					possible = possible[1:]
				}
				if inState(states[0]) {
					states = states[1:]
				}
				client, servers, _ = psJob(t, dirs...)
				require.NoError(t, client.Load(ctx, psRows, "s").Wait())
				require.NoError(t, client.PullSparse(ctx, psRows, keys, pulled).Wait())
				weight = pulled[0]
				require.Contains(t, possible, weight)
				require.Equal(t, []float32{weight}, slices.Compact(slices.Clone(pulled)))
				require.NoError(t, client.Save(ctx, psRows, "s", ps.Checkpoint).Wait(), "a save over what the kill has left")
			}
		})
	}
}

const trainerVariable = "RANKCALL_TEST_PS_SERVERS"

// With that variable this program is trainer 1, which meets the other once and then lives until its input ends.
func init() {
	if servers := os.Getenv(trainerVariable); servers != "" {
		client, err := psClient(1, strings.Fields(servers))
		if err == nil {
			err = client.Barrier(context.Background(), psBarrier, ps.SendBarrier).Wait()
		}
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println("met")
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}
}

func TestAKilledTrainerIsNamedByTheBarrier(t *testing.T) {
	t.Parallel()
	ctx := psContext(t)
	client, _, addresses := psJob(t, t.TempDir(), t.TempDir())
	trainer := exec.CommandContext(ctx, os.Args[0])
	trainer.Env, trainer.Stderr = append(os.Environ(), trainerVariable+"="+strings.Join(addresses, " ")), os.Stderr
	_, inputErr := trainer.StdinPipe()
	output, outputErr := trainer.StdoutPipe()
	require.NoError(t, errors.Join(inputErr, outputErr, trainer.Start()))
	defer func() { _ = trainer.Wait() }()
	require.NoError(t, client.Barrier(ctx, psBarrier, ps.SendBarrier).Wait())
	require.True(t, bufio.NewScanner(output).Scan())

	barrier := client.Barrier(ctx, psBarrier, ps.SendBarrier)
	require.NoError(t, trainer.Process.Kill())
	failure, found := errors.AsType[*transport.BarrierError](barrier.Wait())
	require.True(t, found, barrier.Wait())
	assert.Equal(t, []int32{1}, failure.Ranks)
	assert.ErrorIs(t, failure, transport.ErrBroken)
}
