package ps

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"rankcall/engine/action"
	"rankcall/engine/internal/fields"
	"rankcall/engine/internal/pb"
	"rankcall/engine/internal/stensor"
	"rankcall/engine/internal/testnet"
	"rankcall/engine/transport"
)

var nan, infinity = float32(math.NaN()), float32(math.Inf(1))

func TestDenseSharesAreAsInPaddle(t *testing.T) {
	for size, shares := range map[int][][]float32{
		1: {{1}, {0}, {0}},
		2: {{1}, {2}, {0}},
		3: {{1, 2}, {3, 0}, {0, 0}},
		6: {{1, 2, 3}, {4, 5, 6}, {0, 0, 0}},
		7: {{1, 2, 3}, {4, 5, 6}, {7, 0, 0}},
	} {
		j := serve(t, declare(t, Table{Kind: Dense, Size: size, Rule: "sum"}), shared(t, 3)...)
		values := ramp[float32](1, size)
		ok(t, j.PushDense(t.Context(), 0, values[:1], nil, values[1:]))
		for server, share := range shares {
			_, attachment := ask(t, testnet.Dial(t, j.addresses[server]), j.request(pullDense, 0, countParam(len(share))), nil)
			assert.Equal(t, share, fields.View[float32](attachment), "size %d, server %d", size, server)
		}
		j.save("s")
		j = serve(t, j.tables, j.dirs[:2]...)
		require.NoError(t, j.load("s"))
		head, tail := repeat(stale, size/2), repeat(stale, size-size/2)
		ok(t, j.PullDense(t.Context(), 0, head, tail))
		assert.Equal(t, values, append(head, tail...))
	}
}

func TestKeysAreRoutedAsInPaddle(t *testing.T) {
	j := serve(t, declare(t, Table{ID: 0, Kind: Sparse, LearningRate: 1}, Table{ID: 1, Kind: Sparse, Shards: 4, LearningRate: 1},
		Table{ID: 2, Kind: Geo, Size: 1, Trainers: 1}), "", "", "")
	keys := []uint64{0, 333, 334, 667, 668, 999, 1001, math.MaxUint64}
	for id, want := range [][]int{{0, 0, 1, 1, 2, 2, 0, 1}, {0, 0, 1, 1, 0, 1, 0, 1}, {0, 0, 1, 1, 2, 0, 2, 0}} {
		id := uint32(id)
		servers, err := j.ServersOf(id, keys)
		require.NoError(t, err)
		assert.Equal(t, want, servers)
		for i, key := range keys {
			row := repeat(float32(i+1), j.tables.specs[id].PushWidth)
			ok(t, j.PushSparsePartial(t.Context(), id, want[i], []uint64{key}, row))
			assert.EqualValues(t, i+1, math.Abs(float64(j.rows(id, key)[0])))
		}
	}
}

// asPaddle answers a new connection's first request as Paddle's server does, which has no method of ours.
func asPaddle(conn testnet.Conn) testnet.Conn {
	meta, _ := conn.Next()
	unknown := testnet.Success(meta)
	unknown.Response.ErrorCode = proto.Int32(int32(transport.ErrNoMethod))
	conn.Send(testnet.Frame(unknown))
	return conn
}

func TestARepeatedKeyIsFetchedOnceAndPushedInTurn(t *testing.T) {
	tables, addresses := declare(t, Table{Kind: Geo, Size: 1, Trainers: 1}), testnet.Table(2)
	accept, j := testnet.Listen(t, addresses[1]), serve(t, tables, "", "")
	pulled := repeat(stale, 5)
	pull := j.connect(ClientConfig{Servers: addresses}).PullSparse(t.Context(), 0, []uint64{3, 5, 3, 3, 5}, pulled) // Server 0 is absent.
	conn := asPaddle(accept())
	meta, body := conn.Next()
	assert.Equal(t, testnet.Hex("d13e 0000000000000000  0802 1000 1a04 02000000 2000  01 0300000000000000 0500000000000000 03000000 02000000"), body)
	reply := testnet.Success(meta)
	reply.AttachmentSize = proto.Int32(8)
	conn.Send(testnet.Frame(reply, testnet.Hex("0800 1200"), fields.BytesOf([]float32{30, 50})))
	ok(t, pull)
	assert.Equal(t, []float32{30, 50, 30, 30, 50}, pulled)

	ok(t, j.PushSparse(t.Context(), 0, []uint64{1, 2, 1}, []float32{1, 2, 4}), j.PushSparseParam(t.Context(), 0, []uint64{3, 3}, []float32{8, 9}))
	assert.Equal(t, []float32{5, 2, 9, 5, 0}, j.rows(0, 1, 2, 3, 1, 4))
	ok(t, j.PushSparse(t.Context(), 0, nil, nil), j.PullSparse(t.Context(), 0, nil, nil))
}

