package mindio_test

import (
	"regexp"
	"strings"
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

func FuzzParseOp(f *testing.F) {
	for _, seed := range []string{"exit", "Device-Stop", " device  stop ", "ACTION_OP_DEVICE_STOP", "action_op_", "exits", ""} {
		f.Add(seed)
	}
	letters := func(text string) string {
		return regexp.MustCompile("[^a-z]").ReplaceAllString(strings.ToLower(text), "")
	}
	f.Fuzz(func(t *testing.T, name string) {
		info, err := mindio.ParseOp(name)
		if err != nil {
			require.ErrorIs(t, err, action.ErrArgument)
			require.Less(t, len(err.Error()), 1024)
			return
		}
		described, _ := mindio.Describe(info.Op)
		require.Equal(t, described, info)
		require.Equal(t, letters(info.Name), strings.TrimPrefix(letters(name), "actionop"), "it is not the op that was spelt")
	})
}
