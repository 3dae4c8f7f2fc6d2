package dgl

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"slices"

	"rankcall/engine/internal/errs"
	"rankcall/engine/internal/fields"
)

// Limits of one message.
const (
	MaxTensors    = 4096
	MaxDimensions = 64
)

// Message is DGL's RPCMessage.
type Message struct {
	ServiceID int32
	MsgSeq    int64
	ClientID  int32
	ServerID  int32
	GroupID   int32
	Data      []byte
	Tensors   []Tensor
}

// Tensor is contiguous and row-major. A scalar has no Shape.
type Tensor struct {
	Code  TypeCode
	Bits  uint8 // Of one element: a multiple of 8.
	Shape []int64
	Data  []byte
}

// TypeCode is DLPack's code for a type. Codes other than the ones below are passed through unchanged.
type TypeCode uint8

const (
	Int    TypeCode = 0
	Uint   TypeCode = 1
	Float  TypeCode = 2
	BFloat TypeCode = 4
)

var le = binary.LittleEndian

// size is how many bytes the shape and type call for.
func (t *Tensor) size() (int64, error) {
	switch {
	case t.Bits == 0 || t.Bits%8 != 0:
		return 0, fmt.Errorf("its elements have %d bits", t.Bits)
	case len(t.Shape) > MaxDimensions:
		return 0, fmt.Errorf("it has %d dimensions, and the limit is %d", len(t.Shape), MaxDimensions)
	case slices.ContainsFunc(t.Shape, func(n int64) bool { return n < 0 }):
		return 0, fmt.Errorf("its shape is %v", t.Shape)
	case slices.Contains(t.Shape, 0):
		return 0, nil
	}
	size := uint64(t.Bits / 8)
	for _, n := range t.Shape {
		var high uint64
		high, size = bits.Mul64(size, uint64(n))
		if high != 0 || size >= 1<<50 {
			return 0, fmt.Errorf("its shape %v is too large", t.Shape)
		}
	}
	return int64(size), nil
}

func (t *Tensor) mismatch(wanted, got int64) error {
	return fmt.Errorf("its shape %v of %d-bit elements needs %d bytes, and it has %d", t.Shape, t.Bits, wanted, got)
}

// frame is the body of one frame on the wire, in pieces that are sent end to end.
type frame [][]byte

// frames checks a message and encodes it: a header frame, then a frame for each tensor that has bytes.
func (m *Message) frames() ([]frame, error) { return m.encode(true) }

// encode does the work of frames. Without hasData, it does not check the tensors' Data against their shapes, and only
// the header frame may be used.
func (m *Message) encode(hasData bool) ([]frame, error) {
	if len(m.Tensors) > MaxTensors {
		return nil, errs.Argument("the message has %d tensors, and the limit is %d", len(m.Tensors), MaxTensors)
	}
	room := new(struct { // One allocation holds all that a message without tensors needs.
		frames [1]frame
		pieces [3][]byte
		header [48]byte
	})
	b := le.AppendUint32(slices.Grow(room.header[:0], len(room.header)+32*len(m.Tensors)), uint32(m.ServiceID))
	b = le.AppendUint32(le.AppendUint32(le.AppendUint64(b, uint64(m.MsgSeq)), uint32(m.ClientID)), uint32(m.ServerID))
	b = le.AppendUint64(b, uint64(len(m.Data)))
	beforeData := len(b)

	frames := slices.Grow(room.frames[:], len(m.Tensors))
	b = le.AppendUint64(b, uint64(len(m.Tensors)))
	for i := range m.Tensors {
		t := &m.Tensors[i]
		size, err := t.size()
		if err == nil && hasData && size != int64(len(t.Data)) {
			err = t.mismatch(size, int64(len(t.Data)))
		}
		if err != nil {
			return nil, errs.Argument("tensor %d: %v", i, err)
		}
		b = le.AppendUint16(append(le.AppendUint32(b, uint32(len(t.Shape))), byte(t.Code), t.Bits), 1)
		for _, n := range t.Shape {
			b = le.AppendUint64(b, uint64(n))
		}
		b = append(b, 0)
		if size > 0 {
			frames = append(frames, frame{t.Data})
		}
	}
	b = le.AppendUint32(le.AppendUint32(b, uint32(m.GroupID)), uint32(len(frames)-1))
	frames[0] = append(room.pieces[:0], b[:beforeData], m.Data, b[beforeData:])
	return frames, nil
}

// header is a decoded header frame. Its Data points into the frame, and its tensors have no Data yet.
type header struct {
	Message
	awaited []awaitedTensor
	bytes   int64 // Of all the message's frames.
}

type awaitedTensor struct {
	index int
	size  int64
}

func decodeHeader(frame []byte) (*header, error) {
	f, h := fields.Reader{Rest: frame}, &header{bytes: int64(len(frame))}
	h.ServiceID, h.MsgSeq, h.ClientID, h.ServerID = f.Int32(), f.Int64(), f.Int32(), f.Int32()
	h.Data = f.Bytes(f.Uint64())
	count := f.Uint64()
	if count > MaxTensors {
		return nil, fmt.Errorf("it has %d tensors, and the limit is %d", count, MaxTensors)
	}
	for i := range int(count) {
		t, size, err := readTensor(&f)
		if err != nil {
			return nil, fmt.Errorf("tensor %d: %w", i, err)
		}
		h.Tensors = append(h.Tensors, t)
		if size > 0 {
			h.awaited, h.bytes = append(h.awaited, awaitedTensor{i, size}), h.bytes+size
		}
	}
	h.GroupID = f.Int32()
	switch following := f.Uint32(); {
	case f.Err != nil:
		return nil, f.Err
	case len(f.Rest) > 0:
		return nil, fmt.Errorf("it has %d bytes too many", len(f.Rest))
	case following != uint32(len(h.awaited)):
		return nil, fmt.Errorf("it announces %d frames for %d tensors with bytes", int32(following), len(h.awaited))
	}
	return h, nil
}

func readTensor(f *fields.Reader) (t Tensor, size int64, err error) {
	dimensions := f.Uint32()
	t.Code, t.Bits = TypeCode(f.Uint8()), f.Uint8()
	lanes := f.Uint16()
	if dimensions > MaxDimensions {
		return t, 0, fmt.Errorf("it has %d dimensions, and the limit is %d", int32(dimensions), MaxDimensions)
	}
	for range dimensions {
		t.Shape = append(t.Shape, f.Int64())
	}
	switch shared := f.Uint8(); {
	case f.Err != nil:
		return t, 0, f.Err
	case lanes != 1:
		return t, 0, fmt.Errorf("its type has %d lanes", lanes)
	case shared != 0:
		return t, 0, errors.New("it is in shared memory")
	}
	size, err = t.size()
	return t, size, err
}
