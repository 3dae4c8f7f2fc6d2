package mesh

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"rankcall/engine/action"
	"rankcall/engine/internal/pb"
	"rankcall/engine/internal/testnet"
	"rankcall/engine/transport"
)

// passRounds fails a rank that leaves a round before all have entered it.
func passRounds(t *testing.T, all []*Mesh, rounds int, wait func(*Mesh) error) {
	entered := make([]atomic.Int32, rounds)
	testnet.All(t, len(all), func(rank int) error {
		for round := range rounds {
			entered[round].Add(1)
			if err := wait(all[rank]); err != nil {
				return err
			}
			assert.EqualValues(t, len(all), entered[round].Load(), "rank %d left round %d", rank, round)
		}
		return nil
	})
}

func TestManyRounds(t *testing.T) {
	for _, ranks := range []int{1, 2, 8} {
		passRounds(t, joinAll(t, ranks), 100, func(m *Mesh) error { return m.Barrier(testnet.Context(t), "test") })
	}
}

func TestManyRoundsOfWaitsThatRunOut(t *testing.T) {
	limit := testnet.Context(t)
	passRounds(t, joinAll(t, 3), 30, func(m *Mesh) error {
		for {
			if err := m.Barrier(testnet.Within(t, 50*time.Microsecond), "test"); !errors.Is(err, context.DeadlineExceeded) || limit.Err() != nil {
				return err
			}
		}
	})
}

func TestManyRoundsThroughCuts(t *testing.T) {
	table := testnet.Table(3)
	all := []*Mesh{join(t, 0, table)}
	for rank := 1; rank < len(table); rank++ {
		var cuts []testnet.Cut
		for i := range int64(8) {
			cuts = append(cuts, testnet.Cut{Up: 300 + 37*i, Down: testnet.Whole, Unnoticed: i%2 == 0}, testnet.Cut{Up: testnet.Whole, Down: 7 * i})
		}
		proxy := testnet.NewProxy(t, table[0], cuts...)
		t.Cleanup(proxy.Close)
		defer func() { assert.Greater(t, proxy.Connections.Load(), int64(len(cuts))) }()
		all = append(all, join(t, rank, slices.Concat([]string{proxy.Address}, table[1:])))
	}
	passRounds(t, all, 50, func(m *Mesh) error { return m.Barrier(testnet.Context(t), "test") })
}

func TestATimeoutNamesTheMissingAndIsTakenUpAgain(t *testing.T) {
	all := joinAll(t, 4)
	for range 2 {
		ctx, cancel := context.WithCancel(t.Context())
		waited := testnet.Go(func() error { return all[1].Barrier(ctx, "test") })
		awaitArrivals(t, all[0], 1)
		assert.ErrorIs(t, all[1].Barrier(t.Context(), "test"), action.ErrState, "a second thread")
		cancel()
		assert.ErrorIs(t, testnet.Take(t, waited), context.Canceled)

		requireLacks(t, all[1].Barrier(testnet.Briefly(t), "test"), context.DeadlineExceeded, 0, 2, 3)
		err := all[0].Barrier(testnet.Briefly(t), "test")
		requireLacks(t, err, context.DeadlineExceeded, 2, 3)
		assert.ErrorContains(t, err, "lacks ranks 2-3")
		requireLacks(t, all[1].Barrier(testnet.AtOnce(t), "test"), context.DeadlineExceeded, 2, 3)
		assert.ErrorIs(t, all[1].Barrier(t.Context(), "another"), action.ErrState)

		pass(t, all[2], all[3]) // Ranks 0 and 1 still count.
		pass(t, all[0])
		pass(t, all[1])
	}
}

func TestRankZeroStartsLast(t *testing.T) {
	table := testnet.Table(2)
	early := join(t, 1, table)
	requireLacks(t, early.Barrier(testnet.Within(t, 2*watchAfter), "test"), context.DeadlineExceeded, 0)
	pass(t, join(t, 0, table), early)
}

func TestARankThatHasGoneIsNamedToAll(t *testing.T) {
	for _, gone := range []int{0, 2} {
		all := joinAll(t, 4)
		pass(t, all...)
		all[gone].Close()
		all = slices.Delete(all, gone, gone+1)
		for _, err := range testnet.Each(2, func(i int) error { return <-enter(t, all[i]) }) {
			requireLacks(t, err, transport.ErrBroken, int32(gone))
		}
		requireLacks(t, <-enter(t, all[2]), transport.ErrBroken, int32(gone))
	}
}

func TestShortWaitsNoticeADeathToo(t *testing.T) {
	all := joinAll(t, 2)
	pass(t, all...)
	all[1].Close()
	var err error
	testnet.Until(t, func() bool {
		err = all[0].Barrier(testnet.AtOnce(t), "looking")
		return !errors.Is(err, context.DeadlineExceeded)
	})
	requireLacks(t, err, transport.ErrBroken, 1)
}

