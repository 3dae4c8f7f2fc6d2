package main

// #include "core_bridge.h"
import "C"

import (
	"context"
	"math"
	"runtime/cgo"
	"sync/atomic"

	"rankcall/engine/dgl"
)

// dglNode is the Go half of a rankcall_dgl_node.
type dglNode struct {
	service
	node *dgl.Node
	// isPulling is set from a pull's first poll until its end. Only then is a change of its ends worth a wake-up.
	isPulling atomic.Bool
}

func dglNodeOf(object C.rc_object) *dglNode { return cgo.Handle(object).Value().(*dglNode) }

// onChange is called by the node's sender and receiver. n is nil if they have no node.
func (n *dglNode) onChange() {
	if n != nil && n.isPulling.Load() {
		n.update(func() {})
	}
}

//export rc_go_dgl_node_create
func rc_go_dgl_node_create(senderObject, receiverObject C.rc_object, peerRole *C.char, futexes *C.rc_futexes, out *C.rc_object,
	failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() (err error) {
		s, r, n := cgo.Handle(senderObject).Value().(*dglSender), dglReceiverOf(receiverObject), &dglNode{}
		if _, err = n.setUp(futexes, nil, 0); err != nil {
			return err
		}
		if n.node, err = dgl.NewNode(s.sender, r.receiver, C.GoString(peerRole)); err != nil {
			return err
		}
		s.node.Store(n)
		r.node.Store(n)
		n.closer = n.node
		n.wakeWhenClosed(n.node.Done())
		*out = C.rc_object(cgo.NewHandle(n))
		return nil
	})
}

//export rc_go_dgl_node_wait
func rc_go_dgl_node_wait(object C.rc_object, wait *C.rc_wait, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		n := dglNodeOf(object)
		return n.pollEnd(wait, n.node)
	})
}

//export rc_go_dgl_node_fail
func rc_go_dgl_node_fail(object C.rc_object, cause *C.char, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		dglNodeOf(object).node.Fail(C.GoString(cause))
		return nil
	})
}

//export rc_go_dgl_node_pull
func rc_go_dgl_node_pull(object C.rc_object, wait *C.rc_wait, request *C.rankcall_dgl_message, in *C.rankcall_dgl_pull,
	failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() error {
		var r reader
		pull := dgl.Pull{
			Request: r.dglMessage(request),
			IDs:     array(&r, (*int64)(in.ids), in.count, math.MaxInt32, "the ids"),
			Owners:  array(&r, (*int64)(in.owners), in.count, math.MaxInt32, "the owners"),
			Machine: int(in.machine), Machines: int(in.machines), ServersPerMachine: int(in.servers_per_machine),
			LocalRows: array(&r, (*int64)(in.local_rows), in.local_count, math.MaxInt32, "the local rows"),
			Result:    r.borrow(in.result, in.result_size, "the result"),
		}
		if r.err == nil && len(pull.Request.Tensors) != 1 {
			r.fail(badArgument("a pull's message needs one tensor, this machine's part of the table"))
		}
		if r.err != nil {
			return r.err
		}
		n := dglNodeOf(object)
		pull.Local = pull.Request.Tensors[0]
		n.isPulling.Store(true)
		err := pollCall(wait, func(ctx context.Context) error { return n.node.Pull(ctx, &pull) })
		n.isPulling.Store(bool(wait.again))
		return err
	})
}
