package main

// #include "core_bridge.h"
import "C"

import (
	"unsafe"

	"rankcall/engine/dgl"
)

func readDGLConfig(in *C.rankcall_dgl_config, changed func()) dgl.Config {
	return dgl.Config{
		QueueSize: int64(in.queue_size), MaxThreadCount: int(in.max_thread_count),
		SlotTimeout: longMilliseconds(in.slot_timeout_ms), Memory: cMemory{}, Changed: changed,
	}
}

// dglMessage returns a message whose data still points into the caller's memory.
func (r *reader) dglMessage(in *C.rankcall_dgl_message) dgl.Message {
	return dgl.Message{
		ServiceID: int32(in.service_id), MsgSeq: int64(in.msg_seq),
		ClientID: int32(in.client_id), ServerID: int32(in.server_id), GroupID: int32(in.group_id),
		Data: r.borrow(in.data, in.data_size, "the data"),
		Tensors: structs(r, in.tensors, in.tensor_count, "rankcall_dgl_tensor", C.RC_FIRST_SIZE_rankcall_dgl_tensor, func(t *C.rankcall_dgl_tensor) dgl.Tensor {
			if t.ndim < 0 {
				r.fail(badArgument("a tensor has %d dimensions", t.ndim))
			}
			return dgl.Tensor{
				Code: dgl.TypeCode(t.code), Bits: uint8(t.bits),
				Shape: array(r, (*int64)(t.shape), C.size_t(t.ndim), dgl.MaxDimensions, "a tensor's shape"),
				Data:  r.borrow(t.data, t.size, "a tensor's data"),
			}
		}),
	}
}

// putDGLMessage hands a received message, whose data is in C's memory, to the caller. The tensors and then their
// shapes share one allocation.
func putDGLMessage(out *C.rankcall_dgl_message, m *dgl.Message) error {
	out.service_id, out.msg_seq = C.int32_t(m.ServiceID), C.int64_t(m.MsgSeq)
	out.client_id, out.server_id, out.group_id = C.int32_t(m.ClientID), C.int32_t(m.ServerID), C.int32_t(m.GroupID)
	if len(m.Tensors) > 0 {
		const tensorSize = C.sizeof_rankcall_dgl_tensor
		dimensions := 1 // So that an empty shape points within the allocation too.
		for i := range m.Tensors {
			dimensions += len(m.Tensors[i].Shape)
		}
		memory := C.realloc(nil, C.size_t(tensorSize*len(m.Tensors)+8*dimensions))
		if memory == nil {
			for i := range m.Tensors {
				cMemory{}.Free(m.Tensors[i].Data)
			}
			cMemory{}.Free(m.Data)
			return errResource
		}
		clear(unsafe.Slice((*byte)(memory), tensorSize*len(m.Tensors))) // Go's write barrier reads the old pointers.
		tensors := unsafe.Slice((*C.rankcall_dgl_tensor)(memory), len(m.Tensors))
		shapes := unsafe.Slice((*int64)(unsafe.Add(memory, tensorSize*len(m.Tensors))), dimensions)
		for i, t := range m.Tensors {
			tensors[i] = C.rankcall_dgl_tensor{
				struct_size: tensorSize, data: dataPointer(t.Data), size: C.size_t(len(t.Data)),
				shape: (*C.int64_t)(&shapes[0]), ndim: C.int32_t(len(t.Shape)), code: C.uint8_t(t.Code), bits: C.uint8_t(t.Bits),
			}
			shapes = shapes[copy(shapes, t.Shape):]
		}
		out.tensors, out.tensor_count = &tensors[0], C.size_t(len(tensors))
	}
	out.data, out.data_size = dataPointer(m.Data), C.size_t(len(m.Data))
	return nil
}