func TestARestartIsOutOfStep(t *testing.T) {
	for restarted := range 2 {
		all := joinAll(t, 2)
		pass(t, all...)
		all[restarted].Close()
		all[restarted] = join(t, restarted, all[0].Table)
		for _, err := range testnet.Each(2, func(rank int) error { return <-enter(t, all[rank]) }) {
			requireLacks(t, err, transport.ErrOutOfStep, int32(restarted))
			assert.ErrorContains(t, err, "it has restarted")
		}
	}
}

func TestAnotherPurposeIsOutOfStep(t *testing.T) {
	all := joinAll(t, 3)
	for range 2 { // And stays so.
		for _, err := range testnet.Each(3, func(rank int) error {
			return all[rank].Barrier(testnet.Context(t), []string{"this", "this", "that"}[rank])
		}) {
			requireLacks(t, err, transport.ErrOutOfStep, 2)
			assert.ErrorContains(t, err, `it is in "that", and rank 0 in "this"`)
		}
	}
}

func TestAnotherTableIsOutOfStep(t *testing.T) {
	table := testnet.Table(3)
	leader := join(t, 0, table)
	requireLacks(t, <-enter(t, join(t, 1, table[:2])), transport.ErrOutOfStep, 1)
	assert.ErrorContains(t, <-enter(t, leader), "its table has 2 ranks")
}

func TestAnArrivalThatIsMadeAgainCountsOnce(t *testing.T) {
	leader := join(t, 0, testnet.Table(2))
	arrive := func() testnet.Conn {
		conn := testnet.Dial(t, leader.Table[0])
		conn.Send(testnet.Frame(controlRequest(), control(1, 0, &pb.Arrival{
			Round: new(uint64(0)), Life: new(uint64(9)), Purpose: new("test"), Ranks: new(uint32(2)),
		}).Message))
		return conn
	}
	requireRelease := func(conn testnet.Conn) {
		var reply pb.BusReply
		_, body := conn.Next()
		require.NoError(t, proto.Unmarshal(body, &reply))
		require.True(t, proto.Equal(&pb.BarrierState{}, reply.Barrier), &reply)
	}
	first := arrive()
	awaitArrivals(t, leader, 1)
	second := arrive()
	meta, _ := first.Next()
	assert.Contains(t, meta.Response.GetErrorText(), "a later arrival")
	pass(t, leader)
	requireRelease(second)

	requireRelease(arrive())
	require.NoError(t, leader.Count(1))
	requireLacks(t, leader.Barrier(testnet.AtOnce(t), "test"), context.DeadlineExceeded, 1)
}

func TestClosingEndsABarrier(t *testing.T) {
	all := joinAll(t, 4)
	waits := []<-chan error{enter(t, all[0]), enter(t, all[1]), enter(t, all[2])}
	awaitArrivals(t, all[0], 2)
	awaitWaiting(t, all[0])
	all[0].Close()
	assert.Equal(t, action.ErrClosed, testnet.Take(t, waits[0]))
	assert.Equal(t, action.ErrClosed, <-enter(t, all[0]))
	for _, wait := range waits[1:] {
		err := testnet.Take(t, wait)
		requireLacks(t, err, transport.ErrBroken, 0)
		assert.ErrorContains(t, err, "it has closed while it waited for ranks 3")
	}

	follower := joinAll(t, 2)[1]
	wait := enter(t, follower)
	awaitWaiting(t, follower)
	follower.Close()
	assert.Equal(t, action.ErrClosed, testnet.Take(t, wait))
}

func TestBadTables(t *testing.T) {
	two := testnet.Table(2)
	for text, c := range map[string]struct {
		rank  int
		table []string
	}{
		"rank 2 has no address":    {2, two},
		"rank -1 has no address":   {-1, two},
		"rank 1 has no address":    {1, nil},
		"rank 0 has no address":    {0, []string{"", two[1]}},
		"have the same address":    {0, []string{two[0], " " + two[0]}},
		`rank 1: .*"nonsense"`:     {0, []string{two[0], "nonsense"}},
		"rank 1: .*not a loopback": {0, []string{two[0], testnet.Exposed(two[1])}},
		"the limit is 65536":       {0, make([]string, transport.MaxPeers+1)},
	} {
		_, err := New(c.rank, c.table, defaults(t))
		assert.ErrorIs(t, err, action.ErrArgument)
		assert.Regexp(t, text, err)
	}
	assert.ErrorContains(t, <-enter(t, join(t, 0, []string{two[0], "", two[1]})), "the table lacks rank 1")
}
