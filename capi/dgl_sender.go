package main

// #include "core_bridge.h"
import "C"

import (
	"context"
	"math"
	"runtime/cgo"
	"sync/atomic"
	"unsafe"

	"rankcall/engine/dgl"
)

// dglSender is the Go half of a rankcall_dgl_sender.
type dglSender struct {
	service
	sender *dgl.Sender
	node   atomic.Pointer[dglNode]
}

func (s *dglSender) onChange() {
	s.update(func() {})
	s.node.Load().onChange()
}

func dglSenderOf(object C.rc_object) *dgl.Sender {
	return cgo.Handle(object).Value().(*dglSender).sender
}

//export rc_go_dgl_sender_create
func rc_go_dgl_sender_create(in *C.rankcall_dgl_config, futexes *C.rc_futexes, out *C.rc_object,
	failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() (err error) {
		s := &dglSender{}
		if _, err = s.setUp(futexes, nil, 0); err != nil {
			return err
		}
		if s.sender, err = dgl.NewSender(readDGLConfig(in, s.onChange)); err != nil {
			return err
		}
		s.closer = s.sender
		*out = C.rc_object(cgo.NewHandle(s))
		return nil
	})
}

//export rc_go_dgl_sender_connect
func rc_go_dgl_sender_connect(object C.rc_object, address *C.char, id C.int32_t, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error { return dglSenderOf(object).ConnectReceiver(C.GoString(address), int(id)) })
}

//export rc_go_dgl_sender_dial
func rc_go_dgl_sender_dial(object C.rc_object, wait *C.rc_wait, tries C.int32_t, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		return pollCall(wait, func(ctx context.Context) error { return dglSenderOf(object).ConnectReceiverFinalize(ctx, int(tries)) })
	})
}

//export rc_go_dgl_sender_send
func rc_go_dgl_sender_send(object C.rc_object, wait *C.rc_wait, data unsafe.Pointer, size C.size_t, id C.int32_t,
	failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() error {
		var r reader
		bytes := r.borrow(data, size, "the data")
		if r.err != nil {
			return r.err
		}
		return pollCall(wait, func(ctx context.Context) error { return dglSenderOf(object).Send(ctx, bytes, int(id)) })
	})
}

//export rc_go_dgl_sender_send_message
func rc_go_dgl_sender_send_message(object C.rc_object, wait *C.rc_wait, in *C.rankcall_dgl_message, id C.int32_t,
	failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() error {
		var r reader
		message := r.dglMessage(in)
		if r.err != nil {
			return r.err
		}
		return pollCall(wait, func(ctx context.Context) error { return dglSenderOf(object).SendMessage(ctx, &message, int(id)) })
	})
}

//export rc_go_dgl_sender_send_rows
func rc_go_dgl_sender_send_rows(object C.rc_object, wait *C.rc_wait, in *C.rankcall_dgl_message, rows *C.int64_t, count C.size_t,
	id C.int32_t, failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() error {
		var r reader
		message, chosen := r.dglMessage(in), array(&r, (*int64)(rows), count, math.MaxInt32, "the rows")
		if r.err != nil {
			return r.err
		}
		return pollCall(wait, func(ctx context.Context) error { return dglSenderOf(object).SendRows(ctx, &message, chosen, int(id)) })
	})
}

//export rc_go_dgl_sender_finalize
func rc_go_dgl_sender_finalize(object C.rc_object, wait *C.rc_wait, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error { return pollCall(wait, dglSenderOf(object).Drain) })
}
