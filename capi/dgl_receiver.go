package main

// #include "core_bridge.h"
import "C"

import (
	"context"
	"errors"
	"runtime/cgo"
	"sync/atomic"

	"rankcall/engine/dgl"
)

// dglReceiver is the Go half of a rankcall_dgl_receiver.
type dglReceiver struct {
	service
	receiver *dgl.Receiver
	changes  atomic.Uint64
	node     atomic.Pointer[dglNode]
}

func dglReceiverOf(object C.rc_object) *dglReceiver { return cgo.Handle(object).Value().(*dglReceiver) }

//export rc_go_dgl_receiver_create
func rc_go_dgl_receiver_create(in *C.rankcall_dgl_config, futexes *C.rc_futexes, out *C.rc_object,
	failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() (err error) {
		r := &dglReceiver{}
		if _, err = r.setUp(futexes, nil, 0); err != nil {
			return err
		}
		if r.receiver, err = dgl.NewReceiver(readDGLConfig(in, r.onChange)); err != nil {
			return err
		}
		r.closer = r.receiver
		*out = C.rc_object(cgo.NewHandle(r))
		return nil
	})
}

func (r *dglReceiver) onChange() {
	r.update(func() {
		r.changes.Add(1)
		r.hasItems = true
	})
	r.node.Load().onChange()
}

// clearHasItems is called after a receive found nothing. It makes the descriptor unreadable, unless the receiver has
// changed since that receive began.
func (r *dglReceiver) clearHasItems(changesBefore uint64) {
	r.setHasItems(func() bool { return r.changes.Load() != changesBefore })
}

//export rc_go_dgl_receiver_wait
func rc_go_dgl_receiver_wait(object C.rc_object, wait *C.rc_wait, address *C.char, senders C.int32_t,
	failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() error {
		r, at := dglReceiverOf(object), C.GoString(address)
		// Listening may block on a name lookup, so it must not run on the host's thread.
		if wait.task != 0 || r.receiver.Address() == "" {
			_, err := r.pollTask(wait, onGoroutine(func(context.Context) error { return r.receiver.Listen(at, int(senders)) }))
			if err != nil || wait.again {
				return err
			}
		}
		return pollCall(wait, func(ctx context.Context) error { return r.receiver.Wait(ctx, at, int(senders)) })
	})
}

//export rc_go_dgl_receiver_address
func rc_go_dgl_receiver_address(object C.rc_object, out *C.rc_buffer, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error { return putWhole(out, []byte(dglReceiverOf(object).receiver.Address()+"\x00")) })
}

//export rc_go_dgl_receiver_recv
func rc_go_dgl_receiver_recv(object C.rc_object, wait *C.rc_wait, out *C.rc_dgl_receive, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		r := dglReceiverOf(object)
		return pollCall(wait, func(ctx context.Context) error {
			changes := r.changes.Load()
			err := r.receive(ctx, out)
			if err != nil && out.from == C.RANKCALL_DGL_ANY_SENDER && errors.Is(err, dgl.ErrEmpty) {
				r.clearHasItems(changes)
			}
			return err
		})
	})
}

func (r *dglReceiver) receive(ctx context.Context, out *C.rc_dgl_receive) (err error) {
	var frame []byte
	var message *dgl.Message
	sender := int(out.from)
	switch fromAny := out.from == C.RANKCALL_DGL_ANY_SENDER; {
	case fromAny && out.message != nil:
		message, sender, err = r.receiver.RecvMessage(ctx)
	case out.message != nil:
		message, err = r.receiver.RecvMessageFrom(ctx, sender)
	case fromAny:
		frame, sender, err = r.receiver.Recv(ctx)
	default:
		frame, err = r.receiver.RecvFrom(ctx, sender)
	}
	out.sender, out.data, out.size = C.int32_t(sender), dataPointer(frame), C.size_t(len(frame))
	if message != nil {
		return putDGLMessage(out.message, message)
	}
	return err
}

//export rc_go_dgl_receiver_finalize
func rc_go_dgl_receiver_finalize(object C.rc_object, wait *C.rc_wait, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error { return pollCall(wait, dglReceiverOf(object).receiver.Drain) })
}
