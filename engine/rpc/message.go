package rpc

import (
	"encoding/binary"
	"fmt"

	"google.golang.org/protobuf/proto"

	"rankcall/engine/internal/brpc"
	"rankcall/engine/internal/fields"
	"rankcall/engine/internal/pb"
)

var method = brpc.Method{Service: "paddle.distributed.simple.SimpleRpcService", Name: "handle_request"}

// Head is Paddle's RpcMessageHead, with numbers in place of its pointers.
type Head struct {
	// Service is the service's handle.
	Service uint64
	// Request numbers the calls of its client.
	Request            uint64
	ClientID, ServerID int
	// ConsumerID is the caller's to choose.
	ConsumerID int32
}

// Message is a request or a response.
type Message struct {
	Head
	// Payload is the parts that were sent, end to end. The receiver owns it.
	Payload []byte
	body    *brpc.Body
}

// Release lets later messages reuse the payload's memory, which saves garbage collection for large payloads. It is
// optional.
func (m *Message) Release() {
	m.body.Release()
	m.body, m.Payload = nil, nil
}

type messageType int32

const (
	requestType messageType = iota
	responseType
)

const headSize = 32

// marshal copies the parts, and puts the head after them.
func marshal(head Head, kind messageType, parts [][]byte, settings *brpc.Settings) (*brpc.Body, error) {
	size := headSize
	for _, part := range parts {
		size += len(part)
	}
	envelope := &pb.RpcEnvelope{ArchiveSize: new(int64(size))}
	if err := settings.CheckSize(proto.Size(envelope) + size); err != nil {
		return nil, err
	}
	body := brpc.Marshal(envelope, size)
	out := body.Attachment[:0]
	for _, part := range parts {
		out = append(out, part...)
	}
	le := binary.LittleEndian
	out = le.AppendUint64(le.AppendUint64(out, head.Service), head.Request)
	for _, field := range [...]int32{int32(head.ClientID), int32(head.ServerID), int32(kind), head.ConsumerID} {
		out = le.AppendUint32(out, uint32(field))
	}
	return body, nil
}

func parse(body *brpc.Body, kind messageType) (Message, error) {
	var envelope pb.RpcEnvelope
	if err := proto.Unmarshal(body.Message, &envelope); err != nil {
		return Message{}, err
	}
	end := len(body.Attachment) - headSize
	if end < 0 || envelope.GetArchiveSize() != int64(len(body.Attachment)) {
		return Message{}, fmt.Errorf("an archive is said to have %d bytes and has %d, of which its head needs %d",
			envelope.GetArchiveSize(), len(body.Attachment), headSize)
	}
	r := fields.Reader{Rest: body.Attachment[end:]}
	head := Head{Service: r.Uint64(), Request: r.Uint64(), ClientID: int(r.Int32()), ServerID: int(r.Int32())}
	if found := messageType(r.Int32()); found != kind {
		return Message{}, fmt.Errorf("a head has the type %d, not %d", found, kind)
	}
	head.ConsumerID = r.Int32()
	return Message{head, body.Attachment[:end:end], body}, nil
}
