package bus

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/action"
	"rankcall/engine/internal/pb"
	"rankcall/engine/internal/testnet"
	"rankcall/engine/transport"
)

func messageRequest() *pb.Meta {
	return testnet.Request("paddle.distributed.MessageService", "ReceiveInterceptorMessage", 1)
}

// fromPaddle ends in a field that we do not know.
var fromPaddle = testnet.Hex(`0801 1002 1807 2803
	3221 0a01 78 121c 00000000 0000000000000000 00000000 04000000 0805 1001 0000803f
	3804 4005 4806  5203 6e6577`)

func TestAMessageOfPaddlesIsReadAndSentOnUnchanged(t *testing.T) {
	table := testnet.Table(2)
	b, accept := join(t, Config{}, 0, table), testnet.Listen(t, table[1])
	_, reply := testnet.Dial(t, table[0]).Call(messageRequest(), fromPaddle)
	assert.Equal(t, testnet.Hex("0801"), reply)
	message := recv(t, b, 1)
	assert.Equal(t, &Message{
		SrcID: -1, DstID: 1, Type: DataWithVars, ScopeIdx: 3, Steps: &Steps{4, 5, 6}, unknown: []byte("\x52\x03new"),
		Vars: []Var{{Name: "x", Type: Float32, Shape: []int64{1}, Data: testnet.Hex("0000803f")}},
	}, message)

	sent, conn := startSend(t, b, 1, message), accept()
	meta, body := conn.Next()
	assert.Equal(t, messageRequest().Request.String(), meta.Request.String())
	assert.Equal(t, fromPaddle, body)
	conn.Send(testnet.Frame(testnet.Success(meta), reply))
	assert.NoError(t, testnet.Take(t, sent))

	for reply, code := range map[string]error{"": transport.ErrInternal, "0800": transport.ErrInternal, "ff": transport.ErrBadResponse} {
		sent := startSend(t, b, 1, message)
		meta, _ := conn.Next()
		conn.Send(testnet.Frame(testnet.Success(meta), testnet.Hex(reply)))
		assert.ErrorIs(t, testnet.Take(t, sent), code)
	}
}

func TestVariablesOfEveryType(t *testing.T) {
	message := &Message{DstID: 1, Type: DataWithVars, Steps: &Steps{-1, 0, -1}}
	for kind, size := range map[DataType]int{
		Bool: 1, Int16: 2, Int32: 4, Int64: 8, Float16: 2, Float32: 4, Float64: 8, Uint8: 1, Int8: 1, BFloat16: 2, Complex64: 8, Complex128: 16,
	} {
		message.Vars = append(message.Vars, Var{"\xff", kind, []int64{2, 500}, [][]uint64{{0, 1, 2}, {}}, bytes.Repeat([]byte{byte(kind)}, 1000*size)})
	}
	for compression := range transport.Zlib + 1 {
		sender, receiver := pair(t, Config{Options: transport.Options{Compression: compression}})
		require.NoError(t, sender.Send(testnet.Context(t), 1, message))
		assert.Equal(t, message, recv(t, receiver, 1))
	}
}

func TestAMessageIsCopied(t *testing.T) {
	sender, receiver := pair(t, Config{})
	message := carrying(10_000)
	require.NoError(t, receiver.Dispatch(message))
	startSend(t, sender, 1, message)
	message.Vars[0].Data[0] = 1
	assert.Equal(t, carrying(10_000), recv(t, receiver, 1))
	assert.Equal(t, carrying(10_000), recv(t, receiver, 1))
}

func TestMalformedMessagesAreNotSent(t *testing.T) {
	sender, _ := pair(t, cramped)
	for _, message := range []*Message{
		{Type: -1}, {Type: StartLoop + 1}, {Vars: make([]Var, MaxVars+1)}, {Vars: []Var{{Type: Float32, Data: []byte{1}}}},
		carrying(4090), carrying(4097),
	} {
		message.DstID = 1
		assert.ErrorIs(t, sender.Send(t.Context(), 1, message), action.ErrArgument)
		assert.ErrorIs(t, sender.Dispatch(message), action.ErrArgument)
	}
}

func TestMalformedMessagesAreRefused(t *testing.T) {
	table := testnet.Table(1)
	b := join(t, Config{}, 0, table)
	conn := testnet.Dial(t, table[0])
	for text, message := range map[string][]byte{
		"invalid wire-format":      {0xff},
		"9 is not a message type":  testnet.Hex("1002 1809"),
		"a control message":        testnet.Hex("1002 2001"),
		"required field":           testnet.Hex("1002 3200"),
		`the variable "x": it`:     testnet.Hex("1002 3205 0a0178 1200"),
		"more than 4096 variables": slices.Repeat(testnet.Hex("3200"), MaxVars+1),
	} {
		response, _ := conn.Call(messageRequest(), message)
		assert.EqualValues(t, 1003, response.GetErrorCode())
		assert.Contains(t, response.GetErrorText(), text)
	}
	assert.False(t, b.HasMessages())
}

func FuzzParseMessage(f *testing.F) {
	settings := newBus(f, Config{}).settings
	f.Add(fromPaddle)
	f.Add(testnet.Hex("0802 1000 2001"))
	f.Fuzz(func(t *testing.T, wire []byte) {
		message, err := parseMessage(wire)
		if err != nil {
			return
		}
		body, err := message.marshal(settings)
		require.NoError(t, err)
		same, err := parseMessage(body.Message)
		require.NoError(t, err)
		require.Equal(t, message, same)
	})
}