func TestABadReplyBlamesItsServer(t *testing.T) {
	j := serve(t, everyKind(t), "")
	for want, call := range map[string]func(*Client) *Future{
		"0 bytes came for 8 floats": func(c *Client) *Future { return c.PullDense(t.Context(), denseID, repeat(0, 7)) },
		"0 bytes came for 1 rows":   func(c *Client) *Future { return c.PullSparse(t.Context(), geoID, []uint64{1}, repeat(0, 2)) },
		"ends too soon":             func(c *Client) *Future { return c.PullGeoParam(t.Context(), geoID, 0).future },
		"it ends too soon":          func(c *Client) *Future { return c.TableStat(t.Context(), geoID).future },
	} {
		addresses := testnet.Table(1)
		accept := testnet.Listen(t, addresses[0])
		f := call(j.connect(ClientConfig{Servers: addresses}))
		conn := asPaddle(accept())
		meta, _ := conn.Next()
		conn.Send(testnet.Frame(testnet.Success(meta), testnet.Hex("0800 1200")))
		require.ErrorIs(t, wait(t, f), transport.ErrBadResponse)
		assert.ErrorContains(t, f.Wait(), want)
		assert.ErrorContains(t, f.Wait(), addresses[0])
	}
}

func TestBadCallsSendNothing(t *testing.T) {
	j := launch(t, ServerConfig{Tables: everyKind(t), Options: transport.Options{MaxBodySize: 1024}}, "", "")
	j.train(1)
	ctx, before := t.Context(), j.content()
	lopsided := append(slices.Repeat([]uint64{1}, 70), 0)
	for want, f := range map[string]*Future{
		"there is no table 5":                j.Clear(ctx, noID),
		"is a sparse table":                  j.PullDense(ctx, sparseID),
		"this needs a geo one":               j.PushSparseParam(ctx, sparseID, nil, nil),
		"this needs a sparse one":            j.Shrink(ctx, denseID),
		"has 7 elements, not 6":              j.PushDense(ctx, denseID, repeat(1, 6)),
		"element 6 is NaN":                   j.PushDense(ctx, denseID, repeat(1, 6), []float32{nan}),
		"element 0 is +Inf":                  j.PushDenseParam(ctx, denseID, repeat(infinity, 7)),
		"column 1 of key 1 is NaN":           j.PushSparse(ctx, geoID, []uint64{0, 1}, []float32{1, 1, 1, nan}),
		"there are 3 in all":                 j.PushSparse(ctx, geoID, []uint64{0, 1}, repeat(1, 3)),
		"AdaGrad divides by it":              j.PushSparse(ctx, sparseID, []uint64{0}, repeat(0, 6)),
		"there is room for 1":                j.PullSparse(ctx, geoID, []uint64{0}, repeat(1, 1)),
		"key 1 belongs to server 1":          j.PushSparsePartial(ctx, geoID, 0, []uint64{0, 1}, repeat(1, 4)),
		"no server -1":                       j.PushSparsePartial(ctx, geoID, -1, nil, nil),
		"no server 2":                        j.PullGeoParam(ctx, geoID, 2).future,
		"too many for one call of server 1":  j.PushSparse(ctx, geoID, lopsided, repeat(1, 142)),
		"the steps are negative":             j.PushGlobalStep(ctx, stepID, -1),
		"type of a barrier":                  j.Barrier(ctx, barrierID, 3),
		"the mode is from 0 to 3":            j.Save(ctx, AllTables, "s", 4),
		"has no count of rows":               j.RecvAndSaveTable(ctx, geoID, t.TempDir()),
		"there is no client 0 among the 0 t": j.SendToClient(ctx, 0, 1, nil),
	} {
		assert.ErrorIs(t, f.Refused(), action.ErrArgument, want)
		assert.ErrorContains(t, f.Wait(), want)
	}
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	assert.ErrorIs(t, j.Clear(cancelled, AllTables).Refused(), context.Canceled)
	assert.Equal(t, before, j.content())
	require.NoError(t, j.Close())
	assert.ErrorIs(t, j.Clear(ctx, AllTables).Refused(), action.ErrClosed)
}

