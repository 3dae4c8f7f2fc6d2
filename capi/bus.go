package main

// #include "core_bridge.h"
import "C"

import (
	"context"
	"runtime/cgo"

	"rankcall/engine/bus"
)

// messageBus is the Go half of a rankcall_bus.
type messageBus struct {
	service
	bus *bus.Bus
}

func busOf(object C.rc_object) *messageBus { return cgo.Handle(object).Value().(*messageBus) }

//export rc_go_bus_create
func rc_go_bus_create(pointer *C.rankcall_transport, futexes *C.rc_futexes, out *C.rc_object, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() (err error) {
		b := &messageBus{}
		config := bus.Config{Changed: func() { b.update(func() { b.hasItems = b.bus.HasMessages() }) }}
		if config.Options, err = b.setUpWithTransport(futexes, pointer); err != nil {
			return err
		}
		if b.bus, err = bus.New(config); err != nil {
			return err
		}
		b.closer = b.bus
		*out = C.rc_object(cgo.NewHandle(b))
		return nil
	})
}

//export rc_go_bus_add_interceptor
func rc_go_bus_add_interceptor(object C.rc_object, id C.int64_t, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error { return busOf(object).bus.AddInterceptor(int64(id)) })
}

//export rc_go_bus_init
func rc_go_bus_init(object C.rc_object, wait *C.rc_wait, rank C.int32_t, first **C.char, count C.size_t, address *C.char,
	failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() error {
		var r reader
		b, table, own := busOf(object), r.table(first, count), C.GoString(address)
		if r.err != nil {
			return r.err
		}
		// Listening may block on a name lookup, so it must not run on the host's thread.
		return b.perform(wait, onGoroutine(func(context.Context) error { return b.bus.Init(int(rank), table, own) }))
	})
}

//export rc_go_bus_is_init
func rc_go_bus_is_init(object C.rc_object, out *C.int32_t, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		*out = 0
		if busOf(object).bus.IsInit() {
			*out = 1
		}
		return nil
	})
}

//export rc_go_bus_send
func rc_go_bus_send(object C.rc_object, wait *C.rc_wait, rank C.int32_t, in *C.rankcall_bus_message,
	failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() error {
		b := busOf(object)
		return b.perform(wait, withContext(func(ctx context.Context, end func(any, error)) error {
			message, err := readBusMessage(in)
			if err != nil {
				return err
			}
			return b.bus.StartSend(ctx, int(rank), message, func(err error) { end(nil, err) })
		}))
	})
}

//export rc_go_bus_dispatch
func rc_go_bus_dispatch(object C.rc_object, in *C.rankcall_bus_message, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		message, err := readBusMessage(in)
		if err != nil {
			return err
		}
		return busOf(object).bus.Dispatch(message)
	})
}

//export rc_go_bus_recv
func rc_go_bus_recv(object C.rc_object, wait *C.rc_wait, interceptor *C.int64_t, out *C.rankcall_bus_message,
	failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() error {
		b := busOf(object)
		wait.log_pending = C.bool(b.shouldDrainLog())
		return pollCall(wait, func(ctx context.Context) (err error) {
			var message *bus.Message
			if interceptor == nil {
				message, err = b.bus.RecvAny(ctx)
			} else {
				message, err = b.bus.Recv(ctx, int64(*interceptor))
			}
			if err != nil {
				return err
			}
			b.setHasItems(b.bus.HasMessages)
			return putBusMessage(out, message)
		})
	})
}

//export rc_go_bus_barrier
func rc_go_bus_barrier(object C.rc_object, wait *C.rc_wait, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		b := busOf(object)
		return b.perform(wait, onGoroutine(b.bus.Barrier))
	})
}

//export rc_go_bus_increase_barrier_count
func rc_go_bus_increase_barrier_count(object C.rc_object, from C.int32_t, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error { return busOf(object).bus.IncreaseBarrierCount(int(from)) })
}
