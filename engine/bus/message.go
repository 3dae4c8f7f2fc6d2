package bus

import (
	"cmp"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"rankcall/engine/internal/brpc"
	"rankcall/engine/internal/errs"
	"rankcall/engine/internal/pb"
	"rankcall/engine/internal/stensor"
)

// MaxVars is how many variables one message may have.
const MaxVars = 4096

// MessageType has Paddle's numbers. Zero stands for its default, Reset.
type MessageType int32

const (
	Stop MessageType = iota + 1
	DataIsReady
	DataIsUseless
	Err
	Reset
	Start
	DataWithVars
	StartLoop
)

// The ids that Paddle gives to the source and the sink of each rank.
const SourceID, SinkID = -1, -2

// Message is Paddle's InterceptorMessage.
type Message struct {
	// SrcID and DstID are interceptors, or in a control message ranks.
	SrcID, DstID int64
	Type         MessageType
	// Control marks a message of the barrier. Such a message never reaches an interceptor.
	Control bool
	// ScopeIdx is the index of a micro-batch.
	ScopeIdx int64
	Vars     []Var
	// Steps is nil unless the message sets at least one of its steps.
	Steps *Steps

	unknown []byte // Protobuf fields of a newer Paddle, kept so that forwarding the message preserves them.
}

// Steps are Paddle's gen_step, start_micro_step and num_micro_step. A step that is not set is -1.
type Steps struct{ Gen, StartMicro, NumMicro int64 }

// DataType has Paddle's numbers.
type DataType int32

const (
	Bool DataType = iota
	Int16
	Int32
	Int64
	Float16
	Float32
	Float64
)

const (
	Uint8 DataType = iota + 20
	Int8
	BFloat16
	Complex64
	Complex128
)

// Var is a named tensor. Data is little-endian and row-major.
type Var struct {
	Name  string
	Type  DataType
	Shape []int64
	// LoD has the offsets of each of Paddle's levels of detail. Most tensors have none.
	LoD  [][]uint64
	Data []byte
}

// marshal refuses a message that is malformed or past the limit.
func (m *Message) marshal(settings *brpc.Settings) (*brpc.Body, error) {
	if m.Type < 0 || m.Type > StartLoop {
		return nil, errs.Argument("%d is not a message type", m.Type)
	}
	if len(m.Vars) > MaxVars {
		return nil, errs.Argument("the message has %d variables, and the limit is %d", len(m.Vars), MaxVars)
	}
	out := pb.BusMessage{SrcId: &m.SrcID, DstId: &m.DstID, Type: new(int32(cmp.Or(m.Type, Reset))), ScopeIdx: &m.ScopeIdx}
	if m.Control {
		out.Control = &m.Control
	}
	if s := m.Steps; s != nil {
		out.GenStep, out.StartMicroStep, out.NumMicroStep = &s.Gen, &s.StartMicro, &s.NumMicro
	}
	size := 0
	for _, v := range m.Vars {
		head := stensor.Head{Type: int32(v.Type), Shape: v.Shape, LoD: v.LoD}
		if err := head.Check(len(v.Data)); err != nil {
			return nil, errs.Argument("the variable %q: %v", v.Name, err)
		}
		size += len(v.Data)
		if size > settings.MaxBodySize {
			return nil, settings.CheckSize(size)
		}
		out.Variables = append(out.Variables, &pb.BusVariable{Name: &v.Name, Tensor: append(head.Append(nil), v.Data...)})
	}
	out.ProtoReflect().SetUnknown(m.unknown)
	body := brpc.Marshal(&out, 0)
	return body, settings.CheckSize(len(body.Message))
}

// parseMessage decodes a message. The result does not point into bytes.
func parseMessage(bytes []byte) (*Message, error) {
	if countVars(bytes) > MaxVars { // Count first: a decoded variable takes many times its encoded size.
		return nil, fmt.Errorf("the message has more than %d variables", MaxVars)
	}
	var in pb.BusMessage
	if err := proto.Unmarshal(bytes, &in); err != nil {
		return nil, err
	}
	m := &Message{
		SrcID: in.GetSrcId(), DstID: in.GetDstId(), Type: MessageType(in.GetType()), Control: in.GetControl(),
		ScopeIdx: in.GetScopeIdx(), unknown: in.ProtoReflect().GetUnknown(),
	}
	if m.Type < Stop || m.Type > StartLoop {
		return nil, fmt.Errorf("%d is not a message type", m.Type)
	}
	if steps := (Steps{in.GetGenStep(), in.GetStartMicroStep(), in.GetNumMicroStep()}); steps != (Steps{-1, -1, -1}) {
		m.Steps = new(steps)
	}
	for _, v := range in.Variables {
		head, data, err := stensor.Parse(v.Tensor)
		if err != nil {
			return nil, fmt.Errorf("the variable %.100q: %w", v.GetName(), err)
		}
		m.Vars = append(m.Vars, Var{v.GetName(), DataType(head.Type), head.Shape, head.LoD, data})
	}
	return m, nil
}

func countVars(message []byte) (count int) {
	const variablesField = 6
	for len(message) > 0 {
		field, _, size := protowire.ConsumeField(message)
		if size < 0 {
			break
		}
		message = message[size:]
		if field == variablesField {
			count++
		}
	}
	return count
}