func TestClearLeavesTablesAsAtTheStart(t *testing.T) {
	j := pair(t, everyKind(t))
	empty := j.content()
	j.train(1)
	trained := j.content()
	assert.Equal(t, []Stat{{Rows: 12, Extended: 8}, {Rows: 12}, {Steps: 2}, {}}, []Stat{j.stat(sparseID), j.stat(geoID), j.stat(stepID), j.stat(barrierID)})
	ok(t, j.Clear(t.Context(), geoID), j.Clear(t.Context(), barrierID))
	assert.Equal(t, []int64{12, 0}, []int64{j.stat(sparseID).Rows, j.stat(geoID).Rows})
	assert.Empty(t, valueOf(t, j.PullGeoParam(t.Context(), geoID, 1)).Keys)
	ok(t, j.Clear(t.Context(), AllTables))
	assert.Equal(t, empty, j.content())
	j.train(1)
	assert.Equal(t, trained, j.content(), "the optimisers start afresh too")
}

func TestARetriedPushIsAppliedOnce(t *testing.T) {
	const pushes = 100
	j, ctx := pair(t, declare(t, Table{ID: 0, Kind: Dense, Size: 3, Rule: "sum"}, Table{ID: 1, Kind: Geo, Size: 1, Trainers: 1},
		Table{ID: 2, Kind: GlobalStep}, Table{ID: 3, Kind: Barrier, Trainers: 1})), t.Context()
	var proxies []*testnet.Proxy
	for _, address := range j.addresses {
		proxy := testnet.NewProxy(t, address, testnet.Cut{Up: testnet.Whole, Down: 200}, testnet.Cut{Up: 1500, Down: testnet.Whole},
			testnet.Cut{Up: testnet.Whole, Down: 500, Unnoticed: true}, testnet.Cut{Up: testnet.Whole, Down: 1})
		defer proxy.Close()
		proxies = append(proxies, proxy)
	}
	c := j.connect(ClientConfig{Servers: []string{proxies[0].Address, proxies[1].Address}})
	for range pushes {
		c.PushDense(ctx, 0, repeat(1, 3))
		c.PushSparse(ctx, 1, []uint64{0, 1}, repeat(1, 2))
		c.PushGlobalStep(ctx, 2, 1)
	}
	ok(t, c.Flush(ctx), c.Barrier(ctx, 3, SendBarrier))
	assert.Equal(t, repeat(pushes, 5), append(j.dense(0), j.rows(1, 0, 1)...))
	assert.EqualValues(t, pushes, j.stat(2).Steps)
	for _, proxy := range proxies {
		assert.EqualValues(t, 5, proxy.Connections.Load())
	}
}

func TestTrainersSideBySideLoseNothing(t *testing.T) {
	const trainers, rounds = 3, 10
	j := pair(t, declare(t, Table{ID: 0, Kind: Dense, Size: 3, Rule: "sum"}, Table{ID: 1, Kind: CTR, Size: 1, Shards: 2, EmbedxThreshold: 9}))
	ctx, keys, clients := t.Context(), ramp[uint64](0, 300), []*Client{j.Client, j.trainer(1), j.trainer(2)}
	testnet.All(t, trainers, func(id int) (err error) {
		for round := range rounds {
			c := clients[id]
			c.PushDense(ctx, 0, repeat(1, 3))
			c.PushSparse(ctx, 1, keys, repeat(1, 5*len(keys)))
			err = errors.Join(err, c.PullSparse(ctx, 1, keys, repeat(0, 4*len(keys))).Wait())
			if round == rounds/2 {
				err = errors.Join(err, c.Save(ctx, AllTables, fmt.Sprint(id), Delta).Wait())
			}
		}
		return errors.Join(err, clients[id].Flush(ctx).Wait())
	})
	assert.Equal(t, repeat(trainers*rounds, 3), j.dense(0))
	for row := range slices.Chunk(j.rows(1, keys...), 4) {
		require.Equal(t, repeat(trainers*rounds, 2), row[:2])
	}
}

