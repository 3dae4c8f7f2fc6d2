package main

// #include "core_bridge.h"
import "C"

import (
	"fmt"
	"sync"

	"go.uber.org/zap"

	"rankcall/engine/action"
	"rankcall/engine/console"
)

// consoleSlot is a controller's place for its one console.
type consoleSlot struct {
	log *zap.Logger // The controller's.

	mu      sync.Mutex
	console *console.Console // Nil until it is opened.
	closed  bool
}

func (s *consoleSlot) get() (*console.Console, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.console == nil {
		return nil, fmt.Errorf("%w: the controller has no console", action.ErrState)
	}
	return s.console, nil
}

func (s *consoleSlot) close() {
	s.mu.Lock()
	opened := s.console
	s.closed = true
	s.mu.Unlock()
	if opened != nil {
		opened.Close()
	}
}

//export rc_go_console_open
func rc_go_console_open(object C.rc_object, in *C.rankcall_console_config, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() (err error) {
		c := controllerOf(object)
		slot := &c.console
		slot.mu.Lock()
		defer slot.mu.Unlock()
		if slot.console != nil || slot.closed {
			return fmt.Errorf("%w: the controller has had a console already, or is closed", action.ErrState)
		}
		slot.console, err = console.Open(c.control, console.Config{
			Directory:    C.GoString(in.directory),
			Attempt:      C.GoString(in.attempt),
			Keeper:       C.GoString(in.keeper),
			Listen:       C.GoString(in.listen),
			StatusListen: C.GoString(in.status_listen),
			OnCommand:    func() { c.update(func() {}) },
			Logger:       slot.log,
		})
		return err
	})
}

//export rc_go_console_close
func rc_go_console_close(object C.rc_object, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		controllerOf(object).console.close()
		return nil
	})
}

//export rc_go_console_next_command
func rc_go_console_next_command(object C.rc_object, wait *C.rc_wait, id *C.uint64_t, command *C.int32_t,
	failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() error {
		c := controllerOf(object)
		opened, err := c.console.get()
		if err != nil {
			return err
		}
		return c.pollItem(wait, func() (bool, error) {
			takenID, taken, ok := opened.Take()
			*id, *command = C.uint64_t(takenID), C.int32_t(taken)
			return ok, nil
		})
	})
}

//export rc_go_console_answer
func rc_go_console_answer(object C.rc_object, id C.uint64_t, outcome C.int32_t, text *C.char,
	failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() error {
		opened, err := controllerOf(object).console.get()
		if err != nil {
			return err
		}
		return opened.Answer(uint64(id), console.Outcome(outcome), C.GoString(text))
	})
}
