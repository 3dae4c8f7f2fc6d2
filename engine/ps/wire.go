package ps

import (
	"encoding/binary"
	"errors"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"rankcall/engine/internal/brpc"
	"rankcall/engine/internal/fields"
	"rankcall/engine/internal/pb"
	"rankcall/engine/transport"
)

var (
	paddleMethod = brpc.Method{Service: "paddle.distributed.PsService", Name: "service"}
	// ownMethod has the commands that Paddle lacks. Its servers answer that they have no such method.
	ownMethod = brpc.Method{Service: "rankcall.Ps", Name: "service"}
)

type command uint32

// Paddle's commands, which go to paddleMethod.
const (
	pullDense      command = 0
	pushDense      command = 1
	pullSparse     command = 2
	pushSparse     command = 3
	shrink         command = 4
	saveOne        command = 5
	saveAll        command = 6
	loadOne        command = 7
	loadAll        command = 8
	clearOne       command = 9
	clearAll       command = 10
	pushDenseParam command = 11
	stopServer     command = 12
	tableStat      command = 20
	pullGeoParam   command = 24
	barrier        command = 25
	pushSparseRows command = 26
	startProfiler  command = 27
	stopProfiler   command = 28
	pushGlobalStep command = 29
)

// Our own commands, which go to ownMethod.
const (
	showPresence command = 1001 // Stays unanswered, so that the server sees when the trainer is gone.

	describe  command = 1101 // The reply's data is a membership.Report, by packJSON.
	introduce command = 1102 // The data is an introduction, by packJSON. The reply has a report.

	confirmBarrier command = 1103 // Says whether a barrier was passed on all servers.

	// The steps of a save, a load or a clear. A save is recoverSaves twice, stageSave and commitSave. A load is recoverSaves,
	// readSave, beginReplacing and applyLoad. A clear is beginReplacing and applyClear.
	takeLock       command = 1110
	renewLock      command = 1111
	releaseLock    command = 1112
	abort          command = 1113
	stageSave      command = 1114
	recoverSaves   command = 1115
	commitSave     command = 1116
	readSave       command = 1117
	beginReplacing command = 1118
	applyLoad      command = 1119
	applyClear     command = 1120
)

// These stand for calls of a client that are no command of a server, and are never sent.
const (
	exportTable command = 2001 + iota
	messageToClient
)

func (c command) method() brpc.Method {
	if c >= showPresence {
		return ownMethod
	}
	return paddleMethod
}

func (c command) isPush() bool {
	return c == pushDense || c == pushDenseParam || c == pushSparse || c == pushSparseRows || c == pushGlobalStep
}

func (c command) isPull() bool { return c == pullDense || c == pullSparse || c == pullGeoParam }

func (c command) replacesModel() bool { return c == applyLoad || c == applyClear }

// mustBeNoticed reports whether a client's end reports the call's failure if nothing else has. Pushes have flushes.
func (c command) mustBeNoticed() bool {
	return c.replacesModel() || c == stageSave || c == exportTable || c == shrink
}

// envelopeSize is an upper bound on the bytes of a pull or a push besides its keys and values.
const envelopeSize = 64

const dataField, incarnationField = 5, 1002

// marshalRequest leaves room for the request's data, so that it can be written in place. The message begins with the
// server's incarnation, which is zero until setIncarnation is called.
func marshalRequest(request *pb.PsRequest, dataSize, attachmentSize int) (body *brpc.Body, data []byte) {
	head := protowire.AppendFixed64(protowire.AppendTag(make([]byte, 0, envelopeSize), incarnationField, protowire.Fixed64Type), 0)
	head, _ = proto.MarshalOptions{}.MarshalAppend(head, request)
	if dataSize > 0 {
		head = protowire.AppendVarint(protowire.AppendTag(head, dataField, protowire.BytesType), uint64(dataSize))
	}
	body = brpc.NewBody(len(head)+dataSize, attachmentSize)
	return body, body.Message[copy(body.Message, head):]
}

func setIncarnation(request *brpc.Body, incarnation uint64) {
	binary.LittleEndian.PutUint64(request.Message[protowire.SizeTag(incarnationField):], incarnation)
}