func TestGeoKeepsWhatDoesNotFitForTheNextPull(t *testing.T) {
	for width, keys := range map[int]int{50: 20, 238: 2} { // The second only just fits.
		j := launch(t, ServerConfig{Tables: declare(t, Table{Kind: Geo, Size: width, Trainers: 1}), Options: transport.Options{MaxBodySize: 1024}}, "")
		for key := range keys {
			j.push(0, uint64(key), repeat(float32(key), width)...)
		}
		var seen []uint64
		for len(seen) < keys {
			rows := valueOf(t, j.PullGeoParam(t.Context(), 0, 0))
			require.NotEmpty(t, rows.Keys)
			require.Less(t, len(rows.Keys), keys)
			for i, key := range rows.Keys {
				assert.Equal(t, repeat(float32(key), width), rows.Values[i*width:][:width])
			}
			seen = append(seen, rows.Keys...)
		}
		assert.ElementsMatch(t, ramp[uint64](0, keys), seen)
		assert.Empty(t, valueOf(t, j.PullGeoParam(t.Context(), 0, 0)).Keys)
	}
}

func TestFlushGivesAFailedPushOnce(t *testing.T) {
	j := pair(t, everyKind(t))
	confused := j.connect(ClientConfig{Tables: declare(t, Table{ID: geoID, Kind: Geo, Size: 3, Trainers: 1})})
	confused.PushSparse(t.Context(), geoID, []uint64{1}, repeat(1, 3))
	blamed, found := errors.AsType[*transport.PeerError](wait(t, confused.Flush(t.Context())))
	require.True(t, found)
	assert.Equal(t, []any{"server", 1, j.addresses[1], transport.ErrRefused}, []any{blamed.Role, blamed.ID, blamed.Address, blamed.Code})
	ok(t, confused.Flush(t.Context()))

	finishing := j.trainer(0)
	finishing.PushGlobalStep(t.Context(), stepID, 5)
	require.NoError(t, finishing.Finalize(t.Context()))
	assert.EqualValues(t, 5, j.stat(stepID).Steps)

	addresses := testnet.Table(1)
	testnet.Listen(t, addresses[0])
	unheard := j.connect(ClientConfig{Servers: addresses})
	push := unheard.PushGlobalStep(t.Context(), stepID, 1)
	assert.ErrorContains(t, unheard.Finalize(testnet.Briefly(t)), "pushes are unanswered")
	assert.ErrorIs(t, wait(t, push), action.ErrClosed)
}

func TestProfilerCountsBetweenStartAndStop(t *testing.T) {
	j := pair(t, everyKind(t))
	j.train(1)
	ok(t, j.StartProfiler(t.Context()))
	j.dense(denseID)
	j.rows(geoID, 1)
	j.rows(geoID, 3)
	var counted []string
	for _, e := range valueOf(t, j.StopProfiler(t.Context())) {
		counted = append(counted, fmt.Sprint(e.Server, " ", e.Command, " ", e.Table, e.Calls, e.Bytes))
	}
	assert.Equal(t, []string{"0 pull_dense 0 1 22", "1 pull_dense 0 1 22", "1 pull_sparse 2 2 70"}, counted)
	assert.ErrorContains(t, wait(t, j.StopProfiler(t.Context()).future), "has not been started")
}

func TestStopServerStopsAll(t *testing.T) {
	j := pair(t, everyKind(t))
	j.train(1)
	ok(t, j.StopServer(t.Context()))
	for _, server := range j.running {
		testnet.Take(t, server.Done())
	}
}

