package ps

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"rankcall/engine/internal/fields"
	"rankcall/engine/internal/pb"
	"rankcall/engine/internal/testnet"
	"rankcall/engine/transport"
)

// exchange sends a frame as Paddle's client would. The reply is nil if the transport has refused it.
func exchange(t testing.TB, conn testnet.Conn, message, attachment []byte) (_ transport.Code, _ *pb.PsReply, attached []byte) {
	meta := testnet.Request("paddle.distributed.PsService", "service", 1)
	meta.AttachmentSize = new(int32(len(attachment)))
	conn.Send(testnet.Frame(meta, message, attachment))
	meta, body := conn.Next()
	if code := meta.Response.GetErrorCode(); code != 0 {
		return transport.Code(code), nil, nil
	}
	reply, size := new(pb.PsReply), len(body)-int(meta.GetAttachmentSize())
	require.NoError(t, proto.Unmarshal(body[:size], reply))
	return 0, reply, body[size:]
}

func ask(t testing.TB, conn testnet.Conn, request *pb.PsRequest, attachment []byte) (*pb.PsReply, []byte) {
	code, reply, attached := exchange(t, conn, marshalled(request), attachment)
	require.Zero(t, code)
	return reply, attached
}

func marshalled(request *pb.PsRequest) []byte {
	message, _ := proto.Marshal(request)
	return message
}

type rawRequest struct {
	*pb.PsRequest
	attachment []byte
}

func raw(cmd command, id uint32, params ...string) rawRequest {
	r := rawRequest{PsRequest: &pb.PsRequest{Command: new(uint32(cmd)), Table: &id}}
	for _, param := range params {
		r.Params = append(r.Params, []byte(param))
	}
	return r
}

func (r rawRequest) data(pieces ...[]byte) rawRequest {
	r.Data = slices.Concat(pieces...)
	return r
}

func (r rawRequest) attach(pieces ...[]byte) rawRequest {
	r.attachment = slices.Concat(pieces...)
	return r
}

func (r rawRequest) from(client int32) rawRequest {
	r.Client = &client
	return r
}

func floats(values ...float32) []byte { return fields.BytesOf(values) }
func words(values ...uint64) []byte   { return fields.BytesOf(values) }
func count(n int) string              { return string(countParam(n)) }

// badRequests are for server 0 of 2 with everyKind.
var badRequests = map[string]rawRequest{
	"there is no command 47":           raw(47, denseID),
	"has no table_id":                  {PsRequest: &pb.PsRequest{Command: new(uint32(clearAll))}},
	"there is no table 5":              raw(pullDense, noID, count(4)),
	"there is no table 4294967295":     raw(clearOne, AllTables),
	"table 4 is a barrier table":       raw(pullSparse, barrierID, count(0)).attach([]byte{1}),
	"this needs a geo one":             raw(pushSparseRows, sparseID, count(1)).data(words(0), floats(1, 1, 1, 1, 1, 1)),
	"lacks a count":                    raw(pullDense, denseID),
	"a count of four bytes":            raw(pushSparse, geoID, "1").data(words(0), floats(1, 1)),
	"4 floats, not 4294967295":         raw(pullDense, denseID, count(1<<32-1)),
	"4 floats, not 3":                  raw(pushDense, denseID).data(countParam(3), floats(1, 1, 1)),
	"4 floats are announced, and 12":   raw(pushDense, denseID).data(countParam(4), floats(1, 1, 1)),
	"4 floats are announced, and 20":   raw(pushDenseParam, denseID).attach(countParam(4), floats(1, 1, 1, 1, 1)),
	"0 floats are announced":           raw(pushDense, denseID),
	"element 3 is NaN":                 raw(pushDense, denseID).data(countParam(4), floats(1, 1, 1, nan)),
	"element 1 is -Inf":                raw(pushDenseParam, denseID).attach(countParam(4), floats(1, -infinity, 1, 1)),
	"2 keys take 25 bytes":             raw(pullSparse, sparseID, count(2)).attach([]byte{1}, words(0), countParam(1)),
	"4294967295 keys with 2 floats":    raw(pushSparse, geoID, count(1<<32-1)).data(words(0), floats(1, 1)),
	"take 32 bytes, and there are 28":  raw(pushSparse, sparseID, count(1)).data(words(0), floats(1, 1, 1, 1, 1)),
	"column 1 of key 2 is +Inf":        raw(pushSparse, geoID, count(2)).data(words(0, 2), floats(1, 1, 1, infinity)),
	"column 0 of key 2 is NaN":         raw(pushSparseRows, geoID, count(2)).data(words(0, 2), floats(1, 1, nan, 1)),
	"the show of key 0 is 0":           raw(pushSparse, sparseID, count(1)).data(words(0), floats(1, 0, 0, 1, 1, 1)),
	"key 1 belongs to server 1":        raw(pushSparse, geoID, count(2)).data(words(0, 1), floats(1, 1, 1, 1)),
	"key 2 belongs to server 1":        raw(pullSparse, sparseID, count(1)).attach([]byte{1}, words(2), countParam(1)),
	"client -1 is not one":             raw(pullGeoParam, geoID).from(-1),
	"client 1 is not one":              raw(barrier, barrierID, "0").from(1),
	"lacks the type":                   raw(barrier, barrierID),
	`0, 1 or 2, not "3"`:               raw(barrier, barrierID, "3"),
	"must be the count 1":              raw(pushGlobalStep, stepID).data(countParam(2), words(1, 1)),
	"steps that are not negative":      raw(pushGlobalStep, stepID).data(countParam(1), words(1<<63)),
	"needs a path and a mode":          raw(saveAll, AllTables, "s"),
	`the mode is from 0 to 3, not "x"`: raw(saveOne, denseID, "s", "x"),
	"there is no save":                 raw(loadAll, AllTables, "absent", "0"),
	"of an older release":              raw(stageSave, AllTables, "s", "0"),
	"-1 is not the id of a client":     raw(showPresence, AllTables).from(-1),
}

