package main

// #include "core_bridge.h"
import "C"

import (
	"unsafe"

	"rankcall/engine/bus"
)

// readBusMessage returns a message whose data still points into the caller's memory.
func readBusMessage(in *C.rankcall_bus_message) (*bus.Message, error) {
	var r reader
	array(&r, in.vars, in.var_count, bus.MaxVars, "a message's vars") // Checks the count before any is read.
	m := &bus.Message{
		SrcID: int64(in.src_id), DstID: int64(in.dst_id), Type: bus.MessageType(in._type), Control: in.control != 0,
		ScopeIdx: int64(in.scope_idx), Vars: structs(&r, in.vars, in.var_count, "rankcall_bus_var", C.RC_FIRST_SIZE_rankcall_bus_var, r.busVar),
	}
	if in.has_steps != 0 {
		m.Steps = &bus.Steps{Gen: int64(in.gen_step), StartMicro: int64(in.start_micro_step), NumMicro: int64(in.num_micro_step)}
	}
	return m, r.err
}

func (r *reader) busVar(in *C.rankcall_bus_var) bus.Var {
	if in.name == nil {
		r.fail(badArgument("a variable's name is NULL"))
	}
	if in.ndim < 0 {
		r.fail(badArgument("a variable has %d dimensions", in.ndim))
	}
	v := bus.Var{
		Name: C.GoString(in.name), Type: bus.DataType(in._type), Data: r.borrow(in.data, in.size, "a variable's data"),
		Shape: array(r, (*int64)(in.shape), C.size_t(in.ndim), C.RANKCALL_BUS_MAX_DIMENSIONS, "a variable's shape"),
	}
	for lod := array(r, (*uint64)(in.lod), in.lod_length, 1<<28, "a variable's lod"); len(lod) > 0; {
		if lod[0] >= uint64(len(lod)) {
			r.fail(badArgument("a level of the lod of %q counts %d offsets, and %d are left", v.Name, lod[0], len(lod)-1))
			break
		}
		v.LoD, lod = append(v.LoD, lod[1:1+lod[0]]), lod[1+lod[0]:]
	}
	return v
}

// putBusMessage copies the variables, and all that they point to, into one allocation.
func putBusMessage(out *C.rankcall_bus_message, m *bus.Message) error {
	out.src_id, out.dst_id, out.scope_idx, out._type = C.int64_t(m.SrcID), C.int64_t(m.DstID), C.int64_t(m.ScopeIdx), C.int32_t(m.Type)
	out.gen_step, out.start_micro_step, out.num_micro_step = -1, -1, -1
	if s := m.Steps; s != nil {
		out.has_steps = 1
		out.gen_step, out.start_micro_step, out.num_micro_step = C.int64_t(s.Gen), C.int64_t(s.StartMicro), C.int64_t(s.NumMicro)
	}
	if len(m.Vars) == 0 {
		return nil
	}
	var measured arena
	placeBusVars(&measured, m.Vars)
	filled := arena{memory: reallocate(nil, measured.used)}
	if filled.memory == nil {
		return errResource
	}
	out.vars, out.var_count = placeBusVars(&filled, m.Vars), C.size_t(len(m.Vars))
	return nil
}

func placeBusVars(a *arena, vars []bus.Var) *C.rankcall_bus_var {
	placed := make([]C.rankcall_bus_var, len(vars))
	first := place(a, placed)
	for i, v := range vars {
		var lod []uint64
		for _, level := range v.LoD {
			lod = append(append(lod, uint64(len(level))), level...)
		}
		placed[i] = C.rankcall_bus_var{
			struct_size: C.sizeof_rankcall_bus_var, _type: C.int32_t(v.Type),
			name: (*C.char)(unsafe.Pointer(place(a, []byte(v.Name+"\x00")))),
			data: unsafe.Pointer(place(a, v.Data)), size: C.size_t(len(v.Data)),
			shape: (*C.int64_t)(place(a, v.Shape)), ndim: C.int32_t(len(v.Shape)),
			lod: (*C.uint64_t)(place(a, lod)), lod_length: C.size_t(len(lod)),
		}
	}
	copy(a.memory, bytesOf(placed))
	return first
}