func TestClientsSendEachOtherMessages(t *testing.T) {
	j, messages := pair(t, everyKind(t)), make(chan Message, 3)
	receiver := j.connect(ClientConfig{ID: 0, Listen: "127.0.0.1:0", Handler: func(m Message) error {
		messages <- m
		if m.Type == 9 {
			return errors.New("no such type")
		}
		return nil
	}})
	sender, long := j.trainer(1), bytes.Repeat([]byte("long"), 100_000)
	require.NoError(t, sender.ConnectClients([]string{receiver.Address()}, PeerOptions{}))
	ok(t, sender.SendToClient(t.Context(), 0, 7, long), sender.SendToClient(t.Context(), 0, 0, nil))
	assert.ErrorContains(t, wait(t, sender.SendToClient(t.Context(), 0, 9, []byte("x"))), "no such type")
	assert.Equal(t, []Message{{7, 1, long}, {0, 1, nil}, {9, 1, []byte("x")}}, []Message{<-messages, <-messages, <-messages})
	require.NoError(t, sender.Close())
	assert.ErrorIs(t, sender.SendToClient(t.Context(), 0, 7, nil).Refused(), action.ErrClosed)
	assert.ErrorIs(t, sender.ConnectClients([]string{receiver.Address()}, PeerOptions{}), action.ErrClosed)
}

func TestRecvAndSaveTableWritesOneTensor(t *testing.T) {
	j := launch(t, ServerConfig{Options: transport.Options{MaxBodySize: 1024}, Tables: declare(t,
		Table{ID: 0, Kind: Geo, Size: 2, Trainers: 1, Name: "emb", Rows: 60}, Table{ID: 1, Kind: Geo, Size: 2, Trainers: 1, Name: "../emb", Rows: 1})}, "", "")
	ok(t, j.PushSparse(t.Context(), 0, ramp[uint64](0, 59), ramp[float32](1, 118)))
	dir := t.TempDir()
	ok(t, j.RecvAndSaveTable(t.Context(), 0, dir+"/out"))
	assert.ErrorContains(t, j.RecvAndSaveTable(t.Context(), 1, dir+"/out").Refused(), "not that of a file")
	require.Error(t, wait(t, j.RecvAndSaveTable(testnet.AtOnce(t), 0, dir+"/out")))
	files := filesIn(t, dir)
	require.Len(t, files, 1)
	head, data, err := stensor.Parse([]byte(files["out/emb"]))
	require.NoError(t, err)
	assert.Equal(t, []int64{60, 2}, head.Shape)
	assert.Equal(t, append(ramp[float32](1, 118), 0, 0), fields.View[float32](data))
}

func TestPaddlesServersGetItsOwnSaveAndLoad(t *testing.T) {
	addresses := testnet.Table(1)
	accept := testnet.Listen(t, addresses[0])
	c := serve(t, everyKind(t), "").connect(ClientConfig{Servers: addresses})
	save := c.Save(t.Context(), denseID, "there", Base)
	conn := accept()
	expect := func(want command, mode string) {
		meta, body := asPaddle(conn).Next()
		var request pb.PsRequest
		require.NoError(t, proto.Unmarshal(body, &request))
		assert.Equal(t, []any{want, [][]byte{[]byte("there"), []byte(mode)}}, []any{command(request.GetCommand()), request.Params})
		conn.Send(testnet.Frame(testnet.Success(meta), testnet.Hex("0801 1200")))
	}
	expect(saveOne, "2")
	ok(t, save)
	load := c.Load(t.Context(), AllTables, "there")
	expect(loadAll, "0")
	ok(t, load)
}

func TestStepsDoNotOverflow(t *testing.T) {
	j := pair(t, declare(t, Table{ID: stepID, Kind: GlobalStep}))
	ok(t, j.PushGlobalStep(t.Context(), stepID, math.MaxInt64))
	require.ErrorContains(t, wait(t, j.PushGlobalStep(t.Context(), stepID, 1)), "no room")
	assert.EqualValues(t, math.MaxInt64, j.stat(stepID).Steps)
}
