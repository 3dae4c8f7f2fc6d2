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
}

func dglReceiverOf(object C.rc_object) *dglReceiver { return cgo.Handle(object).Value().(*dglReceiver) }

//export rc_go_dgl_receiver_create
func rc_go_dgl_receiver_create(in *C.rankcall_dgl_config, bells *C.rc_bells, out *C.rc_object,
	failure *C.rankcall_error,
) C.rankcall_code {
	return answer(failure, func() (err error) {
		r := &dglReceiver{}
		if _, err = r.start(bells, nil, 0); err != nil {
			return err
		}
		if r.receiver, err = dgl.NewReceiver(readDGLConfig(in, r.noteChange)); err != nil {
			return err
		}
		r.closer = r.receiver
		*out = C.rc_object(cgo.NewHandle(r))
		return nil
	})
}

func (r *dglReceiver) noteChange() {
	r.update(func() {
		r.changes.Add(1)
		r.hasItems = true
	})
}

// foundNothing lets the descriptor rest, unless something has changed since the look began.
func (r *dglReceiver) foundNothing(changesBefore uint64) {
	r.setHasItems(func() bool { return r.changes.Load() != changesBefore })
}

//export rc_go_dgl_receiver_wait
func rc_go_dgl_receiver_wait(object C.rc_object, wait *C.rc_wait, address *C.char, senders C.int32_t,
	failure *C.rankcall_error,
) C.rankcall_code {
	return answer(failure, func() error {
		r, at := dglReceiverOf(object), C.GoString(address)
		if wait.task != 0 || r.receiver.Address() == "" { // Listening may look up a name, so it is not for this thread.
			_, err := r.await(wait, onGoroutine(func(context.Context) error { return r.receiver.Listen(at, int(senders)) }))
			if err != nil || wait.again {
				return err
			}
		}
		return attempt(wait, func(ctx context.Context) error { return r.receiver.Wait(ctx, at, int(senders)) })
	})
}

//export rc_go_dgl_receiver_address
func rc_go_dgl_receiver_address(object C.rc_object, out *C.rc_buffer, failure *C.rankcall_error) C.rankcall_code {
	return answer(failure, func() error { return putWhole(out, []byte(dglReceiverOf(object).receiver.Address()+"\x00")) })
}

//export rc_go_dgl_receiver_recv
func rc_go_dgl_receiver_recv(object C.rc_object, wait *C.rc_wait, out *C.rc_dgl_receive, failure *C.rankcall_error) C.rankcall_code {
	return answer(failure, func() error {
		r := dglReceiverOf(object)
		return attempt(wait, func(ctx context.Context) error {
			changes := r.changes.Load()
			err := r.receive(ctx, out)
			if err != nil && out.from == C.RANKCALL_DGL_ANY_SENDER && errors.Is(err, dgl.ErrEmpty) {
				r.foundNothing(changes)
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
	out.sender, out.data, out.size = C.int32_t(sender), start(frame), C.size_t(len(frame))
	if message != nil {
		return putDGLMessage(out.message, message)
	}
	return err
}

//export rc_go_dgl_receiver_finalize
func rc_go_dgl_receiver_finalize(object C.rc_object, wait *C.rc_wait, failure *C.rankcall_error) C.rankcall_code {
	return answer(failure, func() error { return attempt(wait, dglReceiverOf(object).receiver.Drain) })
}
