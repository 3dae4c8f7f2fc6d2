package main

// #include "core_bridge.h"
import "C"

import (
	"cmp"
	"encoding/json"
	"runtime/cgo"

	"rankcall/engine/snapshot"
)

// snapshotKeeper is the Go half of a rankcall_snapshot_keeper.
type snapshotKeeper struct {
	service
	keeper *snapshot.Keeper
}

func snapshotKeeperOf(object C.rc_object) *snapshotKeeper {
	return cgo.Handle(object).Value().(*snapshotKeeper)
}

//export rc_go_snapshot_keeper_create
func rc_go_snapshot_keeper_create(in *C.rankcall_snapshot_keeper_config, futexes *C.rc_futexes, out *C.rc_object,
	failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() (err error) {
		var r reader
		config := snapshot.KeeperConfig{
			Job:         C.GoString(in.job),
			Machine:     C.GoString(in.machine),
			Listen:      C.GoString(in.listen),
			Advertise:   C.GoString(in.advertise),
			ControlPort: int(in.control_port),
			TLS:         r.tls(in.tls),
			Insecure:    in.insecure != 0,
			Linger:      longMilliseconds(in.linger_ms),
			MemoryLimit: int64(in.memory_limit),
		}
		k := &snapshotKeeper{}
		config.Logger, err = k.setUp(futexes, in.log_sink, in.log_level)
		if err = cmp.Or(r.err, err); err != nil {
			return err
		}
		if k.keeper, err = snapshot.NewKeeper(config); err != nil {
			return err
		}
		k.closer = k.keeper
		k.wakeWhenClosed(k.keeper.Done())
		*out = C.rc_object(cgo.NewHandle(k))
		return nil
	})
}

//export rc_go_snapshot_keeper_address
func rc_go_snapshot_keeper_address(object C.rc_object, out *C.rc_buffer, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error { return putTerminated(out, snapshotKeeperOf(object).keeper.Address()) })
}

//export rc_go_snapshot_keeper_status
func rc_go_snapshot_keeper_status(object C.rc_object, out *C.rc_buffer, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error { return putKeeperStatus(out, snapshotKeeperOf(object).keeper.Status()) })
}

func putKeeperStatus(out *C.rc_buffer, status *snapshot.Status) error {
	text, err := json.Marshal(status)
	if err != nil {
		return err
	}
	return putTerminated(out, text)
}

//export rc_go_snapshot_keeper_wait
func rc_go_snapshot_keeper_wait(object C.rc_object, wait *C.rc_wait, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		k := snapshotKeeperOf(object)
		return k.pollEnd(wait, k.keeper)
	})
}