// parseRequest decodes a request without copying its Data, which points into the message.
func parseRequest(message []byte) (*pb.PsRequest, error) {
	const maxRest = 256 << 10
	var rest, data []byte
	for len(message) > 0 {
		number, kind, size := protowire.ConsumeField(message)
		switch {
		case size < 0:
			return nil, protowire.ParseError(size)
		case number == dataField && kind == protowire.BytesType:
			_, _, tagSize := protowire.ConsumeTag(message)
			data, _ = protowire.ConsumeBytes(message[tagSize:])
		case len(rest)+size > maxRest:
			return nil, fmt.Errorf("a request has more than %d bytes besides its data", maxRest)
		default:
			rest = append(rest, message[:size]...)
		}
		message = message[size:]
	}
	request := new(pb.PsRequest)
	err := proto.Unmarshal(rest, request)
	request.Data = data
	return request, err
}

// marshalReply fills in what Paddle's client requires.
func marshalReply(reply *pb.PsReply, attachmentSize int) *brpc.Body {
	if reply.Code == nil {
		reply.Code = new(int32(0))
	}
	if reply.Text == nil {
		reply.Text = []byte{}
	}
	return brpc.Marshal(reply, attachmentSize)
}

func refusal(cause error) *pb.PsReply {
	return &pb.PsReply{Code: new(int32(transport.ErrRefused)), Text: []byte(brpc.TextOf(cause))}
}

// parseReply makes an error of a refusal. A positive code is how Paddle's save succeeds.
func parseReply(from brpc.Peer, message []byte) (*pb.PsReply, error) {
	reply := new(pb.PsReply)
	if err := proto.Unmarshal(message, reply); err != nil {
		return nil, from.Error(transport.ErrBadResponse, err)
	}
	switch cause := brpc.PeerText(string(reply.Text)); {
	case reply.GetCode() >= 0:
		return reply, nil
	case len(reply.Missing) == 0:
		return nil, from.Error(transport.ErrRefused, cause)
	case reply.GetDead():
		return nil, &transport.BarrierError{Ranks: reply.Missing, Cause: barrierFault{from, cause, transport.ErrBroken}}
	default:
		return nil, &transport.BarrierError{Ranks: reply.Missing, Cause: barrierFault{from, cause, transport.ErrTimeout}}
	}
}

// barrierFault is a server's report that trainers are dead or late. Unlike a PeerError, it does not blame the server.
type barrierFault struct {
	server brpc.Peer
	text   error
	code   transport.Code
}

func (f barrierFault) Error() string {
	return fmt.Sprintf("server %d at %s says: %v", f.server.ID, f.server.Address, f.text)
}

func (f barrierFault) Unwrap() error { return f.code }

func countParam(count int) []byte { return binary.LittleEndian.AppendUint32(nil, uint32(count)) }

// parseCounted reads a u32 count and that many floats.
func parseCounted(bytes []byte) ([]float32, error) {
	r := fields.Reader{Rest: bytes}
	if count := r.Uint32(); r.Err != nil || 4*int(count) != len(r.Rest) {
		return nil, fmt.Errorf("%d floats are announced, and %d bytes follow", count, len(r.Rest))
	}
	return fields.View[float32](r.Rest), nil
}

// parseRows reads count keys, and then as many rows.
func parseRows(bytes []byte, count, width int) ([]uint64, []float32, error) {
	if size := count * (8 + 4*width); size != len(bytes) {
		return nil, nil, fmt.Errorf("%d keys with %d floats each take %d bytes, and there are %d", count, width, size, len(bytes))
	}
	keys, values := splitRows(bytes, count)
	return keys, values, nil
}

func splitRows(bytes []byte, count int) ([]uint64, []float32) {
	return fields.View[uint64](bytes[:8*count]), fields.View[float32](bytes[8*count:])
}

var errNoCount = errors.New("params lacks a count of four bytes")

func parseCount(request *pb.PsRequest) (int, error) {
	if len(request.Params) == 0 || len(request.Params[0]) != 4 {
		return 0, errNoCount
	}
	return int(binary.LittleEndian.Uint32(request.Params[0])), nil
}
