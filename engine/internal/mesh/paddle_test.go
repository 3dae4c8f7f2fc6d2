package mesh

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"rankcall/engine/internal/pb"
	"rankcall/engine/internal/testnet"
	"rankcall/engine/transport"
)

var accepted = testnet.Hex("0801")

func controlRequest() *pb.Meta {
	return testnet.Request("paddle.distributed.MessageService", "IncreaseBarrierCount", 1)
}

// bareControl has the ranks in zigzag form.
func bareControl(from, to int) []byte {
	return []byte{0x08, byte(2 * from), 0x10, byte(2 * to), 0x20, 1}
}

// tellAsPaddle makes a new connection, as each of Paddle's sends does.
func tellAsPaddle(t *testing.T, from int, to *Mesh) {
	conn := testnet.Dial(t, to.Table[to.Rank])
	_, reply := conn.Call(controlRequest(), bareControl(from, to.Rank))
	require.Equal(t, accepted, reply)
	require.NoError(t, conn.Close())
}

// hearAsPaddle reads up to a control message, and leaves it to the test to accept that.
func hearAsPaddle(t *testing.T, conn testnet.Conn, from, to int) (accept func()) {
	meta, body := conn.Next()
	for ; meta.Request.GetService() != BusService; meta, body = conn.Next() {
		conn.Send(testnet.Frame(&pb.Meta{Response: &pb.ResponseMeta{ErrorCode: new(int32(1001))}, CorrelationId: meta.CorrelationId}))
	}
	require.Equal(t, "IncreaseBarrierCount", meta.Request.GetMethod())
	var message pb.BusMessage
	require.NoError(t, proto.Unmarshal(body, &message))
	message.Arrival = nil // Paddle does not know it.
	known, _ := proto.Marshal(&message)
	require.Equal(t, bareControl(from, to), known)
	return func() { conn.Send(testnet.Frame(testnet.Success(meta), accepted)) }
}

func TestTheBytesOfAnArrival(t *testing.T) {
	leader := join(t, 0, testnet.Table(2))
	conn := testnet.Dial(t, leader.Table[0])
	conn.Send(testnet.Hex("50525043 00000047 00000041 0a3b 0a21"))
	conn.Send([]byte("paddle.distributed.MessageService\x12\x14IncreaseBarrierCount"))
	conn.Send(testnet.Hex("1800 1800 2001 0802 1000 2001"))
	assert.Equal(t, testnet.Hex("50525043 0000000a 00000008 1202 0800 1800 2001 0801"), conn.Bytes(22))
	awaitArrivals(t, leader, 1)
}

func TestLeadingARankOfPaddles(t *testing.T) {
	table := testnet.Table(3)
	leader, accept, ours := join(t, 0, table), testnet.Listen(t, table[1]), join(t, 2, table)
	var conn testnet.Conn
	for round := range 5 {
		for range 1 + round {
			tellAsPaddle(t, 1, leader)
		}
		requireLacks(t, leader.Barrier(testnet.AtOnce(t), "test"), context.DeadlineExceeded, 2)
		pass(t, ours)
		if round == 0 {
			conn = accept()
		}
		take := hearAsPaddle(t, conn, 0, 1)
		assert.ErrorContains(t, leader.Barrier(testnet.AtOnce(t), "test"), "1 ranks have yet to take their release")
		take()
		pass(t, leader)
	}
	requireLacks(t, leader.Barrier(testnet.AtOnce(t), "test"), context.DeadlineExceeded, 1, 2)
}

func TestARankOfPaddlesArrivesBeforeItsReleaseIsAcknowledged(t *testing.T) {
	table := testnet.Table(2)
	leader, accept := join(t, 0, table), testnet.Listen(t, table[1])
	tellAsPaddle(t, 1, leader)
	wait, conn := enter(t, leader), accept()
	for range 3 {
		take := hearAsPaddle(t, conn, 0, 1)
		tellAsPaddle(t, 1, leader)
		take()
		require.NoError(t, testnet.Take(t, wait))
		wait = enter(t, leader)
	}
	hearAsPaddle(t, conn, 0, 1)()
	require.NoError(t, testnet.Take(t, wait))
}

func TestARankOfPaddlesThatGoesBeforeItsRelease(t *testing.T) {
	leader := join(t, 0, testnet.Table(2))
	tellAsPaddle(t, 1, leader)
	requireLacks(t, <-enter(t, leader), transport.ErrBroken, 1)
}

func TestFollowingARankOfPaddles(t *testing.T) {
	table := testnet.Table(2)
	accept, follower := testnet.Listen(t, table[0]), join(t, 1, table)
	var conn testnet.Conn
	for round := range 4 {
		wait := enter(t, follower)
		if round == 0 {
			conn = accept()
		}
		take := hearAsPaddle(t, conn, 1, 0)
		if round%2 == 0 {
			take()
			take = func() {}
		}
		assert.Never(t, func() bool { return len(wait) > 0 }, watchAfter/5, watchAfter/50)
		tellAsPaddle(t, 0, follower)
		tellAsPaddle(t, 0, follower)
		take() // The release may overtake this.
		require.NoError(t, testnet.Take(t, wait))
		tellAsPaddle(t, 0, follower)
	}
	requireLacks(t, follower.Barrier(testnet.Briefly(t), "test"), errMissingUnknown, 0)
	hearAsPaddle(t, conn, 1, 0)()
	tellAsPaddle(t, 0, follower)
	pass(t, follower)
}

func TestABareReleaseMeansNothingUnderOurLeader(t *testing.T) {
	all := joinAll(t, 2)
	pass(t, all...)
	requireLacks(t, all[1].Barrier(testnet.AtOnce(t), "test"), context.DeadlineExceeded, 0)
	tellAsPaddle(t, 0, all[1])
	requireLacks(t, all[1].Barrier(testnet.AtOnce(t), "test"), context.DeadlineExceeded, 0)
	pass(t, all...)
}

func TestStrayControlMessagesAreRefused(t *testing.T) {
	all := joinAll(t, 3)
	arrival := &pb.Arrival{Round: new(uint64(0)), Life: new(uint64(9)), Purpose: new("test"), Ranks: new(uint32(3))}
	for _, c := range []struct {
		to      int
		message []byte
	}{
		{0, []byte{0xff}}, {0, bareControl(1, 2)}, {0, bareControl(0, 0)}, {0, bareControl(3, 0)}, {1, bareControl(2, 1)},
		{0, control(0, 0, arrival).Message}, {0, control(-1, 0, arrival).Message}, {1, control(2, 1, arrival).Message},
	} {
		response, _ := testnet.Dial(t, all[0].Table[c.to]).Call(controlRequest(), c.message)
		assert.EqualValues(t, 1003, response.GetErrorCode(), "%x", c.message)
	}
	pass(t, all...)
}
