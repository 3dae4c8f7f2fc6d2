package ps

// This file has the real servers and clients of the model test, and makes their calls.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"rankcall/engine/internal/fields"
	"rankcall/engine/internal/pb"
	"rankcall/engine/internal/testnet"
)

// modelSpecs has rules by which a push only adds. A delta has every row that scores enough, however little it has gained.
func modelSpecs(t testing.TB) *Tables {
	return configure(t, configOf(fmt.Sprintf(`table_id: %d table_class: "MemorySparseTable" shard_num: 3 compress_in_save: false
		accessor { accessor_class: "SparseAccessor" embedx_dim: 1 ctr_accessor_param { delta_threshold: 0 delta_keep_days: 1000 }
			embed_sgd_param { %s } embedx_sgd_param { %[2]s } }`, sparseID, plainSGD)),
		Table{ID: denseID, Kind: Dense, Size: modelCells, LearningRate: 1},
		Table{ID: geoID, Kind: Geo, Size: 1, Trainers: modelTrainers},
		Table{ID: stepID, Kind: GlobalStep},
		Table{ID: syncID, Kind: Dense, Size: modelCells, LearningRate: 1, Sync: true},
		Table{ID: modelBarrier, Kind: Barrier, Trainers: modelTrainers})
}

// faultyJob is servers and clients that can be replaced.
type faultyJob struct {
	t *testing.T
	placement
	specs   *Tables
	dirs    []string
	clients [modelTrainers]*Client
	// links has those of each trainer, and last those over which the servers act for Paddle's client.
	links [modelTrainers + 1]*links

	// restarting guards servers. It keeps the links from dialling a port that another test may have taken.
	restarting sync.RWMutex
	servers    []*Server
}

func newFaultyJob(t *testing.T, p placement, dirs []string) *faultyJob {
	j := &faultyJob{t: t, placement: p, specs: modelSpecs(t), dirs: dirs, servers: make([]*Server, p)}
	for i := range j.links {
		j.links[i] = newLinks(t, int(p), j.dial)
	}
	t.Cleanup(func() {
		j.closeClients()
		j.restarting.Lock()
		defer j.restarting.Unlock()
		j.stop(p.all())
	})
	j.restart(p.all(), noPath)
	return j
}

func (j *faultyJob) dial(server int) (net.Conn, error) {
	// A restart may be waiting for the path of the save that dials, so the dial fails if the restart takes long.
	for began := time.Now(); !j.restarting.TryRLock(); time.Sleep(time.Millisecond) {
		if time.Since(began) > 50*time.Millisecond {
			return nil, net.ErrClosed
		}
	}
	defer j.restarting.RUnlock()
	if j.servers[server] == nil {
		return nil, net.ErrClosed
	}
	return net.Dial("tcp", j.servers[server].Address())
}

func (j *faultyJob) stop(servers []int) {
	for _, index := range servers {
		if j.servers[index] != nil {
			_ = j.servers[index].Close()
			j.servers[index] = nil
		}
	}
}

func pathName(path int) string { return fmt.Sprint("p", path) }

// restart starts a server empty if it cannot start from the path.
func (j *faultyJob) restart(servers []int, path int) *restarted {
	j.restarting.Lock()
	defer j.restarting.Unlock()
	j.stop(servers)
	r := &restarted{path: path, loaded: map[int]bool{}}
	for _, index := range servers {
		config := ServerConfig{Tables: j.specs, Listen: "127.0.0.1:0", Index: index, Peers: j.links[byPaddle].addresses, DataDir: j.dirs[index]}
		var err error
		if path != noPath {
			loading := config
			loading.Load = pathName(path)
			j.servers[index], err = NewServer(loading)
			j.t.Logf("  server %d starts from path %d: %v", index, path, err)
		}
		if r.loaded[index] = j.servers[index] != nil; !r.loaded[index] {
			j.servers[index], err = NewServer(config)
			require.NoError(j.t, err)
		}
	}
	return r
}

func (j *faultyJob) closeClients() {
	for _, client := range j.clients {
		if client != nil {
			_ = client.Close()
		}
	}
}

func (j *faultyJob) replaceClient(id int) {
	if j.clients[id] != nil {
		_ = j.clients[id].Close()
	}
	var err error
	j.clients[id], err = NewClient(ClientConfig{Tables: j.specs, Servers: j.links[id].addresses, ID: id})
	require.NoError(j.t, err)
}

func (j *faultyJob) lockHolder(server int) *operation {
	l := &j.servers[server].lock
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.holder
}

// awaitLocks waits until the saves, loads and clears that are under way on these servers have ended there.
func (j *faultyJob) awaitLocks(servers []int) {
	for _, server := range servers {
		if holder := j.lockHolder(server); holder != nil {
			testnet.Until(j.t, func() bool { return j.lockHolder(server) != holder })
		}
	}
}

