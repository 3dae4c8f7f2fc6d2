package ps

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/action"
	"rankcall/engine/internal/testnet"
	"rankcall/engine/transport"
)

// withPeers starts servers that know each other's addresses.
func withPeers(t *testing.T, tables *Tables, dirs ...string) *job {
	j := &job{t: t, dirs: dirs, addresses: testnet.Table(len(dirs)), running: make([]*Server, len(dirs))}
	for index := range dirs {
		j.startServer(index, ServerConfig{Tables: tables, Peers: j.addresses})
	}
	j.Client = j.connect(ClientConfig{})
	return j
}

func (j *job) startServer(index int, config ServerConfig) {
	j.t.Helper()
	config.Listen, config.Index, config.Servers, config.DataDir = j.addresses[index], index, len(j.dirs), j.dirs[index]
	server, err := NewServer(config)
	require.NoError(j.t, err)
	j.t.Cleanup(func() { _ = server.Close() })
	j.running[index] = server
}

// restartServer replaces a server, and returns once trainer 0 has seen its connection end.
func (j *job) restartServer(index int, load string) {
	j.t.Helper()
	old, connection := j.running[index], j.servers[index].Connection()
	require.NoError(j.t, old.Close())
	j.startServer(index, ServerConfig{Tables: old.specs, Peers: j.addresses, Load: load})
	testnet.Until(j.t, func() bool { return connection == 0 || j.servers[index].Connection() != connection })
}

// anew is the same job with a new client.
func (j *job) anew() *job {
	copied := *j
	copied.Client = j.trainer(0)
	return &copied
}

// asPaddlesClient sends a request to every server, and returns their refusals.
func (j *job) asPaddlesClient(r rawRequest) (err error) {
	for _, address := range j.addresses {
		if reply, _ := ask(j.t, testnet.Dial(j.t, address), r.PsRequest, r.attachment); reply.GetCode() < 0 {
			err = errors.Join(err, errors.New(string(reply.Text)))
		}
	}
	return err
}

func (j *job) requireLost(server int) {
	j.t.Helper()
	ctx := j.t.Context()
	for _, f := range []*Future{
		j.PullDense(ctx, denseID, repeat(0, 7)), j.PushDense(ctx, denseID, repeat(0, 7)), j.TableStat(ctx, sparseID).future,
		j.PushSparse(ctx, geoID, trainedKeys, repeat(0, 2*len(trainedKeys))), j.Save(ctx, AllTables, "s", Checkpoint),
	} {
		require.ErrorIs(j.t, wait(j.t, f), transport.ErrRefused)
		require.ErrorContains(j.t, f.Wait(), fmt.Sprintf("server %d has lost table", server))
	}
}

func TestARestartedServerServesNothingUntilALoadOrAClear(t *testing.T) {
	for name, first := range map[string]func(*job) *job{"the old client": func(j *job) *job { return j }, "a new client": (*job).anew} {
		for server := range 2 {
			t.Run(fmt.Sprint(name, server), func(t *testing.T) {
				j := withPeers(t, everyKind(t), shared(t, 2)...)
				empty := j.content()
				j.train(1)
				j.save("s")
				saved := j.content()
				j.restartServer(server, "")
				first(j).requireLost(server)
				j.requireLost(server)
				ok(t, j.Load(t.Context(), denseID, "s"))
				assert.ErrorContains(t, wait(t, j.Save(t.Context(), AllTables, "s", Checkpoint)), "has lost table")
				require.NoError(t, j.anew().load("s"))
				assert.Equal(t, saved, j.content())

				j.restartServer(server, "")
				ok(t, first(j).Clear(t.Context(), AllTables))
				assert.Equal(t, empty, j.content())
			})
		}
	}
}

func TestServersThatAllStartAfreshAreANewModelOnlyToNewClients(t *testing.T) {
	for servers := 1; servers <= 2; servers++ {
		j := withPeers(t, everyKind(t), shared(t, servers)...)
		restartAll := func() {
			for index := range servers {
				j.restartServer(index, "")
			}
		}
		j.train(1)
		j.save("s")
		restartAll()
		j.requireLost(0)
		j.anew().requireLost(0)

		restartAll()
		fresh := j.anew()
		fresh.train(2)
		assert.ErrorContains(t, wait(t, j.PullDense(t.Context(), denseID, repeat(0, 7))), "has a new model")
		fresh.save("s") // The old client has not spoilt it.
		require.NoError(t, j.load("s"))
		assert.Equal(t, fresh.content(), j.content())
	}
}

