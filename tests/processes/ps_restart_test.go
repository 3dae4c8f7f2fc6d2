package processes

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/ps"
	"rankcall/engine/transport"
	"rankcall/tests/processes/rig"
)

const keyOfServer0, keyOfServer1 = 0, 99

// supervisedJob is two servers that keep their addresses and their data directory when they are restarted.
type supervisedJob struct {
	t           *testing.T
	config, dir string
	addresses   []string
	servers     [2]*rig.Process
}

func newSupervisedJob(t *testing.T, flags ...string) *supervisedJob {
	j := &supervisedJob{t: t, config: filepath.Join(t.TempDir(), "tables.txt"), dir: t.TempDir()}
	require.NoError(t, os.WriteFile(j.config, []byte(psConfig), 0o666))
	j.addresses = []string{rig.ReserveAddress(t), rig.ReserveAddress(t)}
	j.restart(0, flags...)
	j.restart(1, flags...)
	return j
}

// savedJob returns a job whose weights are all 1 and saved in "s", and the client that trained it.
func savedJob(t *testing.T) (*supervisedJob, *ps.Client) {
	j := newSupervisedJob(t)
	client := j.newClient()
	require.NoError(t, j.addOne(client, keyOfServer0, keyOfServer1))
	require.NoError(t, client.Save(psContext(t), ps.AllTables, "s", ps.Checkpoint).Wait())
	return j, client
}

func (j *supervisedJob) restart(index int, flags ...string) {
	if j.servers[index] != nil {
		j.servers[index].Kill()
	}
	j.servers[index], _ = rig.PSServer(j.t, j.config, append(flags, "--listen", j.addresses[index],
		"--index", fmt.Sprint(index), "--peers", strings.Join(j.addresses, ","), "--data-dir", j.dir)...)
}

func (j *supervisedJob) newClient() *ps.Client {
	client, err := psClient(0, j.addresses)
	require.NoError(j.t, err)
	j.t.Cleanup(func() { _ = client.Close() })
	return client
}

func (j *supervisedJob) addOne(client *ps.Client, keys ...uint64) error {
	var rows []float32
	for range keys {
		rows = append(rows, 0, 1, 0, -1)
	}
	return client.PushSparse(psContext(j.t), psRows, keys, rows).Wait()
}

func (j *supervisedJob) pull(client *ps.Client) ([]float32, error) {
	weights := make([]float32, 2)
	return weights, client.PullSparse(psContext(j.t), psRows, []uint64{keyOfServer0, keyOfServer1}, weights).Wait()
}

func (j *supervisedJob) requireSavedWeights(client *ps.Client) {
	j.t.Helper()
	weights, err := j.pull(client)
	require.NoError(j.t, err)
	require.Equal(j.t, []float32{1, 1}, weights)
}

func TestAKilledServerIsNamedUntilALoad(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string][]string{"empty": nil, "from a save that is out of date": {"--load", "s"}} {
		t.Run(name, func(t *testing.T) {
			j, old := savedJob(t)
			require.NoError(t, j.addOne(old, keyOfServer0, keyOfServer1))
			j.restart(1, flags...)
			_, err := j.pull(old) // This may still meet the old connection.
			require.ErrorContains(t, err, "server 1")
			for _, client := range []*ps.Client{old, j.newClient()} {
				_, pullErr := j.pull(client)
				saveErr := client.Save(psContext(t), ps.AllTables, "s", ps.Checkpoint).Wait()
				for _, err := range []error{pullErr, j.addOne(client, keyOfServer1), saveErr} {
					assert.ErrorIs(t, err, transport.ErrRefused)
					assert.ErrorContains(t, err, "server 1 has lost table 0")
				}
			}
			j.servers[1].AwaitLog("a table is lost")
			require.NoError(t, old.Load(psContext(t), ps.AllTables, "s").Wait())
			j.requireSavedWeights(old)
			j.requireSavedWeights(j.newClient())
		})
	}
}

func TestKilledServersResumeFromASaveThatIsUpToDate(t *testing.T) {
	t.Parallel()
	j, _ := savedJob(t)
	j.restart(1, "--load", "s")
	client := j.newClient()
	j.requireSavedWeights(client)

	require.NoError(t, j.addOne(client, keyOfServer0, keyOfServer1))
	j.restart(0, "--load", "s")
	j.restart(1, "--load", "s")
	j.requireSavedWeights(j.newClient())
}

func TestAServerThatIsOutOfMemoryRefusesNewRows(t *testing.T) {
	t.Parallel()
	j := newSupervisedJob(t, "--memory-limit", "1")
	assert.ErrorContains(t, j.addOne(j.newClient(), keyOfServer1), "memory limit is 1 bytes")
}
