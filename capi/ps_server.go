package main

// #include "core_bridge.h"
import "C"

import (
	"cmp"
	"runtime/cgo"

	"rankcall/engine/ps"
)

// psServer is the Go half of a rankcall_ps_server.
type psServer struct {
	service
	server *ps.Server
}

func psServerOf(object C.rc_object) *psServer { return cgo.Handle(object).Value().(*psServer) }

func (r *reader) psTables(pointer *C.rankcall_ps_tables) *ps.Tables {
	return optional(r, pointer, "rankcall_ps_tables", C.RC_FIRST_SIZE_rankcall_ps_tables, func(in *C.rankcall_ps_tables) *ps.Tables {
		declared := structs(r, in.declared, in.declared_count, "rankcall_ps_table", C.RC_FIRST_SIZE_rankcall_ps_table, func(t *C.rankcall_ps_table) ps.Table {
			return ps.Table{
				ID: uint32(t.id), Kind: ps.Kind(t.kind), Size: int(t.size), Rule: C.GoString(t.rule),
				LearningRate: float64(t.learning_rate), InitialRange: float64(t.initial_range), EmbedxThreshold: int(t.embedx_threshold),
				Shards: int(t.shards), Trainers: int(t.trainers), Sync: t.sync != 0, Name: C.GoString(t.name), Rows: int(t.rows),
			}
		})
		tables, err := ps.NewTables(C.GoString(in.text), declared...)
		r.fail(err)
		return tables
	})
}

//export rc_go_ps_server_create
func rc_go_ps_server_create(in *C.rankcall_ps_server_config, futexes *C.rc_futexes, out *C.rc_object,
	failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() (err error) {
		var r reader
		config := ps.ServerConfig{
			Tables: r.psTables(in.tables), Listen: C.GoString(in.listen), Index: int(in.index), Servers: int(in.servers),
			DataDir: C.GoString(in.data_dir), BarrierTimeout: longMilliseconds(in.barrier_timeout_ms),
			Peers: r.table(in.peers, in.peer_count), Load: C.GoString(in.load), MemoryLimit: int64(in.memory_limit),
			LoadTables: array(&r, (*uint32)(in.load_tables), in.load_table_count, ps.MaxTables, "load_tables"),
		}
		s := &psServer{}
		config.Options, err = s.setUpWithTransport(futexes, in.transport)
		if err = cmp.Or(r.err, err); err != nil {
			return err
		}
		if s.server, err = ps.NewServer(config); err != nil {
			return err
		}
		s.closer = s.server
		s.wakeWhenClosed(s.server.Done())
		*out = C.rc_object(cgo.NewHandle(s))
		return nil
	})
}

//export rc_go_ps_server_address
func rc_go_ps_server_address(object C.rc_object, out *C.rc_buffer, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error { return putWhole(out, []byte(psServerOf(object).server.Address()+"\x00")) })
}

//export rc_go_ps_server_wait
func rc_go_ps_server_wait(object C.rc_object, wait *C.rc_wait, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		s := psServerOf(object)
		return s.pollEnd(wait, s.server)
	})
}