func TestAServerRejoinsFromASaveOnlyIfNothingIsLost(t *testing.T) {
	j := withPeers(t, everyKind(t), shared(t, 2)...)
	j.train(1)
	j.save("old")
	j.train(2)
	j.save("s")
	saved := j.content()
	j.restartServer(1, "s")
	assert.Equal(t, saved, j.content())

	j.restartServer(1, "old")
	j.anew().requireLost(1)

	require.NoError(t, j.load("s"))
	j.train(3)
	j.restartServer(1, "s")
	j.anew().requireLost(1)

	require.NoError(t, j.load("s"))
	j.push(geoID, 1, 5, 5) // Only the server that dies has this, and only this client knows of it.
	j.restartServer(1, "s")
	assert.ErrorContains(t, wait(t, j.PullSparse(t.Context(), geoID, []uint64{1}, repeat(0, 2))), "server 1 has lost table 2")
}

func TestServersStartFromASaveOnlyTogether(t *testing.T) {
	j := withPeers(t, everyKind(t), shared(t, 2)...)
	assert.True(t, valueOf(t, j.IsInitial(t.Context(), denseID)))
	j.train(1)
	j.save("s")
	saved := j.content()
	started := launch(t, ServerConfig{Tables: j.tables, Load: "s"}, slices.Repeat(j.dirs[:1], 3)...)
	assert.Equal(t, saved, started.content())

	partly := launch(t, ServerConfig{Tables: j.tables, Load: "s", LoadTables: []uint32{geoID}}, j.dirs...)
	assert.Equal(t, j.rows(geoID, trainedKeys...), partly.rows(geoID, trainedKeys...))
	assert.True(t, valueOf(t, partly.IsInitial(t.Context(), denseID)))
	assert.False(t, valueOf(t, partly.IsInitial(t.Context(), geoID)))

	j.restartServer(0, "s")
	j.restartServer(1, "")
	j.anew().requireLost(1)

	_, err := NewServer(ServerConfig{Tables: j.tables, Listen: "127.0.0.1:0", DataDir: j.dirs[0], Load: "absent"})
	assert.ErrorIs(t, err, action.ErrArgument)
	assert.ErrorContains(t, err, "there is no save")
}

func TestAClientRefusesServersThatAreNotWhatItWasTold(t *testing.T) {
	dense := func(size int, rate float64) *Tables {
		return declare(t, Table{Kind: Dense, Size: size, LearningRate: rate})
	}
	j, other := pair(t, dense(4, 1)), pair(t, dense(4, 1))
	ok(t, j.PushDenseParam(t.Context(), 0, ramp[float32](1, 4)), other.PushDense(t.Context(), 0, repeat(1, 4)))
	j.save("s")
	files := filesIn(t, j.dirs[0])
	wider := pair(t, declare(t, Table{Kind: Dense, Size: 4, LearningRate: 1}, Table{ID: 1, Kind: GlobalStep}))
	for want, config := range map[string]ClientConfig{
		"it is server 1 of 2, and this client has it as server 0 of 2":        {Servers: []string{j.addresses[1], j.addresses[0]}},
		"it is server 0 of 2, and this client has it as server 0 of 1":        {Servers: j.addresses[:1]},
		"servers 0 and 1 belong to different jobs":                            {Servers: []string{j.addresses[0], other.addresses[1]}},
		"servers 0 and 1 have different tables":                               {Servers: []string{j.addresses[0], wider.addresses[1]}},
		"this client's is a dense table of 5 elements":                        {Tables: dense(5, 1)},
		"this client's is a dense table of 4 elements with sgd at the rate 2": {Tables: dense(4, 2)},
		"it has no table 1": {Tables: wider.tables},
	} {
		c, ctx := j.connect(config), t.Context()
		values := repeat(9, c.tables.specs[0].Size)
		for _, f := range []*Future{
			c.PullDense(ctx, 0, values), c.PushDenseParam(ctx, 0, repeat(9, len(values))), c.Save(ctx, 0, "s", Checkpoint),
			c.Load(ctx, 0, "s"), c.Clear(ctx, 0), c.StopServer(ctx),
		} {
			require.ErrorIs(t, wait(t, f), transport.ErrRefused, want)
			require.ErrorContains(t, f.Wait(), want)
		}
	}
	assert.Equal(t, ramp[float32](1, 4), j.dense(0))
	assert.Equal(t, files, filesIn(t, j.dirs[0]))
}

