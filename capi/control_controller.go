package main

// #include "core_bridge.h"
import "C"

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime/cgo"
	"sync"

	"rankcall/engine/action"
	"rankcall/engine/control"
)

// controller is the Go half of a rankcall_controller.
type controller struct {
	service
	control *control.Controller
	console consoleSlot
	// queueEmptied tells watchEvents that the controller's event queue has been found empty.
	queueEmptied chan struct{}
	// refreshMu makes checking the event queue and updating hasItems one atomic step.
	refreshMu sync.Mutex

	begunMu sync.Mutex // Guards begun. It is taken before the service's lock and the controller's.
	begun   *task      // The action that rankcall_controller_finish has yet to collect, or nil.
}

func controllerOf(object C.rc_object) *controller { return cgo.Handle(object).Value().(*controller) }

//export rc_go_controller_create
func rc_go_controller_create(in *C.rankcall_controller_config, futexes *C.rc_futexes, out *C.rc_object,
	failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() (err error) {
		var r reader
		config := control.ControllerConfig{
			Listen:           C.GoString(in.listen),
			StatusListen:     C.GoString(in.status_listen),
			WorldSize:        int(in.world_size),
			Job:              C.GoString(in.job),
			TLS:              r.tls(in.tls),
			Insecure:         in.insecure != 0,
			Policy:           action.Policy(in.policy),
			Timeout:          milliseconds(in.timeout_ms),
			Grace:            milliseconds(in.grace_ms),
			HeartbeatTimeout: milliseconds(in.heartbeat_timeout_ms),
			ProgressLimit:    milliseconds(in.progress_limit_ms),
			OverdueAfter:     milliseconds(in.overdue_after_ms),
			MaxReplyBytes:    int64(in.max_reply_bytes),
		}
		c := &controller{queueEmptied: make(chan struct{}, 1)}
		config.Logger, err = c.setUp(futexes, in.log_sink, in.log_level)
		if err = cmp.Or(r.err, err); err != nil {
			return err
		}
		if c.control, err = control.NewController(config); err != nil {
			c.detach()
			return err
		}
		c.closer, c.console.log = c, config.Logger
		go c.watchEvents()
		*out = C.rc_object(cgo.NewHandle(c))
		return nil
	})
}

// watchEvents wakes C's waits when an event comes, and then sleeps until C has taken all events. It takes no event
// itself: they stay in the controller's bounded queue.
func (c *controller) watchEvents() {
	for c.control.WaitForEvent(context.Background()) == nil {
		c.refreshHasItems()
		<-c.queueEmptied
	}
}

func (c *controller) Close() error {
	defer c.refreshHasItems() // A closed controller has no events, so this lets watchEvents end.
	c.console.close()
	return c.control.Close()
}

// refreshHasItems sets hasItems to whether the controller has an event.
func (c *controller) refreshHasItems() {
	c.refreshMu.Lock()
	defer c.refreshMu.Unlock()
	if c.control.WaitForEvent(cancelledContext) == nil {
		c.update(func() { c.hasItems = true })
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hasItems = false
	c.refreshFD()
	select {
	case c.queueEmptied <- struct{}{}:
	default:
	}
}

func (c *controller) takeEvent() (control.Event, bool) {
	event, err := c.control.NextEvent(cancelledContext)
	c.refreshHasItems()
	return event, err == nil
}

//export rc_go_controller_next_event
func rc_go_controller_next_event(object C.rc_object, wait *C.rc_wait, out *C.rankcall_event, ranks *C.rc_ranks,
	failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() error {
		c := controllerOf(object)
		return c.pollItem(wait, func() (bool, error) {
			event, taken := c.takeEvent()
			out.kind, out.rank, out.step = C.int32_t(event.Kind), C.int32_t(event.Rank), C.int64_t(event.Step)
			out.count = C.size_t(event.Count + len(event.Ranks))
			putTruncated(out.text[:], event.Text)
			putRanks(ranks, event.Ranks)
			return taken, nil
		})
	})
}

// cancelledByClose makes a wait that the controller's closing ends give the same code as every other such wait.
func cancelledByClose(wait func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		if err := wait(ctx); err != action.ErrClosed {
			return err
		}
		return context.Canceled
	}
}

//export rc_go_controller_wait_for_world
func rc_go_controller_wait_for_world(object C.rc_object, wait *C.rc_wait, missing *C.rc_ranks,
	failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() error {
		c := controllerOf(object)
		_, err := c.pollTask(wait, onGoroutine(cancelledByClose(c.control.WaitForWorld)))
		if missingErr, ok := errors.AsType[*control.MissingError](err); ok {
			putRanks(missing, missingErr.Ranks)
		}
		return err
	})
}

//export rc_go_controller_wait_for_command
func rc_go_controller_wait_for_command(object C.rc_object, wait *C.rc_wait, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		c := controllerOf(object)
		_, err := c.pollTask(wait, onGoroutine(cancelledByClose(c.control.WaitForCommand)))
		return err
	})
}

//export rc_go_controller_report
func rc_go_controller_report(object C.rc_object, out *C.rc_object, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		report := controllerOf(object).control.Report()
		if report == nil {
			return fmt.Errorf("%w: the controller has run no action", action.ErrState)
		}
		*out = C.rc_object(cgo.NewHandle(report))
		return nil
	})
}

//export rc_go_controller_text
func rc_go_controller_text(object C.rc_object, which C.int, out *C.rc_buffer,
	failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() (err error) {
		var text []byte
		switch c := controllerOf(object).control; which {
		case C.RC_ADDRESS:
			text = []byte(c.Address())
		case C.RC_STATUS_ADDRESS:
			text = []byte(c.StatusAddress())
		case C.RC_STATUS_JSON:
			text, err = json.Marshal(c.Status())
		case C.RC_RECENT_JSON:
			text, err = json.Marshal(c.Recent())
		}
		return cmp.Or(err, putWhole(out, append(text, 0)))
	})
}
