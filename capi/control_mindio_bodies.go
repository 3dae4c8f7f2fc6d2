package main

// #include "core_bridge.h"
import "C"

import (
	"runtime"

	"rankcall/engine/action"
	"rankcall/engine/control/mindio"
)

func (r *reader) mindIORequest(pointer *C.rankcall_mindio_request) *mindio.Request {
	group := func(g *C.rankcall_mindio_group) mindio.Group {
		return mindio.Group{Index: int32(g.index), Ranks: r.ranks(g.ranks, g.rank_count)}
	}
	unit := func(u *C.rankcall_mindio_unit) mindio.Unit {
		return mindio.Unit{
			Source: int32(u.source), Destination: int32(u.destination),
			ReplicaIndex: int16(u.replica_index), GroupIndex: int16(u.group_index), Kind: int16(u.kind),
		}
	}
	return optional(r, pointer, "rankcall_mindio_request", C.RC_FIRST_SIZE_rankcall_mindio_request, func(m *C.rankcall_mindio_request) *mindio.Request {
		return &mindio.Request{
			Op:           action.Op(m.op),
			Step:         int64(m.step),
			RepairID:     int32(m.repair_id),
			RepairType:   mindio.RepairType(m.repair_type),
			RollbackKind: int16(m.rollback_kind),
			Rank:         int32(m.rank),
			HotSwitch:    m.hot_switch != 0,
			StoreOK:      m.store_ok != 0,
			ARF:          m.arf != 0,
			ZIT:          m.zit != 0,
			Ranks:        r.ranks(m.ranks, m.rank_count),
			Groups:       structs(r, m.groups, m.group_count, "rankcall_mindio_group", C.RC_FIRST_SIZE_rankcall_mindio_group, group),
			Units:        structs(r, m.units, m.unit_count, "rankcall_mindio_unit", C.RC_FIRST_SIZE_rankcall_mindio_unit, unit),
			Text:         C.GoString(m.text),
		}
	})
}

func (r *reader) replicas(pointer *C.rankcall_mindio_replicas) *mindio.ReplicaReport {
	optimizer := func(o *C.rankcall_mindio_optimizer) mindio.Optimizer {
		return mindio.Optimizer{Replicas: int32(o.replicas), Shift: int32(o.shift), Ranks: r.ranks(o.ranks, o.rank_count)}
	}
	return optional(r, pointer, "rankcall_mindio_replicas", C.RC_FIRST_SIZE_rankcall_mindio_replicas, func(m *C.rankcall_mindio_replicas) *mindio.ReplicaReport {
		return &mindio.ReplicaReport{
			ARF: m.arf != 0, Retry: m.retry != 0, ZIT: m.zit != 0,
			Optimizers: structs(r, m.optimizers, m.optimizer_count, "rankcall_mindio_optimizer", C.RC_FIRST_SIZE_rankcall_mindio_optimizer, optimizer),
		}
	})
}

// pinMindIORequest converts a request to C's layout, which C may read until the pinner is unpinned.
func pinMindIORequest(pinner *runtime.Pinner, m *mindio.Request) *C.rankcall_mindio_request {
	groups := make([]C.rankcall_mindio_group, len(m.Groups))
	for i, g := range m.Groups {
		groups[i] = C.rankcall_mindio_group{
			struct_size: C.sizeof_rankcall_mindio_group,
			index:       C.int32_t(g.Index),
			ranks:       (*C.int32_t)(pin(pinner, g.Ranks)),
			rank_count:  C.size_t(len(g.Ranks)),
		}
	}
	units := make([]C.rankcall_mindio_unit, len(m.Units))
	for i, u := range m.Units {
		units[i] = C.rankcall_mindio_unit{
			struct_size:   C.sizeof_rankcall_mindio_unit,
			source:        C.int32_t(u.Source),
			destination:   C.int32_t(u.Destination),
			replica_index: C.int16_t(u.ReplicaIndex),
			group_index:   C.int16_t(u.GroupIndex),
			kind:          C.int16_t(u.Kind),
		}
	}
	request := C.rankcall_mindio_request{
		struct_size:   C.sizeof_rankcall_mindio_request,
		op:            C.uint32_t(m.Op),
		step:          C.int64_t(m.Step),
		repair_id:     C.int32_t(m.RepairID),
		repair_type:   C.uint32_t(m.RepairType),
		rollback_kind: C.int16_t(m.RollbackKind),
		rank:          C.int32_t(m.Rank),
		hot_switch:    bit(m.HotSwitch),
		store_ok:      bit(m.StoreOK),
		arf:           bit(m.ARF),
		zit:           bit(m.ZIT),
		ranks:         (*C.int32_t)(pin(pinner, m.Ranks)),
		rank_count:    C.size_t(len(m.Ranks)),
		groups:        pinStructs(pinner, groups...),
		group_count:   C.size_t(len(groups)),
		units:         pinStructs(pinner, units...),
		unit_count:    C.size_t(len(units)),
		text:          pinText(pinner, m.Text),
	}
	return pinStructs(pinner, request)
}

func bit(set bool) C.uint8_t {
	if set {
		return 1
	}
	return 0
}