// begin makes a call, and returns a function that waits for it.
func (j *faultyJob) begin(ctx context.Context, c *madeCall) (wait func() error) {
	if c.by == byPaddle {
		return j.beginAsPaddle(c)
	}
	switch client := j.clients[c.by]; c.verb {
	case doPush:
		return beginPush(ctx, client, c).Wait
	case doPull, doGeoPull:
		c.got = map[int]updates{}
		return beginPull(ctx, client, c)
	case doSave:
		return client.Save(ctx, c.table, pathName(c.path), c.mode).Wait
	case doLoad:
		return client.Load(ctx, c.table, pathName(c.path)).Wait
	case doMerge:
		return client.Merge(ctx, c.table, pathName(c.path)).Wait
	default:
		return client.Clear(ctx, c.table).Wait
	}
}

func cellKeys(cells []int) (keys []uint64) {
	for _, cell := range cells {
		keys = append(keys, uint64(cell))
	}
	return keys
}

func beginPush(ctx context.Context, client *Client, c *madeCall) *Future {
	switch update := float32(c.update); c.table {
	case denseID:
		return client.PushDense(ctx, c.table, repeat(-update, modelCells))
	case geoID:
		return client.PushSparse(ctx, c.table, cellKeys(c.cells), repeat(update, len(c.cells)))
	case sparseID:
		var rows []float32
		for _, key := range c.cells {
			var clicks float32
			if isServed(key) {
				clicks = 2
			}
			rows = append(rows, 0, clicks, clicks, -update, 0)
		}
		return client.PushSparse(ctx, c.table, cellKeys(c.cells), rows)
	default:
		return client.PushGlobalStep(ctx, c.table, int64(c.update))
	}
}

// updatesIn returns a set that no world has if the value is not a sum of updates.
func updatesIn(value float32) updates {
	if value < 0 || value != float32(updates(value)) {
		return ^updates(0)
	}
	return updates(value)
}

func beginPull(ctx context.Context, client *Client, c *madeCall) (wait func() error) {
	if c.verb == doGeoPull {
		result := client.PullGeoParam(ctx, c.table, c.from)
		return func() error {
			rows, err := result.Wait()
			for i, key := range rows.Keys {
				c.got[int(key)] = updatesIn(rows.Values[i])
			}
			return err
		}
	}
	width := max(1, client.tables.specs[c.table].PullWidth)
	values := repeat(stale, width*len(c.cells))
	var f *Future
	switch c.table {
	case sparseID, geoID:
		f = client.PullSparse(ctx, c.table, cellKeys(c.cells), values)
	case stepID: // TableStat would give only the largest of the servers' sums.
		f = client.sendToAll(ctx, tableStat, c.table, func(server int, reply *pb.PsReply, _ []byte) error {
			r := fields.Reader{Rest: reply.Data}
			values[server] = float32(r.Int64())
			return r.Err
		})
	default:
		f = client.PullDense(ctx, c.table, values)
	}
	return func() error {
		err := f.Wait()
		for i := 0; i < len(c.cells) && err == nil; i++ {
			c.got[c.cells[i]] = updatesIn(values[i*width])
		}
		return err
	}
}

// beginAsPaddle sends every server one of Paddle's commands. The call succeeds if all of them do.
func (j *faultyJob) beginAsPaddle(c *madeCall) (wait func() error) {
	cmd, id := map[verb]command{doSave: saveOne, doMerge: loadOne, doClear: clearOne}[c.verb], c.table
	if id == AllTables {
		cmd = map[verb]command{doSave: saveAll, doMerge: loadAll, doClear: clearAll}[c.verb]
	}
	request := &pb.PsRequest{Command: new(uint32(cmd)), Table: &id, Params: pathParams(pathName(c.path), c.mode)}
	message, _ := proto.Marshal(request)
	var conns []testnet.Conn
	for _, server := range j.servers {
		conn := testnet.Dial(j.t, server.Address())
		conn.Send(testnet.Frame(testnet.Request(paddleMethod.Service, paddleMethod.Name, 1), message))
		conns = append(conns, conn)
	}
	return func() (err error) {
		for _, conn := range conns {
			err = errors.Join(err, readPaddleReply(conn))
			_ = conn.Close()
		}
		return err
	}
}

func readPaddleReply(conn net.Conn) error {
	frame, err := readWholeFrame(conn)
	if err != nil {
		return err
	}
	head, body := splitFrame(frame)
	meta, reply := new(pb.Meta), new(pb.PsReply)
	err = cmp.Or(proto.Unmarshal(head, meta), proto.Unmarshal(body, reply))
	if meta.GetResponse().GetErrorCode() != 0 || reply.GetCode() < 0 {
		return fmt.Errorf("refused: %s%s", meta.GetResponse().GetErrorText(), reply.Text)
	}
	return err
}

// giveTime lets something happen that may also be unable to. No result of the test depends on which.
func giveTime(done <-chan struct{}) {
	select {
	case <-done:
	case <-time.After(30 * time.Millisecond):
	}
}