func TestBadRequestsAreRefusedWithTheCause(t *testing.T) {
	j := pair(t, everyKind(t))
	j.train(1)
	before, conn := j.content(), testnet.Dial(t, j.addresses[0])
	for want, r := range badRequests {
		reply, attachment := ask(t, conn, r.PsRequest, r.attachment)
		assert.EqualValues(t, -1, reply.GetCode(), want)
		assert.Contains(t, string(reply.Text), want)
		assert.Empty(t, attachment, want)
	}
	for _, message := range [][]byte{nil, testnet.Hex("1000"), testnet.Hex("0809 2aff01"), marshalled(raw(clearAll, 0, string(make([]byte, 300<<10))).PsRequest)} {
		code, _, _ := exchange(t, conn, message, nil)
		assert.Equal(t, transport.ErrBadRequest, code)
	}
	assert.Equal(t, before, j.content())
	assert.Empty(t, filesIn(t, j.dirs[0]))
}

func TestAPullWhoseReplyCannotTravelIsRefused(t *testing.T) {
	j := launch(t, ServerConfig{Tables: declare(t, Table{Kind: Sparse, Size: 999}), Options: transport.Options{MaxBodySize: 1024}}, "")
	assert.ErrorContains(t, wait(t, j.trainer(0).PullSparse(t.Context(), 0, []uint64{1}, repeat(0, 1000))), "past the limit of 1024")
}

func TestPaddlesClientIsServed(t *testing.T) {
	j := withPeers(t, everyKind(t), shared(t, 2)...)
	conn := testnet.Dial(t, j.addresses[1])
	_, wire := conn.Call(testnet.Request("paddle.distributed.PsService", "service", 1), marshalled(raw(pushSparse, sparseID, count(0)).PsRequest))
	assert.Equal(t, testnet.Hex("0800 1200"), wire, "both fields are required")
	answer := func(r rawRequest) int32 {
		reply, _ := ask(t, conn, r.PsRequest, r.attachment)
		return reply.GetCode()
	}
	assert.Zero(t, answer(raw(pushDenseParam, denseID).attach(countParam(4), floats(1, 2, 3, nan))), "padding may be anything")
	assert.Zero(t, answer(raw(shrink, denseID, "0")))
	assert.EqualValues(t, 1, answer(raw(saveOne, denseID, "s", "0")))
	require.NoError(t, j.asPaddlesClient(raw(saveAll, AllTables, "s", "0")))
	require.NoError(t, j.asPaddlesClient(raw(clearAll, AllTables)))
	assert.Equal(t, repeat(0, 7), j.dense(denseID))
	require.NoError(t, j.asPaddlesClient(raw(loadAll, AllTables, "s", "0")))
	assert.Equal(t, []float32{0, 0, 0, 0, 1, 2, 3}, j.dense(denseID))
}

func FuzzRequest(f *testing.F) {
	for _, r := range badRequests {
		f.Add(marshalled(r.PsRequest), r.attachment)
	}
	for cmd := range handlers {
		f.Add(marshalled(raw(cmd, AllTables, "s", "0").PsRequest), []byte{})
	}
	tables := everyKind(f)
	f.Fuzz(func(t *testing.T, message, attachment []byte) {
		var dir string
		request, err := parseRequest(message)
		if err == nil && len(request.Params) > 1 && !bytes.ContainsAny(request.Params[0], "/.") {
			dir = t.TempDir()
		}
		if command(request.GetCommand()) == showPresence || command(request.GetCommand()) == stopServer {
			t.Skip("one has no answer, and the other leaves no server")
		}
		j := serve(t, tables, dir, dir)
		before := j.content()
		code, reply, _ := exchange(t, testnet.Dial(t, j.addresses[0]), message, attachment)
		require.Equal(t, proto.Unmarshal(message, new(pb.PsRequest)) == nil, code == 0, "the code is %d", code)
		after := j.content()
		if code != 0 || reply.GetCode() < 0 {
			require.Equal(t, before, after)
		}
	})
}