func TestPaddlesClientSavesNoHalfModel(t *testing.T) {
	j, save := withPeers(t, everyKind(t), shared(t, 2)...), raw(saveAll, AllTables, "s", "0")
	pull := raw(pullDense, denseID, count(4))
	require.NoError(t, j.asPaddlesClient(raw(pushDenseParam, denseID).attach(countParam(4), floats(1, 2, 3, 4))))
	require.NoError(t, j.asPaddlesClient(save))
	files := filesIn(t, j.dirs[0])

	j.restartServer(1, "")
	assert.ErrorContains(t, j.asPaddlesClient(pull), "server 1 has lost table 0")
	assert.ErrorContains(t, j.asPaddlesClient(save), "server 1 has lost table")
	assert.Equal(t, files, filesIn(t, j.dirs[0]))
	assert.ErrorIs(t, j.running[0].Err(), ErrSaveFailed)

	require.NoError(t, j.asPaddlesClient(raw(loadAll, AllTables, "s", "0")))
	assert.Equal(t, []float32{1, 2, 3, 4, 1, 2, 3}, j.dense(denseID))
	require.NoError(t, j.asPaddlesClient(save))
	assert.NoError(t, j.running[0].Err())
}

func TestOnlyOneServerServesPaddlesClientWithoutPeers(t *testing.T) {
	for _, r := range []rawRequest{raw(tableStat, sparseID), raw(saveAll, AllTables, "s", "0")} {
		assert.NoError(t, serve(t, everyKind(t), t.TempDir()).asPaddlesClient(r))
		assert.ErrorContains(t, pair(t, everyKind(t)).asPaddlesClient(r), "needs the addresses of all")
	}
}

func TestASecondRestartFromTheSaveDoesNotHideALoss(t *testing.T) {
	j := withPeers(t, everyKind(t), apart(t, 2)...)
	j.save("s")
	j.push(geoID, 1, 5, 5)
	for range 2 {
		j.restartServer(1, "s")
		assert.ErrorContains(t, wait(t, j.PullSparse(t.Context(), geoID, []uint64{1}, repeat(0, 2))), "server 1 has lost table 2")
	}
}

func TestAServerDoesNotRejoinAModelThatIsBeingReplaced(t *testing.T) {
	j := withPeers(t, everyKind(t), apart(t, 2)...)
	j.train(1)
	j.save("s")
	clearing := j.lockAll(t, "CLEAR").take(beginReplacing, 0, 1)
	j.restartServer(1, "s")
	pull := j.PullSparse(t.Context(), geoID, []uint64{1}, repeat(0, 2))
	select { // A slow machine can only make the test miss a verdict that comes too soon.
	case <-pull.Done():
	case <-testnet.Briefly(t).Done():
	}
	clearing.take(applyClear, 0).take(releaseLock, 0)
	assert.ErrorContains(t, wait(t, pull), "server 1 has lost table 2")
}

func TestNoMergeKeepsTheSurvivorsRowsOfALostTable(t *testing.T) {
	j := withPeers(t, everyKind(t), shared(t, 2)...)
	j.push(geoID, 0, 1, 1)
	j.save("s")
	saved := j.content()
	for _, load := range []func() error{
		func() error { return j.asPaddlesClient(raw(loadAll, AllTables, "s", "0")) },
		func() error { // Without its manifests the save is not known to be full.
			return errors.Join(os.RemoveAll(j.dirs[0]+"/s/rankcall-manifests"), j.load("s"))
		},
	} {
		j.train(1)
		j.restartServer(1, "")
		assert.ErrorContains(t, wait(t, j.Merge(t.Context(), AllTables, "s")), "load it instead")
		require.NoError(t, load())
		assert.Equal(t, saved, j.content())
	}
}

func TestADeltaNeitherStartsAServerNorMakesUpForALoss(t *testing.T) {
	j := withPeers(t, everyKind(t), shared(t, 2)...)
	j.train(1)
	ok(t, j.Save(t.Context(), AllTables, "delta", Delta))
	_, err := NewServer(ServerConfig{Tables: j.tables, Listen: "127.0.0.1:0", DataDir: j.dirs[0], Load: "delta"})
	assert.ErrorContains(t, err, "table 1 is a delta")
	j.restartServer(1, "")
	assert.ErrorContains(t, j.load("delta"), "the save has only some rows")
}

func TestAServerThatWaitsToLoadDoesNotHoldUpTheSaveThatItWaitsFor(t *testing.T) {
	j := withPeers(t, everyKind(t), shared(t, 2)...)
	j.save("s")
	saving := j.lockAll(t, "CUT")
	require.NoError(t, j.running[1].Close())
	started := testnet.Go(func() error {
		server, err := NewServer(ServerConfig{Tables: j.tables, Listen: j.addresses[1], Index: 1, Servers: 2, DataDir: j.dirs[1], Load: "s"})
		if err == nil {
			err = server.Close()
		}
		return err
	})
	testnet.Until(t, func() bool {
		saving.showPresence()
		return errors.Is(saving.try(stageSave, 1), transport.ErrRefused)
	})
	saving.take(releaseLock, 0)
	assert.NoError(t, testnet.Take(t, started))
}
