package mindio_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/action"
	"rankcall/engine/control/mindio"
)

func TestOpsAgreeWithTheEngine(t *testing.T) {
	var requests, replies []action.MessageType
	for messageType := action.MessageType(-1); messageType < 50; messageType++ {
		if info, ok := mindio.OpOfRequest(messageType); ok {
			requests = append(requests, info.RequestType)
		}
		if info, ok := mindio.OpOfReply(messageType); ok {
			replies = append(replies, info.ReplyType)
			assert.Equal(t, info.RequestType+1, info.ReplyType)
		}
	}
	assert.Equal(t, action.MindIORequestTypes(), requests)
	assert.Equal(t, action.MindIOReplyTypes(), replies)

	for op, spec := range action.MindIOProtocol("").Ops {
		described, _ := mindio.Describe(action.Op(op))
		parsed, err := mindio.ParseOp(spec.Name)
		require.NoError(t, err)
		assert.Equal(t, described, parsed)
	}
	_, ok := mindio.Describe(20)
	assert.False(t, ok)
}

func TestParseOpAsTyped(t *testing.T) {
	for _, name := range []string{" Device-Stop\r\n", "device  stop", "ACTION_OP_DEVICE_STOP", "action-op-device-stop"} {
		info, err := mindio.ParseOp(name)
		require.NoError(t, err)
		assert.Equal(t, action.OpDeviceStop, info.Op)
	}
	for _, name := range []string{"", "stop", "action_op_"} {
		_, err := mindio.ParseOp(name)
		assert.ErrorIs(t, err, action.ErrArgument)
		assert.ErrorContains(t, err, "broadcast_ip, collection, ")
	}
}
