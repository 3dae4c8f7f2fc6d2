package main

// #include "core_bridge.h"
import "C"

import (
	"context"
	"fmt"
	"runtime/cgo"

	"rankcall/engine/action"
	"rankcall/engine/control"
)

func readCall(in *C.rankcall_call) (control.Call, error) {
	var r reader
	groups := structs(&r, in.groups, in.group_count, "rankcall_call_group", C.RC_FIRST_SIZE_rankcall_call_group, func(g *C.rankcall_call_group) control.Group {
		var ranks []int32
		if g.everyone == 0 {
			ranks = r.ranks(g.ranks, g.rank_count)
		}
		// An empty list must not mean everyone: it is what a filter that matched no rank leaves.
		if (g.everyone != 0) == (g.rank_count > 0) {
			r.fail(badArgument("a group needs either ranks or `everyone`"))
		}
		return control.Group{
			Ranks:    ranks,
			Everyone: g.everyone != 0,
			Payload:  r.bytes(g.payload, g.payload_size, "the payload"),
			MindIO:   r.mindIORequest(g.mindio),
		}
	})
	return control.Call{
		Name: C.GoString(in.name), ID: C.GoString(in.id), Groups: groups,
		Timeout: milliseconds(in.timeout_ms), Policy: action.Policy(in.policy), MinRanks: int(in.min_ranks),
	}, r.err
}

// starterOf returns work that sends the call on the caller's own thread. Waking another thread to send would cost a
// third more on a machine with few cores.
func (c *controller) starterOf(in *C.rankcall_call) starter {
	return func(end func(any, error)) (func(error), error) {
		call, err := readCall(in)
		if err != nil {
			return nil, err
		}
		cancel, err := c.control.Begin(call, func(report *action.Report, err error) { end(report, err) })
		return func(error) { cancel() }, err
	}
}

func putReport(out *C.rc_object, value any) {
	if report, _ := value.(*action.Report); report != nil && out != nil {
		*out = C.rc_object(cgo.NewHandle(report))
	}
}

//export rc_go_controller_call
func rc_go_controller_call(object C.rc_object, wait *C.rc_wait, in *C.rankcall_call, out *C.rc_object,
	failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() error {
		c := controllerOf(object)
		value, err := c.pollTask(wait, c.starterOf(in))
		putReport(out, value)
		return err
	})
}

//export rc_go_controller_begin
func rc_go_controller_begin(object C.rc_object, in *C.rankcall_call, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		c := controllerOf(object)
		c.begunMu.Lock()
		defer c.begunMu.Unlock()
		if c.begun != nil {
			return action.ErrBusy
		}
		t, err := c.launch(c.starterOf(in))
		if err == nil {
			c.begun = t
		}
		return err
	})
}

//export rc_go_controller_finish
func rc_go_controller_finish(object C.rc_object, wait *C.rc_wait, out *C.rc_object,
	failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() error {
		c := controllerOf(object)
		c.begunMu.Lock()
		defer c.begunMu.Unlock()
		t := c.begun
		if t == nil {
			return fmt.Errorf("%w: no action has been begun", action.ErrState)
		}
		if wait.cancelled {
			t.stop(context.Canceled)
		}
		return c.pollItem(wait, func() (bool, error) {
			c.mu.Lock()
			defer c.mu.Unlock()
			if t.ended {
				c.begun = nil
				putReport(out, t.value)
			}
			return t.ended, t.err
		})
	})
}

//export rc_go_controller_cancel_begun
func rc_go_controller_cancel_begun(object C.rc_object, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		c := controllerOf(object)
		c.begunMu.Lock()
		defer c.begunMu.Unlock()
		if c.begun != nil {
			c.begun.stop(context.Canceled)
		}
		return nil
	})
}
