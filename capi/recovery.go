package main

// #include "core_bridge.h"
import "C"

import (
	"cmp"
	"encoding/json"
	"runtime/cgo"

	"rankcall/engine/recovery"
)

// relay is the Go half of a rankcall_relay.
type relay struct {
	service
	relay *recovery.Relay
}

func relayOf(object C.rc_object) *relay { return cgo.Handle(object).Value().(*relay) }

//export rc_go_relay_create
func rc_go_relay_create(in *C.rankcall_relay_config, futexes *C.rc_futexes, out *C.rc_object, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() (err error) {
		var r reader
		config := recovery.Config{
			Job:              C.GoString(in.job),
			WorldSize:        int(in.world_size),
			Machine:          int(in.machine),
			Machines:         int(in.machines),
			Coordinator:      C.GoString(in.coordinator),
			TLS:              r.tls(in.tls),
			Insecure:         in.insecure != 0,
			HeartbeatTimeout: longMilliseconds(in.heartbeat_timeout_ms),
		}
		made := &relay{}
		config.Logger, err = made.setUp(futexes, in.log_sink, in.log_level)
		if err = cmp.Or(r.err, err); err != nil {
			return err
		}
		if made.relay, err = recovery.NewRelay(config); err != nil {
			return err
		}
		made.closer = made.relay
		made.wakeWhenClosed(made.relay.Done())
		*out = C.rc_object(cgo.NewHandle(made))
		return nil
	})
}

//export rc_go_relay_status
func rc_go_relay_status(object C.rc_object, out *C.rc_buffer, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		text, err := json.Marshal(relayOf(object).relay.Status())
		if err != nil {
			return err
		}
		return putTerminated(out, text)
	})
}

//export rc_go_relay_wait
func rc_go_relay_wait(object C.rc_object, wait *C.rc_wait, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		r := relayOf(object)
		return r.pollItem(wait, func() (bool, error) { return isClosed(r.relay.Done()), nil })
	})
}
