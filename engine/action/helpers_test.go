package action_test

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"rankcall/engine/action"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const replyType = 10

// start makes an engine whose transport calls deliver for each rank that it is offered.
func start(t testing.TB, config action.Config, world int, deliver func(*action.Engine, action.Context)) *action.Engine {
	e, err := action.New(config)
	require.NoError(t, err)
	require.NoError(t, e.Initialize(func(_ action.MessageType, _ []byte, offer action.Offer) error {
		for _, c := range offer.Contexts {
			deliver(e, c)
		}
		return nil
	}, world))
	return e
}

func reply(c action.Context, status int32) action.Message {
	body := make([]byte, 12)
	binary.LittleEndian.PutUint32(body, uint32(status))
	binary.LittleEndian.PutUint16(body[4:], c.SN)
	binary.LittleEndian.PutUint32(body[8:], uint32(c.Rank))
	return action.Message{Type: replyType, Body: body}
}

func onlySend(e *action.Engine, c action.Context) { _ = e.HandleCallback(action.Sent, c) }

func succeed(e *action.Engine, c action.Context) {
	onlySend(e, c)
	_ = e.HandleReply(reply(c, 0))
}

func toAll(world int) []action.Group {
	ranks := make([]int32, world)
	for rank := range ranks {
		ranks[rank] = int32(rank)
	}
	return []action.Group{{Ranks: ranks}}
}

var policies = []action.Policy{action.MindIO, action.Isolate, action.FailFast}
