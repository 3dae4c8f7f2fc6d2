package main

// #include "core_bridge.h"
import "C"

import (
	"fmt"
	"runtime"
	"runtime/cgo"
	"sync"
	"time"
	"unsafe"

	"rankcall/engine/action"
)

// engine is the Go half of a rankcall_engine. The C half lets one thread at a time initialise or step it.
type engine struct {
	config action.Config
	*logQueue

	// mu is held while a report reads the machine, so that the machine's status table is not freed meanwhile.
	mu      sync.RWMutex
	machine *action.Machine

	groups []action.Group // Scratch for Begin.
	pinner runtime.Pinner // Pins the slices that the last step gave to C.
}

func engineOf(object C.rc_object) *engine { return cgo.Handle(object).Value().(*engine) }

func protocolOf(pointer *C.rankcall_protocol) *action.Protocol {
	if pointer == nil {
		return nil
	}
	p := element(pointer, 0)
	ops := make([]action.OpSpec, p.op_count)
	for i := range ops {
		op := element(p.ops, i)
		ops[i] = action.OpSpec{Name: C.GoString(op.name), Limit: milliseconds(op.limit_ms)}
	}
	return &action.Protocol{Ops: ops, MessageTypes: int(p.message_types), SilentStatus: int32(p.silent_status)}
}

//export rc_go_policy_parse
func rc_go_policy_parse(text *C.char, out *C.int32_t, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		policy, err := action.ParsePolicy(C.GoString(text))
		if err == nil {
			*out = C.int32_t(policy)
		}
		return err
	})
}

//export rc_go_link_grace_parse
func rc_go_link_grace_parse(text *C.char, out *C.int64_t, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		grace, err := action.ParseLinkGrace(C.GoString(text))
		if err == nil {
			*out = C.int64_t(grace.Milliseconds())
		}
		return err
	})
}

//export rc_go_engine_create
func rc_go_engine_create(config *C.rankcall_engine_config, out *C.rc_object, messageTypes *C.int32_t,
	failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() (err error) {
		e := &engine{logQueue: newLogQueue()}
		e.config = action.Config{Protocol: protocolOf(config.protocol), Policy: action.Policy(config.policy)}
		if e.config.Logger, err = e.loggerFor(config.log_sink, config.log_level); err != nil {
			return err
		}
		if e.config, err = e.config.Checked(); err != nil {
			return err
		}
		*messageTypes = C.int32_t(e.config.EffectiveProtocol("").MessageTypes)
		*out = C.rc_object(cgo.NewHandle(e))
		return nil
	})
}

//export rc_go_engine_initialize
func rc_go_engine_initialize(object C.rc_object, table *C.rc_status_table, timeLimit *C.char,
	failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() error {
		e := engineOf(object)
		machine := action.NewMachine(viewStatusTable(table), e.config, C.GoString(timeLimit))
		e.mu.Lock()
		defer e.mu.Unlock()
		e.machine = machine
		return nil
	})
}

//export rc_go_engine_destroy
func rc_go_engine_destroy(object C.rc_object, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		engineOf(object).pinner.Unpin()
		cgo.Handle(object).Delete()
		return nil
	})
}

//export rc_go_engine_step
func rc_go_engine_step(object C.rc_object, step *C.rc_step, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		e, now := engineOf(object), time.Duration(step.now_ns)
		step.ranks, step.contexts = nil, nil
		e.pinner.Unpin()
		if step.begin != nil {
			if err := e.begin(now, step.begin); err != nil {
				return err
			}
		}
		command := e.machine.Step(action.Input{Now: now, Refused: bool(step.refused), Cancelled: bool(step.cancelled)})
		step.command, step.log_pending = C.int32_t(command.Kind), C.bool(e.pending())
		switch offer := &command.Offer; command.Kind {
		case action.Send:
			step.group, step.refusals = C.size_t(offer.Group), C.uint32_t(offer.Refusals)
			step.ranks, step.count = (*C.int32_t)(pin(&e.pinner, offer.Ranks)), C.size_t(len(offer.Ranks))
			step.contexts = (*C.rankcall_context)(pin(&e.pinner, offer.Contexts))
		case action.Wait:
			step.until_ns = C.int64_t(command.Until)
		case action.Finish:
			step.ranks, step.count = (*C.int32_t)(pin(&e.pinner, command.Blamed)), C.size_t(len(command.Blamed))
			step.verdict = setError(failure, command.Err)
		}
		return nil
	})
}

func (e *engine) begin(now time.Duration, a *C.rankcall_action) error {
	e.groups = e.groups[:0]
	for i := range int(a.group_count) {
		group := element(a.groups, i)
		e.groups = append(e.groups, action.Group{Ranks: unsafe.Slice((*int32)(group.ranks), group.rank_count)})
	}
	defer clear(e.groups) // They point into the caller's memory.
	return e.machine.Begin(now, action.Action{
		Op:        action.Op(a.op),
		Groups:    e.groups,
		SN:        uint16(a.sn),
		NoReply:   a.no_reply != 0,
		Retries:   uint32(a.retries),
		Limit:     milliseconds(a.limit_ms),
		Policy:    action.Policy(a.policy),
		LinkGrace: milliseconds(a.link_grace_ms),
	})
}

//export rc_go_engine_report
func rc_go_engine_report(object C.rc_object, now C.int64_t, out *C.rc_object,
	failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() error {
		e := engineOf(object)
		e.mu.RLock()
		defer e.mu.RUnlock()
		if e.machine != nil {
			if report := e.machine.Report(time.Duration(now)); report != nil {
				*out = C.rc_object(cgo.NewHandle(report))
				return nil
			}
		}
		return fmt.Errorf("%w: the engine has run no action", action.ErrState)
	})
}
