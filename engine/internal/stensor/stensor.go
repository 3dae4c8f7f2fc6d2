// Package stensor is Paddle's serialised form of a tensor, in a message of the bus or in a file.
package stensor

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"

	"google.golang.org/protobuf/proto"

	"rankcall/engine/internal/fields"
	"rankcall/engine/internal/pb"
)

const (
	Float32       = 5
	MaxDimensions = 64
	MaxLevels     = 64
)

// elementSizes is by Paddle's numbers for data types.
var elementSizes = map[int32]uint64{0: 1, 1: 2, 2: 4, 3: 8, 4: 2, 5: 4, 6: 8, 20: 1, 21: 1, 22: 2, 23: 8, 24: 16}

// Head describes a tensor. In the serialised form the elements follow it.
type Head struct {
	Type  int32
	Shape []int64
	LoD   [][]uint64
}

// Check refuses a head that does not describe this many bytes.
func (h Head) Check(dataSize int) error {
	size, known := elementSizes[h.Type]
	switch {
	case !known:
		return fmt.Errorf("%d is not one of Paddle's data types", h.Type)
	case len(h.Shape) > MaxDimensions || len(h.LoD) > MaxLevels:
		return fmt.Errorf("it has %d dimensions and %d levels of detail, and the limits are %d and %d",
			len(h.Shape), len(h.LoD), MaxDimensions, MaxLevels)
	}
	for _, length := range h.Shape {
		var overflow uint64
		overflow, size = bits.Mul64(size, uint64(length))
		if length < 0 || overflow != 0 {
			return fmt.Errorf("%v is not a shape", h.Shape)
		}
	}
	if size != uint64(dataSize) {
		return fmt.Errorf("its shape %v needs %d bytes, and it has %d", h.Shape, size, dataSize)
	}
	return nil
}

func (h Head) Append(out []byte) []byte {
	const version = 0
	le := binary.LittleEndian
	out = le.AppendUint64(le.AppendUint32(out, version), uint64(len(h.LoD)))
	for _, level := range h.LoD {
		out, _ = binary.Append(le.AppendUint64(out, uint64(8*len(level))), le, level)
	}
	shape, _ := proto.Marshal(&pb.TensorShape{DataType: &h.Type, Dimensions: h.Shape})
	return append(le.AppendUint32(le.AppendUint32(out, version), uint32(len(shape))), shape...)
}

// Parse decodes a serialised tensor. The returned data points into tensor.
func Parse(tensor []byte) (h Head, data []byte, err error) {
	const maxShapeSize = 11 * (MaxDimensions + 1)
	r := fields.Reader{Rest: tensor}
	version, levels := r.Uint32(), r.Uint64()
	if levels > MaxLevels {
		return h, nil, fmt.Errorf("it has %d levels of detail, and the limit is %d", levels, MaxLevels)
	}
	for range levels {
		bytes := r.Bytes(r.Uint64())
		if len(bytes)%8 != 0 {
			return h, nil, errors.New("a level of detail ends within an offset")
		}
		level := make([]uint64, len(bytes)/8)
		_, _ = binary.Decode(bytes, binary.LittleEndian, level)
		h.LoD = append(h.LoD, level)
	}
	version |= r.Uint32()
	var shape pb.TensorShape
	switch described := r.Bytes(uint64(r.Uint32())); {
	case r.Err != nil:
		return h, nil, r.Err
	case version != 0:
		return h, nil, fmt.Errorf("its format has version %d, not 0", version)
	case len(described) > maxShapeSize || proto.Unmarshal(described, &shape) != nil:
		return h, nil, errors.New("its type and shape are malformed")
	}
	h.Type, h.Shape = shape.GetDataType(), shape.Dimensions
	return h, r.Rest, h.Check(len(r.Rest))
}
